//! Which processes are a task's.
//!
//! A cgroup knows. Without one, a task's first process adopts its orphans, so they stay below it for as long as it lives.
//! Then they fall to the keeper, as *strays*. A stray that has left its task's session may belong to any task whose first
//! process has ended, and counts for each of them.

use std::{cell::OnceCell, collections::HashMap, ffi::OsString, fs};

use rustix::process::{Pid, getsid};
use sysinfo::{ProcessRefreshKind, ProcessStatus, UpdateKind};

use super::cgroup::Cgroup;
use crate::tree::Tree;

/// In every task's environment, with its keeper's name and its id.
pub(super) const MARK: &str = "STOOK_TASK_ID";

pub(super) enum Members {
    Cgroup(Cgroup),
    Descendants,
    /// Those of a keeper that was killed, which had no cgroups. They have this in their environment.
    Marked(OsString),
}

/// The machine's processes, read at most once however many tasks ask.
#[derive(Default)]
pub(super) struct Census {
    plain: OnceCell<Tree>,
    measured: OnceCell<Tree>,
    with_variables: OnceCell<Tree>,
}

impl Census {
    pub fn tree(&self) -> &Tree {
        self.measured.get().unwrap_or_else(|| self.plain.get_or_init(|| Tree::read(ProcessRefreshKind::nothing())))
    }

    pub fn measured(&self) -> &Tree {
        self.measured.get_or_init(|| Tree::read(ProcessRefreshKind::nothing().with_cpu().with_memory()))
    }

    pub fn marked(&self, mark: &OsString) -> Vec<u32> {
        let tree = self
            .with_variables
            .get_or_init(|| Tree::read(ProcessRefreshKind::nothing().with_environ(UpdateKind::Always)));
        let marked =
            tree.all().filter(|process| process.status() != ProcessStatus::Zombie && process.environ().contains(mark));
        tree.families(marked.map(|process| process.pid().as_u32()).collect())
    }
}

/// This process's children. The list is whole, since only reaping takes a child out of it.
pub(super) fn children() -> Vec<u32> {
    let lists = fs::read_dir("/proc/self/task").and_then(|threads| {
        threads.map(|thread| fs::read_to_string(thread?.path().join("children"))).collect::<Result<String, _>>()
    });
    match lists {
        Ok(list) => list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect(),
        // The kernel may be built without those files.
        Err(_) => Census::default().tree().children(std::process::id()).to_vec(),
    }
}

/// Each stray, with the tasks that it may belong to.
#[derive(Default)]
pub(super) struct Strays(HashMap<u32, Vec<usize>>);

impl Strays {
    /// `bereft` has the tasks without cgroups whose first process has ended, by its id, which is their session's.
    pub fn take_in(&mut self, strays: impl Iterator<Item = u32>, bereft: &HashMap<u32, usize>) {
        for stray in strays {
            self.0.entry(stray).or_insert_with(|| {
                let session = getsid(Pid::from_raw(stray as i32)).ok();
                let owner = session.and_then(|session| bereft.get(&(session.as_raw_pid() as u32)));
                owner.map_or_else(|| bereft.values().copied().collect(), |owner| vec![*owner])
            });
        }
    }

    pub fn reaped(&mut self, pid: u32) {
        self.0.remove(&pid);
    }

    /// Those that may be the task's, leaving out any that may also be a task's for which `spare` holds.
    pub fn of(&self, task: usize, spare: impl Fn(usize) -> bool) -> Vec<u32> {
        let wanted = |owners: &Vec<usize>| owners.contains(&task) && !owners.iter().any(|owner| spare(*owner));
        self.0.iter().filter(|(_, owners)| wanted(owners)).map(|(pid, _)| *pid).collect()
    }
}

pub(super) fn catches(pid: u32, signal: i32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let caught = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok());
    caught.is_some_and(|caught| caught >> (signal - 1) & 1 == 1)
}
