//! Dry runs and explanations: the diagnosis of a demand, with what the ledger and the queue add to it.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use hashbrown::HashMap;
use itertools::Itertools;

use super::{Scheduler, verdicts::verdict_of};
use crate::{
    Amount, Devices, Explanation, Few, Group, GroupId, GroupSpec, GroupState, Name, Namespace, Plan, Reason, Refusal,
    Resource, Seat, Time, Total, Unavailable, Verdict,
    explain::{self, Extra, NAMES_LISTED},
    placement::{Demand, NodeSet, Room, Slot, When},
    planning::{Claim, Planner, Way, WhatIf},
    policy::{Asker, Cap, Pledges, Shortage},
    state::{
        evictions::Victim,
        queue::{Block, Explained},
    },
};

/// Bounds on the work of one explanation.
const NODES_EXAMINED: usize = 1024;
const RESOURCES_EXAMINED: usize = 8;

impl Scheduler {
    /// What `create_group` would do now.
    ///
    /// It may start searches. Once they have finished, asking again gives a firmer answer.
    pub fn plan(&mut self, spec: &GroupSpec) -> Result<Plan, Refusal> {
        let group = self.next_group(Arc::new(spec.clone()), crate::Origin::default())?;
        let demand = Arc::new(self.demand_of(&group));
        let asker = self.newcomer(&group, &demand);
        // Room that is still being left is not free, and there is nobody to name.
        let is_now = |way: Way| if way.waits && way.victims.is_empty() { Err(Block::Arrangement) } else { Ok(way) };
        Ok(match self.find_way(&group, &asker, &demand).and_then(is_now) {
            Ok(way) => {
                let larger = way.victims.is_empty().then(|| self.most_spare(&group, &NodeSet::default()));
                let (wanted, way) = larger.flatten().unwrap_or((group.wanted(), way));
                let evicts = way.victims.iter().map(|victim| self.groups.group(victim.group).name()).collect_vec();
                Plan {
                    explanation: Explanation { verdict: Verdict::Fits, reasons: self.displacing(&way.victims) },
                    decision: Some(self.decision(&group, &way.demand, &way.draft)),
                    seats: self.seat(&group, wanted, &way.demand, way.draft, |_, _, _, _| {}).to_vec(),
                    evicts,
                }
            }
            Err(block) => {
                let verdict =
                    verdict_of(self.policy.final_shortage(&asker).is_some() || self.never_fits(&group, &demand), block);
                let seats = vec![Seat::default(); spec.bundles.len() as usize];
                Plan {
                    explanation: self.diagnose(&group, &asker, &demand, verdict),
                    seats,
                    evicts: Vec::new(),
                    decision: None,
                }
            }
        })
    }

    /// Why the group waits, and what is coming for the bundles that it has. `None` if there is nothing to say.
    ///
    /// The verdict is `Fits` if it has all but spare bundles. Equal groups share the work, and may reuse an answer up to
    /// `max_age` old.
    pub fn explain(&mut self, id: GroupId, max_age: Duration) -> Option<Explanation> {
        let group = self.group(id)?;
        let (outlook, short) = (self.outlook(group), group.is_short() || group.job_waits() || group.is_held_back());
        let evicted = group.eviction.as_deref().filter(|_| group.state.is_waiting()).map(|eviction| Reason::Evicted {
            eviction: eviction.clone(),
            ago: Duration::from_secs(self.now.since(eviction.at).as_secs()),
        });
        let Some(Explanation { verdict, mut reasons }) = self.explain_wait(id, max_age) else {
            return (!outlook.is_empty()).then_some(Explanation { verdict: Verdict::Fits, reasons: outlook });
        };
        let advice = reasons.iter().position(Reason::is_advice).unwrap_or(reasons.len());
        reasons.splice(advice..advice, evicted.into_iter().chain(outlook));
        Some(Explanation { verdict: if short { verdict } else { Verdict::Fits }, reasons })
    }

