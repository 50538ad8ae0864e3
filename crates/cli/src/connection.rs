//! How client commands reach a server.

use std::path::PathBuf;

use stook_client::{Client, Options};

use crate::exit::Outcome;

// The client library reads the environment, so that it means the same here and in programs.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// One address, or several with commas [env: STOOK_SERVER] [default: 127.0.0.1:7460]
    #[arg(long, global = true, value_name = "HOST:PORT")]
    pub server: Option<String>,
    /// A file that holds the access token [env: STOOK_TOKEN_FILE, or STOOK_TOKEN]
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Use TLS, and trust the authority in this PEM file [env: STOOK_CA_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
}

impl Connection {
    /// With the variables that are set, so that those win over a settings file.
    pub fn flags() -> Vec<clap::Arg> {
        let with_variable = |flag: &clap::Arg| {
            let variable = format!("STOOK_{}", flag.get_id().as_str().to_uppercase());
            let is_set = std::env::var_os(&variable).is_some_and(|value| !value.is_empty());
            if is_set { flag.clone().env(variable) } else { flag.clone() }
        };
        <Self as clap::Args>::augment_args(clap::Command::default()).get_arguments().map(with_variable).collect()
    }

    pub fn options(&self) -> Options {
        let options = Options::from_env();
        Options {
            servers: self.server.clone().unwrap_or(options.servers),
            token_file: self.token_file.clone().or(options.token_file),
            ca_file: self.ca_file.clone().or(options.ca_file),
            ..options
        }
    }

    /// Runs `command` with a client of the server.
    pub fn run(&self, command: impl AsyncFnOnce(Client) -> Outcome) -> Outcome {
        block_on(async { command(Client::new(&self.options())?).await })
    }
}

/// Runs a command's asynchronous part on this thread.
pub fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
