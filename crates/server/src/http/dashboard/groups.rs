//! The list of groups, and how a search finds one.

use std::{cmp::Reverse, sync::Arc};

use askama::Template;
use itertools::Itertools;
use stook_core::{Group, GroupSpec};

use super::{
    Frame, Page, Visit,
    search::{Pager, Search},
    words,
};
use crate::engine::Sealed;

const ROWS_PER_PAGE: usize = 100;
/// As many as a row shows.
const SHAPES_SEARCHED: usize = 3;
/// Those of groups, then those of jobs.
const STATES: [&str; 10] = [
    "created",
    "pending",
    "rescheduling",
    "removed",
    "waiting",
    "running",
    "succeeded",
    "failed",
    "timed out",
    "cancelled",
];

impl Visit {
    /// Whether the search is the group's id or name.
    pub(super) fn names(&self, group: &Group) -> bool {
        let (search, spec) = (&self.search, &group.spec);
        let in_full = || search.q.contains('/') && search.names(&format!("{}/{}", spec.namespace, spec.name));
        search.has_words() && (search.names(&spec.name) || search.names(&group.id.to_string()) || in_full())
    }

    /// Sorts the group that the search names before those that it only finds.
    pub(super) fn rank(&self, group: &Sealed<Arc<Group>>) -> bool {
        !group.passes(&self.caller, |group| self.names(group))
    }

    /// Among those that the caller sees and that are `wanted`.
    pub(super) fn finds(&self, group: &Sealed<Arc<Group>>, wanted: impl Fn(&Group) -> bool) -> bool {
        let open = || group.clone().open(&self.caller);
        group.passes(&self.caller, |group| wanted(group))
            && self.search.finds(|| open().as_deref().map(searchable).unwrap_or_default())
    }
}

fn searchable(group: &Group) -> String {
    let GroupSpec { namespace, name, labels, bundles, job, .. } = &*group.spec;
    let labels = labels.iter().format_with(" ", |(key, value), f| f(&format_args!("{key}={value}")));
    let amounts = bundles.runs().take(SHAPES_SEARCHED).flat_map(|(shape, _)| shape.resources.iter());
    let amounts = amounts.format_with(" ", |(name, amount), f| f(&format_args!("{name}={}", name.figure(amount))));
    let command = job.iter().flat_map(|job| job.command.iter()).format(" ");
    format!(
        "{} {namespace}/{name} {name} {} {amounts} {} {labels} {command}",
        group.id,
        words::asks(group),
        group.owner
    )
}

#[derive(Template)]
#[template(path = "groups.html")]
struct GroupsPage<'a> {
    frame: Frame,
    search: &'a Search,
    pager: Pager,
    groups: Vec<Arc<Group>>,
}

pub(super) async fn page(visit: Visit) -> Page {
    visit.search.check_state(&STATES)?;
    let groups = visit.site.snapshots.groups(&visit.site.api).await?;
    visit
        .write(move |frame, visit| {
            let in_state = |group: &Group| match visit.search.state.as_str() {
                _ if group.member().is_some() && !visit.names(group) => false,
                "" => !group.state.is_removed() || visit.names(group),
                state => [words::group_state(group), words::standing(group)]
                    .iter()
                    .any(|it| it.0.eq_ignore_ascii_case(state)),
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
