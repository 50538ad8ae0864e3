//! A gang's roll call: who has room, who has finished, and who is to be placed next.

use std::{collections::BTreeMap, time::Duration};

use hashbrown::HashSet;
use itertools::Itertools;
use jiff::Timestamp;
use stook_core::{Name, counted};

use super::{Controller, gang::Cause};
use crate::{
    cluster::Entry,
    objects::{GangKey, Phase, PodGroup, Source, Stages, Terms},
};

/// Pods that may come in stages wait this long for the others.
const STAGE_WAITS: Duration = Duration::from_secs(10);

pub(super) struct Roll<'a> {
    /// In order of rank.
    pub members: Vec<&'a Entry>,
    pub terms: Terms,
    /// Why its terms are not known.
    pub fault: Option<Cause>,
    /// How many members it needs, in all and in some roles.
    pub size: usize,
    roles: Option<&'a BTreeMap<Name, u32>>,
    /// When it stops waiting for pods that may come in stages.
    pub goes_ahead_in: Option<Duration>,
    pub priority: i32,
    pub may_preempt: bool,
    /// The members that are alive and have room, and those of them that are bound.
    pub seated: usize,
    pub bound: usize,
    /// The members that have ended, and are not waited for.
    finished: Vec<&'a Entry>,
}

impl Roll<'_> {
    /// Whether it is whole with so many live members.
    pub fn is_whole_with(&self, count: usize) -> bool {
        count + self.finished.len() >= self.size
    }

    fn succeeded(&self) -> usize {
        self.finished.iter().filter(|entry| entry.pod.phase == Phase::Succeeded).count()
    }

    /// Whether all its work is done.
    pub fn is_spent(&self) -> bool {
        let own_size = |entry: &&Entry| entry.pod.terms.as_ref().as_ref().ok()?.size;
        let size = self.terms.size.or_else(|| self.finished.iter().filter_map(own_size).max());
        size.is_some_and(|size| self.succeeded() >= size as usize) && !self.members.iter().any(|entry| entry.is_alive())
    }
}

/// The pods that are to be placed next, all together.
#[derive(Default)]
pub(super) struct Wanted<'a> {
    pub pods: Vec<&'a Entry>,
    /// They do not repair a gang that runs.
    pub extends: bool,
    /// They are several further pods.
    pub is_batch: bool,
}

impl Controller {
    pub(super) fn members<'a>(&'a self, key: &'a GangKey) -> impl Iterator<Item = &'a Entry> {
        let names = self.gangs.get(key).into_iter().flat_map(|gang| &gang.members);
        names.filter_map(|name| self.cluster.pod(&key.key.beside(name)))
    }

    pub(super) fn roll<'a>(&'a self, key: &'a GangKey) -> Roll<'a> {
        let mut members = self.members(key).collect_vec();
        members.sort_by_key(|entry| (&entry.pod.role, entry.pod.index));
        let pod_group = match key.source {
            Source::PodGroup(api) => self.cluster.pod_groups.get(&(api, key.key.clone())),
            _ => None,
        };
        let mut terms = Terms::default();
        let fault = self.agree(key, &members, pod_group, &mut terms).err();
        let alive = members.iter().copied().filter(|entry| entry.is_alive()).collect_vec();
        let seated = alive.iter().filter(|entry| entry.host().is_some()).count();
        let (size, stage_ends_in) = (terms.size.unwrap_or(1) as usize, stage_ends_in(&alive));
        let class = pod_group.and_then(|group| self.cluster.priority_classes.get(&group.priority_class));
        let current = members.iter().filter(|entry| entry.is_alive() || entry.host().is_some());
        Roll {
            size: if stage_ends_in == Some(Duration::ZERO) { size.min(alive.len()) } else { size },
            roles: pod_group.map(|group| &group.roles),
            goes_ahead_in: stage_ends_in.filter(|left| !left.is_zero() && alive.len() < size),
            priority: class.map(|class| class.value).or(current.map(|entry| entry.pod.priority).max()).unwrap_or(0),
            may_preempt: class.is_none_or(|class| class.may_preempt),
            seated,
            bound: alive.iter().filter(|entry| entry.is_bound()).count(),
            finished: finished(&members, &alive),
            members,
            terms,
            fault,
        }
    }

