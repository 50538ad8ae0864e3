//! A copy of the cluster with nodes for sale. Whatever is bought or placed can be taken back.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use super::{Forecast, price::Price};
use crate::{
    Gpu, Host, Labels, Name, Node, NodeBatch, NodeId, ONE, Shape, Strategy, limits,
    placement::{Demand, Draft, NodeSet, Room, Slot, When, World, search::Outcome},
};

/// The most nodes that a forecast imagines, pending ones included.
const MOST_IMAGINED: usize = 200_000;

/// One node type. It is sold by the *lot*: a whole domain, or else one node.
pub struct Offer<'a> {
    pub batch: &'a NodeBatch,
    /// Of one lot.
    pub price: Price,
    pub lot_size: usize,
    pub room: Room,
    labels: Labels,
    /// The lots imagined so far. The first `bought` are owned, and the rest stand by.
    slots: Vec<Slot>,
    bought: usize,
}

impl Offer<'_> {
    pub fn lots_left(&self) -> usize {
        self.batch.count as usize / self.lot_size - self.bought
    }

    pub fn has_label(&self, key: &Name) -> bool {
        self.labels.get(key).is_some()
    }

    /// How many such bundles one node takes.
    pub fn copies(&self, shape: &Shape) -> u32 {
        if shape.selector.matches(&self.labels) { self.room.copies(&shape.resources) } else { 0 }
    }
}

/// How many lots of each offer.
pub type Basket = Vec<usize>;

enum Change {
    Room(When, Slot, Room),
    Bought { offer: usize, lots: usize },
}

/// A point to which changes can be taken back.
#[derive(Clone, Copy)]
pub struct Mark(usize);

pub struct Shop<'a> {
    pub world: World,
    pub offers: Vec<Offer<'a>>,
    /// The cluster's nodes, the pending ones and the bought ones.
    pub owned: NodeSet,
    journal: Vec<Change>,
    imagined: usize,
    /// Steps, each of some tens of nanoseconds.
    pub budget: i64,
}

impl<'a> Shop<'a> {
    pub fn new(forecast: &Forecast, types: &'a [NodeBatch], budget: i64) -> Self {
        let offer = |(batch, of_node): (&'a NodeBatch, Price)| {
            let (mut price, lot_size) = (Price::default(), batch.lot_size() as usize);
            price.add(&of_node, lot_size as i64);
            let labels = batch.labels_in_lot(0).on_new_node();
            Offer { batch, price, lot_size, room: batch.room(), labels, slots: Vec::new(), bought: 0 }
        };
        let mut shop = Self {
            world: forecast.world.clone(),
            offers: types.iter().zip(Price::of_each(types)).map(offer).collect(),
            owned: forecast.world.empty.open().clone(),
            journal: Vec::new(),
            imagined: 0,
            budget,
        };
        forecast.pending.iter().for_each(|batch| shop.expect(batch));
        shop.world.fleet.rank_nodes();
        shop.budget = budget;
        shop
    }

    /// Adds nodes that are on their way.
    fn expect(&mut self, batch: &NodeBatch) {
        let mut count = (batch.count as usize).min(self.imaginable());
        for (labels, missing) in self.begun_domains(batch) {
            for _ in 0..missing.min(count) {
                let slot = self.imagine_node(batch, labels.clone());
                self.owned.insert(slot);
                count -= 1;
            }
        }
        let slots = self.imagine(batch, count);
        self.owned.insert_all(&slots.into_iter().collect());
    }

    /// The domains that have arrived in part, and that the pending nodes complete, with how many nodes each lacks.
    fn begun_domains(&self, batch: &NodeBatch) -> Vec<(Labels, usize)> {
        let Some(domain) = &batch.domain else { return Vec::new() };
        let (size, count, mut present) = (domain.size as usize, batch.count as usize, BTreeMap::<_, usize>::new());
        let nodes = self.owned.iter().map(|slot| self.world.fleet.node(slot));
        for node in nodes.filter(|node| node.node_type == batch.node_type) {
            node.labels.get(&domain.label).into_iter().for_each(|value| *present.entry(value).or_default() += 1);
        }
        let mut begun = present.into_iter().filter(|(_, nodes)| *nodes < size).collect_vec();
        let missing: usize = begun.iter().map(|(_, nodes)| size - nodes).sum();
        if count.checked_sub(missing).is_none_or(|rest| rest % size != 0) {
            begun = begun.into_iter().filter(|(_, nodes)| size - nodes == count % size).take(1).collect();
        }
        let labels = |value: &Name| batch.labels.clone().with(domain.label.clone(), value.clone());
        begun.into_iter().map(|(value, nodes)| (labels(value), size - nodes)).collect()
    }

