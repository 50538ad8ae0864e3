//! The tenants of a few nodes, any of whom can be chosen or spared, and whether the chosen are enough.

use hashbrown::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;

use super::{Copies, Obstacles, Wish, use_of};
use crate::{
    GroupId, Strategy, Time, Totals,
    placement::{Draft, Fleet, NodeSet, Room, Slot, Spot},
    planning::{
        Way, WhatIf,
        roster::{Work, work_stopped},
        searches::{Finding, Searches, Subject},
    },
    policy::{Level, Shield, Tenure, Victims},
    state::evictions::Victim,
};

/// Of the asker's own namespace, this many of the smallest are weighed for their quota, or as many as it takes.
const OWN_CANDIDATES: usize = 48;

#[derive(Debug, Clone)]
pub struct Candidate {
    /// `None` for a lease that has been told to end.
    pub tenure: Option<Tenure>,
    pub level: Level,
    pub work: Work,
    pub in_use: bool,
    /// What it holds of each resource that the asker's quota lacks.
    pub frees: SmallVec<[i128; 1]>,
    pub sites: SmallVec<[usize; 2]>,
}

pub struct Site {
    pub slot: Slot,
    /// For each stay, the candidates with which it would go.
    owners: SmallVec<[[Option<u32>; 2]; 8]>,
    pub candidates: SmallVec<[usize; 8]>,
    pub copies: Copies,
}

pub struct Solution {
    pub level: Level,
    pub work: Work,
    pub way: Way,
}

impl Solution {
    pub fn cost(&self) -> (Level, Work) {
        (self.level, self.work)
    }

    /// Whether an answer with these bounds could be better by enough to look for it.
    pub fn could_lose_to(&self, level: Level, work: Work) -> bool {
        level < self.level || level == self.level && work < self.work - self.work / 64
    }
}

pub struct Choice<'a> {
    pub wish: &'a Wish<'a>,
    pub sites: Vec<Site>,
    pub candidates: Vec<Candidate>,
    pub chosen: Vec<bool>,
    /// Bundles without a place, and quota that is still missing. Below zero where there is more than enough.
    pub lacking: Copies,
    pub over: SmallVec<[i128; 1]>,
    free: &'a NodeSet,
    /// Counting is enough to tell whether the demand fits.
    pub exact: bool,
    /// If not: a placement that the chosen make room for, with its spots in order of slot.
    pub witness: Option<Draft>,
    /// How often the placer may still be asked.
    pub tries: u32,
}

/// `None` if the tenant does not give way to the asker now.
fn candidate(
    wish: &Wish<'_>,
    fleet: &Fleet,
    tenure: &Tenure,
    work: Work,
    obstacles: &mut Obstacles,
) -> Option<Candidate> {
    let (scene, asker, group) = (&wish.scene, wish.asker, &tenure.group);
    scene.meter.charge(20);
    let mut level = match scene.policy.yields(tenure, asker, scene.now) {
        Ok(level) => level,
        Err(shield) => {
            match shield {
                Shield::Rank => {}
                Shield::Guarantee => obstacles.shield(Time::NEVER),
                Shield::Until(until) => obstacles.shield(until),
            }
            return None;
        }
    };
    let narrowest = if level == Level::Leaving && !group.is_mirror() {
        Victims::Stoppable
    } else {
        use_of(scene.ledger, fleet, group, tenure.keep)
    };
    if narrowest < asker.victims {
        obstacles.shield(Time::NEVER);
        return None;
    }
    if let (Victims::Any, Level::Priority(priority) | Level::PartlyGuaranteed(priority)) = (narrowest, level) {
        level = Level::Unstoppable(priority);
    }
    let part = (!wish.excess.is_empty() && group.spec.namespace == asker.namespace).then(|| match tenure.keep {
        // Each spare bundle is a candidate by itself.
        0 => Totals::of(group.spec.bundles.runs().map(|(shape, at)| {
            (
                &shape.resources,
                group.placed_among(at.start.min(group.spec.required())..at.end.min(group.spec.required())),
            )
        })),
        keep => Totals::of([(&group.spec.bundles.shape(keep).resources, 1)]),
    });
    let frees = wish.excess.iter().map(|short| part.as_ref().map_or(0, |part| part.get(&short.resource).0)).collect();
    let in_use = narrowest < Victims::Unused;
    Some(Candidate {
        tenure: Some(tenure.clone()),
        level,
        work: work + Work::from(in_use),
        in_use,
        frees,
        sites: SmallVec::new(),
    })
}

