//! Streams a log of the feed: the changes to groups, or the history.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use parking_lot::RwLock;
use prost::Message;
use tokio::sync::watch;

use super::{Answer, Api, Stream};
use crate::{
    Failure,
    access::Caller,
    budget::{Call, Parcel, Parcels, Taken},
    commit::{Feed, Log, Page, Weighted},
    run::Term,
};

/// A watcher that wants nothing of this many positions is told how far it has got, so that it can still resume.
const PROGRESS: u64 = 8192;

pub struct Watch<T> {
    term: Arc<Term>,
    caller: Caller,
    log: fn(&Feed) -> &RwLock<Log<T>>,
    unit: &'static str,
    position: u64,
    published: watch::Receiver<()>,
    call: Arc<Call>,
    _permit: [Taken; 2],
}

impl Api {
    /// `unit` is what the log's positions are called.
    pub(super) fn watch<T>(
        &self,
        caller: Caller,
        log: fn(&Feed) -> &RwLock<Log<T>>,
        unit: &'static str,
        after: Option<u64>,
    ) -> Result<Watch<T>, Failure> {
        let (term, _permit) = (self.term()?, self.admit_watcher()?);
        let published = term.feed.subscribe();
        let (position, kept) = {
            let log = log(&term.feed).read();
            (after.unwrap_or(log.end()), after.is_none_or(|after| log.keeps(after)))
        };
        let watch = Watch { term, caller, log, unit, position, published, call: Call::expected(), _permit };
        if kept { Ok(watch) } else { Err(watch.too_old()) }
    }
}

impl<T> Watch<T> {
    fn too_old(&self) -> Failure {
        Failure::TooOld(format!("{} {}", self.unit, self.position))
    }
}

impl<T: Weighted + Send + Sync + 'static> Watch<T> {
    /// The first response is empty, and gives the position that the watch starts from.
    pub fn stream<R: Message + 'static>(
        self,
        wanted: impl Fn(&T) -> bool + Send + Sync + 'static,
        show: impl Fn(Vec<T>, u64) -> R + Clone + Send + 'static,
    ) -> Answer<Stream<R>> {
        let first = Parcel::new(&show(Vec::new(), self.position), None);
        let rest = stream::try_unfold((self, wanted, show), async |(mut watch, wanted, show)| {
            let (page, position, shower) = (watch.next(&wanted).await?, watch.position, show.clone());
            let response = watch.call.pack(page.weight, move || shower(page.items, position)).await?;
            Ok(Some((response, (watch, wanted, show))))
        });
        Ok(Parcels::instead_of(stream::empty().boxed(), stream::iter([Ok(first)]).chain(rest)))
    }

    async fn next(&mut self, wanted: &(impl Fn(&T) -> bool + Sync)) -> Result<Page<T>, Failure> {
        let (told, mut ended) = (self.position, None);
        loop {
            self.caller.still_valid()?;
            let mut page = Page::new(0);
            let reached = page.read((self.log)(&self.term.feed), Some(self.position), wanted);
            if reached.missed {
                return Err(self.too_old());
            }
            self.position = reached.position;
            // The next leader can resume only from the very last position, so that is told before the end.
            if !page.items.is_empty() || self.position - told >= if ended.is_some() { 1 } else { PROGRESS } {
                return Ok(page);
            }
            if let Some(failure) = ended {
                return Err(failure);
            }
            tokio::select! {
                biased;
                _ = self.published.changed() => {}
                failure = self.term.ended() => ended = Some(failure),
            }
        }
    }
}
