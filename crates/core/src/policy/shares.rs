//! What each namespace holds, has had and is promised.
//!
//! Invariant: a supply's `promised`, `firm` and `unfilled` are sums over the namespaces.

use std::{
    collections::{BTreeMap, BTreeSet},
    f64::consts::LN_2,
    sync::Arc,
    time::Duration,
};

use hashbrown::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;

use super::Threshold;
use crate::{Group, GroupId, GroupState, Lease, Name, Namespace, Resource, Resources, Time, Total, Totals, limits};

/// Past use counts half after this long.
const HALF_LIFE: Duration = Duration::from_hours(24);

/// What something adds to its namespace's books.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Held {
    pub all: Totals,
    /// The part that cannot be evicted.
    pub firm: Totals,
    /// The part that has been given notice.
    pub leaving: Totals,
}

impl Held {
    pub fn by_group(group: &Group) -> Self {
        if !group.holds_room() {
            return Self::default();
        }
        let (all, required) = (group.placed_from(0), group.spec.required());
        let mut firm = if group.spec.preemptible { Totals::default() } else { all.clone() };
        if !group.spec.preemptible && required < group.spec.bundles.len() {
            firm.add(&group.placed_from(required), -1);
        }
        let leaving = group.notice.as_ref().map(|notice| group.placed_from(notice.keep)).unwrap_or_default();
        Self { all, firm, leaving }
    }

    /// A lease in a group is part of a bundle, which is counted already.
    pub fn by_lease(lease: &Lease) -> Self {
        let all = Totals::of(lease.bundle.is_none().then_some((&lease.resources, 1)));
        Self { firm: all.clone(), all, leaving: Totals::default() }
    }
}

/// One resource of one namespace.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tab {
    pub held: Total,
    pub firm: Total,
    pub leaving: Total,
    /// For groups whose victims are on their way out.
    pub coming: Total,
    /// Amount times seconds, faded, as of `at`.
    had: f64,
    at: Time,
}

impl Tab {
    fn had(&self, now: Time) -> f64 {
        let span = HALF_LIFE.as_secs_f64() / LN_2;
        let faded = -(-now.since(self.at).as_secs_f64() / span).exp_m1();
        self.had + (self.held.as_f64() * span - self.had) * faded
    }
}

/// One namespace.
#[derive(Debug, Default)]
pub struct Team {
    pub limits: Option<Arc<Namespace>>,
    /// Sorted by resource.
    tabs: SmallVec<[(Resource, Tab); 3]>,
    /// Its groups that hold room, the first to yield first.
    pub placed: BTreeSet<(Threshold, GroupId)>,
    /// What its broken groups lack, by priority.
    pub mending: BTreeMap<i32, Totals>,
}

impl Team {
    pub fn tab(&self, resource: &Resource) -> Tab {
        self.tabs.binary_search_by(|(other, _)| other.cmp(resource)).map(|at| self.tabs[at].1).unwrap_or_default()
    }

    fn tab_mut(&mut self, resource: &Resource) -> &mut Tab {
        let at = self.tabs.binary_search_by(|(other, _)| other.cmp(resource)).unwrap_or_else(|at| {
            self.tabs.insert(at, (resource.clone(), Tab::default()));
            at
        });
        &mut self.tabs[at].1
    }

    pub fn tabs(&self) -> impl Iterator<Item = (&Resource, &Tab)> {
        self.tabs.iter().map(|(resource, tab)| (resource, tab))
    }

    /// As it was set, before any scaling.
    fn promised(&self) -> &[(Resource, Total)] {
        self.limits.as_ref().map_or(&[], |limits| &limits.guarantee.0)
    }

    fn is_idle(&self) -> bool {
        let unused = |tab: &Tab| tab.held == Total::ZERO && tab.coming == Total::ZERO;
        self.limits.is_none()
            && self.mending.is_empty()
            && self.placed.is_empty()
            && self.tabs.iter().all(|(_, tab)| unused(tab))
    }
}

/// One resource of the whole cluster.
#[derive(Debug, Clone, Copy, Default)]
pub struct Supply {
    /// On the nodes in service.
    pub capacity: Total,
    nodes: u32,
    /// The guarantees as they were set.
    pub promised: Total,
    pub firm: Total,
    /// What the guarantees exceed their namespaces' firm work by.
    pub unfilled: Total,
}

impl Supply {
    /// Guarantees that add up to more than there is shrink in proportion.
    pub fn scaled(&self, promised: Total) -> Total {
        if self.promised <= self.capacity {
            return promised;
        }
        let exact = promised.0.checked_mul(self.capacity.0).map(|product| product / self.promised.0);
        Total(exact.unwrap_or_else(|| (promised.0 as f64 / self.promised.0 as f64 * self.capacity.0 as f64) as i128))
    }
}