    /// Gathers as much of the terms as it can, even if it fails.
    fn agree(
        &self,
        key: &GangKey,
        members: &[&Entry],
        pod_group: Option<&PodGroup>,
        terms: &mut Terms,
    ) -> Result<(), Cause> {
        let name = &key.key.name;
        let mut fault = match (key.source, pod_group) {
            (Source::PodGroup(api), None) => {
                Some(Cause::Incomplete(format!("there is no PodGroup `{name}` of {}", api.name())))
            }
            (_, None) => None,
            (_, Some(PodGroup { terms: Err(why), .. })) => {
                Some(Cause::Fault(format!("its PodGroup `{name}` is not usable: {why}")))
            }
            (_, Some(PodGroup { terms: Ok(own), priority_class: class, .. })) => {
                *terms = own.clone();
                (!class.is_empty() && !self.cluster.priority_classes.contains_key(class)).then(|| {
                    let class = stook_core::excerpt(class);
                    Cause::Incomplete(format!("there is no PriorityClass `{class}`, which its PodGroup `{name}` names"))
                })
            }
        };
        if fault.is_some() {
            // What cannot be read may be what protects it.
            terms.preemptible = Some(false);
        }
        let is_sized = terms.size.is_some();
        let current = members.iter().filter(|entry| entry.is_alive() || entry.host().is_some());
        for entry in current.dedup_by(|a, b| a.pod.terms == b.pod.terms) {
            let why = match &*entry.pod.terms {
                // A PodGroup's size is the one that its owner changes.
                Ok(own) => terms
                    .merge(&Terms { size: own.size.filter(|_| !is_sized), ..own.clone() })
                    .err()
                    .map(|both| format!("the members of gang `{name}` disagree: they give {both}")),
                Err(why) => {
                    terms.preemptible = Some(false);
                    Some(if key.source == Source::Pod {
                        why.clone()
                    } else {
                        format!("in pod `{}`, {why}", entry.pod.key.name)
                    })
                }
            };
            fault = fault.or(why.map(Cause::Fault));
        }
        let size_key =
            if key.source == Source::Kueue { "kueue.x-k8s.io/pod-group-total-count" } else { "stook/gang-size" };
        let sizeless =
            || Cause::Fault(format!("no pod of gang `{name}` gives its size; add the annotation `{size_key}`"));
        fault.or_else(|| terms.size.is_none().then(sizeless)).map_or(Ok(()), Err)
    }

    /// Why the pod cannot be placed for now, whatever the room.
    pub(super) fn obstacle(&self, entry: &Entry) -> Option<String> {
        let refused = entry.refusal.as_ref().filter(|_| entry.rests(self.now));
        refused
            .map(Name::to_string)
            .or_else(|| self.cluster.obstacle(&entry.pod))
            .or_else(|| self.port_obstacle(&entry.pod))
    }