/// The groups of the asker's namespace that are worth evicting for their quota. `None` if all together are too few.
pub fn within_quota(wish: &Wish<'_>, fleet: &Fleet, obstacles: &mut Obstacles) -> Option<Vec<Candidate>> {
    if wish.excess.is_empty() {
        return Some(Vec::new());
    }
    let (scene, threshold) = (&wish.scene, wish.asker.threshold());
    let placed = scene.policy.shares.team(&wish.asker.namespace)?.placed.iter();
    let mut over: SmallVec<[i128; 1]> = wish.excess.iter().map(|short| short.excess().0).collect();
    let mut own = Vec::new();
    for (_, id) in placed.take_while(|(other, _)| *other < threshold) {
        let entry = scene.groups.get(*id).expect("placed groups are kept");
        let spare = (entry.group.spec.required()..entry.placed_end).rev();
        for keep in spare.filter(|index| entry.group.seats[*index as usize].host.is_some()).chain([0]) {
            let tenure = entry.tenure(keep);
            let found = candidate(wish, fleet, &tenure, work_stopped(fleet, entry, &tenure), obstacles);
            own.extend(found.filter(|found| found.frees.iter().any(|amount| *amount > 0)));
        }
    }
    own.sort_by_key(|candidate| (candidate.level, candidate.work));
    let enough = own.iter().position(|candidate| {
        over.iter_mut().zip(&candidate.frees).for_each(|(over, frees)| *over -= frees);
        over.iter().all(|over| *over <= 0)
    })?;
    own.truncate(enough + OWN_CANDIDATES);
    Some(own)
}

impl<'a> Choice<'a> {
    /// With nobody chosen.
    pub fn new(
        wish: &'a Wish<'a>,
        view: &WhatIf<'_>,
        own: &[Candidate],
        slots: impl Iterator<Item = Slot>,
        (free, lacking): (&'a NodeSet, &Copies),
        obstacles: &mut Obstacles,
    ) -> Self {
        let (scene, asker, layout) = (&wish.scene, wish.asker, &wish.demand.layout);
        let mut candidates = own.to_vec();
        let key = |tenure: &Tenure| (tenure.group.id, tenure.keep);
        let mut known: HashMap<(GroupId, u32), Option<u32>> =
            own.iter().zip(0..).filter_map(|(own, at)| Some((key(own.tenure.as_ref()?), Some(at)))).collect();
        let mut sites = Vec::new();
        for slot in slots {
            let copies = wish.copies(&view.fleet, slot, view.now.room(slot));
            let mut site = Site { slot, owners: SmallVec::new(), candidates: SmallVec::new(), copies };
            for stay in &scene.rosters.of(slot).stays {
                let mut add = |candidate: Candidate| {
                    candidates.push(candidate);
                    candidates.len() as u32 - 1
                };
                let mut of = |tenure: &Tenure, work: &dyn Fn() -> Work| {
                    *known
                        .entry(key(tenure))
                        .or_insert_with(|| candidate(wish, &view.fleet, tenure, work(), obstacles).map(&mut add))
                };
                site.owners.push(match &stay.tenure {
                    _ if stay.threshold >= asker.threshold() => [None; 2],
                    Some(tenure) if tenure.keep == 0 => [of(tenure, &|| stay.work), None],
                    Some(tenure) => {
                        let entry = scene.groups.get(tenure.group.id).expect("tenants are kept");
                        let whole = entry.tenure(0);
                        [of(tenure, &|| stay.work), of(&whole, &|| work_stopped(&view.fleet, entry, &whole))]
                    }
                    None if asker.victims == Victims::Unused => [None; 2],
                    None => {
                        let frees = wish.excess.iter().map(|_| 0).collect();
                        let (level, sites) = (Level::Leaving, SmallVec::new());
                        [Some(add(Candidate { tenure: None, level, work: 0, in_use: true, frees, sites })), None]
                    }
                });
            }
            site.candidates = site.owners.iter().flatten().flatten().map(|at| *at as usize).collect();
            site.candidates.sort_unstable();
            site.candidates.dedup();
            site.candidates.iter().for_each(|at| candidates[*at].sites.push(sites.len()));
            sites.push(site);
        }
        Self {
            wish,
            sites,
            chosen: vec![false; candidates.len()],
            candidates,
            lacking: lacking.clone(),
            over: wish.excess.iter().map(|short| short.excess().0).collect(),
            free,
            exact: wish.demand.runs.len() == 1
                && !(layout.across.is_some() && layout.strategy == Strategy::StrictSpread),
            witness: None,
            tries: 0,
        }
    }

    /// By `chosen`, which a caller may change for the length of one question.
    pub fn room(&self, site: usize) -> Room {
        let (Site { slot, owners, .. }, Wish { scene, asker, afresh, .. }) = (&self.sites[site], self.wish);
        scene.room_for(asker, *slot, |at, stay| {
            owners[at].iter().flatten().any(|owner| self.chosen[*owner as usize])
                || *afresh && stay.is_of(asker.group())
        })
    }

    pub fn set(&mut self, fleet: &Fleet, candidates: impl IntoIterator<Item = usize>, chosen: bool) {
        let mut sites = SmallVec::<[usize; 8]>::new();
        for at in candidates {
            if std::mem::replace(&mut self.chosen[at], chosen) != chosen {
                let candidate = &self.candidates[at];
                self.over
                    .iter_mut()
                    .zip(&candidate.frees)
                    .for_each(|(over, frees)| *over += if chosen { -frees } else { *frees });
                sites.extend_from_slice(&candidate.sites);
            }
        }
        sites.sort_unstable();
        sites.dedup();
        for site in sites {
            let copies = self.wish.copies(fleet, self.sites[site].slot, &self.room(site));
            let before = std::mem::replace(&mut self.sites[site].copies, copies.clone());
            itertools::izip!(&mut self.lacking, before, copies).for_each(|(lack, before, now)| *lack += before - now);
        }
    }

    pub fn the_chosen(&self) -> impl Iterator<Item = usize> + Clone {
        self.chosen.iter().positions(|chosen| *chosen)
    }

    pub fn work(&self) -> Work {
        self.the_chosen().map(|at| self.candidates[at].work).fold(0, Work::saturating_add)
    }

    pub fn counts_suffice(&self) -> bool {
        self.lacking.iter().all(|lack| *lack <= 0) && self.over.iter().all(|over| *over <= 0)
    }

    pub fn is_allowed(&self) -> bool {
        let tenures = self.the_chosen().filter_map(|at| self.candidates[at].tenure.as_ref());
        self.wish.scene.policy.leaves_guarantees(self.wish.asker, tenures)
    }

    /// The view with the chosen gone, and the nodes that then matter.
    fn without<'v>(&self, view: &'v mut WhatIf<'_>) -> (WhatIf<'v>, NodeSet) {
        let (mut view, mut scope) = (view.and(), self.free.clone());
        for site in self.the_chosen().flat_map(|at| &self.candidates[at].sites).copied().sorted_unstable().dedup() {
            view.suppose(self.sites[site].slot, self.room(site));
            scope.insert(self.sites[site].slot);
        }
        (view, scope)
    }

