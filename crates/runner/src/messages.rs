//! What an agent and its keeper say to each other, and what the keeper writes down.
//!
//! A keeper outlives upgrades of its agent, and its files outlive both. So these are Protocol Buffers, and a tag never
//! changes its meaning.

use std::{collections::BTreeMap, io};

use bytes::{Buf, Bytes, BytesMut};
use prost::{Enumeration, Message};

/// Where programs are looked for if a task has no `PATH`.
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// From the agent. The keeper takes the fields in the order in which they stand here.
#[derive(Clone, PartialEq, Message)]
pub struct Orders {
    #[prost(message, optional, tag = "1")]
    pub log_limits: Option<LogLimits>,
    /// Forget every task that has ended, and drop every log. Another cluster's ids are about to be used.
    #[prost(bool, tag = "8")]
    pub clear: bool,
    /// Tasks that have ended, and will not be ordered again. Their logs stay.
    #[prost(string, repeated, tag = "2")]
    pub forget: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    pub starts: Vec<Task>,
    #[prost(message, repeated, tag = "4")]
    pub time_limits: Vec<TimeLimit>,
    #[prost(message, repeated, tag = "5")]
    pub stops: Vec<Stop>,
    #[prost(message, repeated, tag = "6")]
    pub reads: Vec<Read>,
    /// Reads that should wait no longer.
    #[prost(uint64, repeated, tag = "7")]
    pub wake: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct LogLimits {
    #[prost(uint64, tag = "1")]
    pub job_bytes: u64,
    #[prost(uint64, tag = "2")]
    pub node_bytes: u64,
    /// Counted from the end of a job's last task.
    #[prost(uint64, tag = "3")]
    pub keep_millis: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Task {
    /// This and `job` name files, so they have only letters, digits, `-` and `_`.
    #[prost(string, tag = "1")]
    pub id: String,
    /// The tasks of one job share a log.
    #[prost(string, tag = "2")]
    pub job: String,
    #[prost(message, required, tag = "3")]
    pub source: Source,
    #[prost(string, repeated, tag = "4")]
    pub command: Vec<String>,
    #[prost(string, tag = "5")]
    pub folder: String,
    /// The whole environment.
    #[prost(btree_map = "string, string", tag = "6")]
    pub variables: BTreeMap<String, String>,
    /// Absent for the keeper's own user.
    #[prost(message, optional, tag = "7")]
    pub identity: Option<Identity>,
    /// 0 for the weight of one CPU.
    #[prost(uint64, tag = "8")]
    pub millicpus: u64,
    /// 0 for no limit.
    #[prost(uint64, tag = "9")]
    pub memory_bytes: u64,
    /// Only kept, for an agent that starts again.
    #[prost(uint32, tag = "10")]
    pub port: u32,
    /// Send its state as soon as it is on record.
    #[prost(bool, tag = "11")]
    pub announce: bool,
}

/// Which of its job's tasks this is.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Source {
    #[prost(uint32, tag = "1")]
    pub rank: u32,
    #[prost(uint32, tag = "2")]
    pub attempt: u32,
    #[prost(uint32, optional, tag = "3")]
    pub array_index: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Identity {
    #[prost(uint32, tag = "1")]
    pub uid: u32,
    #[prost(uint32, tag = "2")]
    pub gid: u32,
    #[prost(uint32, repeated, tag = "3")]
    pub groups: Vec<u32>,
}

/// When the keeper stops a task by itself. It replaces the task's last one.
#[derive(Clone, PartialEq, Message)]
pub struct TimeLimit {
    #[prost(string, tag = "1")]
    pub task: String,
    /// Absent for no limit.
    #[prost(uint64, optional, tag = "2")]
    pub left_millis: Option<u64>,
    #[prost(uint64, tag = "3")]
    pub grace_millis: u64,
    /// For those of the task's processes that catch it, or else for its first. 0 for none.
    #[prost(int32, tag = "4")]
    pub warning_signal: i32,
    #[prost(uint64, tag = "5")]
    pub warn_before_millis: u64,
}

/// SIGTERM to all of a task's processes, and SIGKILL after the grace. A repeat never puts that off.
#[derive(Clone, PartialEq, Message)]
pub struct Stop {
    #[prost(string, tag = "1")]
    pub task: String,
    #[prost(uint64, tag = "2")]
    pub grace_millis: u64,
}

/// Asks for one [`Batch`] of a job's log.
#[derive(Clone, PartialEq, Message)]
pub struct Read {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub job: String,
    #[prost(uint64, tag = "3")]
    pub offset: u64,
    /// At the log's end, answer only once it has grown.
    #[prost(bool, tag = "4")]
    pub wait: bool,
    #[prost(uint32, optional, tag = "5")]
    pub rank: Option<u32>,
    #[prost(uint32, optional, tag = "6")]
    pub attempt: Option<u32>,
    #[prost(uint32, optional, tag = "7")]
    pub array_index: Option<u32>,
    /// If not 0, skip all but about so many of the log's last bytes.
    #[prost(uint64, tag = "8")]
    pub tail: u64,
}

/// From the keeper. The first has every task on record, and later ones those that changed. Ends keep their order.
#[derive(Clone, PartialEq, Message)]
pub struct News {
    /// In the first: what confines a task, for a person.
    #[prost(string, tag = "1")]
    pub isolation: String,
    #[prost(message, repeated, tag = "2")]
    pub tasks: Vec<TaskState>,
    #[prost(message, repeated, tag = "3")]
    pub batches: Vec<Batch>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TaskState {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(uint32, tag = "2")]
    pub port: u32,
    #[prost(message, optional, tag = "3")]
    pub end: Option<End>,
    #[prost(message, optional, tag = "4")]
    pub usage: Option<Usage>,
}

#[derive(Clone, PartialEq, Message)]
pub struct End {
    #[prost(enumeration = "Ending", tag = "1")]
    pub ending: i32,
    /// As a shell reports it.
    #[prost(uint32, tag = "2")]
    pub status: u32,
    /// Its first process ended after a [`Stop`], or after its [`TimeLimit`].
    #[prost(bool, tag = "3")]
    pub stopped: bool,
    #[prost(string, tag = "4")]
    pub cause: String,
    /// If it failed by itself.
    #[prost(string, tag = "5")]
    pub last_lines: String,
    /// It was the time limit that stopped it.
    #[prost(bool, tag = "6")]
    pub out_of_time: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Enumeration)]
pub enum Ending {
    /// With its keeper or its machine.
    Lost = 0,
    Exited = 1,
    Signaled = 2,
    OutOfMemory = 3,
    /// For a cause that lies with the job.
    NotStarted = 4,
    /// Not started, for a cause that lies with the node.
    NodeFault = 5,
}

impl End {
    pub fn new(ending: Ending, status: u32, cause: String) -> Self {
        // The cause may quote a program's name, of any length.
        let cause = cause[..cause.floor_char_boundary(1000)].to_owned();
        Self { ending: ending.into(), status, cause, ..Self::default() }
    }

