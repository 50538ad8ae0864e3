//! The commands, through the real binary.

mod bench;
mod changing;
mod docs;
mod files;
mod import;
mod import_jobs;
mod jobs;
mod live;
mod local_users;
mod names;
mod offline;
mod ray;
mod serve;
mod shares;
#[path = "../support/mod.rs"]
mod support;

use support::Site;

/// A site from which `examples/…` can be reached, as from the repository's root.
fn with_examples() -> Site {
    let site = Site::new();
    std::os::unix::fs::symlink(root().join("examples"), site.path("examples")).unwrap();
    site
}

fn root() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}
