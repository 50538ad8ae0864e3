//! The decision record, newest first. It reads the feed, and never the engine.

use askama::Template;
use itertools::Itertools;
use stook_api::v1;
use stook_core::Refusal;
use stook_store::Entry;

use super::{Frame, Page, Visit, search::Search, words};
use crate::{Failure, commit, grpc::EventFilter};

const PER_PAGE: usize = 50;
const RECENT: usize = 10;

#[derive(Template)]
#[template(path = "history.html")]
struct HistoryPage<'a> {
    frame: Frame,
    search: &'a Search,
    events: Vec<Entry>,
    older: Option<String>,
    /// The group or node whose page this stands for.
    forgotten: Option<Subject>,
    /// What the search is the exact name of.
    named: Vec<&'static str>,
}

#[derive(Clone, Copy)]
pub(super) enum Subject {
    Group,
    Node,
}

pub(super) async fn page(visit: Visit) -> Page {
    let events = find(&visit, visit.search.clone(), PER_PAGE + 1).await?;
    let (name, mut named) = (visit.search.q.trim(), Vec::new());
    if !name.is_empty() && !events.is_empty() {
        for (kind, group, node) in [("group", name, ""), ("node", "", name)] {
            // Most words cannot be a name at all.
            let events = recent(&visit, group.into(), node.into()).await.unwrap_or_default();
            named.extend((!events.is_empty()).then_some(kind));
        }
    }
    write(visit, events, None, named).await
}

/// Decisions outlast their group or node, and link to it. So one that is no longer kept shows them in place of `failure`.
pub(super) async fn of_forgotten(visit: Visit, failure: Failure, subject: Subject) -> Page {
    let is_unknown =
        matches!(&failure, Failure::Refused(it) if matches!(**it, Refusal::NoSuchGroup(_) | Refusal::NoSuchNode(_)));
    let events = if is_unknown { find(&visit, visit.search.clone(), PER_PAGE + 1).await? } else { Vec::new() };
    if events.is_empty() { Err(failure.into()) } else { write(visit, events, Some(subject), Vec::new()).await }
}

async fn write(visit: Visit, mut events: Vec<Entry>, forgotten: Option<Subject>, named: Vec<&'static str>) -> Page {
    let older = events.get(PER_PAGE).map(|next| visit.search.earlier(Some(next.sequence + 1)));
    events.truncate(PER_PAGE);
    visit
        .write(move |frame, Visit { search, .. }| {
            HistoryPage { frame, search, events, older, forgotten, named }.render()
        })
        .await
}

/// The last few events of a group or a node.
pub(super) async fn recent(visit: &Visit, group: String, node: String) -> Result<Vec<Entry>, Failure> {
    let mut search = Search::default();
    (search.group, search.node) = (group, node);
    find(visit, search, RECENT).await
}

async fn find(visit: &Visit, search: Search, count: usize) -> Result<Vec<Entry>, Failure> {
    let (term, caller) = (visit.site.api.term()?, visit.caller.clone());
    let filter = v1::EventFilter { group: search.group.clone(), node: search.node.clone(), ..Default::default() };
    let filter = EventFilter::new(caller.clone(), Some(filter))?;
    let scan = move || {
        let mut last = search.before.map_or(u64::MAX, |before| before.saturating_sub(1));
        // Wording an event is slow, so it is done on copies: a commit may be waiting for the log.
        let pages = std::iter::from_fn(|| {
            let mut page = commit::Page::new(if search.has_words() { 0 } else { count as u32 });
            page.read_latest(&term.feed.history, 0, last, |entry| filter.matches(entry));
            let entries = page.items.into_iter().filter_map(|entry| entry.open(&caller)).collect_vec();
            last = entries.first()?.sequence - 1;
            Some(entries.into_iter().rev())
        });
        pages.flatten().filter(|entry| search.finds(|| searchable(entry))).take(count).collect()
    };
    Ok(visit.site.write(scan).await)
}

fn searchable(Entry { actor, event, .. }: &Entry) -> String {
    let group = event.group.iter().format_with("", |group, f| f(&format_args!("{} {group}", group.id)));
    format!("{} {group} {event} {} {actor}", words::event_kind(&event.kind).0, event.nodes.iter().format(" "))
}