    fn imaginable(&self) -> usize {
        (MOST_IMAGINED - self.imagined).min(limits::NODES.saturating_sub(self.world.fleet.len()))
    }

    /// Adds empty nodes, lot by lot. `Fleet::rank_nodes` must follow.
    fn imagine(&mut self, batch: &NodeBatch, count: usize) -> Vec<Slot> {
        let (first, size) = (self.imagined, batch.lot_size() as usize);
        (0..count).map(|node| self.imagine_node(batch, batch.labels_in_lot(first + node - node % size))).collect()
    }

    fn imagine_node(&mut self, batch: &NodeBatch, labels: Labels) -> Slot {
        // No real name begins with a space.
        let host = Arc::new(Host { name: format!(" {:07}", self.imagined).into(), address: Name::new() });
        self.imagined += 1;
        self.spend(30 + labels.all().len());
        let slot = self.world.put_node(Arc::new(Node {
            id: NodeId(0),
            labels: labels.taking_jobs().on_node(host.name.clone()),
            host,
            node_type: batch.node_type.clone(),
            resources: batch.resources.clone(),
            gpus: vec![Gpu::default(); (batch.resources.gpu().0 / ONE) as usize].into(),
            drain: None,
            loss: None,
            runner: None,
        }));
        self.world.now.set(slot, Some(batch.room()));
        slot
    }

    pub fn spend(&mut self, steps: usize) {
        self.budget -= steps as i64;
    }

    pub fn is_spent(&self) -> bool {
        self.budget < 0
    }

    /// Buys up to `lots` more lots, and returns their nodes.
    pub fn buy(&mut self, offer: usize, lots: usize) -> Vec<Slot> {
        let Offer { batch, lot_size, bought, ref slots, .. } = self.offers[offer];
        let (known, most) = (slots.len() / lot_size, bought + self.offers[offer].lots_left());
        let wanted = most.min(bought + lots);
        if known < wanted {
            // More than is needed, as each addition ranks all the nodes anew.
            let more = (wanted.max(known + known / 2).min(most) - known).min(self.imaginable() / lot_size);
            if more > 0 {
                let added = self.imagine(batch, more * lot_size);
                self.offers[offer].slots.extend(added);
                self.world.fleet.rank_nodes();
                self.spend(self.world.fleet.len() / 4);
            }
        }
        let slots = &self.offers[offer].slots;
        let nodes = slots[bought * lot_size..slots.len().min(wanted * lot_size)].to_vec();
        nodes.iter().for_each(|slot| self.owned.insert(*slot));
        self.offers[offer].bought += nodes.len() / lot_size;
        self.journal.push(Change::Bought { offer, lots: nodes.len() / lot_size });
        self.spend(2 + nodes.len());
        nodes
    }

    pub fn buy_all(&mut self, basket: &[usize]) -> Vec<Slot> {
        self.spend(basket.len() / 16);
        basket
            .iter()
            .enumerate()
            .filter(|(_, lots)| **lots > 0)
            .flat_map(|(offer, lots)| self.buy(offer, *lots))
            .collect()
    }

    pub fn price(&self, basket: &[usize]) -> Price {
        let mut price = Price::default();
        self.offers.iter().zip(basket).for_each(|(offer, lots)| price.add(&offer.price, *lots as i64));
        price
    }

