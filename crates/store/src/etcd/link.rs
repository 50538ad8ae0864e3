//! The connection to etcd, on a thread of its own so that a busy server still renews its lease.

use std::sync::mpsc;

use bytes::Bytes;
use tokio::runtime::Runtime;
use tonic::{Code, Status};

use super::{
    client::{Client, Patience},
    pb,
};
use crate::{
    Error, Etcd, EtcdTls,
    backend::{Slot, Values},
};

pub struct Link {
    pub client: Client,
    prefix: String,
    /// Present until the drop.
    runtime: Option<Runtime>,
}

impl Link {
    pub fn open(address: &Etcd, tls: &EtcdTls) -> Result<Self, Error> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("etcd").enable_all().build();
        let runtime = runtime.map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        let entered = runtime.enter();
        let client = Client::new(&address.endpoints, tls);
        drop(entered);
        match client {
            Ok(client) => Ok(Self { client, prefix: address.prefix.clone(), runtime: Some(runtime) }),
            Err(error) => {
                runtime.shutdown_background();
                Err(error)
            }
        }
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.runtime.as_ref().expect("present until the drop").spawn(work);
    }

    /// Unlike `block_on`, this does not panic if the caller is inside another runtime.
    pub fn wait<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.spawn(async move { drop(sender.send(work.await)) });
        receiver.recv().expect("the runtime outlives the link's calls")
    }

    pub fn leader_key(&self) -> Bytes {
        format!("{}:leader", self.prefix).into()
    }

    pub fn log_key(&self, number: u128) -> Bytes {
        format!("{}:log:{number:032x}", self.prefix).into()
    }

    pub fn log_before(&self, number: u128) -> pb::RangeRequest {
        pb::RangeRequest { key: self.log_key(0), range_end: self.log_key(number) }
    }

    /// The leader key, as all of etcd agrees it to be now, and etcd's revision.
    pub async fn leader(&self) -> Result<(Option<pb::KeyValue>, i64), Status> {
        let range = pb::RangeRequest { key: self.leader_key(), range_end: Bytes::new() };
        let mut found = self.client.range(range, Patience::SHORT).await?;
        Ok((found.kvs.pop(), found.header.unwrap_or_default().revision))
    }

    /// One call, which etcd answers from one revision.
    pub async fn read_log(&self) -> Result<Values, Error> {
        // A small call first finds a member that answers.
        self.leader().await.map_err(describe)?;
        let found = self.client.range(self.log_before(u128::MAX), Patience::WHOLE_LOG).await.map_err(describe)?;
        let values = found.kvs.into_iter().map(|pair| {
            let key = String::from_utf8_lossy(&pair.key);
            match u128::from_str_radix(key.rsplit(':').next().unwrap_or_default(), 16) {
                Ok(number) => Ok((Slot::from_number(number), pair.value)),
                Err(_) => Err(Error::Unusable(format!("etcd has the key {key:?}, which stook did not write"))),
            }
        });
        values.collect()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub fn describe(status: Status) -> Error {
    match status.code() {
        Code::Unavailable => Error::Failed(format!("cannot reach etcd at {}", status.message())),
        Code::PermissionDenied | Code::Unauthenticated | Code::InvalidArgument | Code::Unimplemented => {
            Error::Unusable(format!("etcd refuses stook: {} ({})", status.message(), status.code()))
        }
        _ => Error::Failed(format!("etcd failed: {}", status.message())),
    }
}
