//! Who may do what. A caller shows a token over TLS, of which the server keeps only the hash. Without credentials, it
//! is the Unix user that made the connection.

mod caller;
mod credentials;
mod door;
mod keyring;
mod local;
pub mod setup;

pub use caller::{Caller, Need};
pub use credentials::{Credential, Credentials, Grant, Role};
pub(crate) use door::{Door, admit};
pub(crate) use keyring::Keyring;
pub(crate) use local::LocalUsers;
