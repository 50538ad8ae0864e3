//! The keeper: one thread, which waits for its agent, its children and their output.

mod agent;
mod alarms;
mod cgroup;
mod journal;
mod logs;
mod members;
mod mishap;
mod output;
mod spawn;
mod task;
mod tasks;

use std::{
    collections::BTreeSet,
    env, fs,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{self, Path},
    time::{Duration, Instant},
};

use mio::{
    Events, Interest, Poll, Token,
    net::{UnixListener, UnixStream},
};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};

use self::{agent::Agent, cgroup::Hierarchy, tasks::Tasks};
use crate::{
    CgroupChoice,
    folder::{Private, SOCKET},
    messages::News,
    tree::adopt_orphans,
};

const LISTENER: Token = Token(0);
const AGENT: Token = Token(1);
const CHILD_ENDED: Token = Token(2);
const TOLD_TO_END: Token = Token(3);

const LOCK: &str = "keeper.lock";
const TIDY_EVERY: Duration = Duration::from_secs(1);
const MEASURE_EVERY: Duration = Duration::from_secs(3);
/// When the keeper is told to end, as at a shutdown.
const GRACE_AT_THE_END: Duration = Duration::from_secs(20);

pub(crate) fn run(work_dir: &Path, cgroups: &CgroupChoice) -> io::Result<()> {
    spawn::shed_inheritance()?;
    let private = Private::open(work_dir)?;
    let Some(_lock) = private.lock(LOCK)? else { return Ok(()) };
    let cgroups = match cgroups {
        CgroupChoice::Under(parent) => CgroupChoice::Under(path::absolute(parent)?),
        other => other.clone(),
    };
    // Every path of the keeper's is relative from here on.
    env::set_current_dir(private.path(""))?;
    adopt_orphans()?;
    let folder = fs::metadata(".")?;
    let name = format!("stook-{:x}-{:x}", folder.dev(), folder.ino());
    let tasks = Tasks::open(Hierarchy::make(&cgroups, &name)?)?;

    let poll = Poll::new()?;
    let _ = fs::remove_file(SOCKET);
    let mut listener = UnixListener::bind(SOCKET)?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let (child_ended, _told_to_end) =
        (catch(&poll, &[SIGCHLD], CHILD_ENDED)?, catch(&poll, &[SIGINT, SIGTERM], TOLD_TO_END)?);
    let socket = fs::metadata(SOCKET)?.ino();
    let mut keeper =
        Keeper { poll, listener, socket, child_ended, tasks, agent: None, had_agent: false, leaving: false };
    keeper.serve()?;
    keeper.tasks.close();
    Ok(())
}

fn folder_is_removed() -> bool {
    fs::exists(SOCKET).is_ok_and(|exists| !exists)
}

/// Another keeper may have made a socket of its own since the folder was emptied.
fn is_unreachable(socket: u64) -> bool {
    fs::metadata(SOCKET).map_or_else(|_| folder_is_removed(), |found| found.ino() != socket)
}

/// A socket that becomes readable with each of these signals.
fn catch(poll: &Poll, signals: &[i32], token: Token) -> io::Result<UnixStream> {
    let (reader, writer) = std::os::unix::net::UnixStream::pair()?;
    for signal in signals {
        signal_hook::low_level::pipe::register(*signal, writer.try_clone()?)?;
    }
    reader.set_nonblocking(true)?;
    let mut reader = UnixStream::from_std(reader);
    poll.registry().register(&mut reader, token, Interest::READABLE)?;
    Ok(reader)
}

struct Keeper {
    poll: Poll,
    listener: UnixListener,
    /// The inode of the listener's file.
    socket: u64,
    child_ended: UnixStream,
    tasks: Tasks,
    agent: Option<Agent>,
    had_agent: bool,
    leaving: bool,
}

