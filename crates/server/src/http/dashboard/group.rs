//! The page of one group.

use std::{sync::Arc, time::Duration};

use askama::Template;
use itertools::Itertools;
use stook_core::{Bundles, Explanation, Group, GroupRef, GroupSpec, GroupState, Outcome, Seat, Shape};
use stook_store::Entry;
use stook_wire::{parse::Field, show, words::group_facts};

use super::{
    Frame, Page, Visit,
    history::{self, Subject},
    job::{self, JobCard},
    search::Pager,
    words,
};
use crate::{
    Failure,
    access::Caller,
    engine::{Engine, Seen},
};

const ROWS_PER_PAGE: usize = 100;

/// A group with its explanation, and what to call it.
pub(super) struct Titled {
    /// A member has no name of its own, and goes by its array's, as in `sweep[7]`.
    pub title: String,
    pub group: Arc<Group>,
    pub explanation: Option<Explanation>,
}

impl Titled {
    pub fn new(Seen { group, explanation }: Seen, engine: &Engine, caller: &Caller) -> Self {
        let in_array = group.member().and_then(|member| {
            let array = engine.find_group(caller, &GroupRef::Id(member.array)).ok()?;
            Some(format!("{}[{}]", array.name(), member.index))
        });
        Self { title: in_array.unwrap_or_else(|| group.name().to_string()), group, explanation }
    }
}

#[derive(Template)]
#[template(path = "group.html")]
struct GroupPage<'a> {
    frame: Frame,
    seen: &'a Titled,
    rules: Vec<(&'static str, String)>,
    rows: Rows<'a>,
    pager: Pager,
    events: Vec<Entry>,
    job: Option<JobCard>,
}

enum Rows<'a> {
    Bundles(Vec<(usize, &'a Shape, Seat)>),
    /// An array holds no room itself. Each member comes with its index.
    Members(Vec<(u32, Arc<Group>)>),
}

pub(super) async fn page(visit: Visit) -> Page {
    let reference = GroupRef::parse(&visit.search.group, None).field("group").map_err(Failure::from)?;
    let (site, caller) = (&visit.site, visit.caller.clone());
    let read = move |engine: &mut Engine| {
        let group = engine.find_group(&caller, &reference)?;
        Ok(Titled::new(engine.see(&caller, group, Duration::from_secs(1)), engine, &caller))
    };
    let seen = match site.api.call(read).await {
        Err(failure) => return history::of_forgotten(visit, failure, Subject::Group).await,
        Ok(seen) => seen,
    };
    let events = history::recent(&visit, seen.group.id.to_string(), String::new()).await?;
    let job = job::card(&visit, &seen.group).await;
    let all_groups = if words::is_array(&seen.group) { Some(site.snapshots.groups(&site.api).await?) } else { None };
    let write = move |frame, Visit { caller, search, .. }: &Visit| {
        let (group, bundles) = (&seen.group, &seen.group.spec.bundles);
        let (pager, rows) = if let Some(all) = all_groups {
            let is_member = |other: &Arc<Group>| other.member().is_some_and(|member| member.array == group.id);
            let members = all.iter().filter(|(other, _)| other.passes(caller, is_member));
            let members = members.filter_map(|(member, _)| member.clone().open(caller));
            let members = members.filter_map(|it| Some((it.member()?.index, it.clone())));
            let has_failed = |member: &Group| member.outcome().is_some_and(|outcome| outcome != Outcome::Cancelled);
            let members = members.sorted_by_key(|(index, member)| (!has_failed(member), *index)).collect_vec();
            let pager = search.pager(members.len(), ROWS_PER_PAGE);
            let rows = Rows::Members(members[pager.range.clone()].to_vec());
            (pager, rows)
        } else {
            let pager = search.pager(bundles.len() as usize, ROWS_PER_PAGE);
            let seat = |index: usize| group.seats.get(index).cloned().unwrap_or_default();
            let rows = pager.range.clone().map(|index| (index, &**bundles.shape(index as u32), seat(index))).collect();
            (pager, Rows::Bundles(rows))
        };
        GroupPage { frame, seen: &seen, rules: rules(group), rows, pager, events, job }.render()
    };
    visit.write(write).await
}

/// Those that are set.
fn rules(group: &Group) -> Vec<(&'static str, String)> {
    // The page has its own table of bundles.
    let spec = GroupSpec { bundles: Bundles::default(), priority: group.priority, ..GroupSpec::clone(&group.spec) };
    let head =
        [("Id", group.id.to_string()), ("Namespace", spec.namespace.to_string()), ("Owner", group.owner.to_string())];
    let each = words::is_array(group).then(|| ("Each job", words::asks(group)));
    let times = [
        ("Created", words::clock(group.created_at)),
        ("Placed", group.placed_at.map(words::clock).unwrap_or_default()),
        ("Ends", group.known_end().filter(|_| !group.state.is_removed()).map(words::clock).unwrap_or_default()),
    ];
    let facts = head.into_iter().chain(each).chain(group_facts(&show::group_spec(&spec))).chain(times);
    facts.filter(|(_, value)| !value.is_empty()).collect()
}
