//! The signals that a command gets.

#![allow(unsafe_code)]

use std::{io, os::unix::process::CommandExt, process::Command, thread};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::{self, Signal};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithOrigin};
use tokio::sync::mpsc;

const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// The signals that are passed on, which no longer end this process.
pub(super) struct Caught {
    receiver: mpsc::UnboundedReceiver<(i32, bool)>,
    /// Those that were ignored before, as by `nohup`.
    ignored: Vec<i32>,
    saw_ctrl_c: bool,
}

impl Caught {
    pub fn install() -> io::Result<Self> {
        let ignored = PASSED_ON.into_iter().filter(|&signal| is_ignored(signal)).collect();
        let mut signals = SignalsInfo::<WithOrigin>::new(PASSED_ON)?;
        let (sender, receiver) = mpsc::unbounded_channel();
        thread::spawn(move || {
            for origin in &mut signals {
                let from_keyboard = origin.process.is_none() && matches!(origin.signal, SIGINT | SIGQUIT);
                let _ = sender.send((origin.signal, from_keyboard));
            }
        });
        Ok(Self { receiver, ignored, saw_ctrl_c: false })
    }

    /// The next signal, and whether a terminal sent it to the whole process group.
    pub async fn next(&mut self) -> (i32, bool) {
        let Some(caught) = self.receiver.recv().await else { return std::future::pending().await };
        self.saw_ctrl_c |= caught == (SIGINT, true);
        caught
    }

    /// Dies of SIGINT if Ctrl-C gave the command this status. A shell leaves its loop or script only then.
    pub fn die_if_interrupted(mut self, status: u8) -> io::Result<()> {
        self.saw_ctrl_c |= std::iter::from_fn(|| self.receiver.try_recv().ok()).any(|caught| caught == (SIGINT, true));
        if self.saw_ctrl_c && status == status_of_signal(SIGINT) {
            signal_hook::low_level::emulate_default_handler(SIGINT)?;
        }
        Ok(())
    }

    /// Makes `command` ignore what this process was started to ignore.
    pub fn restore_in(&self, command: &mut Command) {
        let ignored = self.ignored.clone();
        // SAFETY: between fork and exec the closure only calls `signal`, which is async-signal-safe.
        unsafe {
            command.pre_exec(move || {
                for &signal in &ignored {
                    libc::signal(signal, libc::SIG_IGN);
                }
                Ok(())
            });
        }
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and without a new action the call only writes the current one there.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

/// As a shell reports it.
pub(super) fn status_of_signal(signal: i32) -> u8 {
    128 + signal as u8
}

/// On Linux, has `command` killed when the thread that spawns it ends, however it ends.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn die_with_this_thread(command: &mut Command) {
    // SAFETY: between fork and exec the closure makes one system call, and allocates nothing.
    #[cfg(target_os = "linux")]
    unsafe {
        command.pre_exec(|| Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
}
