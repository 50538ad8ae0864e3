//! The decision record, newest first. It reads the feed, and never the engine.

use askama::Template;
use itertools::Itertools;
use stook_api::v1;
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
}

pub(super) async fn page(visit: Visit) -> Page {
    let mut events = find(&visit, visit.search.clone(), PER_PAGE + 1).await?;
    let older = events.get(PER_PAGE).map(|next| visit.search.earlier(Some(next.sequence + 1)));
    events.truncate(PER_PAGE);
    visit.write(move |frame, Visit { search, .. }| HistoryPage { frame, search, events, older }.render()).await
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
