//! The pages of the queue, of all groups and of one group.

use std::{cmp::Reverse, mem, sync::Arc, time::Duration};

use askama::Template;
use itertools::Itertools;
use stook_core::{Bundles, Group, GroupRef, GroupSpec, GroupState, Seat, Shape};
use stook_store::Entry;
use stook_wire::{parse::Field, show, words::group_facts};

use super::{
    Frame, Page, REUSE, Visit,
    history::{self, Subject},
    job::{self, JobCard},
    search::{Pager, Search},
    words,
};
use crate::{
    Failure,
    engine::{Engine, Sealed, Seen},
    run::Lane,
};

/// Each may cost the engine an explanation.
const WAITING_PER_PAGE: usize = 20;
const ROWS_PER_PAGE: usize = 100;
const GONE_LISTED: usize = 5;
const STATES: [&str; 4] = ["created", "pending", "rescheduling", "removed"];

impl Visit {
    /// Whether the search is the group's id or name.
    fn names(&self, group: &Group) -> bool {
        let (search, spec) = (&self.search, &group.spec);
        let in_full = || search.q.contains('/') && search.names(&format!("{}/{}", spec.namespace, spec.name));
        search.has_words() && (search.names(&spec.name) || search.names(&group.id.to_string()) || in_full())
    }

    /// Sorts the group that the search names before those that it only finds.
    fn rank(&self, group: &Sealed<Arc<Group>>) -> bool {
        !group.passes(&self.caller, |group| self.names(group))
    }

    /// Among those that the caller sees and that are `wanted`.
    fn finds(&self, group: &Sealed<Arc<Group>>, wanted: impl Fn(&Group) -> bool) -> bool {
        let open = || group.clone().open(&self.caller);
        group.passes(&self.caller, |group| wanted(group))
            && self.search.finds(|| open().as_deref().map(searchable).unwrap_or_default())
    }
}

fn searchable(group: &Group) -> String {
    let labels = group.spec.labels.iter().format_with(" ", |(key, value), f| f(&format_args!("{key}={value}")));
    let GroupSpec { namespace, name, .. } = &*group.spec;
    format!("{} {namespace}/{name} {name} {} {} {labels}", group.id, words::asks(group), group.owner)
}

#[derive(Template)]
#[template(path = "queue.html")]
struct QueuePage<'a> {
    frame: Frame,
    search: &'a Search,
    pager: Pager,
    /// With their places, from 1.
    waiting: Vec<(usize, Seen)>,
    /// What the search finds outside the queue, so that a group that is being watched does not just vanish.
    gone: Vec<Arc<Group>>,
    sees_all: bool,
}

pub(super) async fn queue(visit: Visit) -> Page {
    let (site, asker) = (&visit.site, visit.clone());
    let groups = site.snapshots.groups(&site.api).await?;
    let choose = move || {
        let queue = (1..).zip(groups.iter().map_while(|(group, key)| key.and(Some(group))));
        let mut found = queue.filter(|(_, group)| asker.finds(group, |_| true)).collect_vec();
        found.sort_by_cached_key(|(_, group)| asker.rank(group));
        // Beside groups that wait, only one that the search names is of interest.
        let is_missed = |group: &Group| asker.search.has_words() && (found.is_empty() || asker.names(group));
        let others = groups.iter().filter(|(group, key)| key.is_none() && asker.finds(group, is_missed));
        let gone = others.k_smallest_by_key(GONE_LISTED, |(group, _)| (asker.rank(group), Reverse(group.id())));
        let gone = gone.filter_map(|(group, _)| group.clone().open(&asker.caller)).collect_vec();
        let pager = asker.search.pager(found.len(), WAITING_PER_PAGE);
        (found[pager.range.clone()].iter().map(|(place, group)| (*place, group.id())).collect_vec(), pager, gone)
    };
    let (chosen, pager, mut gone) = site.write(choose).await;

    let (mut chosen, mut waiting, caller) = (chosen.into_iter(), Vec::new(), visit.caller.clone());
    let explain_one = move |engine: &mut Engine| {
        let Some((place, id)) = chosen.next() else { return Some(mem::take(&mut waiting)) };
        let group = engine.find_group(&caller, &GroupRef::Id(id)).ok();
        waiting.extend(group.map(|group| (place, engine.see(&caller, group, REUSE))));
        None
    };
    let seen: Vec<(usize, Seen)> = site.api.term()?.steps(Lane::Calls, explain_one).await?;
    // The list was chosen from a copy, and some may have left the queue since.
    let (waiting, left): (Vec<_>, Vec<_>) = seen.into_iter().partition(|(_, seen)| seen.group.is_short());
    gone.extend(left.into_iter().filter(|_| visit.search.has_words()).map(|(_, seen)| seen.group));
    let sees_all = visit.caller.own_namespaces().is_none();
    visit
        .write(move |frame, Visit { search, .. }| QueuePage { frame, search, pager, waiting, gone, sees_all }.render())
        .await
}

