//! What each namespace holds, has had and is guaranteed.
//!
//! Invariant: a supply's `guaranteed` and `firm`, and its `unfilled` if that is known, are sums over the namespaces.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    f64::consts::LN_2,
    sync::Arc,
    time::Duration,
};

use hashbrown::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;

use super::{Slivers, Threshold};
use crate::{
    Amount, Fairness, Group, GroupId, GroupState, Lease, Name, Namespace, Resource, Resources, ScaledGuarantees, Time,
    Total, Totals, limits,
};

/// Past use counts half after this long.
const HALF_LIFE: Duration = Duration::from_hours(24);
/// A namespace that neither holds room nor waits still competes while it has had this part of the recent use.
const LEAST_RIVAL: f64 = 0.01;
/// With more namespaces than this, explanations reuse the sums over them, for a millisecond for each.
const FEW_TEAMS: usize = 32;

/// What something adds to its namespace's books.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Held {
    pub all: Totals,
    /// The part that cannot be evicted.
    pub firm: Totals,
    /// The part that has been given notice.
    pub leaving: Totals,
    /// Of the part that cannot be evicted.
    pub slivers: Slivers,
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
        let firm_ones = if group.spec.preemptible { 0..0 } else { 0..required };
        Self {
            all,
            firm,
            leaving,
            slivers: Slivers::of_bundles(group, firm_ones, |indices| group.placed_among(indices)),
        }
    }

    /// A lease in a group is part of a bundle, which is counted already.
    pub fn by_lease(lease: &Lease) -> Self {
        let all = Totals::of(lease.bundle.is_none().then_some((&lease.resources, 1)));
        Self {
            slivers: Slivers::of(all.get(&Resource::Gpu).clamped()),
            firm: all.clone(),
            all,
            leaving: Totals::default(),
        }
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
    /// Of its work that cannot be evicted.
    pub slivers: Slivers,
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

    pub fn weight(&self) -> Amount {
        self.limits.as_ref().map_or(Amount::whole(1), |limits| limits.weight)
    }

    /// A copy of its books, in which to suppose what is to come.
    pub fn projection(&self) -> Self {
        Self { limits: self.limits.clone(), tabs: self.tabs.clone(), ..Self::default() }
    }

    /// Supposes that it has held `change` more (1) or less (-1) from `at` until `now`.
    pub fn suppose(&mut self, change: &Totals, sign: i128, at: Time, now: Time) {
        for (resource, amount) in change.iter() {
            let (tab, more) = (self.tab_mut(resource), Tab { held: Total(sign * amount.0), at, ..Tab::default() });
            (tab.had, tab.at) = ((tab.had(now) + more.had(now)).max(0.0), now);
            tab.held.0 = (tab.held.0 + more.held.0).max(0);
        }
    }

    fn holds_room(&self) -> bool {
        self.tabs.iter().any(|(_, tab)| tab.held > Total::ZERO)
    }

    fn guarantee_of(&self, resource: &Resource) -> Option<Total> {
        self.limits.as_ref()?.guarantee.get(resource)
    }

    /// As it was set, before any scaling.
    fn guarantees_set(&self) -> &[(Resource, Total)] {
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
    /// On the nodes that take work.
    pub capacity: Total,
    nodes: u32,
    /// The guarantees as they were set.
    pub guaranteed: Total,
    pub firm: Total,
    /// Taken by work that stook does not manage.
    pub outside: Total,
    /// See `Shares::unfilled`. Scaling changes every part of it, so it is then left for the next reader to sum up.
    unfilled: Option<Total>,
}

/// Sums over the namespaces that compete for the cluster.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rivals {
    weight: f64,
    had: f64,
    /// An idle namespace that has had less is not among them.
    least: f64,
}

impl Supply {
    fn is_scaled(&self) -> bool {
        self.guaranteed > self.capacity
    }

    fn is_void(&self) -> bool {
        self.nodes == 0 && self.guaranteed == Total::ZERO && self.firm == Total::ZERO && self.outside == Total::ZERO
    }

