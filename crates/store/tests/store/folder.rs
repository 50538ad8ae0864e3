//! A data folder that is locked, damaged or too new gets a plain message, and is left alone.

use std::{fs, path::Path};

use stook_store::{Error, Location, Options, Term};

use crate::{
    lead, refusal,
    sample::{self, batch, group, put},
};

fn start(folder: &Path) -> Result<Term, Error> {
    Ok(stook_store::open(&Location::Folder(folder.into()), Options::default())?.lead()?.unwrap())
}

#[test]
fn a_folder_in_use_is_refused_also_between_terms() {
    let folder = tempfile::tempdir().unwrap();
    let store = stook_store::open(&Location::Folder(folder.path().into()), Options::default()).unwrap();
    let term = lead(&*store);
    assert!(refusal(start(folder.path())).contains("locked"));
    drop(term);
    assert!(refusal(start(folder.path())).contains("locked"));
    store.interrupt();
    assert!(store.lead().unwrap().is_none());
}

#[test]
fn a_file_that_vanishes_is_not_replaced_by_an_empty_store() {
    let folder = tempfile::tempdir().unwrap();
    let store = stook_store::open(&Location::Folder(folder.path().into()), Options::default()).unwrap();
    drop(lead(&*store));
    fs::remove_file(folder.path().join("stook.redb")).unwrap();
    assert!(refusal(store.lead()).contains("lost all its data"));
}

/// The file as a clean stop leaves it, and as `kill -9` does.
fn files_of_20_commits() -> [Vec<u8>; 2] {
    let folder = tempfile::tempdir().unwrap();
    let mut term = start(folder.path()).unwrap();
    (1..=20).for_each(|id| term.session.commit(&batch(id, [put(group(id, 30))])).unwrap());
    let killed = fs::read(folder.path().join("stook.redb")).unwrap();
    drop(term);
    [fs::read(folder.path().join("stook.redb")).unwrap(), killed]
}

#[test]
fn damage_anywhere_is_refused_or_harmless() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("stook.redb");
    for (whole, killed) in files_of_20_commits().into_iter().zip([false, true]) {
        let mut variants = vec![Vec::new(), b"not a database".to_vec(), vec![0; whole.len()]];
        variants.extend([100, 4096, whole.len() / 2].map(|length| whole[..length].to_vec()));
        let starts = (0..320).step_by(16).chain((4096..whole.len()).step_by(4096));
        variants.extend(starts.filter(|start| whole[*start..][..16] != [0; 16]).map(|start| {
            let mut damaged = whole.clone();
            damaged[start..][..16].fill(0xa5);
            damaged
        }));
        let mut refused = 0;
        for (number, damaged) in variants.iter().enumerate() {
            fs::write(&file, damaged).unwrap();
            match start(folder.path()) {
                // After a crash, damage to the last commit looks like a write that the crash cut off.
                Ok(term) => {
                    let last = term.contents.revision;
                    assert!(last == 20 || killed && last == 19, "variant {number} opened at {last}");
                    let mut records = term.contents.records;
                    records.sort_by_key(|record| record.key());
                    assert!(records == sample::records(&batch(0, (1..=last).map(|id| put(group(id, 30))))));
                }
                outcome => {
                    let message = refusal(outcome);
                    assert!(message.contains("damaged") && message.contains("stook.redb"), "{message}");
                    assert!(fs::read(&file).unwrap() == *damaged, "variant {number}, killed {killed}: {message}");
                    refused += 1;
                }
            }
        }
        assert!(refused > 10);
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