    pub(super) fn wanted<'a>(&self, key: &GangKey, roll: &Roll<'a>) -> Result<Wanted<'a>, Cause> {
        let name = &key.key.name;
        let waiting = roll.members.iter().copied().filter(|entry| entry.is_pending() && entry.seat.is_none());
        let (mut ready, mut obstacle) = (Vec::new(), None);
        for entry in waiting {
            match self.obstacle(entry) {
                None => ready.push(entry),
                Some(why) => _ = obstacle.get_or_insert((&entry.pod.key.name, why)),
            }
        }
        if ready.is_empty() && obstacle.is_none() {
            return Ok(Wanted::default());
        }
        roll.fault.clone().map_or(Ok(()), Err)?;
        if self.is_being_evicted(key, roll) {
            return Err(Cause::Incomplete(format!("the earlier pods of gang `{name}` are being evicted")));
        }
        let mut lacking: BTreeMap<&Name, usize> =
            roll.roles.into_iter().flatten().map(|(role, count)| (role, *count as usize)).collect();
        let mut fill = |entry: &Entry| {
            lacking.get_mut(&entry.pod.role).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
        };
        let seated = roll.members.iter().filter(|entry| entry.is_alive() && entry.host().is_some());
        seated.chain(&roll.finished).for_each(|entry| _ = fill(entry));
        ready.sort_by_key(|entry| entry.passed_over);
        let (mut pods, others): (Vec<&Entry>, Vec<&Entry>) = ready.into_iter().partition(|entry| fill(entry));
        let for_roles = pods.len();
        pods.extend(others);

        let (count, role) =
            (roll.seated + roll.finished.len() + pods.len(), lacking.into_iter().find(|(_, count)| *count > 0));
        match (obstacle, role) {
            (Some((pod, why)), role) if count < roll.size || pods.is_empty() || role.is_some() => {
                return Err(Cause::Fault(format!("it waits for pod `{pod}` of its gang: {why}")));
            }
            _ if count < roll.size => {
                let gated = roll.members.iter().filter(|entry| entry.is_alive() && entry.pod.gated).count();
                let gated =
                    if gated > 0 { format!(", apart from {gated} with a scheduling gate") } else { String::new() };
                let needs = counted(roll.size, "pod");
                return Err(Cause::Incomplete(format!("gang `{name}` needs {needs} and has {count}{gated}")));
            }
            (_, Some((role, more))) => {
                return Err(Cause::Incomplete(format!("gang `{name}` needs {more} more of the task `{role}`")));
            }
            _ => {}
        }
        let needed =
            if roll.seated == 0 { roll.size } else { roll.size.saturating_sub(roll.seated + roll.succeeded()) };
        let needed = needed.max(for_roles);
        let is_plain = |entry: &&&Entry| !entry.pod.needs.minds_neighbours() && entry.pod.needs.claims.is_empty();
        let further = pods.iter().take(self.gangs[key].stride).take_while(is_plain).count();
        pods.truncate(if needed > 0 { needed } else { further.max(1) });
        pods.sort_by_key(|entry| (&entry.pod.role, entry.pod.index));
        Ok(Wanted { is_batch: needed == 0 && pods.len() > 1, pods, extends: roll.seated == 0 || needed == 0 })
    }
}

/// Those of an earlier run do not count, or the pods of this one would start one by one.
fn finished<'a>(members: &[&'a Entry], alive: &[&Entry]) -> Vec<&'a Entry> {
    let ended = members.iter().copied().filter(|entry| entry.pod.is_finished());
    let mut ended = ended.filter(|entry| !entry.is_past && entry.pod.deadline.is_none()).collect_vec();
    if !ended.is_empty() {
        let owners: HashSet<&Name> = alive.iter().map(|entry| &entry.pod.owner).collect();
        let began = alive.iter().filter(|entry| entry.is_bound()).map(|entry| entry.pod.created_at).min();
        ended.retain(|Entry { pod, .. }| {
            let ran_with_others = began.is_some_and(|began| pod.bound_at.is_none_or(|at| at >= began));
            let ran_beside = began.zip(pod.bound_at).is_some_and(|(began, at)| at >= began);
            ran_beside
                || (alive.is_empty() || owners.contains(&pod.owner))
                    && (pod.phase == Phase::Succeeded || ran_with_others)
        });
    }
    ended
}

/// How much longer the pods wait for others that may come only once they run. `None` if none may.
fn stage_ends_in(alive: &[&Entry]) -> Option<Duration> {
    let stages = |entry: &&Entry| entry.pod.terms.as_ref().as_ref().ok()?.stages;
    let goes_now = match (alive.first().and_then(stages)?, alive) {
        (Stages::OnlyAfterLeader, [_]) => true,
        (Stages::AfterLeader, [_]) | (Stages::OneByOne, _) => alive.iter().any(|entry| entry.host().is_some()),
        _ => return None,
    };
    let newest = alive.iter().map(|entry| entry.pod.created_at).max()?;
    let waited = Duration::try_from(Timestamp::now().duration_since(newest)).unwrap_or_default();
    Some(if goes_now { Duration::ZERO } else { STAGE_WAITS.saturating_sub(waited) })
}
