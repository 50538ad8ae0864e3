//! Says how the namespaces stand, to operators and in explanations.

use hashbrown::HashMap;
use itertools::Itertools;

use super::Scheduler;
use crate::{
    Few, Name, Reason, ScaledGuarantees, ShareView, SharesView, Total, Totals,
    explain::NAMES_LISTED,
    policy::{Asker, Team},
};

impl Scheduler {
    /// Costs a step for each namespace, and for each kind of waiting group.
    pub fn shares(&self) -> SharesView {
        let mut waiting: HashMap<&Name, (Totals, u32)> = HashMap::new();
        for class in self.queue.heads().map(|(_, id)| self.queue.class(id)).filter(|class| !class.key.tier.spare) {
            let (asks, groups) = waiting.entry(&class.key.namespace).or_default();
            asks.add(&class.asks, class.members().len() as i128);
            *groups += class.members().len() as u32;
        }
        let (shares, waits) = (&self.policy.shares, |name: &Name| self.queue.line(name).is_some());
        let rivals = shares.rivals(self.now, waits);
        let view = |(name, team): (&Name, &Team)| {
            let fairness = shares.fairness(name, rivals, self.now, waits(name));
            let (waiting, waiting_groups) = waiting.remove(name).unwrap_or_default();
            let guaranteed: Totals =
                shares.guarantee(name).map(|(resource, most, _)| (resource.clone(), most)).collect();
            let lent = team.tabs().filter(|(resource, _)| shares.supply(resource).guaranteed > Total::ZERO);
            let borrowed = lent
                .map(|(resource, tab)| (resource.clone(), Total((tab.held.0 - guaranteed.get(resource).0).max(0))))
                .collect();
            (team.limits.is_some() || fairness.share > 0.0).then(|| ShareView {
                namespace: name.clone(),
                weight: team.weight(),
                fairness,
                guaranteed,
                held: team.tabs().map(|(resource, tab)| (resource.clone(), tab.held)).collect(),
                borrowed,
                waiting,
                waiting_groups,
            })
        };
        let namespaces = shares.teams().sorted_unstable_by_key(|(name, _)| *name).filter_map(view).collect();
        SharesView { namespaces, scaled: self.scaled_guarantees() }
    }

    pub fn scaled_guarantees(&self) -> Vec<ScaledGuarantees> {
        self.policy.shares.scaled_guarantees()
    }

    /// Why the asker's guarantee does not help it, and who goes first for having had less.
    pub(super) fn share_reasons(&self, asker: &Asker) -> Vec<Reason> {
        if !asker.rank.beyond_guarantee || asker.rank.tier.spare {
            return Vec::new();
        }
        let (shares, namespace) = (&self.policy.shares, &asker.namespace);
        let beyond = shares.guarantee(namespace).find_map(|(resource, guaranteed, tab)| {
            let (asked, held) = (asker.asks.get(resource), Total(tab.held.0 + tab.coming.0));
            (asked > Total::ZERO && held.0 + asked.0 > guaranteed.0).then(|| Reason::BeyondGuarantee {
                namespace: namespace.clone(),
                resource: resource.clone(),
                asked,
                held,
                guaranteed,
                set: shares.limits(namespace).and_then(|limits| limits.guarantee.get(resource)).unwrap_or(guaranteed),
            })
        });
        let own = self.queue.line(namespace).map_or(asker.rank.precedence, |line| line.precedence);
        let ahead = Few::of(self.queue.namespaces_before(asker.rank.tier, own.had), NAMES_LISTED).map(Name::clone);
        let behind = ahead.unless_empty().and_then(|ahead| {
            let rivals = shares.recent_rivals(self.now, |name| self.queue.line(name).is_some());
            let times = shares.fairness(namespace, rivals, self.now, true).times_its_share()?;
            Some(Reason::FairShare { namespace: namespace.clone(), percent: (100.0 * times).round() as u32, ahead })
        });
        beyond.into_iter().chain(behind).collect()
    }
}
