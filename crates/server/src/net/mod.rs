//! Sockets, TLS and HTTP connections, the same for the gRPC port and the HTTP port.

mod listener;
mod lobby;
mod tls;

pub use listener::{Listener, Port};
pub use lobby::Connection;
pub use tls::Certificate;
