//! A data folder survives crashes. One that is locked, damaged or too new gets a plain message, and is left alone.

use std::{fs, ops::RangeInclusive, path::Path};

use stook_core::Change;
use stook_store::{Backup, Error, Location, Options, Restore, Store, Term};
use tempfile::TempDir;

use crate::{
    lead, refusal,
    sample::{self, batch, group, put},
};

fn start(folder: &Path) -> Result<Term, Error> {
    Ok(Store::open(&Location::Folder(folder.into()), Options::default())?.lead()?.unwrap())
}

#[test]
fn a_folder_in_use_is_refused_also_between_terms() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&Location::Folder(folder.path().into()), Options::default()).unwrap();
    let term = lead(&store);
    assert!(refusal(start(folder.path())).contains("locked"));
    drop(term);
    assert!(refusal(start(folder.path())).contains("locked"));
    store.interrupt();
    assert!(store.lead().unwrap().is_none());
}

#[test]
fn a_file_that_vanishes_is_not_replaced_by_an_empty_store() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&Location::Folder(folder.path().into()), Options::default()).unwrap();
    drop(lead(&store));
    fs::remove_file(folder.path().join("stook.redb")).unwrap();
    assert!(refusal(store.lead()).contains("lost all its data"));
}

/// What a data folder holds.
#[derive(Clone, PartialEq)]
struct Image {
    redb: Vec<u8>,
    journal: Option<Vec<u8>>,
}

impl Image {
    /// While a term lasts, this is what `kill -9` would leave.
    fn of(folder: &Path) -> Self {
        Self {
            redb: fs::read(folder.join("stook.redb")).unwrap(),
            journal: fs::read(folder.join("stook.journal")).ok(),
        }
    }

    fn folder(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("stook.redb"), &self.redb).unwrap();
        self.journal.iter().for_each(|journal| fs::write(folder.path().join("stook.journal"), journal).unwrap());
        folder
    }

    fn with_journal(&self, change: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut changed = self.clone();
        change(changed.journal.as_mut().unwrap());
        changed
    }

    #[track_caller]
    fn assert_journal_is_refused(&self) {
        let folder = self.folder();
        let message = refusal(start(folder.path()));
        assert!(message.contains("stook.journal is damaged"), "{message}");
        assert!(Image::of(folder.path()).journal == self.journal);
    }
}

/// Some take several blocks of the journal.
fn numbered(id: u64) -> Change {
    put(group(id, if id.is_multiple_of(10) { 1000 } else { 3 }))
}

fn commit(term: &mut Term, ids: RangeInclusive<u64>) {
    ids.for_each(|id| term.session.commit(&batch(id, [numbered(id)])).unwrap());
}

/// The number of commits that a term has found, each whole.
fn commits_in(term: &Term) -> u64 {
    let (last, mut records) = (term.contents.revision, term.contents.records.clone());
    records.sort_by_key(|record| record.key());
    assert!(records == sample::records(&batch(0, (1..=last).map(numbered))));
    last
}

#[test]
fn damage_to_the_redb_file_is_refused_or_harmless() {
    let folder = tempfile::tempdir().unwrap();
    let mut term = start(folder.path()).unwrap();
    commit(&mut term, 1..=19);
    drop(term);
    // The first commit of a term goes past the journal.
    let mut term = start(folder.path()).unwrap();
    commit(&mut term, 20..=20);
    let killed = Image::of(folder.path());
    drop(term);
    let stopped = Image::of(folder.path());
    assert!(stopped.journal.is_none());

    for Image { redb: whole, journal } in [stopped, killed] {
        let mut variants = vec![Vec::new(), b"not a database".to_vec(), vec![0; whole.len()]];
        variants.extend([100, 4096, whole.len() / 2].map(|length| whole[..length].to_vec()));
        let starts = (0..320).step_by(16).chain((4096..whole.len()).step_by(4096));
        variants.extend(starts.filter(|start| whole[*start..][..16] != [0; 16]).map(|start| {
            let mut damaged = whole.clone();
            damaged[start..][..16].fill(0xa5);
            damaged
        }));
        let mut refused = 0;
        for (number, redb) in variants.into_iter().enumerate() {
            let damaged = Image { redb, journal: journal.clone() };
            let folder = damaged.folder();
            match start(folder.path()) {
                Ok(term) => assert_eq!(commits_in(&term), 20, "variant {number}"),
                outcome => {
                    let message = refusal(outcome);
                    assert!(message.contains("damaged") && message.contains("stook.redb"), "{message}");
                    assert!(Image::of(folder.path()) == damaged, "variant {number}: {message}");
                    refused += 1;
                }
            }
        }
        assert!(refused > 10);
    }
}