impl Keeper {
    fn serve(&mut self) -> io::Result<()> {
        let (mut events, mut with_output) = (Events::with_capacity(256), BTreeSet::new());
        let (mut tidy_at, mut measure_at) = (Instant::now() + TIDY_EVERY, Instant::now() + MEASURE_EVERY);
        loop {
            let wake_at = self.tasks.due_at().map_or(tidy_at, |due_at| due_at.min(tidy_at));
            let patience = if with_output.is_empty() { wake_at - Instant::now() } else { Duration::ZERO };
            match self.poll.poll(&mut events, Some(patience)) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            let mut a_child_ended = false;
            for event in &events {
                match event.token() {
                    LISTENER => self.welcome(),
                    AGENT => self.obey(),
                    CHILD_ENDED => {
                        while matches!(self.child_ended.read(&mut [0; 256]), Ok(256)) {}
                        a_child_ended = true;
                    }
                    TOLD_TO_END => self.leave(GRACE_AT_THE_END),
                    Token(pipe) => drop(with_output.insert(pipe)),
                }
            }
            with_output.retain(|pipe| self.tasks.pump(*pipe));

            let now = Instant::now();
            if a_child_ended || self.tasks.due_at().is_some_and(|due_at| due_at <= now) {
                self.tasks.advance();
            }
            if tidy_at <= now {
                tidy_at = now + TIDY_EVERY;
                self.tasks.logs.remove_expired();
                if measure_at <= now && self.agent.as_ref().is_some_and(Agent::keeps_up) {
                    measure_at = now + MEASURE_EVERY;
                    self.tasks.measure();
                }
            }
            // Nobody could reach this keeper again, and the next agent gives its tasks' room to others.
            if self.agent.is_none() && !self.leaving && is_unreachable(self.socket) {
                self.leave(Duration::ZERO);
            }
            // If the disk is full, the ends are safe only for as long as this process stays.
            let recorded = self.tasks.journal.flush().is_ok();
            self.report();
            self.tasks.remove_empty_cgroups();
            if self.tasks.is_idle() && (self.leaving || self.had_agent && self.agent.is_none() && recorded) {
                return Ok(());
            }
        }
    }

    fn leave(&mut self, grace: Duration) {
        self.leaving = true;
        self.tasks.abandon(grace);
    }

    /// A new agent takes the place of the last.
    fn welcome(&mut self) {
        while let Ok((mut stream, _)) = self.listener.accept() {
            self.obey();
            if self.poll.registry().register(&mut stream, AGENT, Interest::READABLE | Interest::WRITABLE).is_ok() {
                let tasks = self.tasks.journal.records().into_iter().map(|record| record.state.clone()).collect();
                self.tasks.changes.clear();
                self.agent.insert(Agent::new(stream)).tell(&News {
                    isolation: self.tasks.isolation().into(),
                    tasks,
                    batches: Vec::new(),
                });
                self.had_agent = true;
            }
        }
    }

    fn obey(&mut self) {
        let Some(agent) = &mut self.agent else { return };
        let (all, is_there) = agent.receive();
        for orders in all {
            orders.log_limits.inspect(|limits| self.tasks.logs.set_limits(*limits));
            if orders.clear {
                self.tasks.clear();
            }
            orders.forget.into_iter().for_each(|id| self.tasks.journal.forget(id));
            // The next keeper starts them.
            if !self.leaving {
                self.tasks.start(orders.starts, self.poll.registry());
            }
            orders.time_limits.iter().for_each(|limit| self.tasks.limit(limit));
            orders.stops.iter().for_each(|stop| self.tasks.stop(stop));
            agent.asks(orders.reads, &orders.wake);
        }
        if !is_there {
            self.agent = None;
        }
    }

    fn report(&mut self) {
        let tasks = std::mem::take(&mut self.tasks.changes);
        let Some(agent) = &mut self.agent else { return };
        let news = News { isolation: String::new(), tasks, batches: agent.batches(&self.tasks.logs) };
        if !news.tasks.is_empty() || !news.batches.is_empty() {
            agent.tell(&news);
        }
        agent.flush();
    }
}
