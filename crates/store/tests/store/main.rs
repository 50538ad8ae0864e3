//! The store through its public interface, on real redb files and a real etcd.

mod both;
mod etcd;
mod etcd_cluster;
mod folder;
mod format;
mod sample;

use stook_core::Record;
use stook_store::{Contents, Error, Location, Options, Store, Term};

fn lead(store: &Store) -> Term {
    store.lead().unwrap().unwrap()
}

/// What a server that starts now would find.
fn reload(location: &Location, options: &Options) -> Contents {
    let mut contents = lead(&Store::open(location, options.clone()).unwrap()).contents;
    contents.records.sort_by_key(Record::key);
    contents
}

#[track_caller]
fn refusal<T>(outcome: Result<T, Error>) -> String {
    match outcome {
        Err(Error::Unusable(message)) => message,
        Err(other) => panic!("the wrong kind of error: {other:?}"),
        Ok(_) => panic!("it was not refused"),
    }
}