#[derive(Debug, Default)]
pub struct Shares {
    teams: HashMap<Name, Team>,
    /// The namespaces that have limits, in order of name.
    limited: BTreeSet<Name>,
    supplies: HashMap<Resource, Supply>,
    nodes: u32,
    guaranteed_teams: u32,
    /// How many placed groups have each threshold, of those that yield to anyone.
    thresholds: BTreeMap<Threshold, u32>,
    /// Idle namespaces are thinned out when there are this many.
    crowded_at: usize,
}

impl Shares {
    pub fn team(&self, namespace: &str) -> Option<&Team> {
        self.teams.get(namespace)
    }

    pub fn teams(&self) -> impl Iterator<Item = (&Name, &Team)> {
        self.teams.iter()
    }

    pub fn limits(&self, namespace: &str) -> Option<&Arc<Namespace>> {
        if self.limited.is_empty() { None } else { self.team(namespace)?.limits.as_ref() }
    }

    pub fn limited(&self) -> impl ExactSizeIterator<Item = (&Arc<Namespace>, &Team)> {
        self.limited.iter().map(|name| &self.teams[name]).map(|team| (team.limits.as_ref().expect("listed"), team))
    }

    pub fn supply(&self, resource: &Resource) -> Supply {
        self.supplies.get(resource).copied().unwrap_or_default()
    }

    pub fn min_runtime(&self, namespace: &str) -> Duration {
        self.limits(namespace).map_or(Duration::ZERO, |limits| limits.min_runtime)
    }

    pub fn any_guarantee(&self) -> bool {
        self.guaranteed_teams > 0
    }

