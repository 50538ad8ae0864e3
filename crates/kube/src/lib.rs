//! Schedules the pods of a Kubernetes cluster, as one more front end to the server's engine.
//!
//! The API server is the truth about pods and nodes. Which pod goes where, and who yields to whom, is the core's to say.
//!
//! | Folder | Job |
//! |---|---|
//! | `objects` | Reads Kubernetes' objects |
//! | `cluster` | Keeps them, with the indexes that the rules need |
//! | `rules` | Turns a pod's hard rules into a selector, and checks a placement against them |
//! | `controller` | Mirrors gangs as groups, and turns the scheduler's decisions into requests |
//! | `api` | Watches, writes and the election |

#![cfg_attr(not(feature = "scheduler"), allow(dead_code, unused_imports))]

#[cfg(feature = "scheduler")]
mod api;
#[cfg(feature = "scheduler")]
mod cluster;
#[cfg(feature = "scheduler")]
mod controller;
mod objects;
#[cfg(feature = "scheduler")]
mod rules;
#[cfg_attr(not(feature = "scheduler"), path = "no_service.rs")]
mod service;

pub use objects::{AMD_GPU, NVIDIA_GPU, NodeObject, plain_number, resource};
pub use service::{Kubernetes, Running};
