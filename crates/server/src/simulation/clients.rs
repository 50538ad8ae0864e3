//! Clients and operators, and the answers that reach them.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use fastrand::Rng;
use stook_core::{
    Amount, Bundles, GroupId, GroupSpec, LeaseId, LeaseRequest, LossPolicy, Name, Namespace, Quota, Record, Resources,
    Selector, Shape, Strategy,
};
use stook_wire::parse::GroupRef;

use super::{Checked, world::World};
use crate::access::Caller;

pub struct Clients {
    /// Every create that was sent, for sending again.
    requests: Vec<(Arc<GroupSpec>, Name)>,
    last_lease: u64,
    sender: mpsc::Sender<Record>,
    pub answers: mpsc::Receiver<Record>,
}

impl Default for Clients {
    fn default() -> Self {
        let (sender, answers) = mpsc::channel();
        Self { requests: Vec::new(), last_lease: 0, sender, answers }
    }
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn resources(rng: &mut Rng) -> Resources {
    let gpu = pick(rng, &["0", "0", "0.25", "0.5", "1", "1", "2"]);
    Resources::parse([("CPU", pick(rng, &["0.5", "1", "2", "3", "5"])), ("GPU", gpu)]).unwrap()
}

pub fn any_spec(rng: &mut Rng) -> GroupSpec {
    let mut bundles = Bundles::default();
    for _ in 0..rng.u32(1..3) {
        let selector = (rng.u32(0..8) == 0).then(|| ("rack", pick(rng, &["a", "!a"])));
        bundles.push(Shape::new(resources(rng), Selector::parse(selector).unwrap()).unwrap(), rng.u32(1..3)).unwrap();
    }
    let mut spec = GroupSpec::new(bundles);
    let mut sometimes = || (rng.u32(0..6) == 0).then(|| Duration::from_millis(rng.u64(200..3000)));
    (spec.timeout, spec.max_runtime, spec.keep_alive) = (sometimes(), sometimes(), sometimes());
    (spec.priority, spec.preemptible) = (rng.i32(0..3), rng.bool());
    spec.min_bundles = (rng.u32(0..4) == 0).then(|| rng.u32(1..=spec.bundles.len()));
    spec.name = pick(rng, &["", "", "", "x", "y"]).into();
    spec.namespace = pick(rng, &["default", "default", "team"]).into();
    spec.on_node_loss = pick(rng, &[LossPolicy::Repair, LossPolicy::Repair, LossPolicy::Restart, LossPolicy::Remove]);
    spec.layout.strategy = pick(rng, &[Strategy::Pack, Strategy::Spread, Strategy::StrictPack, Strategy::StrictSpread]);
    match rng.u32(0..10) {
        0 => spec.layout.within = Some("rack".into()),
        1 => spec.layout.prefer_within = ["rack".into()].into(),
        2 if matches!(spec.layout.strategy, Strategy::Spread | Strategy::StrictSpread) => {
            spec.layout.across = Some("rack".into());
        }
        _ => {}
    }
    spec
}

impl World {
    /// One call. Many are refused, as they name things that are gone.
    pub fn call(&mut self) -> Checked {
        let (engine, rng, clients, caller) =
            (&mut self.server.engine, &mut self.rng, &mut self.clients, &Caller::default());
        let newest = engine.scheduler.groups(None).last().map_or(1, |group| group.id.0);
        let id = GroupId(rng.u64(newest.saturating_sub(10).max(1)..=newest));
        let lease = LeaseId(rng.u64(clients.last_lease.saturating_sub(3)..=clients.last_lease));
        let (group, node) = (GroupRef::Id(id), self.agents[rng.usize(..self.agents.len())].whole.name.clone());
        let answer = match rng.u32(0..44) {
            choice @ 0..16 => {
                let again = choice < 2 && !clients.requests.is_empty();
                if !again {
                    clients.requests.push((Arc::new(any_spec(rng)), clients.requests.len().to_string().into()));
                }
                let from = clients.requests.len().saturating_sub(if again { 5 } else { 1 });
                let (spec, request_id) = pick(rng, &clients.requests[from..]);
                engine.create_group(caller, spec, request_id).ok().map(Record::Group)
            }
            16..22 => engine.remove_group(caller, &group).ok().and_then(Result::ok).map(Record::Group),
            22..24 => engine
                .find_group(caller, &group)
                .ok()
                .map(|group| Record::Group(engine.see(caller, group, Duration::ZERO).group)),
            24 | 40 | 41 => {
                let update = stook_core::GroupUpdate {
                    priority: rng.bool().then(|| rng.i32(0..4)),
                    count: rng.bool().then(|| rng.u32(1..5)),
                    max_runtime: (rng.u32(0..4) == 0).then(|| rng.bool().then_some(Duration::from_secs(2))),
                    ..Default::default()
                };
                engine.update_group(caller, &group, &update).ok().map(Record::Group)
            }
            25 => engine.renew_group(caller, id).then_some(None).flatten(),
            choice @ 26..32 => {
                let seat = engine.scheduler.group(id).and_then(|group| rng.choice(group.seats.iter())?.host.clone());
                let seat = seat.filter(|_| choice > 26);
                let request = LeaseRequest {
                    node: seat.as_ref().map_or(node, |host| host.name.clone()),
                    namespace: "default".into(),
                    owner: Name::new(),
                    group: None,
                    bundle: None,
                    generation: None,
                    resources: if seat.is_some() && rng.bool() { Resources::default() } else { resources(rng) },
                    request_id: Name::new(),
                };
                engine.acquire_lease(caller, request, seat.map(|_| &group)).ok().map(|view| Record::Lease(view.lease))
            }
            32..34 => engine.renew_lease(caller, lease).ok().map(|view| Record::Lease(view.lease)),
            34 => {
                self.ledger.renewed.remove(&lease);
                engine.release_lease(caller, lease).ok().and(None)
            }
            35 => {
                let deadline = rng.bool().then(|| Duration::from_millis(rng.u64(0..800)));
                let drained = engine.drain_nodes(caller, std::slice::from_ref(&node), deadline, &"repairs".into());
                drained.ok().and(engine.scheduler.node(&node)).map(|view| Record::Node(view.node))
            }
            36 => {
                let undrained = engine.undrain_nodes(caller, std::slice::from_ref(&node));
                undrained.ok().and(engine.scheduler.node(&node)).map(|view| Record::Node(view.node))
            }
            37 => engine.forget_node(caller, &node).ok().and(None),
            38 | 42 | 43 => {
                let (name, most) = (pick(rng, &["team", "team", "default"]), rng.u32(0..20));
                let cpus = |cpus: Option<u32>| Quota::parse(cpus.map(|cpus| ("CPU", cpus.to_string()))).unwrap();
                let namespace = Namespace {
                    quota: cpus((name == "team").then_some(most)),
                    guarantee: cpus(Some(rng.u32(0..=most)).filter(|least| *least > 0 && rng.bool())),
                    weight: Amount::whole(rng.i64(1..4)),
                    min_runtime: Duration::from_millis(pick(rng, &[0, 0, 500])),
                    ..Namespace::new(name.into())
                };
                engine.set_namespace(caller, namespace).ok().map(|view| Record::Namespace(view.namespace))
            }
            _ => engine.plan(caller, &any_spec(rng)).ok().and(None),
        };
        let Some(answer) = answer else { return Ok(()) };
        if let Record::Lease(lease) = &answer {
            clients.last_lease = clients.last_lease.max(lease.id.0);
            self.ledger.renewed.extend(lease.job.is_none().then_some((lease.id, self.listened)));
        }
        let sender = clients.sender.clone();
        engine.reply(move || _ = sender.send(answer));
        Ok(())
    }

    pub fn undrain_all(&mut self) {
        for agent in &self.agents {
            _ = self.server.engine.undrain_nodes(&Caller::default(), std::slice::from_ref(&agent.whole.name));
        }
    }

    pub fn remove_all(&mut self) -> Checked {
        let engine = &mut self.server.engine;
        for id in engine.scheduler.groups(None).map(|group| group.id).collect::<Vec<_>>() {
            _ = engine.remove_group(&Caller::default(), &GroupRef::Id(id)).map_err(|failure| failure.to_string())?;
        }
        ["team", "default"].into_iter().for_each(|name| engine.scheduler.delete_namespace(name));
        Ok(())
    }
}
