//! The keeper's record of its tasks, for the keeper that comes after it.
//!
//! It is never synced. It outlives any process, and a new boot is a new epoch.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
};

use bytes::BytesMut;
use prost::Message;

use crate::messages::{TaskState, take};

const FILE: &str = "journal";
const NEXT_FILE: &str = "journal.next";
/// It is written anew once it has grown by this much, or by its own size.
const SLACK: u64 = 1 << 20;

/// What holds for every task in the file.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Heading {
    #[prost(string, tag = "1")]
    pub boot_id: String,
}

#[derive(Clone, PartialEq, Message)]
struct Entry {
    #[prost(message, optional, tag = "1")]
    heading: Option<Heading>,
    #[prost(message, optional, tag = "2")]
    record: Option<Record>,
    #[prost(string, optional, tag = "3")]
    forgotten: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Record {
    #[prost(message, required, tag = "1")]
    pub state: TaskState,
    /// The folder above its cgroup, if it has one.
    #[prost(string, optional, tag = "2")]
    pub cgroups: Option<String>,
    /// Grows with each change, so that ends keep their order.
    #[prost(uint64, tag = "3")]
    pub serial: u64,
    /// What its processes carry, if it has no cgroup.
    #[prost(fixed64, optional, tag = "4")]
    pub mark: Option<u64>,
}

pub(super) struct Journal {
    heading: Heading,
    records: HashMap<String, Record>,
    serial: u64,
    /// `None` after a failed write, until the file has been written anew.
    file: Option<File>,
    unwritten: Vec<u8>,
    room: u64,
}

impl Journal {
    /// Also returns whether the records come from this boot.
    pub fn open(heading: Heading) -> io::Result<(Self, bool)> {
        let mut bytes = match fs::read(FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => BytesMut::new(),
            bytes => bytes?[..].into(),
        };
        let (mut records, mut same_boot) = (HashMap::new(), false);
        // A torn entry is the last, and nothing was done on the strength of it.
        while let Ok(Some(entry)) = take::<Entry>(&mut bytes) {
            same_boot |= entry.heading.as_ref() == Some(&heading);
            records.extend(entry.record.map(|record| (record.state.id.clone(), record)));
            entry.forgotten.and_then(|id| records.remove(&id));
        }
        let serial = records.values().map(|record: &Record| record.serial).max().unwrap_or(0);
        let mut journal = Self { heading, records, serial, file: None, unwritten: Vec::new(), room: 0 };
        // On a full disk the keeper still tells what it knows.
        let _ = journal.flush();
        Ok((journal, same_boot))
    }

    pub fn has(&self, id: &str) -> bool {
        self.records.contains_key(id)
    }

    pub fn records(&self) -> Vec<&Record> {
        let mut records: Vec<_> = self.records.values().collect();
        records.sort_by_key(|record| record.serial);
        records
    }

    pub fn note(&mut self, record: Record) {
        self.serial += 1;
        let record = Record { serial: self.serial, ..record };
        append(&mut self.unwritten, &Entry { record: Some(record.clone()), ..Entry::default() });
        self.records.insert(record.state.id.clone(), record);
    }

    /// A task that has not ended stays.
    pub fn forget(&mut self, id: String) {
        if self.records.get(&id).is_some_and(|record| record.state.end.is_some()) {
            self.records.remove(&id);
            append(&mut self.unwritten, &Entry { forgotten: Some(id), ..Entry::default() });
        }
    }

    /// After this has succeeded, a keeper that follows knows all that this one does.
    pub fn flush(&mut self) -> io::Result<()> {
        let unwritten = std::mem::take(&mut self.unwritten);
        if let (Some(file), Some(room)) = (&mut self.file, self.room.checked_sub(unwritten.len() as u64))
            && file.write_all(&unwritten).is_ok()
        {
            self.room = room;
            return Ok(());
        }
        self.file = None;
        let mut whole = Vec::new();
        append(&mut whole, &Entry { heading: Some(self.heading.clone()), ..Entry::default() });
        for record in self.records.values() {
            append(&mut whole, &Entry { record: Some(record.clone()), ..Entry::default() });
        }
        let mut file = File::create(NEXT_FILE)?;
        file.write_all(&whole)?;
        fs::rename(NEXT_FILE, FILE)?;
        (self.file, self.room) = (Some(file), SLACK.max(whole.len() as u64));
        Ok(())
    }
}

fn append(bytes: &mut Vec<u8>, entry: &Entry) {
    entry.encode_length_delimited(bytes).expect("a vector grows");
}
