//! Why a child never ran its program. It says so on a pipe that all children share.

use std::{
    collections::HashMap,
    io::{self, Read, Write},
};

use mio::unix::pipe;

use crate::messages::{End, Ending};

/// How much of the start of a file that would not run is passed on.
pub(super) const HEAD_BYTES: usize = 116;
/// A process id, a step, an error number and the head. A pipe takes so few bytes in one piece.
const REPORT_BYTES: usize = 12 + HEAD_BYTES;

/// What a child was doing when it failed.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Prepare,
    JoinCgroup,
    BecomeUser,
    EnterFolder,
    Execute,
    /// The program's file is there, and the kernel cannot load it.
    Load,
}

pub(super) struct Mishap {
    step: i32,
    errno: i32,
    head: [u8; HEAD_BYTES],
}

impl Mishap {
    pub fn explain(&self, program: &str, folder: &str) -> End {
        let error = io::Error::from_raw_os_error(self.errno);
        let (program, folder) = (program.escape_debug(), folder.escape_debug());
        let is = |step: Step| self.step == step as i32;
        // Every job would meet these here, whatever it is.
        let of_node = matches!(self.errno, libc::EIO | libc::ESTALE | libc::ENFILE | libc::ENOTCONN);
        let ending = if of_node { Ending::NodeFault } else { Ending::NotStarted };
        if is(Step::Execute) {
            let status = if self.errno == libc::ENOENT { 127 } else { 126 };
            End::new(ending, status, format!("cannot run `{program}`: {error}"))
        } else if is(Step::Load) {
            End::not_started(format!("cannot run `{program}`: {}", self.why_it_does_not_load()))
        } else if is(Step::EnterFolder) {
            End::new(ending, 126, format!("cannot enter the folder `{folder}`: {error}"))
        } else if is(Step::BecomeUser) {
            End::node_fault(format!("cannot become the job's user: {error}"))
        } else if is(Step::JoinCgroup) {
            End::node_fault(format!("cannot join the job's cgroup: {error}"))
        } else {
            End::node_fault(format!("cannot set the process up: {error}"))
        }
    }

    /// The kernel's own error would say that there is no such file.
    fn why_it_does_not_load(&self) -> String {
        let head = String::from_utf8_lossy(&self.head);
        let line = head.split(['\n', '\0']).next().unwrap_or_default();
        match line.strip_prefix("#!").map(str::split_whitespace) {
            Some(_) if line.ends_with('\r') => "it has Windows line ends (CRLF); save it with LF".into(),
            Some(mut words) => {
                format!("its interpreter `{}` is missing or is no program", words.next().unwrap_or_default())
            }
            None if line.starts_with("\u{feff}#!") => "a byte order mark stands before its #!; save it without".into(),
            None if line.starts_with("\x7fELF") => "it is built for another system, or its loader is missing".into(),
            None => "it is no program, and has no #! line".into(),
        }
    }
}

pub(super) struct Mishaps {
    sender: pipe::Sender,
    receiver: pipe::Receiver,
    known: HashMap<u32, Mishap>,
}

impl Mishaps {
    pub fn new() -> io::Result<Self> {
        let (sender, receiver) = pipe::new()?;
        sender.set_nonblocking(false)?;
        Ok(Self { sender, receiver, known: HashMap::new() })
    }

    /// For the child, so it does not allocate.
    pub fn tell(&self, step: Step, errno: i32, head: &[u8; HEAD_BYTES]) {
        let mut report = [0; REPORT_BYTES];
        let numbers = [std::process::id() as i32, step as i32, errno].map(i32::to_ne_bytes);
        report[..12].copy_from_slice(numbers.as_flattened());
        report[12..].copy_from_slice(head);
        let _ = (&self.sender).write(&report);
    }

    /// That of a child which has ended.
    pub fn of(&mut self, pid: u32) -> Option<Mishap> {
        let (mut numbers, mut head) = ([[0; 4]; 3], [0; HEAD_BYTES]);
        while [numbers.as_flattened_mut(), &mut head].into_iter().all(|part| self.receiver.read_exact(part).is_ok()) {
            let [pid, step, errno] = numbers.map(i32::from_ne_bytes);
            self.known.insert(pid as u32, Mishap { step, errno, head });
        }
        self.known.remove(&pid)
    }
}