#[derive(Template)]
#[template(path = "groups.html")]
struct GroupsPage<'a> {
    frame: Frame,
    search: &'a Search,
    pager: Pager,
    groups: Vec<Arc<Group>>,
}

pub(super) async fn list(visit: Visit) -> Page {
    visit.search.check_state(&STATES)?;
    let groups = visit.site.snapshots.groups(&visit.site.api).await?;
    visit
        .write(move |frame, visit| {
            let in_state = |group: &Group| match visit.search.state.as_str() {
                _ if group.member().is_some() && !visit.names(group) => false,
                "" => !group.state.is_removed() || visit.names(group),
                state => words::group_state(group).0.eq_ignore_ascii_case(state),
            };
            let mut found =
                groups.iter().map(|(group, _)| group).filter(|group| visit.finds(group, in_state)).collect_vec();
            found.sort_by_cached_key(|group| (visit.rank(group), Reverse(group.id())));
            let pager = visit.search.pager(found.len(), ROWS_PER_PAGE);
            let groups =
                found[pager.range.clone()].iter().filter_map(|&group| group.clone().open(&visit.caller)).collect();
            GroupsPage { frame, search: &visit.search, groups, pager }.render()
        })
        .await
}

#[derive(Template)]
#[template(path = "group.html")]
struct GroupPage<'a> {
    frame: Frame,
    seen: &'a Seen,
    rules: Vec<(&'static str, String)>,
    bundles: Vec<(usize, &'a Shape, Seat)>,
    pager: Pager,
    events: Vec<Entry>,
    job: Option<JobCard>,
}

pub(super) async fn one(visit: Visit) -> Page {
    let reference = GroupRef::parse(&visit.search.group, None).field("group").map_err(Failure::from)?;
    let caller = visit.caller.clone();
    let read = move |engine: &mut Engine| {
        let group = engine.find_group(&caller, &reference)?;
        Ok(engine.see(&caller, group, Duration::from_secs(1)))
    };
    let seen = match visit.site.api.call(read).await {
        Err(failure) => return history::of_forgotten(visit, failure, Subject::Group).await,
        Ok(seen) => seen,
    };
    let events = history::recent(&visit, seen.group.id.to_string(), String::new()).await?;
    let job = job::card(&visit, &seen.group).await;
    visit
        .write(move |frame, visit| {
            let (group, all) = (&seen.group, &seen.group.spec.bundles);
            let pager = visit.search.pager(all.len() as usize, ROWS_PER_PAGE);
            let seat = |index: usize| group.seats.get(index).cloned().unwrap_or_default();
            let bundles = pager.range.clone().map(|index| (index, &**all.shape(index as u32), seat(index))).collect();
            GroupPage { frame, seen: &seen, rules: rules(group), bundles, pager, events, job }.render()
        })
        .await
}

/// Those that are set.
fn rules(group: &Group) -> Vec<(&'static str, String)> {
    // The page has its own table of bundles.
    let spec = GroupSpec { bundles: Bundles::default(), priority: group.priority, ..GroupSpec::clone(&group.spec) };
    let head =
        [("Id", group.id.to_string()), ("Namespace", spec.namespace.to_string()), ("Owner", group.owner.to_string())];
    let times = [
        ("Created", words::clock(group.created_at)),
        ("Placed", group.placed_at.map(words::clock).unwrap_or_default()),
        ("Ends", group.known_end().filter(|_| !group.state.is_removed()).map(words::clock).unwrap_or_default()),
    ];
    let facts = head.into_iter().chain(group_facts(&show::group_spec(&spec))).chain(times);
    facts.filter(|(_, value)| !value.is_empty()).collect()
}
