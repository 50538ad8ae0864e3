//! The page of the queue.

use std::{cmp::Reverse, mem, sync::Arc};

use askama::Template;
use hashbrown::HashSet;
use itertools::Itertools;
use stook_core::{Group, GroupId, GroupRef, Reason};

use super::{
    Frame, Page, REUSE, Visit,
    group::Titled,
    search::{Pager, Search},
    words,
};
use crate::{engine::Engine, http::snapshots::Listed, run::Lane};

/// Each may cost the engine an explanation.
const WAITING_PER_PAGE: usize = 20;
const OUTSIDE_LISTED: usize = 5;

#[derive(Template)]
#[template(path = "queue.html")]
struct QueuePage<'a> {
    frame: Frame,
    search: &'a Search,
    pager: Pager,
    /// With their places, from 1.
    waiting: Vec<(usize, Titled)>,
    outside: Vec<Arc<Group>>,
    sees_all: bool,
}

pub(super) async fn page(visit: Visit) -> Page {
    let (site, asker) = (&visit.site, visit.clone());
    let groups = site.snapshots.groups(&site.api).await?;
    let (chosen, pager, mut outside) = site.write(move || choose(&asker, &groups)).await;

    let (mut chosen, mut waiting, caller) = (chosen.into_iter(), Vec::new(), visit.caller.clone());
    let explain_one = move |engine: &mut Engine| {
        let Some((place, id)) = chosen.next() else { return Some(mem::take(&mut waiting)) };
        if let Ok(group) = engine.find_group(&caller, &GroupRef::Id(id)) {
            let seen = Titled::new(engine.see(&caller, group, REUSE), engine, &caller);
            waiting.push((told_place(&seen).unwrap_or(place), seen));
        }
        None
    };
    let seen: Vec<(usize, Titled)> = site.api.term()?.steps(Lane::Calls, explain_one).await?;
    // The list was chosen from a copy, and some may have left the queue since.
    let (waiting, left): (Vec<_>, Vec<_>) = seen.into_iter().partition(|(_, seen)| seen.group.is_short());
    outside.extend(left.into_iter().filter(|_| visit.search.has_words()).map(|(_, seen)| seen.group));
    let sees_all = visit.caller.own_namespaces().is_none();
    let write = move |frame, Visit { search, .. }: &Visit| {
        QueuePage { frame, search, pager, waiting, outside, sees_all }.render()
    };
    visit.write(write).await
}

/// This page's groups with their places, and those outside the queue that the reader would miss: jobs that wait for
/// something other than room, and a group that was being watched.
fn choose(visit: &Visit, groups: &[Listed]) -> (Vec<(usize, GroupId)>, Pager, Vec<Arc<Group>>) {
    let (queue, others) = groups.split_at(groups.partition_point(|(_, key)| key.is_some()));
    let (others, is_search) = (others.iter().map(|(group, _)| group), visit.search.has_words());
    // Members are found by their array's name too.
    let is_live_array = |group: &Group| is_search && words::is_array(group) && !group.state.is_removed();
    let arrays: HashSet<GroupId> =
        others.clone().filter(|it| visit.finds(it, is_live_array)).map(|it| it.id()).collect();
    let is_member = |group: &Arc<Group>| group.member().is_some_and(|member| arrays.contains(&member.array));

    let queue = (1..).zip(queue.iter().map(|(group, _)| group));
    let mut found =
        queue.filter(|(_, it)| it.passes(&visit.caller, is_member) || visit.finds(it, |_| true)).collect_vec();
    found.sort_by_cached_key(|(_, group)| visit.rank(group));

    // Beside groups that wait, only one that the search names is of interest.
    let is_watched = |group: &Group| found.is_empty() || visit.names(group) && !arrays.contains(&group.id);
    let outside = others.filter(|group| visit.finds(group, |group| is_held(group) || is_search && is_watched(group)));
    let outside = outside.k_smallest_by_key(OUTSIDE_LISTED, |group| (visit.rank(group), Reverse(group.id())));
    let outside = outside.filter_map(|group| group.clone().open(&visit.caller)).collect();
    let pager = visit.search.pager(found.len(), WAITING_PER_PAGE);
    (found[pager.range.clone()].iter().map(|(place, group)| (*place, group.id())).collect(), pager, outside)
}

/// The copy of the queue is older than the explanation, which the page must not contradict.
fn told_place(seen: &Titled) -> Option<usize> {
    let place = |reason: &Reason| if let Reason::Queued { place, .. } = reason { Some(*place) } else { None };
    seen.explanation.as_ref()?.reasons.iter().find_map(place)
}

/// It waits for other jobs, for its next attempt, or for room in the group that it is to run in.
fn is_held(group: &Group) -> bool {
    let is_held = |job: &stook_core::Job| job.running().is_none() && (job.array.is_none() || !job.awaits.is_empty());
    group.state.is_waiting() && group.job.as_deref().is_some_and(is_held)
}
