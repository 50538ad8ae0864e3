//! What would make a demand fit. Every suggestion has been planned or counted, and seen to work.

use std::sync::Arc;

use itertools::Itertools;

use super::NAMES_LISTED;
use crate::{
    Amount, DEFAULT_NODE_TYPE, Few, Labels, Layout, NODE_LABEL, Name, NodeBatch, ONE, Reason, Resource, Resources, Run,
    Shape, Strategy, limits,
    placement::{
        Budget, Demand, NodeSet, Placer, QUICK_STEPS, Question, Room, Site, Slot, When, World, search::Outcome,
        smallest,
    },
};

/// Larger groups of that many shapes cost too much to plan a dozen times over.
const MOST_SHAPES: usize = 256;
/// Nodes that one plan imagines, unless the cluster has more than twice as many. An autoscaler may announce millions.
const MOST_EXTRAS: usize = 5_000;

/// Pending domains of one type that a plan imagines.
const MOST_DOMAINS: usize = 512;

/// Nodes that the board does not offer.
#[derive(Debug, Clone)]
pub struct Extra {
    pub name: Name,
    pub room: Room,
    pub labels: Labels,
    pub count: u32,
}

impl Extra {
    /// One for each domain, or else for all the nodes.
    pub fn pending(batches: &[NodeBatch]) -> impl Iterator<Item = Self> {
        let lots = batches.iter().flat_map(|batch| {
            let size = batch.domain.as_ref().map_or(batch.count, |domain| domain.size).max(1);
            let firsts = (0..batch.count).step_by(size as usize).take(MOST_DOMAINS);
            firsts.map(move |first| (batch, size.min(batch.count - first)))
        });
        lots.take(4 * MOST_DOMAINS).enumerate().map(|(lot, (batch, count))| Self {
            name: batch.node_type.clone(),
            room: batch.room(),
            labels: batch.labels_in_lot(lot).on_new_node(),
            count,
        })
    }
}

/// `run` and `resource` are what the diagnosis found to be the trouble.
pub fn advise(world: &mut World, when: When, demand: &Demand, run: u32, resource: &Resource) -> Vec<Reason> {
    if demand.runs.len() > MOST_SHAPES {
        return Vec::new();
    }
    let (free, templates) = (when == When::Now, templates(world, demand, run));
    let placer = &mut world.placer(when);
    // Wishes do not change what fits. Each kind of advice has a part of the budget, and is left out if that runs out.
    let (layout, demand, budget) = (&demand.layout, &demand.without_wishes(), Budget::in_line(placer.fleet.len()));
    placer.budget = budget.part(3);
    let looser = looser_rules(placer, demand, layout, free);
    placer.budget = budget.part(2);
    let smaller =
        fewer_bundles(placer, demand, run, free).or_else(|| smaller_bundles(placer, demand, run, resource, free));
    placer.budget = budget;
    let more_nodes =
        templates.iter().filter_map(|template| Some((more_nodes(placer, demand, template)?, template.name.clone())));
    let more_nodes =
        more_nodes.min_by_key(|(count, _)| *count).map(|(count, like)| Reason::TryMoreNodes { count, like, free });
    let advice = [looser, smaller, more_nodes].into_iter().flatten().collect_vec();
    // A resource that no node has is likelier a misspelling than a reason to buy one.
    if advice.is_empty() && !free && placer.fleet.stock(resource).is_some() {
        return larger_nodes(placer, demand, run).into_iter().collect();
    }
    advice
}

fn fits(placer: &mut Placer<'_>, demand: &Demand, scope: &NodeSet) -> Option<()> {
    (!placer.budget.is_spent() && placer.fits(demand, scope)).then_some(())
}

/// For when no node is large enough to copy: nodes that have just what the troubled run asks of one.
fn larger_nodes(placer: &mut Placer<'_>, demand: &Demand, run: u32) -> Option<Reason> {
    let scope = placer.permitted(demand, &placer.board.open().clone());
    let neighbour = placer.fleet.select(&demand.shape(run).selector, &scope);
    let labels = placer.fleet.node(neighbour.iter().min_by_key(|slot| placer.fleet.rank(*slot))?).labels.on_new_node();
    let mut resources: Resources = match demand.layout.strategy {
        Strategy::StrictPack => demand.totals().into_iter().map(|(r, asked)| (r, asked.clamped())).collect(),
        _ => demand.shape(run).resources.clone(),
    };
    let gpus =
        Some((resources.gpu().0 as usize).div_ceil(ONE as usize)).filter(|gpus| *gpus <= limits::GPUS_PER_NODE)?;
    resources.set(&Resource::Gpu, Amount::whole(gpus as i64));
    let room = Room::new(&resources, (0..gpus).collect());
    let template = Extra { name: Name::new(), room, labels, count: 0 };
    Some(Reason::TryLargerNodes { count: more_nodes(placer, demand, &template)?, resources })
}