    /// Guarantees that add up to more than there is shrink in proportion.
    pub fn scaled(&self, guaranteed: Total) -> Total {
        if !self.is_scaled() {
            return guaranteed;
        }
        let exact = guaranteed.0.checked_mul(self.capacity.0).map(|product| product / self.guaranteed.0);
        Total(
            exact.unwrap_or_else(|| (guaranteed.0 as f64 / self.guaranteed.0 as f64 * self.capacity.0 as f64) as i128),
        )
    }
}

#[derive(Debug, Default)]
pub struct Shares {
    teams: HashMap<Name, Team>,
    /// What the drains with each deadline will take away, besides work that cannot be evicted.
    closing: BTreeMap<Time, Totals>,
    /// The namespaces that have limits, in order of name.
    limited: BTreeSet<Name>,
    supplies: HashMap<Resource, Cell<Supply>>,
    nodes: u32,
    guaranteed_teams: u32,
    /// Of all the work that cannot be evicted.
    pub slivers: Slivers,
    /// How many placed groups have each threshold, of those that yield to anyone.
    thresholds: BTreeMap<Threshold, u32>,
    /// Idle namespaces are thinned out when there are this many.
    crowded_at: usize,
    /// With the time until which they may be reused.
    rivals: Cell<(Rivals, Time)>,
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
        self.supplies.get(resource).map(Cell::get).unwrap_or_default()
    }

    /// How much more work that cannot be evicted, and runs until `end`, may start beyond all guarantees.
    pub fn unguaranteed(&self, resource: &Resource, end: Time) -> Total {
        let Supply { capacity, firm, outside, .. } = self.supply(resource);
        let gone = outside.0 + self.slivers.least_of(resource).0 + self.closing_before(end, resource).0;
        Total(capacity.0 - firm.0 - gone - self.unfilled(resource).0)
    }

    /// What the guarantees exceed their namespaces' firm work by, with its slivers.
    pub fn unfilled(&self, resource: &Resource) -> Total {
        let Some(cell) = self.supplies.get(resource) else { return Total::ZERO };
        let supply = cell.get();
        supply.unfilled.unwrap_or_else(|| {
            let unfilled = |team: &Team| {
                Some(
                    supply.scaled(team.guarantee_of(resource)?).0
                        - team.tab(resource).firm.0
                        - team.slivers.least_of(resource).0,
                )
            };
            let sum = Total(self.teams.values().filter_map(unfilled).map(|unfilled| unfilled.max(0)).sum());
            cell.set(Supply { unfilled: Some(sum), ..supply });
            sum
        })
    }

    /// By resource.
    pub fn scaled_guarantees(&self) -> Vec<ScaledGuarantees> {
        let supplies = self.supplies.iter().map(|(resource, supply)| (resource, supply.get()));
        let scaled =
            supplies.filter(|(_, supply)| supply.is_scaled()).sorted_unstable_by_key(|(resource, _)| *resource);
        let shown = |(resource, Supply { guaranteed, capacity, .. }): (&Resource, Supply)| ScaledGuarantees {
            resource: resource.clone(),
            guaranteed,
            capacity,
        };
        scaled.map(shown).collect()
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
            let guaranteed = team.guarantees_set().iter();
            guaranteed.map(|(resource, amount)| (resource, self.supply(resource).scaled(*amount), team.tab(resource)))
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
    pub fn had(&self, team: &Team, now: Time, ahead: Duration) -> f64 {
        self.dominant(team, now, ahead) / Total::from(team.weight()).as_f64()
    }

    fn dominant(&self, team: &Team, now: Time, ahead: Duration) -> f64 {
        let share = |(resource, tab): (&Resource, &Tab)| {
            self.of_cluster(resource, tab.had(now) + tab.held.as_f64() * ahead.as_secs_f64())
        };
        team.tabs().map(share).fold(0.0, f64::max)
    }

    fn of_cluster(&self, resource: &Resource, amount: f64) -> f64 {
        let supply = self.supply(resource);
        // All of a resource that one node has is as much as that node, and no more.
        let reach = if matches!(resource, Resource::Custom(_)) { supply.nodes } else { self.nodes };
        if supply.nodes == 0 {
            0.0
        } else {
            amount / supply.capacity.as_f64() * f64::from(reach) / f64::from(self.nodes)
        }
    }

    pub fn rivals(&self, now: Time, waits: impl Fn(&Name) -> bool) -> Rivals {
        // Floats add up differently in another order, and that of the map is by chance.
        let teams = self.teams.iter().map(|(name, team)| {
            (self.dominant(team, now, Duration::ZERO), team.weight(), team.holds_room() || waits(name))
        });
        let teams = teams.sorted_unstable_by_key(|(had, weight, busy)| (had.to_bits(), *weight, *busy)).collect_vec();
        let least = LEAST_RIVAL * teams.iter().map(|(had, ..)| had).sum::<f64>();
        let rivals = teams.iter().filter(|(had, _, busy)| *busy || *had > least);
        let weight = rivals.clone().map(|(_, weight, _)| *weight).sum::<Total>().as_f64();
        Rivals { weight, had: rivals.map(|(had, ..)| had).sum(), least }
    }

    /// Like `rivals`, at a cost that does not grow with the namespaces.
    pub fn recent_rivals(&self, now: Time, waits: impl Fn(&Name) -> bool) -> Rivals {
        if self.teams.len() <= FEW_TEAMS || self.rivals.get().1 <= now {
            self.rivals.set((self.rivals(now, waits), now + Duration::from_millis(self.teams.len() as u64)));
        }
        self.rivals.get().0
    }

    pub fn fairness(&self, namespace: &str, rivals: Rivals, now: Time, waits: bool) -> Fairness {
        let Some(team) = self.team(namespace) else { return Fairness::default() };
        let (had, weight) = (self.dominant(team, now, Duration::ZERO), Total::from(team.weight()).as_f64());
        if !(waits || team.holds_room() || had > rivals.least) {
            return Fairness::default();
        }
        Fairness {
            share: weight / rivals.weight.max(weight),
            had: if had > 0.0 { had / rivals.had.max(had) } else { 0.0 },
        }
    }

    /// Replaces what something held by what it holds.
    pub fn recount(&mut self, namespace: &Name, before: &Held, after: &Held, now: Time) {
        self.admit(namespace, now);
        let team = self.teams.get_mut(namespace).expect("just admitted");
        let had_slivers = team.slivers != Slivers::default();
        for slivers in [&mut self.slivers, &mut team.slivers] {
            *slivers = slivers.plus(after.slivers, 1).plus(before.slivers, -1);
        }
        if (had_slivers || team.slivers != Slivers::default()) && team.guarantee_of(&Resource::Gpu).is_some() {
            change_supply(&mut self.supplies, &Resource::Gpu, |supply| supply.unfilled = None);
        }
        for (held, sign) in [(before, -1), (after, 1)] {
            for (resource, amount) in held.all.iter() {
                let guaranteed = team.guarantee_of(resource);
                let tab = team.tab_mut(resource);
                (tab.had, tab.at) = (tab.had(now), now);
                tab.held.0 += sign * amount.0;
                tab.leaving.0 += sign * held.leaving.get(resource).0;
                let (was_firm, firm) = (tab.firm, sign * held.firm.get(resource).0);
                tab.firm.0 += firm;
                if firm != 0 {
                    change_supply(&mut self.supplies, resource, |supply| {
                        let guaranteed = guaranteed.map_or(0, |guaranteed| supply.scaled(guaranteed).0);
                        let more = (guaranteed - tab.firm.0).max(0) - (guaranteed - was_firm.0).max(0);
                        supply.firm.0 += firm;
                        supply.unfilled.iter_mut().for_each(|unfilled| unfilled.0 += more);
                    });
                }
            }
        }
        // Some sites give each node a resource of its own, and nodes come and go.
        let is_gone =
            |resource: &Resource| matches!(resource, Resource::Custom(_)) && !self.supplies.contains_key(resource);
        team.tabs.retain(|(resource, tab)| tab.held > Total::ZERO || tab.coming > Total::ZERO || !is_gone(resource));
    }

    /// Adds use from before a restart, in amounts times microseconds, that was had at about `at`.
    pub fn remember(&mut self, namespace: &Name, had: &Totals, at: Time, now: Time) {
        self.admit(namespace, now);
        let team = self.teams.get_mut(namespace).expect("just admitted");
        let left = (-now.since(at).div_duration_f64(HALF_LIFE)).exp2();
        for (resource, amount) in had.iter() {
            let tab = team.tab_mut(resource);
            (tab.had, tab.at) = (tab.had(now) + left * amount.as_f64() / 1e6, now);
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
        let before = team.guarantees_set().to_vec();
        team.limits = limits;
        let after = team.guarantees_set().to_vec();
        self.guaranteed_teams = self.guaranteed_teams + u32::from(!after.is_empty()) - u32::from(!before.is_empty());
        for (guarantees, sign) in [(before, -1), (after, 1)] {
            for (resource, amount) in guarantees {
                change_supply(&mut self.supplies, &resource, |supply| {
                    (supply.guaranteed.0, supply.unfilled) = (supply.guaranteed.0 + sign * amount.0, None);
                });
            }
        }
    }

    /// Counts a node that takes work in (1) or out (-1).
    pub fn count_node(&mut self, resources: &Resources, sign: i32) {
        self.nodes = self.nodes.wrapping_add_signed(sign);
        for (resource, amount) in resources.iter() {
            change_supply(&mut self.supplies, resource, |supply| {
                let was_scaled = supply.is_scaled();
                supply.capacity += amount.times(sign);
                supply.nodes = supply.nodes.wrapping_add_signed(sign);
                supply.unfilled = supply.unfilled.filter(|_| !was_scaled && !supply.is_scaled());
            });
        }
    }

    /// Counts a node's outside use in (1) or out (-1).
    pub fn count_outside(&mut self, used: &Resources, sign: i32) {
        for (resource, amount) in used.iter() {
            change_supply(&mut self.supplies, resource, |supply| supply.outside += amount.times(sign));
        }
    }

    /// Counts what a drain will take away in (1) or out (-1).
    pub fn count_closing(&mut self, (deadline, room): &(Time, Resources), sign: i128) {
        let totals = self.closing.entry(*deadline).or_default();
        totals.add(&Totals::of([(room, 1)]), sign);
        if totals.is_empty() {
            self.closing.remove(deadline);
        }
    }

    pub fn closing_before(&self, end: Time, resource: &Resource) -> Total {
        self.closing.range(..end).map(|(_, totals)| totals.get(resource)).sum()
    }

    /// Any name is a namespace, so of the idle ones only those that have had the most are remembered.
    pub fn admit(&mut self, namespace: &Name, now: Time) {
        if self.teams.contains_key(namespace) {
            return;
        }
        if self.teams.len() >= self.crowded_at.max(2 * limits::NAMESPACES) {
            let idle = self.teams.iter().filter(|(_, team)| team.is_idle());
            let by_use =
                idle.map(|(name, team)| (self.had(team, now, Duration::ZERO).to_bits(), name.clone())).sorted();
            by_use.rev().skip(limits::NAMESPACES).for_each(|(_, name)| _ = self.teams.remove(&name));
            self.crowded_at = 2 * self.teams.len();
        }
        self.teams.insert(namespace.clone(), Team::default());
    }
}

fn change_supply(
    supplies: &mut HashMap<Resource, Cell<Supply>>,
    resource: &Resource,
    change: impl FnOnce(&mut Supply),
) {
    let supply = supplies.entry(resource.clone()).or_default().get_mut();
    change(supply);
    if supply.is_void() {
        supplies.remove(resource);
    }
}
