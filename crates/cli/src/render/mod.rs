//! Wire types as text for people. Nothing here does I/O.

pub mod demand;
pub mod event;
pub mod group;
pub mod job;
pub mod lease;
pub mod namespace;
pub mod node;
pub mod share;
pub mod simulation;
pub mod status;
mod table;
pub mod usage;
mod words;

pub use table::*;
pub use words::*;
