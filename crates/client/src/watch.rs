//! Streams of changes that carry on, without gap or repeat, across lost connections and changes of leader.

use std::time::Duration;

use prost::Message;
use stook_api::{method, v1};
use tonic::Streaming;

use crate::{Client, Result, error};

/// Keeps a server that ends each stream at once from being asked in a tight loop.
const PAUSE_BEFORE_RESUMING: Duration = Duration::from_millis(100);

pub(crate) struct Resumable<Request, Response> {
    client: Client,
    method: method::Method<Request, Response>,
    /// Always asks for what follows the last response.
    pub request: Request,
    stream: Option<Streaming<Response>>,
}

impl<Request: Message, Response: Message + Default + 'static> Resumable<Request, Response> {
    pub async fn open(client: &Client, method: method::Method<Request, Response>, request: Request) -> Result<Self> {
        let stream = Some(client.open_stream(method, &request, Duration::ZERO).await?);
        Ok(Self { client: client.clone(), method, request, stream })
    }

    pub async fn next(&mut self) -> Result<Response> {
        loop {
            let Some(stream) = &mut self.stream else {
                tokio::time::sleep(PAUSE_BEFORE_RESUMING).await;
                self.stream = Some(self.client.open_stream(self.method, &self.request, Duration::ZERO).await?);
                continue;
            };
            let ending = match stream.message().await {
                Ok(Some(response)) => return Ok(response),
                Ok(None) => None,
                Err(status) => Some(status),
            };
            self.stream = None;
            if let Some(status) = ending.filter(|status| !error::is_transient(status)) {
                return Err(status.into());
            }
        }
    }
}

pub struct GroupWatch(Resumable<v1::WatchGroupsRequest, v1::WatchGroupsResponse>);

impl GroupWatch {
    /// The next changes. After [`Error::Unreachable`](crate::Error::Unreachable) it may be called again. After
    /// `OUT_OF_RANGE`, list the groups and start a new watch.
    pub async fn next(&mut self) -> Result<Vec<v1::Group>> {
        loop {
            let response = self.0.next().await?;
            self.0.request.after_revision = Some(response.revision);
            if !response.groups.is_empty() {
                return Ok(response.groups);
            }
        }
    }

    /// The revision up to which changes have been returned.
    pub fn revision(&self) -> u64 {
        self.0.request.after_revision.unwrap_or_default()
    }
}

pub struct EventWatch(Resumable<v1::WatchEventsRequest, v1::ListEventsResponse>);

impl EventWatch {
    /// The next events. After [`Error::Unreachable`](crate::Error::Unreachable) it may be called again.
    pub async fn next(&mut self) -> Result<Vec<v1::Event>> {
        loop {
            let response = self.0.next().await?;
            self.0.request.after_sequence = Some(response.sequence);
            if !response.events.is_empty() {
                return Ok(response.events);
            }
        }
    }
}

impl Client {
    /// Watches from a revision, or else from now. An empty namespace means all of them.
    pub async fn watch_groups(&self, namespace: &str, after_revision: Option<u64>) -> Result<GroupWatch> {
        let request = v1::WatchGroupsRequest { namespace: namespace.into(), after_revision };
        let mut watch = GroupWatch(Resumable::open(self, method::WATCH_GROUPS, request).await?);
        watch.0.request.after_revision = Some(watch.0.next().await?.revision);
        Ok(watch)
    }

    /// Watches the decision record from a sequence number, or else from now.
    pub async fn watch_events(&self, filter: v1::EventFilter, after_sequence: Option<u64>) -> Result<EventWatch> {
        // "Now" must be a number, or a connection lost before the first event would leave a gap.
        let last =
            v1::ListEventsRequest { filter: Some(filter.clone()), page_size: 1, latest: true, ..Default::default() };
        let after_sequence = match after_sequence {
            Some(sequence) => sequence,
            None => self.list_events_page(&last).await?.sequence,
        };
        let request = v1::WatchEventsRequest { filter: Some(filter), after_sequence: Some(after_sequence) };
        Ok(EventWatch(Resumable::open(self, method::WATCH_EVENTS, request).await?))
    }
}
