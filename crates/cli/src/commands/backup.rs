//! `stook backup` and `stook restore`.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde::Serialize;
use stook_core::Record;
use stook_store::{Backup, EtcdTls, Location, Options, Restore};

use super::Global;
use crate::{
    exit::{self, Outcome},
    files::is_standard_input,
    output,
};

#[derive(clap::Args)]
#[command(after_help = "\
Without --data-dir or --store, the backup comes from the running server.

Examples:
  stook backup monday.backup
  stook backup --data-dir /var/lib/stook monday.backup
  stook backup --store etcd://10.0.0.1:2379 - | gzip > monday.backup.gz")]
pub struct BackupArgs {
    /// The file to write, or - for standard output
    file: PathBuf,
    /// Overwrite the file if it exists
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    storage: Storage,
}

#[derive(clap::Args)]
#[command(after_help = "\
Stop every server of the store first.

Examples:
  stook restore --data-dir /var/lib/stook monday.backup
  stook backup --data-dir stook-data - | stook restore --store etcd://10.0.0.1:2379 --keep-ids -")]
#[command(group = clap::ArgGroup::new("destination").args(["data_dir", "store"]).required(true))]
pub struct RestoreArgs {
    /// The backup, or - for standard input
    file: PathBuf,
    /// Discard the data that the store holds now
    #[arg(long)]
    replace: bool,
    /// Number new groups and leases on from the backup's last. Safe only if no server has run since it was made
    #[arg(long)]
    keep_ids: bool,
    #[command(flatten)]
    storage: Storage,
}

// Unlike those of `serve`, the first two take nothing from the environment, so that a store is always named on purpose.
#[derive(clap::Args)]
#[command(next_help_heading = "Storage")]
struct Storage {
    /// A data folder that no server is using
    #[arg(long, value_name = "FOLDER", conflicts_with = "store")]
    data_dir: Option<PathBuf>,
    /// etcd://HOST:PORT[,HOST:PORT…][/PREFIX] or a folder
    #[arg(long, value_name = "LOCATION")]
    store: Option<Location>,
    #[command(flatten)]
    etcd: EtcdFlags,
}

#[derive(clap::Args)]
pub struct EtcdFlags {
    /// The authority that signed etcd's certificate (PEM)
    #[arg(long, env = "STOOK_ETCD_CA", value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// The client certificate to show etcd (PEM)
    #[arg(long, env = "STOOK_ETCD_CERT", value_name = "FILE")]
    etcd_cert: Option<PathBuf>,
    /// The key of --etcd-cert (PEM)
    #[arg(long, env = "STOOK_ETCD_KEY", value_name = "FILE")]
    etcd_key: Option<PathBuf>,
}

impl From<EtcdFlags> for EtcdTls {
    fn from(flags: EtcdFlags) -> Self {
        Self { ca: flags.etcd_ca, cert: flags.etcd_cert, key: flags.etcd_key }
    }
}

impl Storage {
    fn named(self) -> Option<(Location, Options)> {
        let options = Options { advertise: "`stook restore`".into(), etcd_tls: self.etcd.into(), ..Options::default() };
        Some((self.store.or(self.data_dir.map(Location::Folder))?, options))
    }
}

#[derive(Serialize)]
struct Summary {
    cluster_id: String,
    nodes: usize,
    /// Without the removed ones.
    groups: usize,
    leases: usize,
    events: usize,
}

impl Summary {
    fn of(backup: &Backup) -> Self {
        let contents = backup.contents();
        let count = |counts: fn(&Record) -> bool| contents.records.iter().filter(|record| counts(record)).count();
        Self {
            cluster_id: contents.cluster_id.clone(),
            nodes: count(|record| matches!(record, Record::Node(_))),
            groups: count(|record| matches!(record, Record::Group(group) if !group.state.is_removed())),
            leases: count(|record| matches!(record, Record::Lease(_))),
            events: contents.history.len(),
        }
    }

    fn show(&self, global: &Global, headline: &str) -> Outcome {
        let Self { cluster_id, nodes, groups, leases, events } = self;
        let figures =
            format!("Cluster: {cluster_id}\nNodes:   {nodes}\nGroups:  {groups}\nLeases:  {leases}\nEvents:  {events}");
        global.output.show(self, |_| format!("{headline}\n{figures}"))?;
        Ok(exit::DONE)
    }
}

pub fn backup(args: BackupArgs, global: &Global) -> Outcome {
    let BackupArgs { file, replace, storage } = args;
    if !replace && !is_standard_input(&file) && file.exists() {
        return Err(exit::bad_input(format!("{} exists; choose another name or pass --replace", file.display())));
    }
    let deliver = |bytes: Vec<u8>| {
        let summary = Summary::of(&Backup::read(bytes.clone(), "the new backup")?);
        if is_standard_input(&file) {
            return output::write(|out| out.write_all(&bytes)).map(|()| exit::DONE);
        }
        save(&file, &bytes, replace).with_context(|| format!("cannot write {}", file.display()))?;
        summary.show(global, &format!("Wrote {}.", file.display()))
    };
    match storage.named() {
        Some((location, options)) => deliver(Backup::take(&location, options)?),
        None => global.connection.run(async |client| deliver(client.backup().await?)),
    }
}

/// The file appears whole or not at all, and only its owner can read it.
fn save(path: &Path, bytes: &[u8], replace: bool) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = File::open(path.parent().unwrap_or(&path))?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    if replace { draft.persist(&path) } else { draft.persist_noclobber(&path) }?;
    folder.sync_all()
}

pub fn restore(args: RestoreArgs, global: &Global) -> Outcome {
    let RestoreArgs { file, replace, keep_ids, storage } = args;
    let (location, options) = storage.named().expect("clap requires a destination");
    let (name, bytes) = if is_standard_input(&file) {
        let mut bytes = Vec::new();
        ("standard input".into(), io::stdin().read_to_end(&mut bytes).map(|_| bytes))
    } else {
        (file.display().to_string(), fs::read(&file))
    };
    let bytes = bytes.map_err(|error| exit::bad_input(format!("cannot read {name}: {error}")))?;
    let backup = Backup::read(bytes, &name).map_err(|error| exit::bad_input(error.to_string()))?;
    backup.restore(&location, options, Restore { replace, keep_ids })?;
    Summary::of(&backup).show(global, &format!("Restored {name} to {location}."))
}