    /// The guarantee in force, with the namespace's books for each of its resources.
    pub fn guarantee(&self, namespace: &str) -> impl Iterator<Item = (&Resource, Total, Tab)> + Clone + use<'_> {
        let team = self.any_guarantee().then(|| self.team(namespace)).flatten();
        team.into_iter().flat_map(|team| {
            let promised = team.promised().iter();
            promised.map(|(resource, amount)| (resource, self.supply(resource).scaled(*amount), team.tab(resource)))
        })
    }

    pub fn has_guaranteed_room(&self, namespace: &str) -> bool {
        self.guarantee(namespace).any(|(_, most, tab)| tab.held < most)
    }

    /// Whether `asks` is for something guaranteed, and would keep the namespace within all that is.
    pub fn guarantees(&self, namespace: &str, asks: &Totals) -> bool {
        let mut asked = self.guarantee(namespace).filter(|(resource, ..)| asks.get(resource) > Total::ZERO).peekable();
        asked.peek().is_some()
            && asked.all(|(resource, most, tab)| tab.held.0 + tab.coming.0 + asks.get(resource).0 <= most.0)
    }

    /// Seconds of the whole cluster, in its dominant resource, that the namespace has had for each unit of weight.
    ///
    /// What it holds counts for `ahead` more, or one namespace would get all of the room that comes free at one time.
    pub fn had(&self, namespace: &str, now: Time, ahead: Duration) -> f64 {
        let Some(team) = self.team(namespace) else { return 0.0 };
        let share = |(resource, tab): (&Resource, &Tab)| {
            let supply = self.supply(resource);
            // All of a resource that one node has is as much as that node, and no more.
            let reach = if matches!(resource, Resource::Custom(_)) { supply.nodes } else { self.nodes };
            let had = tab.had(now) + tab.held.as_f64() * ahead.as_secs_f64();
            if supply.nodes == 0 {
                0.0
            } else {
                had / supply.capacity.as_f64() * f64::from(reach) / f64::from(self.nodes)
            }
        };
        let weight = team.limits.as_ref().map_or(1.0, |limits| Total::from(limits.weight).as_f64());
        team.tabs().map(share).fold(0.0, f64::max) / weight
    }

    /// Replaces what something held by what it holds.
    pub fn recount(&mut self, namespace: &Name, before: &Held, after: &Held, now: Time) {
        self.admit(namespace, now);
        let team = self.teams.get_mut(namespace).expect("just admitted");
        for (held, sign) in [(before, -1), (after, 1)] {
            for (resource, amount) in held.all.iter() {
                let promised = team.promised().iter().find(|(other, _)| other == resource).map(|(_, amount)| *amount);
                let tab = team.tab_mut(resource);
                (tab.had, tab.at) = (tab.had(now), now);
                tab.held.0 += sign * amount.0;
                tab.leaving.0 += sign * held.leaving.get(resource).0;
                let (was_firm, firm) = (tab.firm, sign * held.firm.get(resource).0);
                tab.firm.0 += firm;
                if self.guaranteed_teams > 0
                    && let Some(supply) = self.supplies.get_mut(resource)
                {
                    let guaranteed = promised.map_or(0, |promised| supply.scaled(promised).0);
                    supply.firm.0 += firm;
                    supply.unfilled.0 += (guaranteed - tab.firm.0).max(0) - (guaranteed - was_firm.0).max(0);
                }
            }
        }
    }

    /// Lists a group that holds room under its threshold, or takes it off the list.
    pub fn list(&mut self, namespace: &Name, entry: (Threshold, GroupId), present: bool) {
        let placed = &mut self.teams.get_mut(namespace).expect("it was counted first").placed;
        _ = if present { placed.insert(entry) } else { placed.remove(&entry) };
        if entry.0 < Threshold::NOBODY {
            let count = self.thresholds.entry(entry.0).or_default();
            *count = if present { *count + 1 } else { *count - 1 };
            if *count == 0 {
                self.thresholds.remove(&entry.0);
            }
        }
    }

    /// The lowest of any placed group.
    pub fn lowest_threshold(&self) -> Threshold {
        self.thresholds.first_key_value().map_or(Threshold::NOBODY, |(threshold, _)| *threshold)
    }

    /// Counts what a broken group lacks in (1) or out (-1).
    pub fn count_mending(&mut self, group: &Group, lacks: &Totals, sign: i128, now: Time) {
        debug_assert!(matches!(group.state, GroupState::Rescheduling { .. }));
        self.admit(&group.spec.namespace, now);
        let mending = &mut self.teams.get_mut(&group.spec.namespace).expect("just admitted").mending;
        let totals = mending.entry(group.priority).or_default();
        totals.add(lacks, sign);
        if totals.is_empty() {
            mending.remove(&group.priority);
        }
    }

    /// Counts what a group is promised in (1) or out (-1).
    pub fn count_coming(&mut self, namespace: &Name, asks: &Totals, sign: i128, now: Time) {
        self.admit(namespace, now);
        let team = self.teams.get_mut(namespace).expect("just admitted");
        asks.iter().for_each(|(resource, amount)| team.tab_mut(resource).coming.0 += sign * amount.0);
    }

    /// `None` drops the limits.
    pub fn set_limits(&mut self, namespace: &Name, limits: Option<Arc<Namespace>>) {
        _ = if limits.is_some() { self.limited.insert(namespace.clone()) } else { self.limited.remove(namespace) };
        let team = self.teams.entry(namespace.clone()).or_default();
        let before = team.promised().to_vec();
        team.limits = limits;
        let after = team.promised().to_vec();
        self.guaranteed_teams = self.guaranteed_teams + u32::from(!after.is_empty()) - u32::from(!before.is_empty());
        before.iter().chain(&after).for_each(|(resource, _)| self.sum_up(resource));
    }

    /// Counts a node in service in (1) or out (-1).
    pub fn count_node(&mut self, resources: &Resources, sign: i32) {
        self.nodes = self.nodes.wrapping_add_signed(sign);
        for (resource, amount) in resources.iter() {
            let supply = self.supplies.entry(resource.clone()).or_default();
            let was_scaled = supply.promised > supply.capacity;
            supply.capacity += amount.times(sign);
            supply.nodes = supply.nodes.wrapping_add_signed(sign);
            if was_scaled || supply.promised > supply.capacity {
                self.sum_up(resource);
            } else if supply.nodes == 0 {
                self.supplies.remove(resource);
            }
        }
    }

    /// The sums matter only while something is guaranteed, so they are made anew whenever a guarantee changes.
    fn sum_up(&mut self, resource: &Resource) {
        let promise = |team: &Team| team.promised().iter().find(|(other, _)| other == resource).map(|(_, most)| *most);
        let supply = self.supplies.entry(resource.clone()).or_default();
        supply.promised = self.teams.values().filter_map(promise).sum();
        supply.firm = self.teams.values().map(|team| team.tab(resource).firm).sum();
        let unfilled = |team: &Team| Some(Total((supply.scaled(promise(team)?).0 - team.tab(resource).firm.0).max(0)));
        supply.unfilled = self.teams.values().filter_map(unfilled).sum();
    }

    /// Any name is a namespace, so of the idle ones only those that have had the most are remembered.
    fn admit(&mut self, namespace: &Name, now: Time) {
        if self.teams.contains_key(namespace) {
            return;
        }
        if self.teams.len() >= self.crowded_at.max(2 * limits::NAMESPACES) {
            let idle = self.teams.iter().filter(|(_, team)| team.is_idle());
            let by_use = idle.map(|(name, _)| (self.had(name, now, Duration::ZERO).to_bits(), name.clone())).sorted();
            by_use.rev().skip(limits::NAMESPACES).for_each(|(_, name)| _ = self.teams.remove(&name));
            self.crowded_at = 2 * self.teams.len();
        }
        self.teams.insert(namespace.clone(), Team::default());
    }
}
