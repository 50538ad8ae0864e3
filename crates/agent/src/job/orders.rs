//! The line from the lease's holder to the guardian.
//!
//! It is the guardian's standard input, so that no descriptor is taken over by its number. The real standard input
//! travels down it, ahead of the orders.

use std::{
    io::{self, IoSlice, IoSliceMut, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::Command,
};

use rustix::{
    cmsg_space,
    io::{FdFlags, fcntl_setfd},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
        recvmsg, sendmsg,
    },
};

/// One byte each.
pub(super) enum Order {
    /// Pass this signal to the command itself.
    Forward(i32),
    /// SIGTERM to all its processes.
    Stop,
    /// SIGKILL to all its processes.
    Kill,
}

const STOP: u8 = 254;
const KILL: u8 = 255;

impl From<u8> for Order {
    fn from(byte: u8) -> Self {
        match byte {
            STOP => Self::Stop,
            KILL => Self::Kill,
            signal => Self::Forward(signal.into()),
        }
    }
}

/// The holder's end.
pub(super) struct Orders(UnixStream);

impl Orders {
    pub fn to(guardian: &mut Command) -> io::Result<Self> {
        let ((ours, theirs), stdin) = (UnixStream::pair()?, io::stdin());
        let (mut space, descriptors) = ([MaybeUninit::uninit(); cmsg_space!(ScmRights(1))], [stdin.as_fd()]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(&ours, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
        guardian.stdin(OwnedFd::from(theirs));
        Ok(Self(ours))
    }

    /// Fails only if the guardian has gone, which waiting for it shows.
    pub fn send(&mut self, order: Order) {
        let byte = match order {
            Order::Forward(signal) => signal as u8,
            Order::Stop => STOP,
            Order::Kill => KILL,
        };
        let _ = self.0.write_all(&[byte]);
    }
}

/// The holder's standard input. The guardian's own has only orders after this.
pub(super) fn receive_input() -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = recvmsg(io::stdin(), &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty());
    let input = received.ok().and_then(|_| match control.drain().next()? {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let input =
        input.ok_or_else(|| io::Error::other("only `stook exec` can start the process that guards a command"))?;
    fcntl_setfd(&input, FdFlags::CLOEXEC)?;
    Ok(input)
}
