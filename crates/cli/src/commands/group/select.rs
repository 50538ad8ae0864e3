//! Selecting groups by their labels and owner.

use stook_api::v1;
use stook_client::Client;
use stook_core::{Invalid, Labels, Selector};

use crate::flags::{self, Pairs};

#[derive(clap::Args)]
pub struct Selection {
    /// Only groups whose labels match, such as sweep=lr, 'stage=in(a,b)' or 'keep=!yes'
    #[arg(long, short = 'l', aliases = ["label", "labels"], value_name = "RULES", value_parser = flags::rules)]
    selector: Vec<Pairs>,
    /// Only the groups that you own
    #[arg(long)]
    mine: bool,
}

impl Selection {
    /// The selected ones of the groups that `request` lists.
    pub async fn among(self, client: &Client, request: v1::ListGroupsRequest) -> anyhow::Result<Vec<v1::Group>> {
        let place = |invalid: Invalid| invalid.under("--selector");
        let (rules, mine) = (flags::merged(self.selector).map_err(place)?, self.mine);
        let selector = Selector::parse(&rules).map_err(place)?;
        let mut groups = client.select_groups(v1::ListGroupsRequest { selector: rules, mine, ..request }).await?.groups;
        // A server that knows neither labels nor owners lists every group.
        groups.retain(|group| {
            let labels = Labels::parse(group.spec.iter().flat_map(|spec| &spec.labels));
            labels.is_ok_and(|labels| selector.matches(&labels)) && !(mine && group.owner.is_empty())
        });
        Ok(groups)
    }
}