    fn explain_wait(&mut self, id: GroupId, max_age: Duration) -> Option<Explanation> {
        let Some(class) = self.groups.wait(id).map(|wait| wait.class) else {
            return self.explain_mirror(id).or_else(|| self.explain_job(id, max_age));
        };
        let verdict = self.verdict(class);
        let known = self.queue.class(class);
        let reusable = known.explained.as_ref().filter(|last| {
            (last.explanation.verdict, last.capacity_epoch) == (verdict, self.capacity_epoch)
                && !last.explanation.reasons.iter().any(|reason| matches!(reason, Reason::Reconnecting { .. }))
                && (last.revision == self.revision && last.at == self.now || self.now.since(last.at) < max_age)
        });
        let (head, demand) = (known.head(), known.key.demand.clone());
        let mut explanation = match reusable {
            Some(last) => last.explanation.clone(),
            None => {
                let first = self.groups.group(head.group).clone();
                let explanation = self.diagnose(&first, &self.asker(&first), &demand, verdict);
                let (at, revision, capacity_epoch) = (self.now, self.revision, self.capacity_epoch);
                let explained = Explained { at, revision, capacity_epoch, explanation: explanation.clone() };
                self.queue.class_mut(class).explained = Some(Box::new(explained));
                explanation
            }
        };
        let advice = explanation.reasons.iter().position(Reason::is_advice).unwrap_or(explanation.reasons.len());
        let standing = self.standing_in_queue(id, verdict);
        explanation.reasons.splice(advice..advice, standing);
        Some(explanation)
    }

    /// The reasons that differ between equal groups.
    fn standing_in_queue(&mut self, id: GroupId, verdict: Verdict) -> Vec<Reason> {
        let wait = self.groups.wait(id).expect("only waiters are explained");
        if verdict == Verdict::Never || self.queue.class(wait.class).key.tier.spare {
            return Vec::new();
        }
        let mut reasons =
            vec![Reason::Queued { place: self.queue.place(wait.class, wait.ticket), of: self.queue.len() }];
        if let Block::Shielded { until } = self.queue.sleep(wait.class).block
            && (self.now..Time::NEVER).contains(&until)
        {
            reasons.push(Reason::MinRuntime { at: until, wait: until.since(self.now) });
        }
        reasons.extend(self.displacing(self.evictions.victims(id)));
        let held = self.claims.of(id).and_then(|claim| self.names(&claim.nodes()).unless_empty());
        reasons.extend(held.map(|nodes| Reason::Holding { nodes }));
        reasons.extend(self.expected_start(id).map(|at| Reason::EstimatedStart { at, wait: at.since(self.now) }));
        reasons
    }

    fn displacing(&self, victims: &[Victim]) -> Vec<Reason> {
        let [whole, spare] = [true, false].map(|whole| {
            let chosen = victims.iter().filter(|victim| (victim.keep == 0) == whole);
            Few::of(chosen.map(|victim| self.groups.group(victim.group).name()), NAMES_LISTED).unless_empty()
        });
        let whole = whole.map(|groups| Reason::Preempting { groups });
        whole.into_iter().chain(spare.map(|groups| Reason::TakingBack { groups })).collect()
    }

