//! One log for each job, as a row of segment files named `JOB.OFFSET`.
//!
//! Invariant: a job's log and all of them together stay within their limits, by losing their oldest segments. The largest
//! log loses first, so a flood costs no other job its output.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    time::{Duration, SystemTime},
};

use bytes::BytesMut;
use prost::Message;

use crate::messages::{Batch, Chunk, LogLimits, Read, take};

const FOLDER: &str = "logs";
const SEGMENTS_OF_A_FULL_LOG: u64 = 8;
/// More than any chunk, and less than a message may carry.
const READ_BYTES: u64 = 256 << 10;
/// What a log counts for besides its bytes. It bounds how many there are, and so the memory and inodes that they take.
const OVERHEAD: u64 = 64 << 10;

#[derive(Clone, Copy)]
struct Segment {
    start: u64,
    length: u64,
}

struct Log {
    segments: VecDeque<Segment>,
    /// Past the last segment if output could not be written.
    end: u64,
    bytes: u64,
    /// The last segment may end in a torn chunk, so it takes no more.
    sealed: bool,
    file: Option<File>,
    touched: SystemTime,
}

pub(super) struct Logs {
    /// Nothing is dropped until an agent has said what they are.
    limits: Option<LogLimits>,
    logs: HashMap<String, Log>,
    /// The jobs with more than one segment.
    large: HashSet<String>,
    running: HashMap<String, usize>,
    bytes: u64,
}

impl Logs {
    pub fn open() -> io::Result<Self> {
        fs::create_dir_all(FOLDER)?;
        let mut found = Vec::new();
        for entry in fs::read_dir(FOLDER)? {
            let (name, file) = entry.and_then(|entry| Ok((entry.file_name(), entry.metadata()?)))?;
            if let Some((job, Ok(start))) =
                name.to_str().and_then(|name| name.split_once('.')).map(|(job, start)| (job, start.parse()))
            {
                found.push((job.to_owned(), Segment { start, length: file.len() }, file.modified()?));
            }
        }
        found.sort_by_key(|(_, segment, _)| segment.start);
        let mut all =
            Self { limits: None, logs: HashMap::new(), large: HashSet::new(), running: HashMap::new(), bytes: 0 };
        for (job, segment, modified) in found {
            let log = all.log(&job);
            log.segments.push_back(segment);
            (log.end, log.bytes, log.touched) = (segment.start + segment.length, log.bytes + segment.length, modified);
            if log.segments.len() > 1 {
                all.large.insert(job);
            }
            all.bytes += segment.length;
        }
        Ok(all)
    }

    pub fn set_limits(&mut self, limits: LogLimits) {
        self.limits = Some(limits);
    }

    pub fn task_began(&mut self, job: &str) {
        *self.running.entry(job.into()).or_default() += 1;
    }

    pub fn task_ended(&mut self, job: &str) {
        let Some(count) = self.running.get_mut(job) else { return };
        *count -= 1;
        if *count == 0 {
            self.running.remove(job);
            if let Some(log) = self.logs.get_mut(job) {
                log.touched = SystemTime::now();
                log.file.take().map(|file| file.set_modified(log.touched));
            }
        }
    }

    /// Output that cannot be written, as on a full disk, counts as dropped.
    pub fn append(&mut self, job: &str, chunk: &Chunk) {
        let limits = self.limits.unwrap_or(LogLimits { job_bytes: u64::MAX, node_bytes: u64::MAX, keep_millis: 0 });
        let job_bytes = limits.job_bytes.min(limits.node_bytes);
        let bytes = chunk.encode_length_delimited_to_vec();
        let log = self.log(job);
        let written = log.write(job, &bytes, job_bytes / SEGMENTS_OF_A_FULL_LOG);
        let is_large = log.segments.len() > 1;
        if written.is_ok() {
            self.bytes += bytes.len() as u64;
        }
        if is_large && !self.large.contains(job) {
            self.large.insert(job.into());
        }
        while self.logs[job].bytes > job_bytes {
            self.drop_oldest_segment(job);
        }
        while self.bytes > limits.node_bytes && self.make_room(limits.node_bytes) {}
    }

    /// Whether it freed any.
    fn make_room(&mut self, limit: u64) -> bool {
        if let Some(largest) = self.large.iter().max_by_key(|job| self.logs[*job].bytes).cloned() {
            self.drop_oldest_segment(&largest);
            return true;
        }
        // Sorting is slow, so this frees a tenth at once: ended jobs by age, and then running ones by size.
        let order = |job: &String, log: &Log| self.running.contains_key(job).then_some(std::cmp::Reverse(log.bytes));
        let mut jobs: Vec<_> = self.logs.iter().map(|(job, log)| (order(job, log), log.touched, job.clone())).collect();
        jobs.sort();
        let before = self.bytes;
        for (running, _, job) in jobs {
            match running {
                _ if self.bytes <= limit - limit / 10 => break,
                Some(_) => self.drop_oldest_segment(&job),
                None => self.remove(&job),
            }
        }
        self.bytes < before
    }

