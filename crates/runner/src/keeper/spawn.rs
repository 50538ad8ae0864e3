//! Starts a task's first process.
//!
//! The keeper does not wait for the program to load, since a folder on a dead file server would stop every task's
//! output.

#![allow(unsafe_code)]

use std::{
    convert::Infallible,
    ffi::{CString, c_char, c_int},
    fs::{self, File},
    io, iter, mem,
    os::fd::{AsRawFd, RawFd},
    ptr,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{
    members::Mark,
    mishap::{HEAD_BYTES, Mishaps, Step},
};
use crate::messages::{DEFAULT_PATH, End, Identity, Task};

/// From `linux/sched.h`. The constant in `libc` does not fit its type.
const CLONE_INTO_CGROUP: u64 = 1 << 33;

pub(super) struct Spawner {
    null: File,
    pub mishaps: Mishaps,
    /// The limit from before the keeper raised its own. `select` breaks past 1,024 files.
    open_files: Rlimit,
    shielded_from_oom: bool,
}

/// All that the child needs, since it may not allocate.
struct Plan<'a> {
    programs: Vec<CString>,
    arguments: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    folder: CString,
    identity: Option<&'a Identity>,
    streams: [RawFd; 3],
    /// Without a cgroup.
    mark: Option<Mark>,
    keeper: u32,
}

impl Spawner {
    pub fn new() -> io::Result<Self> {
        let open_files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
        let shielded_from_oom = fs::read("/proc/self/oom_score_adj").is_ok_and(|score| score.starts_with(b"-"));
        Ok(Self { null: File::open("/dev/null")?, mishaps: Mishaps::new()?, open_files, shielded_from_oom })
    }

    /// Returns the process id. `output` is its standard output and error.
    pub fn spawn(&self, task: &Task, output: [RawFd; 2], cgroup: Option<&File>, mark: Mark) -> Result<u32, End> {
        let arguments = strings(task.command.iter().cloned())?;
        let variables = strings(task.variables.iter().map(|(name, value)| format!("{name}={value}")))?;
        let pointers = |list: &[CString]| list.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        let plan = Plan {
            programs: strings(places_of_program(task))?,
            arguments: pointers(&arguments),
            variables: pointers(&variables),
            folder: strings(iter::once(task.folder.clone()))?.remove(0),
            identity: task.identity.as_ref(),
            streams: [self.null.as_raw_fd(), output[0], output[1]],
            mark: cgroup.is_none().then_some(mark),
            keeper: std::process::id(),
        };

        // SAFETY: the child has a copy of this memory, makes only system calls, and never returns. Signals are blocked
        // until it has dropped the keeper's handlers.
        unsafe {
            let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
            let (pid, to_join) = match cgroup.map(|cgroup| fork_into(cgroup)) {
                Some(pid) if pid >= 0 => (pid, None),
                // Before Linux 5.7, or in a container that filters the call.
                _ => (libc::fork(), cgroup),
            };
            if pid == 0 {
                let mut head = [0; HEAD_BYTES];
                let Err(step) = self.become_task(&plan, to_join, &mut head);
                self.mishaps.tell(step, errno(), &head);
                libc::_exit(126);
            }
            let error = io::Error::last_os_error();
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
            u32::try_from(pid).map_err(|_| End::node_fault(format!("cannot make a process: {error}")))
        }
    }

    /// Runs in the child. On failure, `errno` has the cause, and `head` the start of a program that did not load.
    unsafe fn become_task(&self, plan: &Plan, to_join: Option<&File>, head: &mut [u8]) -> Result<Infallible, Step> {
        let check = |step, succeeded: bool| if succeeded { Ok(()) } else { Err(step) };
        // SAFETY: system calls on memory that `plan` keeps alive.
        unsafe {
            if let Some(cgroup) = to_join {
                check(Step::JoinCgroup, write_zero(cgroup.as_raw_fd(), c"cgroup.procs"))?;
            }
            check(Step::Prepare, libc::setsid() >= 0)?;
            for (number, stream) in (0..).zip(plan.streams) {
                check(Step::Prepare, libc::dup2(stream, number) >= 0)?;
            }
            if self.shielded_from_oom {
                write_zero(libc::AT_FDCWD, c"/proc/self/oom_score_adj");
            }
            let _ = setrlimit(Resource::Nofile, self.open_files);
            if let Some(Identity { uid, gid, groups }) = plan.identity {
                // The C library's wrappers would wait for threads that this process does not have.
                check(Step::BecomeUser, libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) == 0)?;
                check(Step::BecomeUser, libc::syscall(libc::SYS_setresgid, *gid, *gid, *gid) == 0)?;
                check(Step::BecomeUser, libc::syscall(libc::SYS_setresuid, *uid, *uid, *uid) == 0)?;
            }
            // An agent that is not root would pass on its right to change users.
            libc::prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0);
            // A change of user clears this, so it comes after. Without its keeper a task has no output and no status.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            check(Step::Prepare, libc::getppid() as u32 == plan.keeper)?;
            if let Some(mark) = plan.mark {
                mark.put_on();
                libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
            }
            // Those that the keeper catches or ignores.
            for signal in [libc::SIGCHLD, libc::SIGINT, libc::SIGTERM, libc::SIGPIPE, libc::SIGXFSZ] {
                libc::signal(signal, libc::SIG_DFL);
            }
            let none = mem::zeroed();
            libc::sigprocmask(libc::SIG_SETMASK, &raw const none, ptr::null_mut());
            check(Step::EnterFolder, libc::chdir(plan.folder.as_ptr()) == 0)?;

