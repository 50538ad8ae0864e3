//! Who must give way to whom.

use std::sync::Arc;

use itertools::Itertools;

use super::{Asker, Policy};
use crate::{Group, GroupState, Time, Total, Totals};

/// A quick first test: only an asker with a higher threshold can take a tenant's room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Threshold(i64);

impl Threshold {
    pub const ANYONE: Self = Self(i64::MIN);
    pub const NOBODY: Self = Self(i64::MAX);

    pub fn of(priority: i32) -> Self {
        Self(priority.into())
    }
}

/// How dear a victim is, whatever its size. None is taken where those of lower levels will do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// It is on its way out already.
    Leaving,
    Broken,
    Spare,
    Priority(i32),
    /// It has borrowed, and lies partly within its namespace's guarantee too.
    PartlyGuaranteed(i32),
    /// It has a process that stook cannot stop, so its room may not come free.
    Unstoppable(i32),
}

/// Why a tenant that might give way does not, for now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shield {
    /// Nothing that the policy watches will change that.
    Rank,
    Guarantee,
    Until(Time),
}

/// The terms on which a group holds all its required bundles, or one spare bundle.
#[derive(Debug, Clone)]
pub struct Tenure {
    pub group: Arc<Group>,
    /// How many bundles the group keeps if this part goes: none, unless the part is a spare bundle.
    pub keep: u32,
    /// A broken group that is not in use, and has been broken for long enough to give way to older broken groups.
    pub movable: bool,
    /// The same, beyond repair for long enough to give way to anyone.
    pub hopeless: bool,
}

impl Tenure {
    pub fn is_leaving(&self) -> bool {
        self.group.notice.as_ref().is_some_and(|notice| notice.keep <= self.keep)
    }

    pub fn threshold(&self) -> Threshold {
        let (group, priority) = (&self.group, i64::from(self.group.priority));
        match () {
            () if self.movable => Threshold::ANYONE,
            () if self.keep > 0 || group.spec.preemptible && !group.guest_of.is_empty() => Threshold(priority - 1),
            () if group.spec.preemptible => Threshold(priority),
            () => Threshold::NOBODY,
        }
    }

    /// The lowest that `Policy::yields` can give.
    pub fn lowest_level(&self) -> Level {
        match () {
            () if self.is_leaving() => Level::Leaving,
            () if self.movable => Level::Broken,
            () if self.keep > 0 => Level::Spare,
            () => Level::Priority(self.group.priority),
        }
    }

    fn gives_way_broken(&self, asker: &Asker) -> bool {
        self.hopeless || self.movable && asker.rank.tier.is_repair() && asker.group() < self.group.id
    }

    /// Whether only the namespace's limits could keep it from `asker`.
    fn is_outranked_by(&self, asker: &Asker) -> bool {
        let (group, priority) = (&self.group, asker.rank.tier.priority.0);
        let reclaimed = !asker.rank.beyond_guarantee && asker.namespace != group.spec.namespace;
        match self.keep {
            0 => group.spec.preemptible && (group.priority < priority || reclaimed || self.is_guest_of(asker)),
            _ => group.priority <= priority || reclaimed,
        }
    }

    fn is_guest_of(&self, asker: &Asker) -> bool {
        self.group.guest_of.contains(&asker.group())
    }

    /// An upper bound on `Policy::yields`, which changes only when the tenant or the asker does.
    pub fn may_yield_to(&self, asker: &Asker) -> bool {
        self.group.id != asker.group()
            && !asker.rank.tier.spare
            && (self.gives_way_broken(asker) || self.is_outranked_by(asker))
    }

    /// What an evicted group becomes. One that only gave way as broken keeps its place among the repairs.
    pub fn state_after_eviction(&self, asker: &Asker) -> GroupState {
        match self.group.state {
            GroupState::Rescheduling { .. } if !self.is_outranked_by(asker) => self.group.state,
            _ => GroupState::Pending,
        }
    }
}

impl Policy {
    /// Whether the tenant, taken by itself, must give way to `asker` now.
    pub fn yields(&self, tenure: &Tenure, asker: &Asker, now: Time) -> Result<Level, Shield> {
        let group = &tenure.group;
        match () {
            () if !tenure.may_yield_to(asker) => return Err(Shield::Rank),
            () if tenure.is_leaving() => return Ok(Level::Leaving),
            () if tenure.gives_way_broken(asker) => return Ok(Level::Broken),
            () => {}
        }
        let is_all_borrowed = self.are_beyond_guarantees(asker, [tenure].into_iter(), false);
        if !is_all_borrowed && !self.leaves_guarantees(asker, [tenure].into_iter()) {
            return Err(Shield::Guarantee);
        }
        let safe_until = group.started_at.unwrap_or(now) + self.shares.min_runtime(&group.spec.namespace);
        match tenure.keep {
            0 if safe_until > now => Err(Shield::Until(safe_until)),
            0 if !is_all_borrowed => Ok(Level::PartlyGuaranteed(group.priority)),
            0 => Ok(Level::Priority(group.priority)),
            _ => Ok(Level::Spare),
        }
    }

    /// Whether all of `victims` can go together without taking what lies within another namespace's guarantee.
    pub fn leaves_guarantees<'a>(&self, asker: &Asker, victims: impl Iterator<Item = &'a Tenure>) -> bool {
        self.are_beyond_guarantees(asker, victims, true)
    }

    /// If `partly`, room that was lent comes back even if its last group lies partly within the guarantee.
    fn are_beyond_guarantees<'a>(
        &self,
        asker: &Asker,
        victims: impl Iterator<Item = &'a Tenure>,
        partly: bool,
    ) -> bool {
        if !self.shares.any_guarantee() {
            return true;
        }
        let foreign = victims.filter(|victim| {
            victim.group.spec.namespace != asker.namespace && !victim.is_leaving() && !victim.gives_way_broken(asker)
        });
        let by_team = foreign.sorted_by_key(|victim| (&victim.group.spec.namespace, victim.group.id, victim.keep));
        let by_team = by_team.dedup_by(|a, b| a.group.id == b.group.id).collect_vec();
        by_team.chunk_by(|a, b| a.group.spec.namespace == b.group.spec.namespace).all(|victims| {
            let mut guarantee = self.shares.guarantee(&victims[0].group.spec.namespace).peekable();
            if guarantee.peek().is_none() {
                return true;
            }
            let parts: Vec<Totals> = victims.iter().map(|victim| victim.group.placed_from(victim.keep)).collect();
            let lent =
                partly && (!asker.rank.beyond_guarantee || victims.iter().all(|victim| victim.is_guest_of(asker)));
            let (mut touched, mut beyond) = (false, false);
            for (resource, most, tab) in guarantee {
                let amounts = parts.iter().map(|part| part.get(resource));
                let (taken, largest) = (amounts.clone().sum::<Total>(), amounts.max().unwrap_or_default());
                let left = tab.held.0 - tab.leaving.0 - taken.0;
                touched |= taken > Total::ZERO;
                beyond |= if lent { left + largest.0 > most.0 } else { taken > Total::ZERO && left >= most.0 };
            }
            let outranked = |victim: &&Tenure| {
                victim.group.priority < asker.rank.tier.priority.0 || victim.keep > 0 || victim.is_guest_of(asker)
            };
            beyond || !touched && victims.iter().all(outranked)
        })
    }
}
