//! Asks the kernel whose a TCP socket is, with sock_diag(7). One socket is found by its addresses, so the cost does not
//! grow with the number of connections, as reading /proc/net/tcp would.

use std::{
    io::{self, Read},
    net::{IpAddr, SocketAddr},
};

use socket2::{Socket, Type};

const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const AF_NETLINK: i32 = 16;
const IPPROTO_TCP: u8 = 6;
const NETLINK_SOCK_DIAG: i32 = 4;
const NLM_F_REQUEST: u16 = 1;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_ESTABLISHED: u8 = 1;
const TCP_LISTEN: u8 = 10;
/// The same in every network namespace. Naming it also finds a socket that is bound to the device.
const LOOPBACK_INTERFACE: u32 = 1;
/// The sizes of `nlmsghdr`, `inet_diag_req_v2` and `inet_diag_msg`.
const HEADER: usize = 16;
const REQUEST: usize = 56;
const ANSWER: usize = 72;

/// The user whose open socket at `local` is connected to `remote`.
pub fn owner(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<u32>> {
    // The kernel answers with a listener on that port if there is no such connection, and with user 0 for a socket that
    // has been closed or is in TIME_WAIT. Those have no inode.
    let found = look_up(local, remote)?;
    Ok(found.filter(|found| found.state == TCP_ESTABLISHED && found.inode != 0).map(|found| found.user))
}

/// Fails unless the kernel finds the listener at `address`, as one without the means answers "no such socket" to all.
pub fn probe(address: SocketAddr) -> io::Result<()> {
    match look_up(address, SocketAddr::new(address.ip(), 0))? {
        Some(Found { state: TCP_LISTEN, .. }) => Ok(()),
        _ => Err(io::Error::other("the kernel has no sock_diag for TCP")),
    }
}

struct Found {
    state: u8,
    user: u32,
    inode: u32,
}

fn look_up(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<Found>> {
    let mut kernel = Socket::new(AF_NETLINK.into(), Type::DGRAM, Some(NETLINK_SOCK_DIAG.into()))?;
    // The answer is there when `send` returns.
    kernel.set_nonblocking(true)?;
    kernel.send(&request(local, remote))?;
    let mut answer = [0; HEADER + ANSWER];
    let length = kernel.read(&mut answer)?;
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| answer[HEADER + at + byte]));
    if length == answer.len() && answer[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Ok(Some(Found { state: answer[HEADER + 1], user: word(64), inode: word(68) }));
    }
    match io::Error::from_raw_os_error(word(0).cast_signed().wrapping_neg()) {
        error if error.kind() == io::ErrorKind::NotFound => Ok(None),
        error => Err(error),
    }
}

fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
    // An IPv6 socket with a mapped address is filed under the IPv4 one.
    let [from, to] = [local, remote].map(|end| end.ip().to_canonical());
    let padded = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let (sequence_and_sender, any_state, no_cookie) = ([0; 8], [0xff; 4], [0xff; 8]);
    [
        &((HEADER + REQUEST) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[if from.is_ipv4() { AF_INET } else { AF_INET6 }, IPPROTO_TCP, 0, 0],
        &any_state,
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &padded(from),
        &padded(to),
        &LOOPBACK_INTERFACE.to_ne_bytes(),
        &no_cookie,
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_an_open_connection_has_an_owner() {
        let me = uzers::get_effective_uid();
        let mapped = "::ffff:127.0.0.1";
        for (listen, dial) in [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", mapped), (mapped, "127.0.0.1")]
        {
            let Ok(listener) = TcpListener::bind((listen, 0)) else {
                eprintln!("skipped: this machine has no {listen}");
                continue;
            };
            let server = listener.local_addr().unwrap();
            probe(server).unwrap();
            let client = TcpStream::connect((dial, server.port())).unwrap();
            let (mut accepted, peer) = listener.accept().unwrap();
            assert_eq!(owner(peer, server).unwrap(), Some(me), "{dial} to {listen}");
            assert_eq!(owner(server, SocketAddr::new(server.ip(), 1)).unwrap(), None, "a listener is no connection");

            drop(client);
            assert_eq!(accepted.read(&mut [0]).unwrap(), 0);
            assert_eq!(owner(peer, server).unwrap(), None, "closed");
            drop(accepted);
            assert_eq!(look_up(peer, server).unwrap().map(|found| found.user), Some(0), "it lingers as root's");
            assert_eq!(owner(peer, server).unwrap(), None, "in TIME_WAIT");
            drop(listener);
            assert!(probe(server).is_err());
        }
    }
}
