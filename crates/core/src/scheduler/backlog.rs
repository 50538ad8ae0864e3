//! The queue as monitoring sees it.

use itertools::Itertools;

use super::{Scheduler, verdicts::verdict_of};
use crate::{
    GroupId, Time, Verdict,
    policy::{Precedence, Ticket, Tier},
    state::queue::ClassId,
};

/// Equal waiting groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backlog {
    pub verdict: Verdict,
    /// They wait to replace lost bundles.
    pub broken: bool,
    pub groups: usize,
    /// When the first of them began to wait.
    pub since: Time,
}

impl Scheduler {
    /// Costs a step for each kind of waiting group, however many there are of it.
    ///
    /// Verdicts that a slice of work does not cover are those last known, until the chores have caught up.
    pub fn backlog(&mut self) -> Vec<Backlog> {
        let heads = self.queue.heads().filter(|(head, _)| self.groups.group(head.group).is_short()).collect_vec();
        let end = self.slice_end();
        let backlog = |(head, id): (Ticket, ClassId)| {
            let class = self.queue.class(id);
            let (broken, groups, never) = (class.key.tier.is_repair(), class.members().len(), class.never);
            let verdict = if self.meter.read() < end || never.is_some_and(|(epoch, _)| epoch == self.capacity_epoch) {
                self.verdict(id)
            } else {
                self.chores.behind |= self.chores.unjudged.insert(head.group);
                verdict_of(never.is_some_and(|(_, never)| never), self.queue.sleep(id).block)
            };
            Backlog { verdict, broken, groups, since: self.groups.group(head.group).in_state_since() }
        };
        heads.into_iter().map(backlog).collect()
    }

    /// Sorts the waiting groups as the queue does. `None` for a group that does not wait.
    pub fn queue_key(&self, id: GroupId) -> Option<QueueKey> {
        let wait = self.groups.wait(id).filter(|_| self.groups.group(id).is_short())?;
        let key = &self.queue.class(wait.class).key;
        Some(QueueKey(key.tier, self.queue.line(&key.namespace)?.precedence, wait.ticket))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey(Tier, Precedence, Ticket);
