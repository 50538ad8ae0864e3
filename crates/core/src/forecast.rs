//! Capacity planning for autoscalers: which nodes to add, and which can go. It plans on a copy of the cluster.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use itertools::Itertools;

use crate::{
    Gpu, Growth, Host, Layout, Name, Node, NodeBatch, NodeId, ONE, ResourceOrder, Strategy,
    placement::{Demand, Draft, NodeSet, Slot, When, World, smallest},
};

/// The most nodes that a forecast imagines.
const MOST_ADDED: usize = 100_000;

#[derive(Debug)]
pub struct Forecast {
    pub(crate) world: World,
    /// In queue order, each with its number of groups.
    pub(crate) demands: Vec<(Arc<Demand>, u32)>,
    pub(crate) constraints: Demand,
    pub(crate) pending: Vec<NodeBatch>,
    /// The idle nodes that no hold is on, with how long each has been idle.
    pub(crate) idle: Vec<(Duration, Slot)>,
}

/// Imagined nodes of one type. The first `bought` are part of the plan, and the rest stand by.
struct Pool<'a> {
    batch: &'a NodeBatch,
    slots: Vec<Slot>,
    bought: usize,
}

struct Planner<'a> {
    world: World,
    /// The nodes that the plan may use without buying more.
    owned: NodeSet,
    /// Largest first.
    pools: Vec<Pool<'a>>,
    imagined: usize,
}

impl Forecast {
    /// How many nodes of each type, beyond the pending ones, would place the demand and meet the constraints.
    pub fn growth(&self, types: &[NodeBatch]) -> Growth {
        let mut planner = Planner {
            world: self.world.clone(),
            owned: self.world.empty.open().clone(),
            pools: Vec::new(),
            imagined: 0,
        };
        for batch in &self.pending {
            let slots = planner.imagine(batch, batch.count as usize);
            planner.owned.insert_all(&slots.into_iter().collect());
        }
        let largest_first = types.iter().sorted_by(|a, b| ResourceOrder::default().compare(&b.resources, &a.resources));
        planner.pools = largest_first.map(|batch| Pool { batch, slots: Vec::new(), bought: 0 }).collect();

        let mut unmet = Vec::new();
        for (demand, count) in &self.demands {
            let placed = (0..*count).take_while(|_| planner.provide(demand, When::Now)).count() as u32;
            unmet.extend((placed < *count).then(|| demand.view(count - placed)));
        }
        // A constraint is on the size of the cluster, whatever runs on it.
        if !self.constraints.runs.is_empty() && !planner.provide(&self.constraints, When::Empty) {
            unmet.push(self.constraints.view(1));
        }
        let mut growth = Growth { unmet, ..Growth::default() };
        for pool in planner.pools.iter().filter(|pool| pool.bought > 0) {
            *growth.nodes_to_add.entry(pool.batch.node_type.clone()).or_default() += pool.bought as u32;
        }
        growth
    }

    /// The nodes idle for at least `idle_for` that can all go together, the longest idle first.
    pub fn removable(&self, idle_for: Duration) -> Vec<Name> {
        let mut world = self.world.clone();
        let mut candidates = self.idle.iter().filter(|(idle, _)| *idle >= idle_for).copied().collect_vec();
        candidates.sort_by_key(|(idle, _)| Reverse(*idle));
        let mut spare: NodeSet = candidates.iter().map(|(_, slot)| *slot).collect();
        let offered = spare.intersection(world.empty.open());
        for (demand, count) in &self.demands {
            spare.remove_all(&keep_for(&mut world, demand, *count, &offered));
        }
        if !self.constraints.runs.is_empty() {
            let last_to_go =
                candidates.iter().rev().map(|(_, slot)| *slot).filter(|slot| spare.contains(*slot)).collect_vec();
            let mut world = self.world.clone();
            let (mut staying, mut placer) = (world.empty.open().clone(), world.placer(When::Empty));
            staying.remove_all(&spare);
            if placer.quick(&self.constraints, &staying).is_none() {
                let found = smallest(last_to_go.len(), |count| {
                    let mut nodes = staying.clone();
                    last_to_go[..count].iter().for_each(|slot| nodes.insert(*slot));
                    placer.quick(&self.constraints, &nodes)
                });
                spare.remove_all(
                    &found.map_or_else(|| placer.useful(&self.constraints, &spare), |(_, draft)| draft.nodes()),
                );
            }
        }
        let names = candidates.into_iter().filter(|(_, slot)| spare.contains(*slot));
        names.map(|(_, slot)| self.world.fleet.node(slot).name().clone()).collect()
    }
}

