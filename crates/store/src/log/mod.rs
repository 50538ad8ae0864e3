//! A log of commits with snapshots, over any backend that keeps ordered values.
//!
//! Each commit is one page at the next index. A snapshot is a series of pages stored right after the commit that it
//! sums up. A reader goes from the newest page backwards, takes the first change of each key that it meets, and stops
//! after the first finished snapshot. Whatever lies before that is dropped.
//!
//! Invariant: a slot is never given two different values, and a drop only takes what a finished snapshot covers. So a
//! write or a drop may be repeated, or arrive late, without harm, and a backend needs no transaction wider than one
//! value. A page or a snapshot counts only once its last piece is there.

pub mod backup_file;
mod fault;
pub mod page;
mod replay;
mod session;
mod snapshot;

pub use self::{
    fault::Fault,
    replay::load,
    session::{LogSession, Session},
    snapshot::{drop_covered, write_snapshot},
};