    pub fn not_started(cause: String) -> Self {
        Self::new(Ending::NotStarted, 126, cause)
    }

    pub fn node_fault(cause: String) -> Self {
        Self::new(Ending::NodeFault, 126, cause)
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Usage {
    #[prost(uint64, tag = "1")]
    pub cpu_micros: u64,
    /// Since it was last measured. 0 once it has ended.
    #[prost(double, tag = "2")]
    pub cpus: f64,
    /// Now, or at most once it has ended.
    #[prost(uint64, tag = "3")]
    pub memory_bytes: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Batch {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// A filter may leave none, though there is more to come.
    #[prost(message, repeated, tag = "2")]
    pub chunks: Vec<Chunk>,
    #[prost(uint64, tag = "3")]
    pub next_offset: u64,
    /// So many bytes of the log before these chunks are not kept.
    #[prost(uint64, tag = "4")]
    pub dropped: u64,
    #[prost(bool, tag = "5")]
    pub at_end: bool,
    #[prost(string, tag = "6")]
    pub problem: String,
}

/// A log is a row of these.
#[derive(Clone, PartialEq, Message)]
pub struct Chunk {
    #[prost(message, required, tag = "1")]
    pub source: Source,
    #[prost(bool, tag = "2")]
    pub stderr: bool,
    #[prost(bytes = "bytes", tag = "3")]
    pub data: Bytes,
}

/// Takes one message, with its length before it, from the front of `buffer`. `None` if it is not all there.
pub(crate) fn take<M: Message + Default>(buffer: &mut BytesMut) -> io::Result<Option<M>> {
    let mut rest = &buffer[..];
    let length = match prost::decode_length_delimiter(&mut rest) {
        Ok(length) if length <= rest.len() => length,
        Err(error) if buffer.len() >= 10 => return Err(error.into()),
        _ => return Ok(None),
    };
    buffer.advance(buffer.len() - rest.len());
    Ok(Some(M::decode(buffer.split_to(length).freeze())?))
}
