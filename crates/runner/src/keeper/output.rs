//! A task's two output streams, on their way to its job's log.

use std::{
    io::{self, PipeWriter, Read},
    os::{fd::OwnedFd, unix::fs::fchown},
};

use bytes::Bytes;
use mio::{Interest, Registry, Token, unix::pipe::Receiver};

use super::logs::Logs;
use crate::messages::{Chunk, Source, Task};

/// What a pipe holds, unless its writer has made it larger.
pub(super) const CHUNK_BYTES: usize = 64 << 10;
/// Root can make a pipe of any size, and other users one of 1 MiB.
const MOST_CHUNKS_IN_A_PIPE: usize = 256;
const TAIL_BYTES: usize = 4 << 10;
const TAIL_LINES: usize = 20;

pub(super) struct Output {
    pub job: String,
    source: Source,
    pipes: [Option<Receiver>; 2],
    tail: Vec<u8>,
}

impl Output {
    /// The pipes have the tokens `first_token` and the next. Also returns their other ends.
    pub fn open(task: &Task, registry: &Registry, first_token: usize) -> io::Result<(Self, [PipeWriter; 2])> {
        let pipe = |token| {
            let (reader, writer) = io::pipe()?;
            // Or the task could not open /dev/stdout.
            task.identity.as_ref().map(|user| fchown(&writer, Some(user.uid), None));
            let mut reader = Receiver::from(OwnedFd::from(reader));
            reader.set_nonblocking(true)?;
            registry.register(&mut reader, Token(token), Interest::READABLE)?;
            io::Result::Ok((Some(reader), writer))
        };
        let (out, error) = (pipe(first_token)?, pipe(first_token + 1)?);
        let output = Self { job: task.job.clone(), source: task.source, pipes: [out.0, error.0], tail: Vec::new() };
        Ok((output, [out.1, error.1]))
    }

    /// Moves one chunk, so that a flood takes turns with the rest. Returns whether there may be more.
    pub fn pump(&mut self, stream: usize, buffer: &mut [u8], logs: &mut Logs) -> bool {
        let data = match self.pipes[stream].as_mut().map(|pipe| pipe.read(buffer)) {
            Some(Ok(length @ 1..)) => &buffer[..length],
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return false,
            _ => {
                self.pipes[stream] = None;
                return false;
            }
        };
        logs.append(&self.job, &Chunk { source: self.source, stderr: stream == 1, data: Bytes::copy_from_slice(data) });
        let fresh = &data[data.len().saturating_sub(TAIL_BYTES)..];
        self.tail.drain(..(self.tail.len() + fresh.len()).saturating_sub(TAIL_BYTES));
        self.tail.extend(fresh);
        true
    }

    /// It does not wait for the pipes to close, since a task can hand them to a process that is not its own.
    pub fn drain(&mut self, buffer: &mut [u8], logs: &mut Logs) {
        for stream in 0..2 {
            (0..MOST_CHUNKS_IN_A_PIPE).all(|_| self.pump(stream, buffer, logs));
        }
    }

    pub fn last_lines(&self) -> String {
        let text = String::from_utf8_lossy(&self.tail);
        let text = text.trim_end();
        let start = text.rmatch_indices('\n').nth(TAIL_LINES - 1).map_or(0, |(place, _)| place + 1);
        text[text.ceil_char_boundary(start.max(text.len().saturating_sub(TAIL_BYTES)))..].into()
    }
}