    /// Looks for a witness with the chosen gone. With `searches`, the search goes on in the background if need be.
    pub fn find_witness(&mut self, view: &mut WhatIf<'_>, searches: Option<(&mut Searches, &mut Obstacles)>) -> bool {
        let (demand, meter) = (self.wish.demand, self.wish.scene.meter);
        let (mut view, scope) = self.without(view);
        meter.charge(200 * demand.runs.len() + 8 * demand.count() as usize);
        let found = match searches {
            None => view.plain_placer().quick(demand, &scope),
            Some((searches, obstacles)) => {
                match searches.decide(&mut view.plain_placer(), demand, &scope, Subject::Evicting, meter) {
                    Finding::Fits(draft) => Some(draft),
                    finding => {
                        obstacles.undecided |= matches!(finding, Finding::Undecided { .. });
                        None
                    }
                }
            }
        };
        let Some(mut draft) = found else { return false };
        draft.spots.sort_by_key(|spot| spot.slot);
        self.witness = Some(draft);
        true
    }

    /// Spares a chosen candidate, if the others are enough.
    pub fn spare(&mut self, view: &mut WhatIf<'_>, candidate: usize) -> bool {
        self.set(&view.fleet, [candidate], false);
        let spared = self.counts_suffice()
            && (self.exact
                || self.candidates[candidate].sites.iter().all(|site| self.witness_fits(*site))
                || self.tries.checked_sub(1).is_some_and(|left| {
                    self.tries = left;
                    self.find_witness(view, None)
                }));
        if !spared {
            self.set(&view.fleet, [candidate], true);
        }
        spared
    }

    fn witness_fits(&self, site: usize) -> bool {
        let (slot, spots) = (self.sites[site].slot, self.witness.as_ref().map_or(&[][..], |draft| &draft.spots));
        let mut here =
            spots[spots.partition_point(|spot| spot.slot < slot)..].iter().take_while(|spot| spot.slot == slot);
        let mut room = self.room(site);
        here.all(|Spot { run, gpus, .. }| room.take_on(&self.wish.demand.shape(*run).resources, *gpus))
    }

    /// The chosen must be enough.
    pub fn into_solution(self, view: &mut WhatIf<'_>) -> Option<Solution> {
        let (demand, chosen) = (self.wish.demand, self.the_chosen().map(|at| &self.candidates[at]));
        let draft = match &self.witness {
            Some(draft) => draft.clone(),
            None => {
                let (mut view, _) = self.without(view);
                let scope = view.now.open().clone();
                view.placer().greedy(demand, &scope)?
            }
        };
        let tenures = chosen.clone().filter_map(|candidate| candidate.tenure.as_ref());
        let victims = tenures.map(|tenure| Victim { group: tenure.group.id, keep: tenure.keep }).sorted_unstable();
        let victims = victims.dedup_by(|a, b| a.group == b.group).collect();
        Some(Solution {
            level: chosen.clone().map(|candidate| candidate.level).max().unwrap_or(Level::Leaving),
            work: self.work(),
            way: Way { victims, waits: chosen.clone().any(|candidate| candidate.in_use), ..Way::plain(demand, draft) },
        })
    }
}