    pub fn remove_expired(&mut self) {
        let Some(keep_for) = self.limits.map(|limits| Duration::from_millis(limits.keep_millis)) else { return };
        let now = SystemTime::now();
        let is_old = |log: &Log| now.duration_since(log.touched).is_ok_and(|age| age > keep_for);
        let expired = self.logs.iter().filter(|(job, log)| is_old(log) && !self.running.contains_key(*job));
        for job in expired.map(|(job, _)| job.clone()).collect::<Vec<_>>() {
            self.remove(&job);
        }
    }

    pub fn clear(&mut self) {
        self.logs.keys().cloned().collect::<Vec<_>>().iter().for_each(|job| self.remove(job));
    }

    pub fn end_of(&self, job: &str) -> u64 {
        self.logs.get(job).map_or(0, |log| log.end)
    }

    pub fn read(&self, read: &Read) -> Batch {
        let mut batch = Batch { id: read.id, next_offset: self.end_of(&read.job), at_end: true, ..Batch::default() };
        let log = self.logs.get(&read.job);
        let Some(log) = log.filter(|log| read.offset <= log.end) else {
            let problem = if read.offset > 0 { "the rest of the log is no longer kept" } else { "" };
            return Batch { problem: problem.into(), ..batch };
        };
        let skipped = if read.tail > 0 { log.end.saturating_sub(read.tail) } else { 0 };
        let holds_more = |segment: &&Segment| segment.start + segment.length > read.offset.max(skipped);
        let Some(segment) = log.segments.iter().find(holds_more) else {
            return Batch { dropped: log.end - read.offset, ..batch };
        };
        let (from, segment_end) = (read.offset.max(segment.start), segment.start + segment.length);
        let mut bytes = BytesMut::zeroed((segment_end - from).min(READ_BYTES) as usize);
        let file = File::open(path(&read.job, segment.start));
        if let Err(error) = file.and_then(|file| file.read_exact_at(&mut bytes, from - segment.start)) {
            batch.problem = format!("cannot read the log: {error}");
            bytes.clear();
        }

        let (length, mut taken) = (bytes.len(), 0);
        while let Ok(Some(chunk)) = take::<Chunk>(&mut bytes) {
            taken = (length - bytes.len()) as u64;
            let wanted = from + taken > skipped
                && read.rank.is_none_or(|rank| rank == chunk.source.rank)
                && read.attempt.is_none_or(|attempt| attempt == chunk.source.attempt)
                && read.array_index.is_none_or(|index| Some(index) == chunk.source.array_index);
            batch.chunks.extend(wanted.then_some(chunk));
        }
        // Where no chunk begins, the rest of the segment is torn.
        batch.next_offset = if taken == 0 { segment_end } else { from + taken };
        let dropped = if read.tail > 0 { 0 } else { batch.next_offset - taken - read.offset };
        Batch { dropped, at_end: batch.next_offset == log.end, ..batch }
    }

    fn log(&mut self, job: &str) -> &mut Log {
        if !self.logs.contains_key(job) {
            let log = Log {
                segments: VecDeque::new(),
                end: 0,
                bytes: 0,
                sealed: true,
                file: None,
                touched: SystemTime::now(),
            };
            self.logs.insert(job.into(), log);
            self.bytes += OVERHEAD;
        }
        self.logs.get_mut(job).expect("it was just made")
    }

    fn drop_oldest_segment(&mut self, job: &str) {
        let Some(log) = self.logs.get_mut(job) else { return };
        let Some(segment) = log.segments.pop_front() else { return };
        let _ = fs::remove_file(path(job, segment.start));
        log.bytes -= segment.length;
        self.bytes -= segment.length;
        if log.segments.len() < 2 {
            self.large.remove(job);
        }
    }

    fn remove(&mut self, job: &str) {
        while self.logs.get(job).is_some_and(|log| !log.segments.is_empty()) {
            self.drop_oldest_segment(job);
        }
        self.bytes -= self.logs.remove(job).map_or(0, |_| OVERHEAD);
    }
}

impl Log {
    fn write(&mut self, job: &str, bytes: &[u8], segment_bytes: u64) -> io::Result<()> {
        let (start, length) = (self.end, bytes.len() as u64);
        self.end += length;
        let sealed = std::mem::replace(&mut self.sealed, true);
        let last = self.segments.back().filter(|last| !sealed && last.length < segment_bytes).copied();
        let mut segment = last.unwrap_or(Segment { start, length: 0 });
        let mut file = match self.file.take().filter(|_| last.is_some()) {
            Some(file) => file,
            None => File::options().create(true).append(true).open(path(job, segment.start))?,
        };
        if let Err(error) = file.write_all(bytes) {
            let _ = if last.is_some() { file.set_len(segment.length) } else { fs::remove_file(path(job, start)) };
            return Err(error);
        }
        segment.length += length;
        self.segments.truncate(self.segments.len() - usize::from(last.is_some()));
        self.segments.push_back(segment);
        (self.bytes, self.sealed, self.file) = (self.bytes + length, false, Some(file));
        Ok(())
    }
}

fn path(job: &str, start: u64) -> String {
    format!("{FOLDER}/{job}.{start}")
}
