//! Spare bundles: how many a group takes, and when it gives some up to mend itself.

use std::{ops::Range, sync::Arc};

use super::Scheduler;
use crate::{
    Group, GroupState,
    placement::{NodeSet, When, smallest},
    planning::{Planner, Stay, Way, WhatIf},
    policy::Asker,
    state::evictions::Victim,
};

impl Scheduler {
    /// What the group wants next, with the longest stretch of its spare bundles that there is room and quota for.
    pub(super) fn most_spare(&mut self, group: &Group, fenced: &NodeSet) -> Option<(Range<u32>, Way)> {
        let first = group.wanted().start;
        let first_spare = first.max(group.spec.required());
        let most = self.spare_bound(group, first..first_spare);
        let mut stretch = |count: u32| {
            let wanted = first..first_spare + count;
            let demand = Arc::new(self.demand_among(group, wanted.clone()));
            let (asker, mut planner) = (self.newcomer(group, &demand).unyielding(), self.planner());
            let draft = planner.scene.is_within_limits(&asker).then(|| planner.in_the_open(&demand, fenced))??;
            Some((wanted, Way::plain(&demand, draft)))
        };
        let mut best = Some(most).filter(|most| *most > 0).and_then(&mut stretch);
        if best.is_none() {
            smallest(most.saturating_sub(1) as usize, |count| match stretch(count as u32) {
                None => Some(()),
                found => {
                    best = found;
                    None
                }
            });
        }
        best
    }

    /// No more spare bundles fit beside the `required` ones. For equal bundles without limits or a domain, so many do.
    fn spare_bound(&mut self, group: &Group, required: Range<u32>) -> u32 {
        let (bundles, spare) = (&group.spec.bundles, group.spec.bundles.len() - required.end);
        if spare == 0 {
            return 0;
        }
        let (shape, last_run) = bundles.runs().last().expect("it has a spare bundle");
        // A gap among the spare bundles has placed ones after it, which need no room.
        if last_run.start > required.end || group.world_size() > required.end {
            return spare;
        }
        let (alike, open) = (required.end - required.start.max(last_run.start), self.world.now.open().clone());
        let copies = self.world.placer(When::Now).copies(shape, group.spec.layout.strategy, &open, alike + spare);
        copies.saturating_sub(alike).min(spare)
    }

    /// A broken group gives up as few of its spare bundles as make room for its repair. False if it gave up none.
    pub(super) fn mend_from_spares(&mut self, group: &Group, asker: &Asker) -> bool {
        let end = group.world_size();
        if !matches!(group.state, GroupState::Rescheduling { .. }) || end <= group.floor() {
            return false;
        }
        let spare = (end - group.floor()) as usize;
        // The first try gives up none, as leases that were told to end may be all that is in the way.
        let mends = |tries: usize| {
            let keep = end + 1 - tries as u32;
            self.mends_with(group, asker, keep).then_some(keep)
        };
        let keep = smallest(spare + 1, mends).map(|(_, keep)| keep).filter(|keep| *keep < end);
        keep.inspect(|keep| self.evict(Victim { group: group.id, keep: *keep }, asker)).is_some()
    }

    fn mends_with(&mut self, group: &Group, asker: &Asker, keep: u32) -> bool {
        let (victims, nodes, mut smaller) = ([Victim { group: group.id, keep }], self.nodes_of(group), group.clone());
        smaller.vacate(|index| index >= keep);
        let (demand, freed) = (self.demand_among(&smaller, group.wanted()), group.placed_from(keep));
        self.refresh_rosters(usize::MAX);
        let leaving = self.rosters.yielding().clone();
        let Planner { scene, world, withheld, .. } = self.planner();
        let within_quota = scene
            .excess(asker)
            .is_ok_and(|excess| excess.iter().all(|short| short.excess() <= freed.get(&short.resource)));
        let (mut view, _) = WhatIf::view_for(world, &scene, withheld, asker, Some(&demand));
        let gone = |_, stay: &Stay| stay.goes_with(&victims) || stay.is_revoked_lease();
        let has_revoked = |slot: &_| scene.rosters.of(*slot).stays.iter().any(Stay::is_revoked_lease);
        for slot in nodes.iter().chain(leaving.iter().filter(has_revoked)) {
            if scene.ledger.standing(slot).offer.is_some() {
                view.suppose(slot, scene.room_for(asker, slot, gone));
            }
        }
        let scope = view.now.open().clone();
        within_quota && view.placer().quick(&demand, &scope).is_some()
    }
}