    /// Why the asker's limits keep it waiting, if they do.
    fn limits_against(&self, asker: &Asker) -> Vec<Reason> {
        let shortage = self.beyond_limits(asker).or_else(|| match self.scene().excess(asker) {
            Ok(excess) => excess.into_iter().next(),
            // Its own quota is the nearer cause.
            Err(shortage) => self.policy.over_quota(asker, &Pledges::default()).next().or(Some(shortage)),
        });
        let Some(shortage) = shortage else { return Vec::new() };
        let (own, Shortage { cap, resource, asked, held, claimed, limit }) = (shortage.is_own(), shortage);
        let claims = self.claims.holds().chain(self.claims.promises()).filter(|claim| {
            let competes = !own || claim.namespace == asker.namespace;
            competes && claimed > Total::ZERO && claim.pledge(own).get(&resource) > Total::ZERO
        });
        let ahead = self.holders(asker, claims);
        if cap == Cap::Guarantee || !own && held.0 + asked.0 <= limit.0 && ahead.is_some() {
            // It is only they who keep it back.
            return ahead.into_iter().collect();
        }
        let (shares, lacks) = (&self.policy.shares, held.0 + asked.0 - limit.0);
        let is_idle = |(limits, _): (&Arc<Namespace>, _)| {
            let mut guarantee = shares.guarantee(&limits.name);
            limits.name != asker.namespace && guarantee.any(|(other, most, tab)| *other == resource && tab.held < most)
        };
        let spoilt = shares.slivers.plus(asker.slivers, 1).least();
        if !own && asked <= limit && lacks > spoilt.0 && !shares.limited().any(is_idle) {
            // The others use all of their guarantees, so it is room that lacks.
            return Vec::new();
        }
        let reason = if own {
            Reason::OverQuota {
                namespace: asker.namespace.clone(),
                resource,
                asked,
                reserved: held,
                claimed,
                quota: limit,
            }
        } else {
            let unfilled = |(limits, _): &(&Arc<Namespace>, _)| {
                let mut guarantee = self.policy.shares.guarantee(&limits.name);
                limits.name != asker.namespace
                    && guarantee.any(|(other, most, tab)| *other == resource && (tab.firm < most || asked > limit))
            };
            let namespaces = Few::of(self.policy.shares.limited().filter(unfilled), NAMES_LISTED)
                .map(|(limits, _)| limits.name.clone());
            Reason::Guaranteed { resource, asked, available: Total((limit.0 - held.0 - claimed.0).max(0)), namespaces }
        };
        [reason].into_iter().chain(ahead).collect()
    }

    fn diagnose(&mut self, group: &Group, asker: &Asker, demand: &Arc<Demand>, verdict: Verdict) -> Explanation {
        let (mut reasons, never) = (Vec::new(), verdict == Verdict::Never && self.never_fits(group, demand));
        if asker.rank.tier.is_repair() {
            reasons.push(Reason::Broken { missing: demand.count(), of: group.floor() });
        } else if group.holds_room() {
            let (placed, of) = (group.size(), group.spec.bundles.len());
            reasons.push(Reason::Growing { placed, of, spare: asker.rank.tier.spare, never });
        }
        let limits = self.limits_against(asker);
        // The empty cluster lacks the bundles that a growing group has, so what is free says more.
        let (limited, free) = (!limits.is_empty(), !never || group.state == GroupState::Created);
        reasons.extend(limits);
        if limited && free {
            return Explanation { verdict, reasons };
        }
        let awaited = if free { self.awaited_in_service() } else { NodeSet::default() };
        let awaited = self.world.placer(When::Empty).useful(demand, &awaited);
        if !awaited.is_empty() {
            reasons.push(Reason::Reconnecting { nodes: self.names(&awaited) });
            let heard = self.world.now.open().clone();
            // What is known of the few others would mislead.
            if self.world.placer(When::Empty).useful(demand, &heard).len() <= awaited.len() {
                return Explanation { verdict, reasons };
            }
        }
        // A group that is beyond repair does not fit afresh either, and that is the simpler thing to say.
        let whole = (!free).then(|| self.whole_demand(group));
        let (demand, when) = (whole.as_ref().unwrap_or(demand), if free { When::Now } else { When::Empty });
        let Planner { scene, world, withheld, .. } = self.planner();
        let (mut view, _) = WhatIf::view_for(world, &scene, withheld, asker, None);
        let mut both = WhatIf::empty_until(&mut view, &scene, withheld, asker.end);
        let world = &mut *both;

        let diagnosis = explain::diagnose(&mut world.placer(when), demand, free);
        match verdict {
            Verdict::Undecided => reasons.push(Reason::Searching),
            _ => reasons.extend(diagnosis.reasons),
        }
        if !matches!(reasons.last(), Some(Reason::UnknownResource { .. } | Reason::UnknownLabel { .. })) {
            reasons.extend(explain::tally(world, demand.shape(diagnosis.run), free));
        }
        // Advice for a group that may well fit is idle, and each variant of a hard group is hard to plan too.
        let advised = demand.anchors.is_empty() && verdict != Verdict::Undecided && awaited.is_empty();
        let advice = advised.then(|| explain::advise(world, when, demand, diagnosis.run, &diagnosis.resource));
        drop(both);
        drop(view);
        if free {
            let open = self.world.now.open().clone();
            let useful = self.world.placer(When::Empty).fitting(demand.shape(diagnosis.run), &open);
            let mut holders = self.who_has(&diagnosis.resource, &useful, group.id);
            if holders.is_empty() {
                // What is in the way is then that of another shape or resource.
                let useful = self.world.placer(When::Empty).useful(demand, &open);
                let others = demand.totals().into_iter().take(RESOURCES_EXAMINED);
                let mut found = others.map(|(resource, _)| self.who_has(&resource, &useful, group.id));
                holders = found.find(|holders| !holders.is_empty()).unwrap_or_default();
            }
            reasons.extend(holders);
            let withheld = useful.intersection(&self.withheld);
            reasons.extend(
                self.holders(asker, withheld.iter().flat_map(|slot| self.claims.on(slot)).map(|part| &part.claim)),
            );
            reasons.extend(self.share_reasons(asker));
        }
        self.mention_runners(&demand.shape(diagnosis.run).selector, &mut reasons);
        reasons.extend(self.absentees(demand, when));
        reasons.extend(self.pending_nodes.as_ref().map(|_| Reason::Autoscaler));
        reasons.extend(advice.into_iter().flatten());
        Explanation { verdict, reasons }
    }

