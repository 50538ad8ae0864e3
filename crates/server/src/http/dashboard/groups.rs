//! The pages of the queue, of all groups and of one group.

use std::{cmp::Reverse, mem, sync::Arc, time::Duration};

use askama::Template;
use itertools::Itertools;
use stook_core::{Group, GroupName, GroupState, Seat, Shape, Span};
use stook_store::Entry;
use stook_wire::parse::Field;

use super::{
    Frame, Page, REUSE, Visit, history,
    search::{Pager, Search},
    words,
};
use crate::{
    Failure,
    engine::{Engine, Seen},
    run::Lane,
};

/// Each may cost the engine an explanation.
const WAITING_PER_PAGE: usize = 20;
const ROWS_PER_PAGE: usize = 100;
const STATES: [&str; 4] = ["created", "pending", "rescheduling", "removed"];

impl Visit {
    fn finds(&self, group: &Group) -> bool {
        let searchable = || format!("{} {}/{} {}", group.id, group.spec.namespace, group.spec.name, words::asks(group));
        self.caller.sees(&group.spec.namespace) && self.search.finds(searchable)
    }
}

#[derive(Template)]
#[template(path = "queue.html")]
struct QueuePage<'a> {
    frame: Frame,
    search: &'a Search,
    pager: Pager,
    /// With their places, from 1.
    waiting: Vec<(usize, Seen)>,
}

pub(super) async fn queue(visit: Visit) -> Page {
    let (site, asker) = (&visit.site, visit.clone());
    let groups = site.snapshots.groups(&site.api).await?;
    let choose = move || {
        let queue = (1..).zip(groups.iter().take_while(|group| group.state.is_waiting()));
        let found = queue.filter(|(_, group)| asker.finds(group)).collect_vec();
        let pager = asker.search.pager(found.len(), WAITING_PER_PAGE);
        (found[pager.range.clone()].iter().map(|(place, group)| (*place, group.id)).collect_vec(), pager)
    };
    let (chosen, pager) = site.write(choose).await;

    let (mut chosen, mut waiting, caller) = (chosen.into_iter(), Vec::new(), visit.caller.clone());
    let explain_one = move |engine: &mut Engine| {
        let Some((place, id)) = chosen.next() else { return Some(mem::take(&mut waiting)) };
        let group = engine.scheduler.group(id).filter(|group| group.state.is_waiting()).cloned();
        waiting.extend(group.map(|group| (place, engine.see(&caller, group, REUSE))));
        None
    };
    let waiting = site.api.term()?.steps(Lane::Calls, explain_one).await?;
    visit.write(move |frame, Visit { search, .. }| QueuePage { frame, search, pager, waiting }.render()).await
}

#[derive(Template)]
#[template(path = "groups.html")]
struct GroupsPage<'a> {
    frame: Frame,
    search: &'a Search,
    pager: Pager,
    groups: &'a [&'a Arc<Group>],
}

pub(super) async fn list(visit: Visit) -> Page {
    visit.search.check_state(&STATES)?;
    let groups = visit.site.snapshots.groups(&visit.site.api).await?;
    visit
        .write(move |frame, visit| {
            let in_state = |group: &Group| match visit.search.state.as_str() {
                "" => !group.state.is_removed(),
                state => words::group_state(group).0.eq_ignore_ascii_case(state),
            };
            let mut found = groups.iter().filter(|group| in_state(group) && visit.finds(group)).collect_vec();
            found.sort_by_key(|group| Reverse(group.id));
            let pager = visit.search.pager(found.len(), ROWS_PER_PAGE);
            GroupsPage { frame, search: &visit.search, groups: &found[pager.range.clone()], pager }.render()
        })
        .await
}

#[derive(Template)]
#[template(path = "group.html")]
struct GroupPage<'a> {
    frame: Frame,
    seen: &'a Seen,
    /// The group that this one must leave for, as the caller may see it.
    evictor: Option<GroupName>,
    rules: Vec<(&'static str, String)>,
    bundles: Vec<(usize, &'a Shape, Seat)>,
    pager: Pager,
    events: Vec<Entry>,
}

pub(super) async fn one(visit: Visit) -> Page {
    let reference = stook_core::GroupRef::parse(&visit.search.group, None).field("group").map_err(Failure::from)?;
    let caller = visit.caller.clone();
    let read = move |engine: &mut Engine| {
        let group = engine.find_group(&caller, &reference)?;
        Ok(engine.see(&caller, group, Duration::from_secs(1)))
    };
    let seen = visit.site.api.call(read).await?;
    let events = history::recent(&visit, seen.group.id.to_string(), String::new()).await?;
    visit
        .write(move |frame, visit| {
            let (group, all) = (&seen.group, &seen.group.spec.bundles);
            let mut evictor = group.notice.as_ref().map(|notice| notice.for_group.clone());
            evictor.iter_mut().for_each(|evictor| visit.caller.veil(evictor));
            let pager = visit.search.pager(all.len() as usize, ROWS_PER_PAGE);
            let seat = |index: usize| group.seats.get(index).cloned().unwrap_or_default();
            let bundles = pager.range.clone().map(|index| (index, &**all.shape(index as u32), seat(index))).collect();
            GroupPage { frame, seen: &seen, evictor, rules: rules(group), bundles, pager, events }.render()
        })
        .await
}

/// Those that are set.
fn rules(group: &Group) -> Vec<(&'static str, String)> {
    let (spec, layout) = (&group.spec, &group.spec.layout);
    let span = |span: Option<Duration>| span.map(|span| Span(span).to_string()).unwrap_or_default();
    let rules = [
        ("Id", group.id.to_string()),
        ("Namespace", spec.namespace.to_string()),
        ("Strategy", layout.strategy.to_string()),
        ("Within", layout.within.iter().join("")),
        ("Prefer within", layout.prefer_within.iter().join(", ")),
        ("Across", layout.across.iter().join("")),
        ("Priority", group.priority.to_string()),
        ("Preemptible", if spec.preemptible { "yes" } else { "no" }.into()),
        ("On node loss", format!("{:?}", spec.on_node_loss).to_lowercase()),
        ("Timeout", span(spec.timeout)),
        ("Max runtime", span(spec.max_runtime)),
        ("Keep-alive", span(spec.keep_alive)),
        ("Created (UTC)", words::clock(group.created_at)),
        ("Placed (UTC)", group.placed_at.map(words::clock).unwrap_or_default()),
    ];
    rules.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}