/// Seats as many bundles of `count` such groups as the `idle` nodes take, and returns the nodes that it used.
fn keep_for(world: &mut World, demand: &Demand, count: u32, idle: &NodeSet) -> NodeSet {
    let mut placer = world.placer(When::Empty);
    let idle = placer.permitted(demand, idle);
    match demand.layout.strategy {
        // An idle node that took it would have it by now.
        Strategy::StrictPack => return placer.quick(demand, &idle).map(|draft| draft.nodes()).unwrap_or_default(),
        // Any domain may turn out to be the one.
        _ if demand.layout.within.is_some() || demand.layout.across.is_some() => return placer.useful(demand, &idle),
        _ => {}
    }
    let (mut kept, layout) = (NodeSet::default(), Layout { strategy: demand.layout.strategy, ..Layout::default() });
    for _ in 0..count {
        let (mut scope, mut seated) = (idle.clone(), false);
        for run in &demand.runs {
            let count = placer.copies(&run.shape, layout.strategy, &scope, run.count);
            let part = Demand {
                runs: [crate::Run { count, ..run.clone() }].into(),
                layout: layout.clone(),
                anchors: Vec::new(),
            };
            let Some(draft) = (count > 0).then(|| placer.greedy(&part, &scope)).flatten() else { continue };
            take(placer.board, &part, &draft);
            kept.insert_all(&draft.nodes());
            if layout.strategy == Strategy::StrictSpread {
                scope.remove_all(&draft.nodes());
            }
            seated = true;
        }
        if !seated {
            break;
        }
    }
    kept
}

fn take(board: &mut crate::placement::Board, demand: &Demand, draft: &Draft) {
    for spot in &draft.spots {
        let mut room = board.room(spot.slot).clone();
        room.deduct(&demand.shape(spot.run).resources, spot.gpus);
        board.set(spot.slot, Some(room));
    }
}

impl Planner<'_> {
    /// Adds empty nodes to the world, as far as the limit allows.
    fn imagine(&mut self, batch: &NodeBatch, count: usize) -> Vec<Slot> {
        let count =
            count.min(MOST_ADDED - self.imagined).min(crate::limits::NODES.saturating_sub(self.world.fleet.len()));
        let slots = (self.imagined..self.imagined + count).map(|number| {
            // No real name begins with a space.
            let host = Arc::new(Host { name: format!(" {number:07}").into(), address: Name::new() });
            let gpus = vec![Gpu::default(); (batch.resources.gpu().0 / ONE) as usize].into();
            let (node_type, resources, labels) =
                (batch.node_type.clone(), batch.resources.clone(), batch.labels.clone().on_node(host.name.clone()));
            let slot = self.world.put_node(Arc::new(Node {
                id: NodeId(0),
                host,
                node_type,
                resources,
                labels,
                gpus,
                drain: None,
                loss: None,
            }));
            self.world.now.set(slot, Some(batch.room()));
            slot
        });
        let slots = slots.collect();
        self.imagined += count;
        self.world.fleet.rank_nodes();
        slots
    }

    /// Places one group, buying the nodes that it takes. False if no purchase would do.
    fn provide(&mut self, demand: &Demand, when: When) -> bool {
        let Some((more, draft)) = self
            .attempt(demand, when, &vec![0; self.pools.len()])
            .map(|draft| (Vec::new(), draft))
            .or_else(|| self.shop(demand, when))
        else {
            return false;
        };
        for (pool, more) in self.pools.iter_mut().zip(more) {
            pool.slots[pool.bought..].iter().take(more).for_each(|slot| self.owned.insert(*slot));
            pool.bought = pool.slots.len().min(pool.bought + more);
        }
        take(self.world.placer(when).board, demand, &draft);
        true
    }

    /// Finds how many of every type together are enough, then cuts each type back, the largest first.
    fn shop(&mut self, demand: &Demand, when: When) -> Option<(Vec<usize>, Draft)> {
        let types = self.pools.len();
        let (count, mut draft) =
            smallest(demand.count() as usize, |count| self.attempt(demand, when, &vec![count; types]))?;
        // Any number of nodes without GPUs is cheaper than one with.
        let with_gpus = |pool: &Pool<'_>| pool.batch.resources.gpu().0 > 0;
        let ample = if self.pools.iter().any(with_gpus) { demand.count() as usize } else { count };
        let mut more = self.pools.iter().map(|pool| if with_gpus(pool) { count } else { ample }).collect_vec();
        for pool in 0..types {
            let fewest = smallest(more[pool] + 1, |one_more| {
                let mut fewer = more.clone();
                fewer[pool] = one_more - 1;
                self.attempt(demand, when, &fewer)
            });
            if let Some((one_more, better)) = fewest {
                (more[pool], draft) = (one_more - 1, better);
            }
        }
        Some((more, draft))
    }

    /// Plans with `more` nodes of each type.
    fn attempt(&mut self, demand: &Demand, when: When, more: &[usize]) -> Option<Draft> {
        let mut scope = self.owned.clone();
        for (position, more) in more.iter().enumerate() {
            let Pool { batch, ref slots, bought } = self.pools[position];
            let wanted = (bought + more).min(batch.count as usize);
            if slots.len() < wanted {
                // Twice as many, as each addition ranks all the nodes anew.
                let added = self.imagine(batch, (wanted * 2).min(batch.count as usize) - slots.len());
                self.pools[position].slots.extend(added);
            }
            self.pools[position].slots[bought..].iter().take(*more).for_each(|slot| scope.insert(*slot));
        }
        self.world.placer(when).quick(demand, &scope)
    }
}
