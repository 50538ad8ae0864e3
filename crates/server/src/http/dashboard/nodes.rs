//! The pages of the map and of one node.

use std::sync::Arc;

use askama::Template;
use itertools::Itertools;
use stook_core::{Few, GpuHealth, GroupName, HeldBundle, Lease, Name, NodeView, Resource, checked_name};
use stook_store::Entry;
use stook_wire::parse::Field;

use super::{
    Frame, Page, Visit, history,
    map::{Map, STATES},
    overview::by_weight,
    search::{Pager, Search},
    shares::Shares,
    words,
};
use crate::{Failure, engine::Engine};

const LABELS_OFFERED: usize = 50;
const BUNDLES_PER_PAGE: usize = 100;
const LEASES_LISTED: usize = 100;

#[derive(Template)]
#[template(path = "nodes.html")]
struct NodesPage<'a> {
    frame: Frame,
    search: &'a Search,
    labels: Vec<&'a Name>,
    map: Map<'a>,
}

pub(super) async fn list(visit: Visit) -> Page {
    visit.search.check_state(&STATES)?;
    let nodes = visit.site.snapshots.nodes(&visit.site.api).await?;
    visit
        .write(move |frame, Visit { search, .. }| {
            let labels = nodes.iter().flat_map(|view| view.node.labels.given().map(|(key, _)| key)).counts();
            let commonest = labels.into_iter().k_smallest_by_key(LABELS_OFFERED, |(key, count)| (!count, *key));
            let labels = commonest.map(|(key, _)| key).sorted().collect();
            NodesPage { frame, search, labels, map: Map::new(&nodes, search) }.render()
        })
        .await
}

#[derive(Template)]
#[template(path = "node.html")]
struct NodePage<'a> {
    frame: Frame,
    view: &'a NodeView,
    devices: Vec<Device<'a>>,
    bundles: &'a [HeldBundle],
    pager: Pager,
    leases: Few<&'a Arc<Lease>>,
    events: Vec<Entry>,
}

struct Device<'a> {
    uuid: &'a str,
    health: GpuHealth,
    problem: &'a str,
    busy: bool,
    shares: Option<Shares>,
    groups: Few<&'a GroupName>,
    /// The owners of its leases.
    holders: Few<&'a Name>,
}

pub(super) async fn one(visit: Visit) -> Page {
    let (caller, name) = (visit.caller.clone(), checked_name(&visit.search.node).field("node").map_err(Failure::from)?);
    let events = history::recent(&visit, String::new(), name.to_string()).await?;
    let read = move |engine: &mut Engine| Ok((engine.node(&caller, &name)?, engine.leases_on(&caller, &name)));
    let ((view, bundles), leases) = visit.site.api.call(read).await?;
    visit
        .write(move |frame, visit| {
            let device = |(number, shares): (usize, Option<Shares>)| {
                let groups = bundles.iter().filter(|held| held.gpus.contains(number)).map(|held| &held.group);
                let (gpu, groups) = (&view.node.gpus[number], Few::of(groups.unique_by(|group| group.id), 4));
                let holders = leases.iter().filter(|lease| lease.gpus.contains(number)).map(|lease| &lease.owner);
                let holders = Few::of(holders.filter(|owner| !owner.is_empty()).unique(), 4);
                Device {
                    uuid: &gpu.uuid,
                    health: gpu.health,
                    problem: &gpu.problem,
                    busy: view.gpus[number].busy,
                    shares,
                    groups,
                    holders,
                }
            };
            let devices = Shares::of_devices(&view).enumerate().map(device).collect();
            let pager = visit.search.pager(bundles.len(), BUNDLES_PER_PAGE);
            let leases = Few::of(&leases, LEASES_LISTED);
            NodePage { frame, view: &view, devices, bundles: &bundles[pager.range.clone()], pager, leases, events }
                .render()
        })
        .await
}
