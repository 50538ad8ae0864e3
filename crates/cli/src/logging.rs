//! Logs of the long-running commands. They go to standard error.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct Logging {
    /// The least level to log (error, warn, info, debug), or a filter such as `info,stook_server=debug`
    #[arg(long, env = "STOOK_LOG", value_name = "FILTER", default_value = "info", value_parser = checked_filter)]
    log: String,
    /// The form of each log line
    #[arg(long, env = "STOOK_LOG_FORMAT", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// A lone word is a module's name to `EnvFilter`, so a misspelt level would switch logging off.
fn checked_filter(text: &str) -> anyhow::Result<String> {
    for level in text.split(',').filter(|directive| !directive.contains('=')) {
        level.parse::<tracing::level_filters::LevelFilter>()?;
    }
    EnvFilter::try_new(text)?;
    Ok(text.into())
}

impl Logging {
    pub fn start(&self) {
        // stook words each failed request to Kubernetes itself, and only once.
        let filter = format!("kube_client=off,{}", self.log);
        let logger = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::new(filter))
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        match self.log_format {
            LogFormat::Text if io::stderr().is_terminal() => logger.init(),
            LogFormat::Text => logger.with_ansi(false).init(),
            LogFormat::Json => logger.json().flatten_event(true).init(),
        }
    }
}
