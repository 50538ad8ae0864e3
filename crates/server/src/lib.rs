//! The stook service.
//!
//! A request goes: `grpc` handler (validates) → `run` inbox → `engine` (decides) → `commit` (stores) → reply.
//!
//! `engine` and `commit` have no threads, clock or sockets, so the fault simulation runs them as they are. `run` gives
//! them threads. No wire type reaches the engine, and nobody sees a decision before it is durable.

pub mod access;
mod budget;
mod commit;
mod config;
mod engine;
mod failure;
mod front_end;
mod grpc;
mod http;
pub mod limits;
mod metrics;
mod net;
mod run;
mod server;
#[cfg(test)]
mod simulation;
mod tasks;

pub use config::{Config, Security, TlsFiles};
pub use failure::Failure;
pub use front_end::{Desk, Election, FrontEnd, explanation_for};
pub use server::Server;
