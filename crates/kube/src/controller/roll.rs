//! A gang's roll call: who has room, who has finished, and who is to be placed next.

use std::{collections::BTreeMap, time::Duration};

use itertools::Itertools;
use jiff::Timestamp;
use stook_core::{Name, counted};

use super::{Controller, gang::Cause};
use crate::{
    cluster::Entry,
    objects::{GangKey, Phase, Source, Terms},
};

/// A LeaderWorkerSet may make its workers only once the leader runs, and its pods do not say so.
pub(super) const LEADER_WAITS: Duration = Duration::from_secs(10);

pub(super) struct Roll<'a> {
    /// In order of rank.
    pub members: Vec<&'a Entry>,
    pub terms: Terms,
    /// Why its terms are not known.
    pub fault: Option<Cause>,
    /// How many members it needs, in all and in some roles.
    pub size: usize,
    roles: Option<&'a BTreeMap<Name, u32>>,
    /// The members that are alive and have room, and those of them that are bound.
    pub seated: usize,
    pub bound: usize,
    /// The members that have ended, and are not waited for.
    pub finished: usize,
}

/// The pods that are to be placed next, all together.
#[derive(Default)]
pub(super) struct Wanted<'a> {
    pub pods: Vec<&'a Entry>,
    /// They do not repair a gang that runs.
    pub extends: bool,
}

impl Controller {
    pub(super) fn members<'a>(&'a self, key: &'a GangKey) -> impl Iterator<Item = &'a Entry> {
        let names = self.gangs.get(key).into_iter().flat_map(|gang| &gang.members);
        names.filter_map(|name| self.cluster.pod(&key.key.beside(name)))
    }

    pub(super) fn roll<'a>(&'a self, key: &'a GangKey) -> Roll<'a> {
        let mut members = self.members(key).collect_vec();
        members.sort_by_key(|entry| (&entry.pod.role, entry.pod.index));
        let (mut terms, mut roles) = (Terms::default(), None);
        let fault = self.agree(key, &members, &mut terms, &mut roles).err();
        let alive = || members.iter().filter(|entry| entry.is_alive());
        let (seated, bound) =
            (alive().filter(|entry| entry.host().is_some()).count(), alive().filter(|entry| entry.is_bound()).count());
        let finished = members.iter().filter(|entry| has_finished(entry, bound)).count();
        let goes_ahead = alive().exactly_one().ok().filter(|only| is_leader(only)).is_some_and(|leader| {
            let waited =
                Timestamp::now().duration_since(leader.pod.created_at).as_secs() >= LEADER_WAITS.as_secs() as i64;
            // With an exclusive topology, which shows as an affinity, the workers always come later.
            leader.host().is_some() || waited || !leader.pod.needs.affinity.is_empty()
        });
        let size = terms.size.filter(|_| !goes_ahead).unwrap_or(1) as usize;
        Roll { members, terms, fault, size, roles, seated, bound, finished }
    }

    /// Gathers as much of the terms as it can, even if it fails.
    fn agree<'a>(
        &'a self,
        key: &GangKey,
        members: &[&Entry],
        terms: &mut Terms,
        roles: &mut Option<&'a BTreeMap<Name, u32>>,
    ) -> Result<(), Cause> {
        let name = &key.key.name;
        let mut fault = None;
        if let Source::PodGroup(api) = key.source {
            match self.cluster.pod_groups.get(&(api, key.key.clone())).map(|group| (&group.terms, &group.roles)) {
                Some((Ok(own), counts)) => (*terms, *roles) = (own.clone(), Some(counts)),
                Some((Err(why), _)) => {
                    fault = Some(Cause::Fault(format!("its PodGroup `{name}` is not usable: {why}")))
                }
                None => fault = Some(Cause::Incomplete(format!("there is no PodGroup `{name}` of {}", api.name()))),
            }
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
        let present = |entry: &&&Entry| entry.is_alive() && entry.host().is_some() || has_finished(entry, roll.bound);
        roll.members.iter().filter(present).for_each(|entry| _ = fill(entry));
        ready.sort_by_key(|entry| entry.passed_over);
        let (mut pods, others): (Vec<&Entry>, Vec<&Entry>) = ready.into_iter().partition(|entry| fill(entry));
        let for_roles = pods.len();
        pods.extend(others);

        let (count, role) =
            (roll.seated + roll.finished + pods.len(), lacking.into_iter().find(|(_, count)| *count > 0));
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
        let succeeded = roll.members.iter().filter(|entry| entry.pod.phase == Phase::Succeeded).count();
        let needed = if roll.seated == 0 { roll.size } else { roll.size.saturating_sub(roll.seated + succeeded) };
        pods.truncate(needed.max(for_roles).max(1));
        pods.sort_by_key(|entry| (&entry.pod.role, entry.pod.index));
        Ok(Wanted { pods, extends: roll.seated == 0 || needed.max(for_roles) == 0 })
    }
}

/// A failed pod counts only in a gang that runs on, as its replacements would otherwise start one by one.
fn has_finished(entry: &Entry, bound: usize) -> bool {
    entry.pod.phase == Phase::Succeeded || entry.pod.phase == Phase::Failed && bound > 0
}

pub(super) fn is_leader(entry: &Entry) -> bool {
    entry.pod.terms.as_ref().as_ref().is_ok_and(|terms| terms.leads)
}
