//! The log on a backend that fails at any write, and repeats old ones. Pages and parts are tiny in this build.

use std::{collections::BTreeMap, sync::Mutex};

use bytes::Bytes;
use stook_core::{Change, Key, Namespace, Record};

use super::*;
use crate::{
    Batch,
    backend::{Slot, Values, Writer},
};

struct Disk {
    values: BTreeMap<Slot, Bytes>,
    random: fastrand::Rng,
    term: u64,
    /// This term's writes, where no value means a drop.
    sent: Vec<(Slot, Option<Bytes>)>,
}

impl Disk {
    fn apply(&mut self, (slot, value): (Slot, Option<Bytes>)) {
        match value {
            Some(value) => assert!(self.values.insert(slot, value.clone()).is_none_or(|old| old == value)),
            None => self.values = self.values.split_off(&slot),
        }
    }
}

/// Serves as the backend, and as the writer of one term.
struct Flaky(Arc<Mutex<Disk>>, u64);

impl Flaky {
    fn write(&self, write: (Slot, Option<Bytes>)) -> Result<(), Error> {
        let disk = &mut *self.0.lock().unwrap();
        if disk.term != self.1 {
            return Err(Error::Deposed);
        }
        let fails = disk.term > 1 && disk.random.u8(..60) == 0;
        if !fails || disk.random.bool() {
            disk.apply(write.clone());
            disk.sent.push(write);
        }
        if let Some(old) = disk.random.choice(&disk.sent).cloned() {
            disk.apply(old);
        }
        if fails { Err(Error::Doubtful("planned".into())) } else { Ok(()) }
    }
}

impl Backend for Flaky {
    fn acquire(&self, _wait: bool) -> Result<Option<Arc<dyn Writer>>, Error> {
        let mut disk = self.0.lock().unwrap();
        (disk.term, disk.sent) = (disk.term + 1, Vec::new());
        Ok(Some(Arc::new(Self(self.0.clone(), disk.term))))
    }

    fn interrupt(&self) {}

    fn leader(&self) -> Option<String> {
        None
    }

    fn read(&self) -> Result<Values, Error> {
        Ok(self.0.lock().unwrap().values.clone().into_iter().collect())
    }
}

impl Fence for Flaky {
    fn holds(&self) -> bool {
        self.0.lock().unwrap().term == self.1
    }
}

impl Writer for Flaky {
    fn read(&self) -> Result<Values, Error> {
        Backend::read(self)
    }

    fn put(&self, slot: Slot, value: Bytes) -> Result<(), Error> {
        self.write((slot, Some(value)))
    }

    fn drop_before(&self, slot: Slot) -> Result<(), Error> {
        self.write((slot, None))
    }

    fn reclaim(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Lets a compaction finish, so that many do.
    fn resign(&self) {}
}

fn store(seed: u64, log_bytes: usize) -> (Store, Arc<Mutex<Disk>>) {
    let disk = Disk { values: BTreeMap::new(), random: fastrand::Rng::with_seed(seed), term: 0, sent: Vec::new() };
    let (disk, options) = (Arc::new(Mutex::new(disk)), Options { log_bytes, ..Options::default() });
    let backend = Box::new(Flaky(disk.clone(), 0));
    (Store { backend, location: Location::Folder("x".into()), options, had_data: false.into() }, disk)
}

/// Makes some changes to `state`, and returns them.
fn step(state: &mut BTreeMap<Key, Record>, revision: u64, random: &mut fastrand::Rng) -> Batch {
    let change = |_| {
        let (name, max_priority) = (random.u8(..30).to_string().into(), Some(random.i32(..)));
        let record = Record::Namespace(Arc::new(Namespace { max_priority, ..Namespace::new(name) }));
        if random.u8(..3) == 0 {
            state.remove(&record.key());
            Change::Delete(record.key())
        } else {
            state.insert(record.key(), record.clone());
            Change::Put(record)
        }
    };
    Batch { revision, changes: (0..revision % 20).map(change).collect(), ..Batch::default() }
}

#[test]
fn a_commit_is_whole_or_absent_wherever_a_write_fails() {
    let (mut doubtful_kept, mut doubtful_lost) = (0, 0);
    for seed in 0..30 {
        let ((store, disk), mut random) = (store(seed, 4000), fastrand::Rng::with_seed(seed));
        let mut acknowledged = (0, BTreeMap::new());
        let mut attempted = acknowledged.clone();
        while acknowledged.0 < 300 {
            let mut term = store.lead().unwrap().unwrap();
            let records = term.contents.records.into_iter().map(|record| (record.key(), record));
            let found = (term.contents.revision, records.collect());
            assert!(found == acknowledged || found == attempted, "seed {seed}");
            doubtful_kept += u32::from(found != acknowledged);
            doubtful_lost += u32::from(found != attempted);
            (acknowledged, attempted) = (found.clone(), found);
            for _ in 0..random.u8(..20) {
                attempted.0 += 1;
                if term.session.commit(&step(&mut attempted.1, attempted.0, &mut random)).is_err() {
                    break;
                }
                acknowledged = attempted.clone();
            }
        }
        assert!(disk.lock().unwrap().values.keys().all(|slot| slot.index > 100), "seed {seed} was not compacted");
    }
    assert!(doubtful_kept > 10 && doubtful_lost > 10);
}

#[test]
fn a_value_that_goes_missing_is_noticed() {
    let ((store, disk), mut random) = (store(1, usize::MAX), fastrand::Rng::with_seed(1));
    let mut session = store.lead().unwrap().unwrap().session;
    (1..15).for_each(|revision| session.commit(&step(&mut BTreeMap::new(), revision, &mut random)).unwrap());
    let whole = disk.lock().unwrap().values.clone();
    for slot in whole.keys().filter(|slot| slot.index < 14) {
        disk.lock().unwrap().values = whole.clone().into_iter().filter(|(other, _)| other != slot).collect();
        assert!(matches!(store.lead(), Err(Error::Unusable(message)) if message.contains("damaged")), "{slot:?}");
    }
}
