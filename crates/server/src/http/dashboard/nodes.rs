//! The pages of the map and of one node.

use std::sync::Arc;

use askama::Template;
use itertools::Itertools;
use stook_core::{Few, GpuHealth, GroupName, HeldBundle, Lease, Name, NodeView, Resource, checked_name};
use stook_store::Entry;
use stook_wire::parse::Field;

use super::{
    Frame, Page, Visit,
    history::{self, Subject},
    map::{Map, STATES},
    overview::by_weight,
    search::{Pager, Search},
    split::Split,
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
    any_node: bool,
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
            NodesPage { frame, search, labels, any_node: !nodes.is_empty(), map: Map::new(&nodes, search) }.render()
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
    held_for: Few<GroupName>,
    events: Vec<Entry>,
}

struct Device<'a> {
    uuid: &'a str,
    health: GpuHealth,
    problem: &'a str,
    busy: bool,
    split: Option<Split>,
    groups: Few<&'a GroupName>,
    /// The owners of its leases.
    holders: Few<&'a Name>,
    /// It is reserved or leased, and by nobody whom the caller sees.
    foreign: bool,
    held: bool,
}

pub(super) async fn one(visit: Visit) -> Page {
    let (caller, name) = (visit.caller.clone(), checked_name(&visit.search.node).field("node").map_err(Failure::from)?);
    let events = history::recent(&visit, String::new(), name.to_string()).await?;
    let read = move |engine: &mut Engine| {
        Ok((engine.node(&caller, &name)?, engine.leases_on(&caller, &name), engine.holds_on(&caller, &name)))
    };
    let ((view, bundles), leases, holds) = match visit.site.api.call(read).await {
        Err(failure) => return history::of_forgotten(visit, failure, Subject::Node).await,
        Ok(read) => read,
    };
    visit
        .write(move |frame, visit| {
            let device = |(number, split): (usize, Option<Split>)| {
                let groups = bundles.iter().filter(|held| held.gpus.contains(number)).map(|held| &held.group);
                let (gpu, groups) = (&view.node.gpus[number], Few::of(groups.unique_by(|group| group.id), 4));
                let holders = leases.iter().filter(|lease| lease.gpus.contains(number)).map(|lease| &lease.owner);
                let holders = Few::of(holders.filter(|owner| !owner.is_empty()).unique(), 4);
                let figures = view.gpus[number];
                let leased = figures.used.0 > 0 && !figures.busy;
                let known = groups.count > 0 || leases.iter().any(|lease| lease.gpus.contains(number));
                let kept = gpu.health == GpuHealth::Healthy && split.is_some_and(|split| split.has("unavailable"));
                Device {
                    foreign: !known && (figures.reserved.0 > 0 || leased),
                    held: kept && !holds.is_empty(),
                    uuid: &gpu.uuid,
                    health: gpu.health,
                    problem: &gpu.problem,
                    busy: view.gpus[number].busy,
                    split,
                    groups,
                    holders,
                }
            };
            let devices = Split::of_devices(&view).enumerate().map(device).collect();
            let pager = visit.search.pager(bundles.len(), BUNDLES_PER_PAGE);
            let leases = Few::of(&leases, LEASES_LISTED);
            let (bundles, held_for) = (&bundles[pager.range.clone()], Few::of(holds.iter().cloned(), 4));
            NodePage { frame, view: &view, devices, bundles, pager, leases, held_for, events }.render()
        })
        .await
}
