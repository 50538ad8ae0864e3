//! When a group will be within its quota, and clear of what is guaranteed to others.

use itertools::{Either, Itertools};

use super::timeline::{Horizon, OpenEnded};
use crate::{
    Time, Total, Totals,
    planning::{Claim, Stay},
    policy::{Held, Pledges, Shield, Shortage},
};

/// Why a group is not allowed in time.
pub struct Denial {
    pub shortage: Shortage,
    /// It is its own quota that is too full.
    pub own: bool,
    /// The soonest that it could be allowed, unless it waits for a service.
    pub from: Option<Time>,
    /// When the work that it waits for is taken for one.
    pub lapses_at: Time,
}

impl Horizon<'_> {
    /// When the asker is sure to be within its limits, if that is by `due`.
    pub fn allowed_by(&self, due: Time) -> Result<Time, Denial> {
        let now = self.scene.now;
        let (shortages, own) =
            self.scene.excess(self.asker).map_or_else(|short| (vec![short], false), |all| (all, true));
        let made_up = |horizon: &Horizon<'_>| {
            shortages.iter().try_fold(now, |at, shortage| Some(at.max(horizon.allowed_at(shortage, own)?)))
        };
        let known = made_up(self);
        known.filter(|at| *at <= due).ok_or_else(|| {
            let from = known.or_else(|| made_up(&self.guessing()));
            let lapses_at = if from == known { Time::NEVER } else { self.patience.gives_up_at(now) };
            Denial { shortage: shortages[0].clone(), own, from, lapses_at }
        })
    }

    /// Whether the work that it would wait for on its nodes could be all that keeps it from being allowed.
    pub fn room_may_make_up(&self, denial: &Denial) -> bool {
        !denial.own
            && denial.shortage.excess() <= denial.shortage.asked
            && self.scene.policy.over_quota(self.asker, &Pledges::default()).next().is_none()
    }

    /// The part of a hold that only replaces work which cannot be evicted either, and lies beyond its guarantee too.
    ///
    /// Pledging that twice would keep all such work off the nodes that are of no use to the holder.
    pub fn replaced(&self, claim: &Claim) -> Totals {
        let (scene, mut replaced) = (self.scene, Totals::default());
        let shares = &scene.policy.shares;
        for (slot, portion) in claim.parts.iter().take_while(|_| shares.any_guarantee()) {
            let Some(offer) = &scene.ledger.standing(*slot).offer else { continue };
            let asks = Totals::of(portion.0.iter().map(|run| (&run.shape.resources, run.count)));
            for (resource, asked) in asks.iter().filter(|(resource, _)| claim.firm.get(resource) > Total::ZERO) {
                let counts = |stay: &Stay| {
                    let group = stay.tenure.as_ref().filter(|tenure| tenure.keep == 0).map(|tenure| &tenure.group);
                    group.filter(|group| !group.spec.preemptible).is_some_and(|group| {
                        let mut guarantee = shares.guarantee(&group.spec.namespace);
                        guarantee.all(|(other, most, tab)| other != resource || tab.firm.0 - asked.0 >= most.0)
                    })
                };
                let roster = scene.rosters.of(*slot);
                scene.meter.charge(4 * roster.stays.len());
                let rest = Total::from(roster.free_without(offer, |_, stay| !counts(stay)).get(resource));
                replaced.add_to(resource, Total((asked.0 - rest.0).max(0)));
            }
        }
        replaced
    }

    /// When the `shortage` is made up: of the asker's quota if `own`, or else of the room that is not guaranteed.
    ///
    /// Work without a known end is not guessed at: it is gone at once, unless it stays.
    fn allowed_at(&self, shortage: &Shortage, own: bool) -> Option<Time> {
        let (scene, asker, resource) = (self.scene, self.asker, &shortage.resource);
        let teams = match own {
            true => Either::Left(scene.policy.shares.team(&asker.namespace).into_iter()),
            false => Either::Right(scene.policy.shares.teams().map(|(_, team)| team)),
        };
        let placed = teams.flat_map(|team| &team.placed).filter(|(_, id)| *id != asker.group());
        let running = placed.map(|(threshold, id)| {
            scene.meter.charge(10);
            let entry = scene.groups.get(*id).expect("placed groups are kept");
            let (group, end) = (&entry.group, entry.group.known_end().unwrap_or(Time::NEVER));
            let evictable = (own && *threshold < asker.threshold())
                .then(|| scene.policy.yields(&entry.tenure(0), asker, scene.now));
            let end = match (evictable, self.open_ended) {
                (Some(Ok(_)), _) => scene.now,
                (Some(Err(Shield::Until(until))), _) => until.min(end),
                _ if end < Time::NEVER => end,
                (_, OpenEnded::Guessed { cutoff }) if cutoff < group.started_at => scene.now,
                (_, OpenEnded::Gone) => scene.now,
                _ => end,
            };
            let Held { all, firm, .. } = Held::by_group(group);
            (end, Totals::get(if own { &all } else { &firm }, resource).0)
        });
        let ahead = scene.claims.against(asker, own);
        let mut lack = shortage.excess().0;
        let mut ends =
            running.chain(ahead.map(|claim| (claim.until, claim.pledge(own).get(resource).0))).sorted_unstable();
        let last = ends.find(|(_, amount)| {
            lack -= amount;
            lack <= 0
        });
        last.map(|(end, _)| end.max(scene.now)).filter(|end| *end < Time::NEVER)
    }
}