fn fewer_bundles(placer: &mut Placer<'_>, demand: &Demand, run: u32, free: bool) -> Option<Reason> {
    let (asked, alone) = (demand.runs[run as usize].count, demand.runs.len() == 1);
    let open = placer.board.open().clone();
    let most = match demand.layout.strategy {
        Strategy::StrictSpread if alone => placer.places(demand, &open, asked - 1),
        strategy => placer.copies(demand.shape(run), strategy, &open, asked - 1),
    };
    let (cut, _) = smallest((most + u32::from(!alone)) as usize, |cut| {
        let mut fewer = demand.clone();
        fewer.runs[run as usize].count = most + 1 - cut as u32;
        fewer.runs.retain(|run| run.count > 0);
        fits(placer, &fewer, &open)
    })?;
    Some(Reason::TryFewerBundles {
        shape: (!alone).then(|| demand.shape(run).clone()),
        fit: most + 1 - cut as u32,
        asked,
        free,
    })
}

fn smaller_bundles(
    placer: &mut Placer<'_>,
    demand: &Demand,
    run: u32,
    resource: &Resource,
    free: bool,
) -> Option<Reason> {
    let (shape, open) = (demand.shape(run), placer.board.open().clone());
    let asked = shape.resources.get(resource);
    let steps = if resource.is_bytes() { [ONE << 30, ONE << 20] } else { [ONE, ONE / 20] };
    let step = steps.into_iter().find(|step| *step < asked.0)?;
    let nodes = placer.fleet.select(&shape.selector, &open);
    let (largest, _) = placer.board.measure(placer.fleet, resource, &nodes).largest?;
    let most = largest.0.min(asked.0 - 1) / step;
    let amount = |cut: usize| Amount((most + 1 - cut as i64) * step);
    let (cut, _) = smallest(most as usize, |cut| {
        let (mut smaller, mut resources) = (demand.clone(), shape.resources.clone());
        resources.set(resource, amount(cut));
        smaller.runs[run as usize].shape = Arc::new(Shape { resources, selector: shape.selector.clone() });
        fits(placer, &smaller, &open)
    })?;
    Some(Reason::TrySmallerBundles { resource: resource.clone(), fit: amount(cut).into(), asked: asked.into(), free })
}

fn looser_rules(placer: &mut Placer<'_>, demand: &Demand, from: &Layout, free: bool) -> Option<Reason> {
    let open = placer.board.open().clone();
    let strategy = match from.strategy {
        Strategy::Pack | Strategy::StrictPack => Strategy::Pack,
        Strategy::Spread | Strategy::StrictSpread => Strategy::Spread,
    };
    let options = [
        Layout { strategy, ..from.clone() },
        Layout { within: None, ..from.clone() },
        Layout { across: None, ..from.clone() },
    ];
    let to = options
        .into_iter()
        .filter(|to| to != from)
        .find(|to| fits(placer, &Demand { layout: to.clone(), ..demand.clone() }, &open).is_some())?;
    Some(Reason::TryLooserRules { from: from.clone(), to, free })
}

/// Nodes of which more might help: those that take the most of the troubled run and of the largest one.
fn templates(world: &mut World, demand: &Demand, run: u32) -> Vec<Extra> {
    let mut placer = world.placer(When::Empty);
    let scope = placer.permitted(demand, &placer.board.open().clone());
    let roomiest = [run, 0].into_iter().dedup().filter_map(|run| {
        let (shape, fitting) = (demand.shape(run), placer.fitting(demand.shape(run), &scope));
        let takes = |slot: &Slot| {
            demand.layout.strategy.most_on_a_node(placer.board.room(*slot).copies(&shape.resources).min(demand.count()))
        };
        let needless_gpus = |slot: &Slot| shape.resources.gpu().0 == 0 && placer.fleet.node(*slot).has_gpu();
        let flaws = |slot: &Slot| (needless_gpus(slot), std::cmp::Reverse(takes(slot)));
        let flawless = (false, std::cmp::Reverse(demand.layout.strategy.most_on_a_node(demand.count())));
        let by_name = placer.fleet.after(None).iter().filter(|slot| fitting.contains(**slot));
        let judged = by_name.map(|slot| (flaws(slot), *slot)).take_while_inclusive(|(flaws, _)| *flaws != flawless);
        judged.min_by_key(|(flaws, _)| *flaws).map(|(_, slot)| slot)
    });
    let nodes = roomiest.dedup().collect_vec().into_iter().map(|slot| placer.fleet.node(slot));
    // A type does not say in which domain the node must be.
    let by_name = demand.layout.within.is_some();
    let extras = nodes.map(|node| Extra {
        name: if by_name || node.node_type == DEFAULT_NODE_TYPE { node.name() } else { &node.node_type }.clone(),
        room: Room::of(node),
        labels: node.labels.on_new_node(),
        count: 0,
    });
    extras.collect()
}

