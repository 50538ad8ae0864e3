//! What must hold whatever the faults. Apart from `Scheduler::audit`, these share no code with the core.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use stook_core::{
    Bundles, EventKind, GroupSpec, GroupState, Key, LeaseId, LossCause, ONE, Origin, Record, Resource, Selector, Shape,
    Strategy, Total, Verdict,
};

use super::{
    Checked,
    world::{TIMING, World},
};

macro_rules! require {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

/// What the checks remember.
#[derive(Default)]
pub struct Ledger {
    /// The last answer about each thing, with its place among the stored versions.
    acknowledged: BTreeMap<Key, (usize, Record)>,
    /// When each lease was last renewed, by `World::listened`.
    pub renewed: BTreeMap<LeaseId, Duration>,
    /// The engine's unsent events that have been looked at, and the store's.
    events_seen: usize,
    history_seen: usize,
    revision_seen: u64,
}

impl Ledger {
    pub fn handed_over(&mut self) {
        self.events_seen = 0;
    }
}

impl World {
    pub fn check(&mut self) -> Checked {
        self.check_answers()?;
        self.check_expiries()?;
        if self.disk.revision != self.ledger.revision_seen {
            require!(self.disk.revision > self.ledger.revision_seen || self.bug.is_some(), "the revision went back");
            self.ledger.revision_seen = self.disk.revision;
            self.check_store()?;
        }
        self.server.engine.scheduler.audit()
    }

    /// Each answer must show something that is on the disk by the time it arrives.
    pub fn check_answers(&mut self) -> Checked {
        for answer in self.clients.answers.try_iter() {
            let versions = self.disk.versions.get(&answer.key()).map_or(&[][..], Vec::as_slice);
            let place = versions.iter().rposition(|version| version.as_ref() == Some(&answer));
            let place = place.ok_or_else(|| format!("{:?} was shown but is not stored", answer.key()))?;
            self.ledger.acknowledged.insert(answer.key(), (place, answer));
        }
        Ok(())
    }

    /// No node or lease is given up before its time, which counts only while a server runs.
    pub fn check_expiries(&mut self) -> Checked {
        let events = &self.server.engine.work().batch.history;
        for entry in events.iter().skip(std::mem::replace(&mut self.ledger.events_seen, events.len())) {
            if entry.event.kind == EventKind::NodeLost(LossCause::Silence) {
                let agent = self.agents.iter().find(|agent| entry.event.nodes.contains(&agent.whole.name)).unwrap();
                let silence = self.listened - agent.heard;
                require!(silence >= TIMING.timeout, "{} was lost after only {silence:?}", agent.whole.name);
            }
        }
        let mut early = None;
        self.ledger.renewed.retain(|id, renewed| match self.server.engine.scheduler.lease(*id) {
            Some(view) => view.lease.revocation.is_none(),
            None => {
                early = early.or((self.listened - *renewed < self.settings.lease_ttl).then_some(*id));
                false
            }
        });
        // A lease also ends with its node, which may be forgotten at once.
        let forgotten =
            self.server.engine.work().batch.history.iter().any(|entry| entry.event.kind == EventKind::NodeForgotten);
        require!(early.is_none() || forgotten, "{early:?} expired early");
        Ok(())
    }

    /// Nothing stored is overbooked, and no group claims hardware that is gone.
    fn check_store(&mut self) -> Checked {
        let (mut nodes, mut requests) = (BTreeMap::new(), BTreeMap::new());
        for record in self.disk.records.values() {
            if let Record::Node(node) = record {
                nodes.insert(node.name(), (node, node.resources.get(&Resource::Cpu).0, vec![ONE; node.gpus.len()]));
            }
        }
        for record in self.disk.records.values() {
            let Record::Group(group) = record else { continue };
            let twin = requests.insert(&group.request_id, group.id).filter(|_| group.member().is_none());
            require!(twin.is_none(), "the store has {twin:?} and {} for one request", group.id);
            let placed = group.seats.iter().filter(|seat| seat.host.is_some()).count();
            let needed = group.extending_from.or(group.spec.min_bundles).unwrap_or(group.spec.bundles.len());
            let whole = group.seats.iter().take_while(|seat| seat.host.is_some()).count() >= needed as usize;
            let fits_state = match group.state {
                GroupState::Created => whole,
                GroupState::Rescheduling { .. } => !whole,
                GroupState::Pending | GroupState::Removed { .. } => placed == 0,
            };
            require!(fits_state, "in the store {} is {:?} with {placed} bundles", group.id, group.state);
            for (index, seat) in group.seats.iter().enumerate() {
                let Some(host) = &seat.host else { continue };
                let (name, asked) = (&host.name, &group.spec.bundles.shape(index as u32).resources);
                let (node, cpu, gpus) = nodes.get_mut(name).ok_or_else(|| format!("the store lacks {name}"))?;
                require!(node.loss.is_none(), "in the store {} is on lost {name}", group.id);
                require!(
                    seat.gpus.len() as i64 == (asked.gpu().0 + ONE - 1) / ONE,
                    "in the store {} lacks a GPU",
                    group.id
                );
                *cpu -= asked.get(&Resource::Cpu).0;
                for device in seat.gpus.iter() {
                    require!(node.working_gpus().contains(device), "in the store {} has a dead GPU", group.id);
                    gpus[device] -= asked.gpu().0.min(ONE);
                }
                require!(*cpu >= 0 && gpus.iter().all(|left| *left >= 0), "in the store {name} is overbooked");
            }
        }
        for (entry, sequence) in self.disk.history.iter().zip(1..).skip(self.ledger.history_seen) {
            require!(entry.sequence == sequence, "the history has {} where {sequence} belongs", entry.sequence);
        }
        self.ledger.history_seen = self.disk.history.len();
        Ok(())
    }

    pub fn check_restart(&mut self) -> Checked {
        self.ledger.handed_over();
        self.ledger.renewed.clear();
        for (key, (place, answer)) in &self.ledger.acknowledged {
            let stored = self.disk.versions.get(key).and_then(|versions| versions.get(*place)?.as_ref());
            require!(stored == Some(answer), "{key:?} was acknowledged but is lost");
        }
        for record in self.disk.records.values() {
            match record {
                Record::Group(group) if group.state == GroupState::Created => {
                    let restored = self.server.engine.scheduler.group(group.id);
                    // Only time that ran out while the server was down may end it.
                    let drains = self
                        .disk
                        .records
                        .values()
                        .any(|record| matches!(record, Record::Node(node) if node.drain.is_some()));
                    let excused =
                        drains || group.notice.is_some() || group.known_end().is_some_and(|end| end <= self.now);
                    require!(
                        excused || restored.is_some_and(|now| now.seats == group.seats),
                        "a restart moved {}",
                        group.id
                    );
                }
                Record::Lease(lease) if lease.revocation.is_none() && lease.job.is_none() => {
                    _ = self.ledger.renewed.insert(lease.id, self.listened)
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Holds whenever nothing waits to be committed.
    pub fn check_store_matches_engine(&self) -> Checked {
        let scheduler = &self.server.engine.scheduler;
        let groups = scheduler.groups(None).cloned().map(Record::Group);
        let nodes = scheduler.nodes(None).map(|view| Record::Node(view.node));
        let namespaces = scheduler.namespaces().into_iter().map(|view| Record::Namespace(view.namespace));
        let lease = |key: &Key| if let Key::Lease(id) = key { scheduler.lease(*id) } else { None };
        let leases = self.disk.versions.keys().filter_map(lease).map(|view| Record::Lease(view.lease));
        let held: BTreeMap<_, _> = groups.chain(nodes).chain(namespaces).chain(leases).map(|r| (r.key(), r)).collect();
        let compared = |key: &&Key| matches!(key, Key::Group(_) | Key::Node(_) | Key::Namespace(_) | Key::Lease(_));
        for key in held.keys().chain(self.disk.records.keys()).filter(compared) {
            require!(held.get(key) == self.disk.records.get(key), "the store differs from the engine at {key:?}");
        }
        Ok(())
    }

    pub fn check_all_that_fits_is_placed(&mut self) -> Checked {
        let scheduler = &mut self.server.engine.scheduler;
        for agent in &self.agents {
            let view = scheduler.node(&agent.whole.name);
            let back = view.is_some_and(|view| {
                !view.silent && view.node.loss.is_none() && view.node.resources == agent.whole.resources
            });
            require!(back, "{} did not come back", agent.whole.name);
        }
        let waiting: Vec<_> = scheduler
            .groups(None)
            .filter(|group| group.state.is_waiting() && group.job.is_none())
            .map(|group| group.id)
            .collect();
        for id in waiting {
            let verdict = scheduler.explain(id, Duration::ZERO).map(|explanation| explanation.verdict);
            require!(
                matches!(verdict, Some(Verdict::NotNow | Verdict::Never)),
                "{id} waits with the verdict {verdict:?}"
            );
        }
        Ok(())
    }

    pub fn check_nothing_leaked(&mut self) -> Checked {
        let scheduler = &mut self.server.engine.scheduler;
        for (resource, usage) in scheduler.status().usage {
            require!((usage.reserved, usage.used) == (Total::ZERO, Total::ZERO), "{resource} leaked: {usage:?}");
        }
        let mut bundles = Bundles::default();
        for agent in &self.agents {
            bundles.push(Shape::new(agent.whole.resources.clone(), Selector::default()).unwrap(), 1).unwrap();
        }
        let mut spec = GroupSpec::new(bundles);
        spec.layout.strategy = Strategy::StrictSpread;
        let id = scheduler.create_group(Arc::new(spec), Origin::default()).map_err(|refusal| refusal.to_string())?.id;
        scheduler.run_searches();
        require!(scheduler.group(id).unwrap().state == GroupState::Created, "the whole cluster cannot be reserved");
        Ok(())
    }
}
