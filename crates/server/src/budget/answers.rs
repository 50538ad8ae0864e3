//! Keeps the answers that a caller has not yet read within its budget.
//!
//! A large answer waits for room before it is written, and goes out in small slices, so that it can be taken back from
//! a client that has stopped reading. It bypasses tonic's encoder, which would keep a buffer the size of a stream's
//! largest message for as long as the stream lasts.

use std::{
    iter, mem,
    pin::pin,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures_util::{Stream, StreamExt, future::Either, stream, stream::BoxStream};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    HeaderMap,
    body::{Bytes, Frame},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tonic::{Response, Status, body::Body};

use super::{Answer, Call};
use crate::{Failure, limits, tasks::offload};

/// An answer of less weight takes about as much memory as the call itself.
const LIGHT: usize = 32;
/// The memory that writing an answer takes for each unit of its weight.
const BYTES_TO_WRITE: usize = 512;
const SLICE: usize = 8 << 10;
/// An answer of which nothing was read for this long gives way to those that wait.
const STALL: Duration = Duration::from_secs(2);

/// Room for answers.
pub(super) struct Shelf {
    room: Arc<Semaphore>,
    parcels: Mutex<Vec<Weak<Mutex<Unsent>>>>,
    cleared_at: Mutex<Instant>,
}

impl Default for Shelf {
    fn default() -> Self {
        let room = Arc::new(Semaphore::new(limits::ANSWER_BYTES));
        Self { room, parcels: Mutex::default(), cleared_at: Instant::now().into() }
    }
}

impl Shelf {
    async fn reserve(&self, weight: usize) -> OwnedSemaphorePermit {
        let bytes = weight.saturating_mul(BYTES_TO_WRITE).min(limits::ANSWER_BYTES);
        let mut turn = pin!(self.room.clone().acquire_many_owned(bytes as u32));
        loop {
            match timeout(STALL / 4, &mut turn).await {
                Ok(room) => return room.expect("it is never closed"),
                Err(_) => self.clear_stalled(),
            }
        }
    }

    fn clear_stalled(&self) {
        // All that wait come here, and one pass serves them all.
        let Some(mut cleared_at) = self.cleared_at.try_lock().filter(|at| at.elapsed() > STALL / 8) else { return };
        *cleared_at = Instant::now();
        for unsent in self.parcels.lock().iter().filter_map(Weak::upgrade) {
            let mut unsent = unsent.lock();
            if unsent.read_at.elapsed() > STALL && !unsent.bytes.is_empty() {
                (unsent.bytes, unsent.room, unsent.taken_back) = (Bytes::new(), None, true);
            }
        }
    }

    async fn pack<T: Message>(
        &self,
        room: OwnedSemaphorePermit,
        weight: usize,
        show: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Parcel, Status> {
        let parcel = offload(weight, move || Parcel::new(&show(), Some(room))).await?;
        let mut parcels = self.parcels.lock();
        if parcels.len() == parcels.capacity() {
            parcels.retain(|parcel| parcel.strong_count() > 0);
            let kept = parcels.len();
            parcels.reserve(kept);
        }
        parcels.push(Arc::downgrade(&parcel.0));
        Ok(parcel)
    }
}

/// One encoded message, which yields its frames.
pub struct Parcel(Arc<Mutex<Unsent>>);

struct Unsent {
    bytes: Bytes,
    room: Option<OwnedSemaphorePermit>,
    read_at: Instant,
    taken_back: bool,
}

impl Parcel {
    pub fn new(message: &impl Message, mut room: Option<OwnedSemaphorePermit>) -> Self {
        let length = message.encoded_len();
        let mut bytes = Vec::with_capacity(5 + length);
        bytes.push(0);
        bytes.extend((length as u32).to_be_bytes());
        message.encode(&mut bytes).expect("a vector has room");
        if let Some(room) = &mut room {
            drop(room.split(room.num_permits().saturating_sub(length)));
        }
        Self(Arc::new(Unsent { bytes: bytes.into(), room, read_at: Instant::now(), taken_back: false }.into()))
    }
}

impl Iterator for Parcel {
    type Item = Result<Frame<Bytes>, Status>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut unsent = self.0.lock();
        if mem::take(&mut unsent.taken_back) {
            // In the middle of a message, this can only reset the stream.
            return Some(Err(Status::unavailable("the client stopped reading")));
        }
        let length = unsent.bytes.len().min(SLICE);
        // A copy, as a part would keep the whole in memory.
        let slice = Bytes::copy_from_slice(&unsent.bytes.split_to(length));
        unsent.read_at = Instant::now();
        if unsent.bytes.is_empty() {
            (unsent.bytes, unsent.room) = (Bytes::new(), None);
        }
        (length > 0).then(|| Ok(Frame::data(slice)))
    }
}

type ParcelStream = BoxStream<'static, Result<Parcel, Status>>;

/// As an extension of a response, it takes the place of the body.
#[derive(Clone)]
pub struct Parcels(Arc<Mutex<Option<ParcelStream>>>);

impl Parcels {
    /// `stand_in` is never sent.
    pub fn instead_of<T>(
        stand_in: T,
        parcels: impl Stream<Item = Result<Parcel, Status>> + Send + 'static,
    ) -> Response<T> {
        let mut response = Response::new(stand_in);
        response.extensions_mut().insert(Self(Arc::new(Some(parcels.boxed()).into())));
        response
    }
}

fn frames(next: Result<Parcel, Status>) -> impl Stream<Item = Result<Frame<Bytes>, Status>> {
    match next {
        Ok(parcel) => Either::Left(stream::iter(parcel)),
        Err(end) => {
            let mut trailers = HeaderMap::new();
            Either::Right(stream::iter(iter::once(end.add_header(&mut trailers).map(|()| Frame::trailers(trailers)))))
        }
    }
}

impl Call {
    /// Answers with what `show` gives.
    pub async fn respond<T: Message + Default>(
        &self,
        weight: usize,
        show: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Response<T>, Status> {
        if weight < LIGHT {
            return Ok(Response::new(show()));
        }
        let copies = (self.answer == Answer::Copied).then(|| self.account.copies.take(weight, limits::WAITING_WEIGHT));
        let waiting =
            copies.map(|taken| taken.ok_or(Failure::Overloaded("large answers for this caller"))).transpose()?;
        let room = self.account.answers.reserve(weight).await;
        drop(waiting);
        let parcel = self.account.answers.pack(room, weight, show).await?;
        Ok(Parcels::instead_of(T::default(), stream::iter([Ok(parcel)])))
    }

    /// The next message of a stream.
    pub async fn pack<T: Message>(
        &self,
        weight: usize,
        show: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Parcel, Status> {
        if weight < LIGHT {
            return Ok(Parcel::new(&show(), None));
        }
        self.account.streams.pack(self.account.streams.reserve(weight).await, weight, show).await
    }

    /// Has the call count until its body is sent.
    pub fn send(self: Arc<Self>, mut response: hyper::Response<Body>) -> hyper::Response<Body> {
        if let Some(parcels) = response.extensions_mut().remove().and_then(|Parcels(parcels)| parcels.lock().take()) {
            let ended = parcels.chain(stream::once(async { Err(Status::ok("")) }));
            *response.body_mut() = Body::new(StreamBody::new(ended.flat_map(frames)));
        }
        response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                let _counted = &self;
                frame
            }))
        })
    }
}
