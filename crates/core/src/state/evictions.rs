//! Who is being evicted for whom, while work is given time to end. Several groups may wait for one victim.
//!
//! Invariant: the two indexes hold the same pairs.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::GroupId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Victim {
    pub group: GroupId,
    /// How many bundles it keeps: none, unless only spare ones are taken back.
    pub keep: u32,
}

#[derive(Debug, Default)]
pub struct Evictions {
    victims: HashMap<GroupId, Vec<Victim>>,
    /// Each victim's preemptors, with what each lets it keep.
    preemptors: HashMap<GroupId, SmallVec<[(u32, GroupId); 1]>>,
    /// The preemptors whose victims have changed.
    pub stale: BTreeSet<GroupId>,
    /// Those beside which another's victim has been spared.
    pub doubtful: BTreeSet<GroupId>,
}

impl Evictions {
    pub fn insert(&mut self, preemptor: GroupId, victims: Vec<Victim>) {
        victims
            .iter()
            .for_each(|victim| self.preemptors.entry(victim.group).or_default().push((victim.keep, preemptor)));
        self.victims.insert(preemptor, victims);
        self.stale.insert(preemptor);
    }

    /// Returns the victims that it had.
    pub fn remove(&mut self, preemptor: GroupId) -> Vec<Victim> {
        let victims = self.victims.remove(&preemptor).unwrap_or_default();
        for victim in &victims {
            self.preemptors.entry(victim.group).and_replace_entry_with(|_, mut preemptors| {
                preemptors.retain(|(_, other)| *other != preemptor);
                (!preemptors.is_empty()).then_some(preemptors)
            });
        }
        self.stale.remove(&preemptor);
        victims
    }

    pub fn victims(&self, preemptor: GroupId) -> &[Victim] {
        self.victims.get(&preemptor).map_or(&[], |victims| victims)
    }

    pub fn preemptors(&self, victim: GroupId) -> Vec<GroupId> {
        self.preemptors.get(&victim).into_iter().flatten().map(|(_, preemptor)| *preemptor).collect()
    }

    /// The preemptor that takes the most from `victim`, with what it lets it keep.
    pub fn first_for(&self, victim: GroupId) -> Option<(u32, GroupId)> {
        self.preemptors.get(&victim)?.iter().min().copied()
    }

    pub fn outdate(&mut self, victim: GroupId) {
        if !self.preemptors.is_empty() {
            self.stale.extend(self.preemptors(victim));
        }
    }

    /// The victim has no bundles left from `keep` on, so nobody waits for those any more.
    pub fn release(&mut self, victim: GroupId, keep: u32) {
        if self.preemptors.is_empty() {
            return;
        }
        self.outdate(victim);
        let Some(mut preemptors) = self.preemptors.remove(&victim) else { return };
        for (_, preemptor) in preemptors.iter().filter(|(kept, _)| *kept >= keep) {
            self.victims.get_mut(preemptor).expect("indexed together").retain(|other| other.group != victim);
        }
        preemptors.retain(|(kept, _)| *kept < keep);
        if !preemptors.is_empty() {
            self.preemptors.insert(victim, preemptors);
        }
    }
}
