//! The callers of a server without credentials: the Unix users of its machine.

mod sockets;

use std::{fs, net::SocketAddr, sync::Arc};

use anyhow::Context;
use dashmap::DashMap;
use tokio::{net::TcpStream, task::spawn_blocking};

use super::{
    Caller, Credential, Role,
    caller::{Identity, Proof},
};

const ROOT: u32 = 0;

pub struct LocalUsers {
    own: u32,
    /// Everyone is an admin.
    insecure: bool,
    /// In a user namespace, every user that it does not map reads as this one.
    unmapped: Option<u32>,
    /// Names may come from a directory over the network, so each is asked for once.
    known: DashMap<u32, Caller>,
    stranger: Caller,
    admins: Arc<str>,
}

impl LocalUsers {
    /// The server must be listening at `address`.
    pub fn new(address: SocketAddr, insecure: bool) -> anyhow::Result<Self> {
        if !insecure {
            sockets::probe(address).context(
                "this system does not tell whose a connection is. Make credentials with `stook access init` and pass \
                 --access-dir, or pass --insecure to make every local user an admin",
            )?;
        }
        let own = uzers::get_effective_uid();
        let admins: Arc<str> = if own == ROOT { "root".into() } else { format!("`{}` and root", name_of(own)).into() };
        let stranger = if insecure { Caller::default() } else { local(String::new(), Role::Viewer, &admins) };
        Ok(Self { own, insecure, unmapped: unmapped_user(), known: DashMap::new(), stranger, admins })
    }

    pub async fn caller(&self, stream: &TcpStream) -> Caller {
        let Some(user) = self.user_behind(stream) else { return self.stranger.clone() };
        if let Some(caller) = self.known.get(&user) {
            return caller.clone();
        }
        let name = spawn_blocking(move || name_of(user)).await.unwrap_or_else(|_| user.to_string());
        let role = if self.insecure || user == self.own || user == ROOT { Role::Admin } else { Role::Viewer };
        self.known.entry(user).or_insert_with(|| local(name, role, &self.admins)).clone()
    }

    fn user_behind(&self, stream: &TcpStream) -> Option<u32> {
        let (peer, server) = (stream.peer_addr().ok()?, stream.local_addr().ok()?);
        let user = sockets::owner(peer, server).ok()??;
        // After a reset, what was sent can still be read, while the addresses may be another user's by now.
        stream.peer_addr().ok()?;
        Some(user).filter(|user| Some(*user) != self.unmapped)
    }
}

fn local(name: String, role: Role, admins: &Arc<str>) -> Caller {
    Caller::from(Identity::new(Credential::new(name, role).into(), Proof::Connection { admins: admins.clone() }))
}

/// A user without a name goes by its number.
fn name_of(user: u32) -> String {
    uzers::get_user_by_uid(user).map_or_else(|| user.to_string(), |user| user.name().to_string_lossy().into())
}

fn unmapped_user() -> Option<u32> {
    let map = fs::read_to_string("/proc/self/uid_map").ok()?;
    let maps_all = map.split_whitespace().eq(["0", "0", "4294967295"]);
    let overflow = || fs::read_to_string("/proc/sys/kernel/overflowuid").ok()?.trim().parse().ok();
    (!maps_all).then(|| overflow().unwrap_or(65_534))
}
