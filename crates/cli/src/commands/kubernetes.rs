//! The flags of `stook serve` for Kubernetes.

use anyhow::ensure;
use clap::{ArgAction, builder::BoolishValueParser};
use stook_core::{Name, ResourceOrder};
use stook_kube::Kubernetes;
use stook_server::Config;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubernetesFlags {
    /// Schedule the pods of the cluster that kubectl would use, or of the one that this runs in
    #[arg(long, env = "STOOK_KUBERNETES", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    kubernetes: bool,
    /// The `schedulerName` of those pods. Give several to answer to each
    #[arg(long, env = "STOOK_SCHEDULER_NAME", value_name = "NAME", default_value = "stook", value_delimiter = ',')]
    #[arg(value_parser = scheduler_name)]
    scheduler_name: Vec<Name>,
}

fn scheduler_name(text: &str) -> anyhow::Result<Name> {
    let (text, is_plain) = (text.trim(), |c: char| c.is_ascii_lowercase() || c.is_ascii_digit());
    let is_part = |part: &str| {
        part.starts_with(is_plain) && part.ends_with(is_plain) && part.chars().all(|c| is_plain(c) || c == '-')
    };
    ensure!(
        text.len() <= 240 && text.split('.').all(is_part),
        "write lower-case letters, digits, `-` and `.`, as in a pod's schedulerName"
    );
    Ok(text.into())
}

impl KubernetesFlags {
    /// `None` unless it is asked for.
    pub async fn find(self, config: &mut Config) -> anyhow::Result<Option<Kubernetes>> {
        if !self.kubernetes {
            return Ok(None);
        }
        // Every pod takes one of a node's `pods`, which says nothing of its size.
        if config.scheduler.resource_order == ResourceOrder::default() {
            config.scheduler.resource_order = "GPU,custom,memory,CPU,ephemeral-storage,pods".parse()?;
        }
        Kubernetes::find(self.scheduler_name).await.map(Some)
    }
}