fn more_nodes(placer: &mut Placer<'_>, demand: &Demand, template: &Extra) -> Option<u32> {
    let (layout, mut open) = (&demand.layout, placer.permitted(demand, &placer.board.open().clone()));
    // The group does not fit as things are, so only where the new nodes go can it come to.
    if layout.strategy == Strategy::StrictPack {
        open = NodeSet::default();
    } else if let Some(label) = &layout.within {
        let index = placer.fleet.label(label);
        let domain = template.labels.get(label).and_then(|value| index.with_value(value));
        open = domain.map(|nodes| nodes.intersection(&open)).unwrap_or_default();
    }
    if let [run] = &demand.runs[..]
        && let Some(on_one_each) = new_nodes_add_up(layout, run, template)
    {
        let missing = run.count - placer.copies(&run.shape, layout.strategy, &open, run.count);
        return Some(missing.div_ceil(on_one_each).max(1));
    }
    // Fewer nodes than the shortest run lacks cannot do, and that many mostly will.
    let too_few = placer.shortfall(demand, &open).map_or(Some(0), |(run, missing)| {
        let per_node = demand.layout.strategy.most_on_a_node(template.room.copies(&demand.shape(run).resources));
        (missing - 1).checked_div(per_node)
    })?;
    if demand.runs.len() == 1 && layout.strategy == Strategy::StrictSpread && layout.across.is_some() {
        // New nodes are all in one domain.
        (placer.places(demand, &open, demand.count()) + 1 >= demand.count()).then_some(())?;
    }
    let nodes = placer.relevant(demand, &open);
    let most = if demand.layout.strategy == Strategy::StrictPack || demand.layout.across.is_some() {
        1
    } else {
        demand.count()
    };
    let enough = |count: usize| {
        solve_with(placer, demand, &nodes, &[Extra { count: too_few + count as u32, ..template.clone() }])
    };
    smallest(most.saturating_sub(too_few) as usize, enough).map(|(count, _)| too_few + count as u32)
}

/// How many of these equal bundles each new node takes, if it takes any and no rule keeps such nodes from adding up.
fn new_nodes_add_up(layout: &Layout, run: &Run, template: &Extra) -> Option<u32> {
    let limited = layout.strategy == Strategy::StrictPack
        || layout.strategy == Strategy::StrictSpread && layout.across.is_some()
        || layout.within.as_deref() == Some(&NODE_LABEL);
    let copies = layout.strategy.most_on_a_node(template.room.copies(&run.shape.resources));
    (!limited && copies > 0 && run.shape.selector.matches(&template.labels)).then_some(copies)
}

/// Those of `extras` that a placement would use, if there is one with them.
pub fn needed_extras(placer: &mut Placer<'_>, demand: &Demand, extras: &[Extra]) -> Option<Few<Name>> {
    let helps = |extra: &&Extra| {
        demand.runs.iter().any(|run| extra.room.fits(&run.shape.resources) && run.shape.selector.matches(&extra.labels))
    };
    let extras = extras.iter().filter(helps).cloned().collect_vec();
    // Survivors bind a repair to their node or domain, which sites cannot express.
    let layout = &demand.layout;
    let bound = layout.within.is_some() || layout.across.is_some() || layout.strategy == Strategy::StrictPack;
    if extras.is_empty() || bound && !demand.anchors.is_empty() || demand.runs.len() > MOST_SHAPES {
        return None;
    }
    placer.budget = Budget::in_line(placer.fleet.len());
    let scope = placer.permitted(demand, &placer.board.open().clone());
    let nodes = placer.relevant(demand, &scope);
    let used = solve_with(placer, demand, &nodes, &extras)?;
    Few::of(used.into_iter().map(|position| extras[position].name.clone()).dedup(), NAMES_LISTED).unless_empty()
}

/// Plans on `nodes` and `extras` together. Returns the positions of the extras that are used.
fn solve_with(placer: &Placer<'_>, demand: &Demand, nodes: &NodeSet, extras: &[Extra]) -> Option<Vec<usize>> {
    const FIRST_EXTRA: Slot = 1 << 30;
    let imagined = extras.iter().zip(FIRST_EXTRA..).flat_map(|(extra, slot)| {
        let site = Site { slot, room: extra.room.clone(), labels: &extra.labels };
        std::iter::repeat_n(site, extra.count.min(demand.count()) as usize)
    });
    let imagined = imagined.take(MOST_EXTRAS.max(placer.fleet.len() / 2)).collect_vec();
    // Equal bundles on equal nodes are quick to read.
    placer.afford_question(demand, (nodes.len() + imagined.len()) / if demand.runs.len() == 1 { 2 } else { 1 })?;
    let mut sites = placer.sites(nodes);
    sites.extend(imagined);
    let question = Question::new(demand, placer.order, sites);
    let Outcome::Found(answer) = placer.solve(&question, QUICK_STEPS) else { return None };
    let used = question.spots(&answer).into_iter().filter_map(|spot| spot.slot.checked_sub(FIRST_EXTRA));
    Some(used.map(|position| position as usize).sorted().dedup().collect())
}
