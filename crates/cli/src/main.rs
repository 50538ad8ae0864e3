//! The `stook` binary: arguments, files and rendering. Decisions belong to the core, and validation to `stook-wire`.

mod commands;
mod connection;
mod exit;
mod files;
mod flags;
mod following;
mod limits;
mod logging;
mod memory;
mod output;
mod progress;
mod render;
mod request;

use std::process::ExitCode;

fn main() -> ExitCode {
    commands::Cli::from_arguments().and_then(commands::Cli::run).unwrap_or_else(|error| exit::report(&error))
}