    fn who_has(&self, resource: &Resource, nodes: &NodeSet, asking: GroupId) -> Vec<Reason> {
        let mut reserved: HashMap<GroupId, Total> = HashMap::with_capacity(nodes.len().min(NODES_EXAMINED));
        let (mut outside, mut outside_nodes) = (Total::ZERO, NodeSet::default());
        let (mut leased, mut suspects) = (Vec::new(), Vec::new());
        let by_name = self.world.fleet.after(None).iter().copied().filter(|slot| nodes.contains(*slot));
        let suspect_gpus = |slot: Slot| match resource {
            Resource::Gpu => self.world.fleet.node(slot).suspect_gpus(),
            _ => Devices::NONE,
        };
        let taken = |slot: &Slot| !self.ledger.account(*slot).is_idle() || !suspect_gpus(*slot).is_empty();
        let mut in_use = by_name.filter(taken);
        for slot in in_use.by_ref().take(NODES_EXAMINED) {
            let account = self.ledger.account(slot);
            for (id, holdings) in account.tenants().filter(|(id, _)| *id != asking) {
                let amount: Total = holdings.iter().map(|holding| holding.shape.resources.get(resource)).sum();
                if amount > Total::ZERO {
                    *reserved.entry(id).or_default() += amount;
                }
            }
            let mut rest = Cow::Borrowed(self.world.empty.room(slot));
            for lease in account.loose_leases().filter(|lease| lease.resources.get(resource) > Amount::ZERO) {
                leased.push((lease, lease.resources.get(resource)));
                rest.to_mut().deduct(&lease.resources, lease.gpus);
            }
            for device in suspect_gpus(slot).iter() {
                suspects.push((slot, device));
                if let Some(share) = rest.to_mut().shares.get_mut(device) {
                    *share = account.reserved().share(device);
                }
            }
            let free = self.ledger.standing(slot).offer.as_ref().map_or(Amount::ZERO, |room| room.get(resource));
            let unaccounted = rest.get(resource).0 - account.reserved().get(resource).0 - free.0;
            if unaccounted > 0 {
                outside += Amount(unaccounted);
                outside_nodes.insert(slot);
            }
        }
        let count = reserved.len();
        let largest = reserved.into_iter().k_smallest_by_key(NAMES_LISTED, |(id, amount)| (Reverse(*amount), *id));
        let groups = Few { first: largest.map(|(id, amount)| (self.groups.group(id).name(), amount)).collect(), count };
        let occupied = groups.unless_empty().map(|groups| Reason::Occupied { resource: resource.clone(), groups });
        leased.sort_unstable_by_key(|(lease, amount)| (Reverse(*amount), lease.id));
        let leases = Few::of(leased, NAMES_LISTED).map(|(lease, amount)| (lease.name(), amount.into())).unless_empty();
        let suspect = suspects.first().map(|(slot, device)| Reason::SuspectGpus {
            count: suspects.len() as u32,
            nodes: self.names(&suspects.iter().map(|(slot, _)| *slot).collect()),
            problem: self.world.fleet.node(*slot).gpus[*device].problem.clone(),
        });
        let nodes = self.names(&outside_nodes).unless_empty();
        let mut reasons = occupied
            .into_iter()
            .chain(leases.map(|leases| Reason::Leased { resource: resource.clone(), leases }))
            .chain(suspect)
            .chain(nodes.map(|nodes| Reason::UsedOutside { resource: resource.clone(), amount: outside, nodes }))
            .collect_vec();
        if !reasons.is_empty() && in_use.next().is_some() {
            reasons.push(Reason::PartlyCounted { nodes: NODES_EXAMINED });
        }
        reasons
    }

