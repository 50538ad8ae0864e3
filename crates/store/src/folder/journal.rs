//! The latest commits, in a file of fixed size that is written over in laps. Each costs one write and one sync.
//!
//! A record is a slot and its value. It starts a new block, so that writing it touches no earlier one, and fills whole
//! sectors. Each sector has its own checksum and says which lap and record it is of.
//!
//! Invariant: every sector of the file is sound, also after a crash, as a disk writes a sector whole or not at all. So
//! a torn write is a last record with some sectors of an earlier lap, and anything else that is amiss is damage.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use bytes::{Buf, BufMut, Bytes};

use crate::backend::{Slot, Values};

const FILE_BYTES: usize = 2 << 20;
const BLOCK: usize = 4096;
const SECTOR: usize = 512;
/// What a sector has room for after its checksum and its `Label`.
const PAYLOAD: usize = SECTOR - 20;
const SLOT_BYTES: usize = size_of::<u128>();
/// A longer value is not worth writing twice.
const LONGEST_VALUE: usize = FILE_BYTES / 8;

pub struct Journal {
    path: PathBuf,
    /// Present once it is whole and durable.
    file: Option<File>,
    lap: u64,
    /// Where the next record goes. `None` unless this opening began the lap, and no write has failed since.
    end: Option<usize>,
    /// Those of this lap.
    pub values: Values,
}

/// What a sector is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Label {
    /// The upper half is drawn for each new file, so that no other file passes for it. The lower counts from 0.
    lap: u64,
    /// The record's place in the file.
    start: u32,
    length: u32,
}

impl Journal {
    /// Reads the records of `lap`. With none, whatever lies at `path` is left over and does not count.
    pub fn open(path: &Path, lap: Option<u64>) -> io::Result<Self> {
        let mut journal = Self { path: path.into(), file: None, lap: 0, end: None, values: Values::new() };
        let Some(lap) = lap else { return Ok(journal) };
        let mut file = File::options().read(true).write(true).open(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => damage("it is missing".into()),
            _ => error,
        })?;
        // A server that was killed may have written its last record and not synced it.
        file.sync_data()?;
        // After a failed sync, Linux keeps in its cache what never reached the disk.
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
        let mut bytes = vec![0; FILE_BYTES];
        file.read_exact(&mut bytes)?;
        journal.values = records(&bytes, lap)?;
        Ok(Self { file: Some(file), lap, ..journal })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn has_room_for(&self, value: &[u8]) -> bool {
        value.len() <= LONGEST_VALUE && self.end.is_some_and(|end| end + span(SLOT_BYTES + value.len()) <= FILE_BYTES)
    }

    /// There must be room for it.
    pub fn append(&mut self, slot: Slot, value: Bytes) -> io::Result<()> {
        let (start, file) = self.end.take().zip(self.file.as_ref()).expect("a lap has begun");
        let record = [&slot.number().to_le_bytes()[..], &value].concat();
        let label = Label { lap: self.lap, start: start as u32, length: record.len() as u32 };
        file.write_all_at(&sectors(start, label, record.chunks(PAYLOAD)), start as u64)?;
        file.sync_data()?;
        self.end = Some(start + span(record.len()));
        self.values.push((slot, value));
        Ok(())
    }

    /// Makes the file if there is none, and returns the next lap. That must be durable elsewhere before it begins.
    pub fn end_lap(&mut self) -> io::Result<u64> {
        self.end = None;
        if self.file.is_none() {
            self.lap = uuid::Uuid::new_v4().as_u64_pair().0 >> 32 << 32;
            // Half a file would only take the last room on a full disk.
            self.file = Some(self.create().inspect_err(|_| _ = std::fs::remove_file(&self.path))?);
        }
        Ok(self.lap + 1)
    }

    fn create(&self) -> io::Result<File> {
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&self.path)?;
        // Block by block, or the kernel would cache it in larger pieces, which are slower to sync.
        for start in (0..FILE_BYTES).step_by(BLOCK) {
            let blanks = std::iter::repeat_n(&[][..], BLOCK / SECTOR);
            file.write_all_at(&sectors(start, Label { lap: self.lap, start: 0, length: 0 }, blanks), start as u64)?;
        }
        file.sync_all()?;
        File::open(self.path.with_file_name("."))?.sync_all()?;
        Ok(file)
    }

    pub fn begin_lap(&mut self, lap: u64) {
        (self.lap, self.end) = (lap, Some(0));
        self.values.clear();
    }
}

/// How much of the file a record of this length takes.
fn span(length: usize) -> usize {
    (length.div_ceil(PAYLOAD) * SECTOR).next_multiple_of(BLOCK)
}

/// It covers the sector's place too.
fn checksum(place: usize, rest: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(place as u32);
    hasher.update(rest);
    hasher.finalize().to_le_bytes()
}

fn sectors<'a>(start: usize, label: Label, payloads: impl ExactSizeIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut bytes = vec![0; payloads.len() * SECTOR];
    for ((sector, payload), place) in bytes.chunks_mut(SECTOR).zip(payloads).zip((start..).step_by(SECTOR)) {
        let (sum, rest) = sector.split_at_mut(4);
        let mut free = &mut *rest;
        free.put_u64_le(label.lap);
        free.put_u32_le(label.start);
        free.put_u32_le(label.length);
        free.put_slice(payload);
        sum.copy_from_slice(&checksum(place, rest));
    }
    bytes
}

fn records(file: &[u8], lap: u64) -> io::Result<Values> {
    let sectors = file.chunks(SECTOR).zip((0..).step_by(SECTOR)).map(|(sector, place)| {
        let (sum, mut rest) = sector.split_at(4);
        if sum != checksum(place, rest) {
            return Err(damage(format!("a checksum does not match at byte {place}")));
        }
        let label = Label { lap: rest.get_u64_le(), start: rest.get_u32_le(), length: rest.get_u32_le() };
        if label.lap > lap || label.lap >> 32 != lap >> 32 {
            return Err(damage("it does not belong to the file beside it".into()));
        }
        Ok((label, rest))
    });
    let mut sectors = sectors.collect::<io::Result<Vec<_>>>()?;
    sectors.retain(|(label, _)| label.lap == lap);

    let (mut values, mut end) = (Values::new(), 0);
    for parts in sectors.chunk_by(|(a, _), (b, _)| a == b) {
        let (start, length) = (parts[0].0.start as usize, parts[0].0.length as usize);
        // A record is written only once the last is durable, so none follows a torn one.
        if start != end || length < SLOT_BYTES {
            return Err(damage(format!("the record at byte {end} is lost")));
        }
        if parts.len() == length.div_ceil(PAYLOAD) {
            let mut record = Bytes::from(parts.iter().map(|(_, payload)| *payload).collect::<Vec<_>>().concat());
            record.truncate(length);
            values.push((Slot::from_number(record.get_u128_le()), record));
            end += span(length);
        }
    }
    Ok(values)
}

fn damage(how: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, how)
}
