//! What an autoscaler tells the scheduler, and reads from it.

use std::{sync::Arc, time::Duration};

use hashbrown::HashMap;

use super::Scheduler;
use crate::{
    Bundles, DemandView, EventKind, Forecast, Name, NodeBatch, Record,
    placement::{Demand, NodeSet},
    state::timers::Timer,
};

/// How long an autoscaler counts as connected after it last announced.
const CONNECTED_FOR: Duration = Duration::from_secs(60);

impl Scheduler {
    /// Replaces the list of nodes on their way.
    pub fn announce_pending(&mut self, mut pending: Vec<NodeBatch>) {
        pending.retain(|batch| batch.count > 0);
        self.set_pending_nodes(Some(pending));
        self.timers.set(Timer::AutoscalerGone, Some(self.now + CONNECTED_FOR));
    }

    pub(super) fn set_pending_nodes(&mut self, pending: Option<Vec<NodeBatch>>) {
        self.revision += u64::from(self.pending_nodes != pending);
        self.pending_nodes = pending;
    }

    pub fn pending_nodes(&self) -> &[NodeBatch] {
        self.pending_nodes.as_deref().unwrap_or_default()
    }

    /// Replaces the standing request that the cluster be large enough for these bundles.
    pub fn request_resources(&mut self, bundles: Bundles) {
        if *self.constraints != bundles {
            self.constraints = Arc::new(bundles);
            self.save(Record::Constraints(self.constraints.clone()));
            self.log(EventKind::ConstraintsChanged, None, &NodeSet::default());
        }
    }

    pub fn constraints(&self) -> &Arc<Bundles> {
        &self.constraints
    }

    /// Each class that more nodes could help, in queue order, with its number of groups.
    fn wanted(&self, counts: impl Fn(&Name) -> bool) -> impl Iterator<Item = (&Arc<Demand>, u32)> {
        let classes =
            self.queue.heads().map(|(_, class)| self.queue.class(class)).filter(|class| !class.key.tier.spare);
        classes.filter(move |class| counts(&class.key.namespace)).filter_map(|class| {
            let count = self.policy.allowance(&class.key.namespace, &class.asks).min(class.members().len() as u32);
            (count > 0).then_some((&class.key.demand, count))
        })
    }

    /// Equal demands are merged. Groups that wait on a quota are left out.
    pub fn demands(&self) -> Vec<DemandView> {
        self.demands_in(|_| true)
    }

    /// The same, of the namespaces that `counts` accepts.
    pub fn demands_in(&self, counts: impl Fn(&Name) -> bool) -> Vec<DemandView> {
        let (mut views, mut positions) = (Vec::<DemandView>::new(), HashMap::new());
        for (demand, count) in self.wanted(counts) {
            let position = *positions.entry((&demand.runs, &demand.layout)).or_insert_with(|| {
                views.push(demand.view(0));
                views.len() - 1
            });
            views[position].group_count += count;
        }
        views
    }

    /// A copy of what capacity planning needs, to be asked on another thread.
    pub fn forecast(&self) -> Forecast {
        let mut world = self.world.plain_copy();
        let mut held = NodeSet::default();
        self.claims.holds().chain(self.claims.promises()).for_each(|claim| held.insert_all(&claim.nodes()));
        for slot in held.intersection(world.now.open()).iter() {
            world.now.set(slot, self.ledger.standing(slot).offer.clone());
        }
        let idle = world.fleet.after(None).iter().filter(|slot| !held.contains(**slot));
        let idle =
            idle.filter_map(|slot| Some((self.now.since(self.ledger.standing(*slot).idle_since?), *slot))).collect();
        let constraints = Demand::whole(&self.constraints, &crate::Layout::default(), &world.order);
        let demands = self.wanted(|_| true).map(|(demand, count)| (demand.clone(), count)).collect();
        Forecast { world, demands, constraints, pending: self.pending_nodes().to_vec(), idle }
    }
}