    /// The bought lots on which something is placed.
    pub fn in_use(&self) -> Basket {
        let used = self.used_since(Mark(0));
        let lots = |offer: &Offer<'_>| {
            let bought = offer.slots.chunks(offer.lot_size).take(offer.bought);
            bought.filter(|lot| lot.iter().any(|slot| used.contains(*slot))).count()
        };
        self.offers.iter().map(lots).collect()
    }

    pub fn used_since(&self, mark: Mark) -> NodeSet {
        let slot = |change: &Change| if let Change::Room(_, slot, _) = change { Some(*slot) } else { None };
        self.journal[mark.0..].iter().filter_map(slot).collect()
    }

    pub fn room(&self, when: When, slot: Slot) -> &Room {
        match when {
            When::Now => self.world.now.room(slot),
            When::Empty => self.world.empty.room(slot),
        }
    }

    pub fn set_room(&mut self, when: When, slot: Slot, room: Room) {
        self.spend(6);
        self.journal.push(Change::Room(when, slot, self.room(when, slot).clone()));
        self.write(when, slot, room);
    }

    fn write(&mut self, when: When, slot: Slot, room: Room) {
        match when {
            When::Now => self.world.now.set(slot, Some(room)),
            When::Empty => self.world.empty.set(slot, Some(room)),
        }
    }

    pub fn mark(&self) -> Mark {
        Mark(self.journal.len())
    }

    pub fn rollback(&mut self, mark: Mark) {
        while self.journal.len() > mark.0 {
            match self.journal.pop().expect("the journal is longer than the mark") {
                Change::Room(when, slot, room) => self.write(when, slot, room),
                Change::Bought { offer, lots } => {
                    let Offer { slots, bought, lot_size, .. } = &mut self.offers[offer];
                    *bought -= lots;
                    slots[*bought * *lot_size..][..lots * *lot_size].iter().for_each(|slot| self.owned.remove(*slot));
                }
            }
        }
    }

    /// Runs `trial`, and takes back all that it did.
    pub fn suppose<T>(&mut self, trial: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.mark();
        let result = trial(self);
        self.rollback(mark);
        result
    }

    /// The owned nodes that could take one such bundle.
    pub fn fitting(&mut self, shape: &Shape, when: When) -> NodeSet {
        self.spend(8 + self.owned.blocks().len());
        self.world.placer(when).fitting(shape, &self.owned)
    }

    /// A placement on `scope`, or else on all the owned nodes. A search takes up to `search_steps` of its own.
    pub fn find(&mut self, demand: &Demand, when: When, scope: Option<&NodeSet>, search_steps: u64) -> Option<Draft> {
        if self.is_spent() {
            return None;
        }
        let (scope, mut placer) = (scope.unwrap_or(&self.owned), self.world.placer(when));
        let labels = demand.layout.within.iter().chain(&demand.layout.across);
        let domains: usize = labels.map(|label| placer.fleet.label(label).id_limit()).sum();
        let mut steps = 40 + domains / 4 + demand.runs.len() * scope.blocks().len();
        let draft = placer.greedy(demand, scope).or_else(|| {
            let question = placer.question(demand, scope)?;
            steps += 8 * scope.len() + search_steps as usize / 8;
            let Outcome::Found(answer) = question.solve(search_steps) else { return None };
            Some(Draft { spots: question.spots(&answer), ..Draft::default() })
        });
        let is_spread = demand.layout.strategy == Strategy::StrictSpread || demand.layout.across.is_some();
        let visited = if is_spread { scope.len() / 32 } else { 0 };
        self.spend(steps + visited + 4 * draft.as_ref().map_or(0, |draft| draft.spots.len()));
        draft
    }

    /// Takes the room of a placement that `find` has just given.
    pub fn take(&mut self, demand: &Demand, when: When, draft: &Draft) {
        for spots in draft.spots.chunk_by(|a, b| a.slot == b.slot) {
            let mut room = self.room(when, spots[0].slot).clone();
            spots.iter().for_each(|spot| room.deduct(&demand.shape(spot.run).resources, spot.gpus));
            self.set_room(when, spots[0].slot, room);
        }
    }

    /// Places one more such group on the nodes of `draft`, if they have the room.
    pub fn take_again(&mut self, demand: &Demand, when: When, draft: &Draft) -> bool {
        let mark = self.mark();
        for spots in draft.spots.chunk_by(|a, b| a.slot == b.slot) {
            let mut room = self.room(when, spots[0].slot).clone();
            if !spots.iter().all(|spot| room.take(&demand.shape(spot.run).resources).is_some()) {
                self.rollback(mark);
                return false;
            }
            self.set_room(when, spots[0].slot, room);
        }
        true
    }
}