    /// Names the groups of those of `claims` that bind the asker.
    fn holders<'a>(&self, asker: &Asker, claims: impl Iterator<Item = &'a Arc<Claim>>) -> Option<Reason> {
        let ranks = claims.filter(|claim| claim.binds(asker)).map(|claim| claim.rank).sorted_unstable().dedup();
        let groups = Few::of(ranks, NAMES_LISTED).map(|rank| self.groups.group(rank.ticket.group).name());
        groups.unless_empty().map(|groups| Reason::HeldForOthers { groups })
    }

    /// Nodes that take nothing now, and with which the demand would fit.
    fn absentees(&mut self, demand: &Demand, when: When) -> Vec<Reason> {
        let mut closed = self.world.fleet.known().clone();
        closed.remove_all(self.world.placer(when).board.open());
        closed.remove_all(&self.awaited_in_service());
        let mut extras: BTreeMap<Unavailable, Vec<Extra>> = BTreeMap::new();
        for slot in self.world.fleet.sorted(&closed) {
            let node = self.world.fleet.node(slot);
            let why = match (node.loss, &node.drain) {
                (_, Some(_)) => Unavailable::Drained,
                (Some(_), _) => Unavailable::Lost,
                _ => Unavailable::Silent,
            };
            let room = if when == When::Now { self.ledger.account(slot).free(node) } else { Room::of(node) };
            extras.entry(why).or_default().push(Extra {
                name: node.name().clone(),
                room,
                labels: node.labels.clone(),
                count: 1,
            });
        }
        extras.entry(Unavailable::Pending).or_default().extend(Extra::pending(self.pending_nodes()));
        extras.retain(|_, extras| !extras.is_empty());
        let mut helping = |why: Vec<Unavailable>| {
            let extras = why.iter().flat_map(|why| &extras[why]).cloned().collect_vec();
            let nodes = explain::needed_extras(&mut self.world.placer(when), demand, &extras)?;
            Some(Reason::UnavailableNodes { why, nodes })
        };
        let alone = extras.keys().filter_map(|why| helping(vec![*why])).collect_vec();
        if !alone.is_empty() {
            return alone;
        }
        extras.keys().copied().powerset().filter(|kinds| kinds.len() > 1).find_map(helping).into_iter().collect()
    }

    pub(super) fn names(&self, nodes: &NodeSet) -> Few<Name> {
        Few::of(self.world.fleet.sorted(nodes), NAMES_LISTED)
            .map(|slot: Slot| self.world.fleet.node(slot).name().clone())
    }
}
