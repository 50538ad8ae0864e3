//! When a group will be within its quota, and clear of what is guaranteed to others.

use itertools::{Either, Itertools};

use super::timeline::{Horizon, OpenEnded};
use crate::{
    Time, Totals,
    policy::{Held, Shield, Shortage},
};

impl Horizon<'_> {
    /// When the `shortage` is made up: of the asker's quota if `own`, or else of the room that is not guaranteed.
    ///
    /// Work without a known end is not guessed at: it is gone at once, unless it stays.
    pub fn allowed_at(&self, shortage: &Shortage, own: bool) -> Option<Time> {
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
        let mut ends = running.chain(ahead.map(|claim| (claim.until, claim.asks.get(resource).0))).sorted_unstable();
        let last = ends.find(|(_, amount)| {
            lack -= amount;
            lack <= 0
        });
        last.map(|(end, _)| end.max(scene.now)).filter(|end| *end < Time::NEVER)
    }
}
