//! `stook._native`: the Rust client, for the Python package to drive.
//!
//! Requests and answers cross as the JSON form of the wire types. The client runs without the
//! interpreter's lock, so renewals go on however busy Python is.

mod call;
mod connection;
mod lease;
mod logs;
mod process;
mod runtime;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        call::{Call, Mailbox},
        connection::Connection,
        lease::LeaseHandle,
        logs::LogStream,
    };
}
