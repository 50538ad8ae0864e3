//! What either backend promises. Each test runs on both.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use stook_core::{Change, Counters, EventKind, GroupId, Key, Record, limits};
use stook_store::{Backup, Batch, Location, Options, Restore, Store};

use crate::{
    etcd_cluster::{EtcdCluster, size_of_file},
    lead, refusal, reload,
    sample::{self, batch, group, put},
};

macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use super::*;

            #[test]
            fn on_redb() {
                let folder = tempfile::tempdir().unwrap();
                let size = || size_of_file(&folder.path().join("data/stook.redb"));
                $test(&Place { location: Location::Folder(folder.path().join("data")), size: &size });
            }

            #[test]
            fn on_etcd() {
                let Some(etcd) = EtcdCluster::start(1) else { return };
                $test(&Place { location: etcd.location().parse().unwrap(), size: &|| etcd.database_bytes() });
            }
        }
    )+};
}

on_both!(
    everything_reads_back,
    the_last_change_of_a_key_counts,
    the_largest_batches_commit,
    size_stays_flat_under_ever_new_names,
    a_live_backup_is_of_one_moment,
    restore_replaces_only_when_told,
);

struct Place<'a> {
    location: Location,
    size: &'a dyn Fn() -> u64,
}

impl Place<'_> {
    /// Leads once, and returns the cluster's id.
    fn commit(&self, options: &Options, batches: impl IntoIterator<Item = Batch>) -> String {
        let mut term = lead(&Store::open(&self.location, options.clone()).unwrap());
        batches.into_iter().for_each(|batch| term.session.commit(&batch).unwrap());
        assert!(term.fence.holds());
        drop(term.session);
        assert!(!term.fence.holds());
        term.contents.cluster_id
    }
}

fn everything_reads_back(place: &Place) {
    let (options, all) = (Options::default(), sample::format_1());
    let new = reload(&place.location, &options);
    assert_eq!((new.revision, new.records.len(), new.history.len(), new.cluster_id.len()), (0, 0, 0, 36));

    place.commit(&options, [all.clone()]);
    let found = reload(&place.location, &options);
    assert_eq!((found.cluster_id, found.revision), (new.cluster_id, 15));
    assert_eq!(found.records, sample::records(&all));
    assert_eq!(found.history, all.history);
}

fn the_last_change_of_a_key_counts(place: &Place) {
    let (options, delete) = (Options::default(), |id| Change::Delete(Key::Group(GroupId(id))));
    place.commit(&options, [batch(1, [put(group(1, 1)), put(group(2, 1)), put(group(3, 1)), put(group(1, 2))])]);
    place.commit(&options, [batch(2, [delete(2), put(group(2, 5)), put(group(3, 2)), delete(3), delete(9)])]);
    let expected = sample::records(&batch(0, [put(group(1, 2)), put(group(2, 5))]));
    assert_eq!(reload(&place.location, &options).records, expected);
}

/// Each passes what etcd takes in a transaction: the first in bytes, the second in operations.
fn the_largest_batches_commit(place: &Place) {
    let largest_group = batch(1, [put(group(1, limits::BUNDLES_PER_GROUP as u32))]);
    let full_node_lost = batch(2, (2..20_000).map(|id| put(group(id, 1))));
    let expected = [sample::records(&largest_group), sample::records(&full_node_lost)].concat();
    place.commit(&Options::default(), [largest_group, full_node_lost]);
    assert!((place.size)() > 3 << 20);
    assert!(reload(&place.location, &Options::default()).records == expected);
}

fn size_stays_flat_under_ever_new_names(place: &Place) {
    const PER_BATCH: u64 = 100;
    let options = Options { history_events: 50, log_bytes: 200 << 10, ..Options::default() };
    let ids = |round: u64| round * PER_BATCH..(round + 1) * PER_BATCH;
    let round = |round: u64| {
        // Leaves time for compaction, which in etcd goes on after the call has returned.
        thread::sleep(std::time::Duration::from_millis(5));
        let deletions = ids(round - 1).map(|id| Change::Delete(Key::Group(GroupId(id))));
        batch(round, ids(round).map(|id| put(group(id, 4))).chain(deletions))
    };
    let mut bytes_of_one = Vec::new();
    place.commit(&options, [round(1)]);
    Store::open(&place.location, options.clone()).unwrap().backup(&mut bytes_of_one).unwrap();
    place.commit(&options, (2..=1000).map(round));
    let (size, written) = ((place.size)(), 1000 * bytes_of_one.len() as u64);
    assert!(size < written / 2, "{size} bytes are kept of {written}");

    let found = reload(&place.location, &options);
    assert_eq!(found.records, sample::records(&round(1000)));
    assert_eq!(found.history, (951..=1000).map(|n| sample::entry(n, EventKind::Queued)).collect::<Vec<_>>());
}

fn a_live_backup_is_of_one_moment(place: &Place) {
    let store = Store::open(&place.location, Options { log_bytes: 8 << 10, ..Options::default() }).unwrap();
    let (mut term, done) = (lead(&store), AtomicBool::new(false));
    thread::scope(|scope| {
        let backups = scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                let mut file = Vec::new();
                store.backup(&mut file).unwrap();
                let contents = Backup::read(file, "the backup").unwrap().contents().clone();
                assert_eq!([contents.records.len(), contents.history.len()], [contents.revision as usize; 2]);
                done.store(contents.revision >= 200, Ordering::Relaxed);
            }
        });
        for id in (1..).take_while(|_| !backups.is_finished()) {
            term.session.commit(&batch(id, [put(group(id, 1))])).unwrap();
        }
    });
}

fn restore_replaces_only_when_told(place: &Place) {
    let (options, all) = (Options::default(), sample::format_1());
    let backup = Backup::read(crate::format::BACKUP, "the sample").unwrap();
    let restore = |replace, keep_ids| backup.restore(&place.location, options.clone(), Restore { replace, keep_ids });
    assert!(refusal(Backup::take(&place.location, options.clone())).contains("no "));

    restore(false, true).unwrap();
    assert_eq!(place.commit(&options, [batch(16, [put(group(21, 1))])]), backup.contents().cluster_id);
    assert!(refusal(restore(false, true)).contains("already holds data"));
    assert_eq!(reload(&place.location, &options).revision, 16);

    let server = Store::open(&place.location, Options { advertise: "a:1".into(), ..options.clone() }).unwrap();
    let term = lead(&server);
    assert!(refusal(restore(true, true)).contains("in use"));
    drop((term, server));

    restore(true, true).unwrap();
    let taken = Backup::read(Backup::take(&place.location, options.clone()).unwrap(), "the copy").unwrap();
    assert_eq!((taken.contents().revision, &taken.contents().history), (15, &all.history));
    assert_eq!(reload(&place.location, &options).records, sample::records(&all));

    // Group 21 was given out after the backup was made, and must not be given out again.
    restore(true, false).unwrap();
    let found = reload(&place.location, &options);
    let Record::Counters(Counters { group, node, lease }) = found.records[0] else { panic!() };
    assert!([group, node, lease, found.revision, found.sequence].iter().all(|last| *last > 1_000_000));
    assert_eq!(found.records[1..], sample::records(&all)[1..]);
}
