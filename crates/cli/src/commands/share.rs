//! `stook share`.

use super::Global;
use crate::{
    exit::{DONE, Outcome},
    render::share as render,
};

#[derive(clap::Args)]
#[command(after_help = "\
SHARE is a namespace's part of the weights, and HAD its part of the recent use. Of groups with the
same priority, those of the namespace with the least HAD/SHARE go first.

Examples:
  stook share
  stook share --resource memory")]
pub struct Args {
    /// Show the amounts of this resource [default: the guaranteed ones, or else GPU, or else CPU]
    #[arg(long, value_name = "NAME", value_parser = stook_core::Resource::parse)]
    resource: Vec<stook_core::Resource>,
}

pub fn run(args: Args, global: &Global) -> Outcome {
    global.connection.run(async |client| {
        global.output.show(&client.shares().await?, |shares| render::list(shares, &args.resource))?;
        Ok(DONE)
    })
}
