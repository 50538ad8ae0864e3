//! The service as its clients see it: real sockets, real redb, and the generated stubs with nothing between.

mod access;
mod browsers;
mod groups;
mod jobs;
mod lifecycle;
mod limits;
mod nodes;
mod support;
mod tenants;
