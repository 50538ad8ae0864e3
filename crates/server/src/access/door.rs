//! How both ports learn who calls: from a token in each request or, without credentials, from the connection.

use std::sync::Arc;

use axum::http::Request;
use tokio::net::TcpStream;

use super::{Caller, Keyring, LocalUsers, Need};
use crate::Failure;

#[derive(Clone)]
pub enum Door {
    Tokens(Arc<Keyring>),
    Local(Arc<LocalUsers>),
}

/// What is known of the other end of a connection. Each of its requests carries this.
#[derive(Clone)]
pub enum Peer {
    OwesToken(Arc<Keyring>),
    Known(Caller),
}

impl Door {
    pub async fn meet(&self, stream: &TcpStream) -> Peer {
        match self {
            Self::Tokens(keyring) => Peer::OwesToken(keyring.clone()),
            Self::Local(users) => Peer::Known(users.caller(stream).await),
        }
    }
}

/// Gives the request its `Caller`, unless it needs nothing.
pub fn admit<B>(request: &mut Request<B>, need: Need) -> Result<(), Failure> {
    if need == Need::Nothing {
        return Ok(());
    }
    let caller = match request.extensions_mut().remove().expect("the listener has met the peer") {
        Peer::OwesToken(keyring) => keyring.caller(request.headers())?,
        Peer::Known(caller) => caller,
    };
    caller.meets(need)?;
    request.extensions_mut().insert(caller);
    Ok(())
}
