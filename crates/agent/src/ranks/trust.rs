//! Whose orders an agent takes without TLS.
//!
//! Whoever answers at the server's address can run commands as the agent's user, and any local user can listen there while
//! the server is down.

use std::{fs, io, net::SocketAddr};

/// Says why not, unless the server is on this machine and is the agent's own user's or root's.
pub(super) async fn check_server(address: &str) -> Result<(), String> {
    let advice = "give the agent the server's CA file and a token";
    let unknown = |error: io::Error| format!("it cannot tell who listens at {address}: {error}; {advice}");
    let places: Vec<SocketAddr> = tokio::net::lookup_host(address).await.map_err(unknown)?.collect();
    let Some(port) =
        places.first().filter(|_| places.iter().all(|place| place.ip().is_loopback())).map(SocketAddr::port)
    else {
        return Err(format!("it reaches the server at {address} without TLS; {advice}"));
    };
    let tables = tokio::task::spawn_blocking(|| {
        io::Result::Ok(fs::read_to_string("/proc/net/tcp")? + &fs::read_to_string("/proc/net/tcp6").unwrap_or_default())
    });
    let tables = tables.await.map_err(io::Error::other).flatten().map_err(unknown)?;
    let own = rustix::process::geteuid().as_raw();
    match owners(&tables, port).find(|user| ![0, own].contains(user)) {
        Some(user) => Err(format!("the server at {address} is user {user}'s, and has no TLS; {advice}")),
        None => Ok(()),
    }
}

/// The users who have a socket at this port, whether it listens or was accepted. The tables are those of `proc_net(5)`.
fn owners(tables: &str, port: u16) -> impl Iterator<Item = u32> {
    tables.lines().filter_map(move |line| {
        let mut fields = line.split_whitespace();
        let local_port = u16::from_str_radix(fields.nth(1)?.rsplit_once(':')?.1, 16).ok()?;
        fields.nth(5)?.parse().ok().filter(|_| local_port == port)
    })
}
