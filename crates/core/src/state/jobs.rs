//! The jobs that need looking after, and who waits for whom.
//!
//! Invariant: the links follow from the records, as `follow` sees every change to one.

use std::collections::{BTreeSet, VecDeque};

use hashbrown::{HashMap, HashSet};

use crate::{Group, GroupId, Job, Name, Time};

/// Pairs of a group and a job that waits for it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Links(BTreeSet<(GroupId, GroupId)>);

impl Links {
    pub fn of(&self, group: GroupId) -> impl Iterator<Item = GroupId> {
        self.0.range((group, GroupId(0))..=(group, GroupId(u64::MAX))).map(|(_, job)| *job)
    }
}

/// The members of one array that are not over.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Members {
    pub all: BTreeSet<GroupId>,
    pub unstarted: BTreeSet<GroupId>,
    pub running: BTreeSet<GroupId>,
}

#[derive(Debug, Default)]
pub struct Jobs {
    stale: BTreeSet<GroupId>,
    /// Apart, so that one look serves many changes to their members.
    stale_arrays: BTreeSet<GroupId>,
    /// Jobs whose leases must be looked at too.
    disturbed: HashSet<GroupId>,
    pub followers: Links,
    /// Only those that do not run.
    guests: Links,
    arrays: HashMap<GroupId, Members>,
    /// How many ranks in a row each node has failed to start.
    pub faults: HashMap<Name, u32>,
    /// When barred nodes get another chance.
    pub pardons: VecDeque<(Time, Name)>,
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    _ = if present { set.insert(item) } else { set.remove(&item) };
}

impl Jobs {
    /// Follows any group from one record to the next.
    pub fn follow(&mut self, before: Option<&Group>, group: &Group) {
        self.wake_guests(group.id);
        let Some(job) = &group.job else { return };
        let (id, lives) = (group.id, !group.is_over());
        let awaited = before.and_then(|before| before.job.as_ref()).map_or(&[][..], |job| &job.awaits);
        awaited.iter().for_each(|other| toggle(&mut self.followers.0, (*other, id), false));
        job.awaits.iter().for_each(|other| toggle(&mut self.followers.0, (*other, id), lives));
        if let Some(host) = job.host {
            toggle(&mut self.guests.0, (host, id), lives && job.running().is_none());
        }
        self.follow_member(id, job, lives);
        let terms = |group: &Group| (group.state.is_removed(), group.priority);
        let on_new_terms = before.map(terms) != Some(terms(group));
        if !lives {
            self.disturbed.remove(&id);
        } else if job.array.is_some() {
            self.stale_arrays.insert(id);
            self.stale.extend(self.arrays.get(&id).filter(|_| on_new_terms).into_iter().flat_map(|of| &of.all));
        } else if on_new_terms && job.running().is_some() {
            self.disturb(id);
        } else {
            self.wake(id);
        }
    }

    fn follow_member(&mut self, id: GroupId, job: &Job, lives: bool) {
        let Some(member) = job.member else { return };
        let members = self.arrays.entry(member.array).or_default();
        toggle(&mut members.all, id, lives);
        toggle(&mut members.unstarted, id, lives && job.attempts.is_empty());
        toggle(&mut members.running, id, lives && job.running().is_some());
        if members.all.is_empty() {
            self.arrays.remove(&member.array);
        }
        self.stale_arrays.insert(member.array);
    }

    pub fn members(&self, array: GroupId) -> Option<&Members> {
        self.arrays.get(&array)
    }

    pub fn wake(&mut self, job: GroupId) {
        self.stale.insert(job);
    }

    pub fn disturb(&mut self, job: GroupId) {
        self.disturbed.insert(job);
        self.wake(job);
    }

    pub fn take_disturbance(&mut self, job: GroupId) -> bool {
        self.disturbed.remove(&job)
    }

    pub fn wake_guests(&mut self, host: GroupId) {
        self.stale.extend(self.guests.of(host));
    }

    pub fn wake_all_guests(&mut self) {
        self.stale.extend(self.guests.0.iter().map(|(_, guest)| guest));
    }

    pub fn take_stale(&mut self) -> Option<GroupId> {
        self.stale.pop_first().or_else(|| self.stale_arrays.pop_first())
    }

    pub fn has_links_of(&self, other: &Self) -> bool {
        (&self.followers, &self.guests, &self.arrays) == (&other.followers, &other.guests, &other.arrays)
    }
}