            // As `execvp`, but that hands a file which it cannot load to a shell.
            let mut cause = libc::ENOENT;
            for program in &plan.programs {
                libc::execve(program.as_ptr(), plan.arguments.as_ptr(), plan.variables.as_ptr());
                match errno() {
                    libc::ENOENT | libc::ENOEXEC if libc::access(program.as_ptr(), libc::F_OK) == 0 => {
                        libc::read(libc::open(program.as_ptr(), libc::O_RDONLY), head.as_mut_ptr().cast(), head.len());
                        return Err(Step::Load);
                    }
                    libc::ENOENT | libc::ENOTDIR => {}
                    // A folder of the PATH that the user may not search hides nothing of theirs.
                    libc::EACCES if plan.programs.len() > 1 && libc::access(program.as_ptr(), libc::F_OK) != 0 => {}
                    libc::EACCES => cause = libc::EACCES,
                    _ => return Err(Step::Execute),
                }
            }
            *libc::__errno_location() = cause;
        }
        Err(Step::Execute)
    }
}

/// Forks straight into the cgroup. Moving a process there later takes a machine-wide lock, and milliseconds.
unsafe fn fork_into(cgroup: &File) -> c_int {
    // `struct clone_args`: the flags come first, the exit signal fifth and the cgroup last.
    let arguments: [u64; 11] =
        [CLONE_INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, cgroup.as_raw_fd() as u64];
    // SAFETY: without CLONE_VM this is `fork`, and the caller keeps to its rules.
    unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), mem::size_of_val(&arguments)) as c_int }
}

fn write_zero(folder: RawFd, file: &std::ffi::CStr) -> bool {
    // SAFETY: both strings outlive the calls. The descriptor closes when the program starts.
    unsafe {
        let file = libc::openat(folder, file.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC);
        file >= 0 && libc::write(file, c"0".as_ptr().cast(), 1) == 1
    }
}

fn errno() -> i32 {
    io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

fn places_of_program(task: &Task) -> impl Iterator<Item = String> {
    let program = task.command.first().map_or("", String::as_str);
    let path = task.variables.get("PATH").map_or(DEFAULT_PATH, String::as_str);
    let path = if program.is_empty() || program.contains('/') { "" } else { path };
    path.split(':').map(move |folder| if folder.is_empty() { program.into() } else { format!("{folder}/{program}") })
}

fn strings(texts: impl Iterator<Item = String>) -> Result<Vec<CString>, End> {
    let strings: Result<_, _> = texts.map(CString::new).collect();
    strings.map_err(|_| End::not_started("the command, its folder or a variable has a NUL character".into()))
}

/// A child that has ended.
pub(super) struct Reaped {
    pub pid: u32,
    pub status: std::process::ExitStatus,
    /// With that of the descendants that it waited for.
    pub cpu_micros: u64,
    pub peak_memory: u64,
}

pub(super) fn reap() -> Option<Reaped> {
    use std::os::unix::process::ExitStatusExt;
    // SAFETY: zeroes are a valid `rusage`, and the call only writes to the two places.
    let (pid, status, usage) = unsafe {
        let (mut status, mut usage) = (0, mem::zeroed::<libc::rusage>());
        (libc::wait4(-1, &raw mut status, libc::WNOHANG, &raw mut usage), status, usage)
    };
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    (pid > 0).then(|| Reaped {
        pid: pid as u32,
        status: ExitStatusExt::from_raw(status),
        cpu_micros: micros(usage.ru_utime) + micros(usage.ru_stime),
        peak_memory: usage.ru_maxrss as u64 * 1024,
    })
}

/// Keeps from tasks what this process was started with: descriptors, ignored and blocked signals, and a terminal.
pub(super) fn shed_inheritance() -> io::Result<()> {
    let open = fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let open: Vec<RawFd> = open.filter(|number| *number > 2).collect();
    // SAFETY: none of these calls takes memory or a descriptor away from its owner.
    unsafe {
        for descriptor in open {
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        }
        for signal in (1..=libc::SIGRTMAX()).filter(|signal| *signal != libc::SIGPIPE) {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        let none = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const none, ptr::null_mut());
        libc::setsid();
        libc::prctl(libc::PR_SET_NAME, c"stook-keeper".as_ptr());
    }
    Ok(())
}