/// Each round ends in a power loss, which leaves any of the last write's sectors on the disk.
#[test]
fn a_torn_write_loses_only_its_own_commit() {
    let (mut random, mut folder) = (fastrand::Rng::with_seed(1), tempfile::tempdir().unwrap());
    let (mut expected, mut torn) = (0, 0);
    for round in 0..12 {
        let mut term = start(folder.path()).unwrap();
        assert_eq!(commits_in(&term), expected, "round {round}");
        // One round fills the journal, and all write over the records of earlier laps.
        let last = (expected + if round == 3 { 600 } else { random.u64(2..20) }).next_multiple_of(5);
        commit(&mut term, expected + 1..=last - 1);
        let before = Image::of(folder.path());
        commit(&mut term, last..=last);
        let after = Image::of(folder.path());
        assert!(before.redb == after.redb);
        let left = after.with_journal(|journal| {
            for (sector, old) in journal.chunks_mut(512).zip(before.journal.as_ref().unwrap().chunks(512)) {
                if round % 3 > 0 && random.bool() {
                    sector.copy_from_slice(old);
                }
            }
        });
        (expected, torn) = if left == after { (last, torn) } else { (last - 1, torn + 1) };
        drop(term);
        folder = left.folder();
    }
    assert_eq!(commits_in(&start(folder.path()).unwrap()), expected);
    assert!((4..12).contains(&torn));
}

#[test]
fn a_damaged_journal_is_not_taken_for_a_torn_one() {
    let folder = tempfile::tempdir().unwrap();
    let mut term = start(folder.path()).unwrap();
    commit(&mut term, 1..=1);
    let early = Image::of(folder.path());
    commit(&mut term, 2..=5);
    let killed = Image::of(folder.path());
    assert_eq!(commits_in(&start(killed.folder().path()).unwrap()), 5);

    // Commits 2 to 5 have a block each.
    for place in [0, 4, 12, 16, 100, 4096 + 30, 3 * 4096, 3 * 4096 + 30] {
        killed.with_journal(|journal| journal[place] ^= 1).assert_journal_is_refused();
    }
    for first in 0..4 {
        killed.with_journal(|journal| journal[first * 4096..].fill(0)).assert_journal_is_refused();
        killed.with_journal(|journal| journal.truncate(first * 4096)).assert_journal_is_refused();
    }
    let never_written = &early.journal.as_ref().unwrap()[4096..][..512];
    killed.with_journal(|journal| journal[4096..][..512].copy_from_slice(never_written)).assert_journal_is_refused();
    Image { journal: None, ..killed.clone() }.assert_journal_is_refused();

    let later = killed.folder();
    let mut term = start(later.path()).unwrap();
    commit(&mut term, 6..=7);
    Image { redb: early.redb, ..Image::of(later.path()) }.assert_journal_is_refused();

    drop(term);
    let mut term = start(later.path()).unwrap();
    commit(&mut term, 8..=9);
    // One from before a clean stop.
    Image { journal: killed.journal.clone(), ..Image::of(later.path()) }.assert_journal_is_refused();

    let without_redb = killed.folder();
    fs::remove_file(without_redb.path().join("stook.redb")).unwrap();
    assert!(refusal(start(without_redb.path())).contains("stook.redb is damaged (it is missing"));
}

#[test]
fn what_a_crash_left_in_the_journal_is_backed_up_and_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let mut term = start(folder.path()).unwrap();
    commit(&mut term, 1..=3);
    let crashed = Image::of(folder.path()).folder();
    let file = Backup::take(&Location::Folder(crashed.path().into()), Options::default()).unwrap();
    commit(&mut term, 4..=9);

    let crashed = Image::of(folder.path()).folder();
    let (location, how) = (Location::Folder(crashed.path().into()), Restore { replace: true, keep_ids: true });
    Backup::read(file, "the backup").unwrap().restore(&location, Options::default(), how).unwrap();
    assert!(Image::of(crashed.path()).journal.is_none());
    assert_eq!(commits_in(&start(crashed.path()).unwrap()), 3);
}

#[test]
fn a_crash_beside_compactions_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options { log_bytes: 4 << 10, ..Options::default() };
    let mut term = lead(&Store::open(&Location::Folder(folder.path().into()), options).unwrap());
    for last in (7..100).step_by(7) {
        commit(&mut term, last - 6..=last);
        // A copy is of one moment only if the compaction wrote nothing meanwhile.
        let mut copies = std::iter::repeat_with(|| [(); 2].map(|()| Image::of(folder.path())));
        let [image, _] = copies.find(|[first, second]| first == second).unwrap();
        assert_eq!(commits_in(&start(image.folder().path()).unwrap()), last);
    }
}

#[test]
fn a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    drop(start(folder.path()).unwrap());
    let database = redb::Database::open(folder.path().join("stook.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    let log = redb::TableDefinition::<u128, &[u8]>::new("log");
    transaction.open_table(log).unwrap().insert(1 << 64, &b"\x63whatever comes"[..]).unwrap();
    transaction.commit().unwrap();
    drop(database);
    let message = refusal(start(folder.path()));
    assert!(message.contains("has format 99") && message.contains("newer stook"), "{message}");
}
