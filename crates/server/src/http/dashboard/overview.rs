//! The first page: what `stook status` says, with the map and the head of the queue.

use std::cmp::Reverse;

use askama::Template;
use itertools::Itertools;
use stook_core::{Few, Name, Resource, Status, Usage, limits};

use super::{Frame, Page, REUSE, Visit, group::Titled, map::Map, search::Search, split::Split, words};
use crate::engine::{Engine, Seen};

/// The length of each list on this page.
const LISTED: usize = 8;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    frame: Frame,
    status: &'a Status,
    losses_suspended: bool,
    counts: [Count; 4],
    resources: Few<&'a (Resource, Usage)>,
    waiting: Vec<Titled>,
    map: Map<'a>,
}

struct Count {
    title: &'static str,
    /// Of the map's filter. Pending nodes are not on the map.
    state: &'static str,
    nodes: u64,
    types: Few<(Name, u32)>,
}

impl Count {
    fn new(title: &'static str, state: &'static str, types: impl IntoIterator<Item = (Name, u32)>) -> Self {
        let types = types.into_iter().sorted_by_key(|(name, count)| (Reverse(*count), name.clone())).collect_vec();
        Self { title, state, nodes: types.iter().map(|(_, count)| u64::from(*count)).sum(), types: Few::of(types, 4) }
    }
}

pub(super) async fn page(visit: Visit) -> Page {
    let (site, caller) = (&visit.site, visit.caller.clone());
    let nodes = site.snapshots.nodes(&site.api).await?;
    let read = move |engine: &mut Engine| {
        let (status, explanations) = engine.status(&caller, REUSE);
        let waiting = status.waiting.first.iter().cloned().zip(explanations);
        let waiting = waiting.map(|(group, explanation)| Titled::new(Seen { group, explanation }, engine, &caller));
        Ok((waiting.collect_vec(), status, engine.losses_suspended()))
    };
    let (waiting, status, losses_suspended) = site.api.call(read).await?;
    visit
        .write(move |frame, _| {
            let failures = &status.recent_failures;
            let failed_types = failures.first.iter().map(|view| view.node.node_type.clone()).counts();
            let failed_types = failed_types.into_iter().map(|(name, count)| (name, count as u32));
            // The status lists only the latest failures, so their types are shown only if that is all of them.
            let failed = Count::new("Failed", "lost", failed_types.filter(|_| failures.first.len() == failures.count));
            let counts = [
                Count::new("Active", "active", status.active.clone()),
                Count::new("Idle", "idle", status.idle.clone()),
                Count::new("Pending", "", status.pending.iter().map(|batch| (batch.node_type.clone(), batch.count))),
                Count { nodes: failures.count as u64, ..failed },
            ];
            let page = Overview {
                frame,
                status: &status,
                losses_suspended,
                counts,
                resources: Few::of(by_weight(&status.usage), LISTED),
                waiting,
                map: Map::new(&nodes, &Search::default()),
            };
            page.render()
        })
        .await
}

/// GPU, CPU and memory, then the custom resources of which there is most.
pub fn by_weight(usage: &[(Resource, Usage)]) -> impl Iterator<Item = &(Resource, Usage)> {
    usage.iter().sorted_by_key(|(resource, usage)| match resource {
        Resource::Gpu => (0, None),
        Resource::Cpu => (1, None),
        Resource::Memory => (2, None),
        Resource::ObjectStoreMemory => (3, None),
        Resource::Custom(_) => (4, Some(Reverse(usage.total))),
    })
}
