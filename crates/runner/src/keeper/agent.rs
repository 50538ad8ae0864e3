//! The keeper's end of its connection to the agent. It never waits for the agent.

use std::{
    collections::HashMap,
    io::{self, Read as _, Write},
};

use bytes::{Buf, BytesMut};
use mio::net::UnixStream;
use prost::Message;

use super::logs::Logs;
use crate::messages::{Batch, News, Orders, Read, take};

pub(super) struct Agent {
    stream: UnixStream,
    inbox: BytesMut,
    outbox: BytesMut,
    /// By id.
    reads: HashMap<u64, Read>,
}

impl Agent {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, inbox: BytesMut::new(), outbox: BytesMut::new(), reads: HashMap::new() }
    }

    /// Also returns whether the agent is still there.
    pub fn receive(&mut self) -> (Vec<Orders>, bool) {
        let mut buffer = [0; 16 << 10];
        let is_there = loop {
            match self.stream.read(&mut buffer) {
                Ok(length @ 1..) => self.inbox.extend_from_slice(&buffer[..length]),
                other => break other.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock),
            }
        };
        let mut all = Vec::new();
        loop {
            match take(&mut self.inbox) {
                Ok(Some(orders)) => all.push(orders),
                rest => return (all, is_there && rest.is_ok()),
            }
        }
    }

    pub fn asks(&mut self, reads: Vec<Read>, wake: &[u64]) {
        self.reads.extend(reads.into_iter().map(|read| (read.id, read)));
        for id in wake {
            self.reads.entry(*id).and_modify(|read| read.wait = false);
        }
    }

    /// Answers the reads that need not wait.
    pub fn batches(&mut self, logs: &Logs) -> Vec<Batch> {
        let ready = self.reads.extract_if(|_, read| !read.wait || logs.end_of(&read.job) != read.offset);
        ready.map(|(_, read)| logs.read(&read)).collect()
    }

    /// Whether it has taken all that was sent.
    pub fn keeps_up(&self) -> bool {
        self.outbox.is_empty()
    }

    pub fn tell(&mut self, news: &News) {
        news.encode_length_delimited(&mut self.outbox).expect("the buffer grows");
    }

    /// A connection that has failed shows in [`Self::receive`].
    pub fn flush(&mut self) {
        while !self.outbox.is_empty()
            && let Ok(written) = self.stream.write(&self.outbox)
        {
            self.outbox.advance(written);
        }
    }
}
