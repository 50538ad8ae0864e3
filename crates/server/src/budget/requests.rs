//! Counts a request by the length that it announces, before any memory is set aside for it.
//!
//! One that passes the budget is refused and not held back, since held requests would fill the connection's window and
//! starve those that were let in.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use hyper::body::{Body, Bytes, Frame, Incoming};
use tonic::Status;

use super::Call;
use crate::{Failure, limits};

/// A flag and a length come before each message.
const PREFIX: usize = 5;
/// The number of calls is limit enough for shorter ones, so renewals are never refused for their caller's batches.
const LEAST_COUNTED: usize = 1024;

/// The body of a request that has one message.
pub struct Metered {
    body: Incoming,
    call: Arc<Call>,
    prefix: [u8; PREFIX],
    received: usize,
}

impl Metered {
    pub fn new(body: Incoming, call: Arc<Call>) -> Self {
        Self { body, call, prefix: [0; PREFIX], received: 0 }
    }

    fn count(&mut self, data: &[u8]) -> Result<(), Status> {
        let before = self.received;
        self.prefix.iter_mut().skip(before).zip(data).for_each(|(slot, byte)| *slot = *byte);
        self.received += data.len();
        let [_, length @ ..] = self.prefix;
        let length = u32::from_be_bytes(length) as usize;
        if self.received > PREFIX + length {
            return Err(Status::invalid_argument("the call takes one message"));
        }
        if before < PREFIX && self.received >= PREFIX && length >= LEAST_COUNTED {
            let taken = self.call.account.request_bytes.take(length, limits::REQUEST_BYTES);
            *self.call.request_bytes.lock() = Some(taken.ok_or(Failure::Overloaded("large requests of this caller"))?);
        }
        Ok(())
    }
}

impl Body for Metered {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        if let Some(data) = frame.as_ref().and_then(Frame::data_ref) {
            self.count(data)?;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
