//! The stored forms of counters, nodes, leases and namespaces.

use std::time::Duration;

use stook_core::{
    Amount, Counters, Drain, Gpu, GroupId, Labels, Lease, LeaseId, LeasedBundle, Loss, Namespace, Node, NodeId, ONE,
    Quota, Revocation, Time,
};

use super::{
    Decoder, Unreadable,
    parts::{self, Coded, text},
    pb,
};

pub fn counters(Counters { group, node, lease }: Counters) -> pb::Counters {
    pb::Counters { group, node, lease }
}

pub fn node(node: &Node) -> pb::Node {
    let Node { id: _, host, node_type, resources, labels, gpus, drain, loss, runner } = node;
    pb::Node {
        name: text(&host.name),
        address: text(&host.address),
        node_type: text(node_type),
        resources: Some(parts::resources(resources)),
        labels: labels.given().map(|(key, value)| parts::pair(key, value.as_str())).collect(),
        gpus: gpus.iter().map(gpu).collect(),
        drained: drain.is_some(),
        drain_deadline: node.drain_deadline().map(|time| time.0),
        drain_reason: drain.as_ref().map(|drain| text(&drain.reason)).unwrap_or_default(),
        lost_at: loss.map(|loss| loss.at.0),
        loss_cause: loss.map_or(0, |loss| loss.cause.code()),
        runner: runner.as_deref().map(super::job::encode_runner),
    }
}

fn gpu(Gpu { uuid, health, problem, ordinal }: &Gpu) -> pb::Gpu {
    pb::Gpu { uuid: text(uuid), health: health.code(), problem: text(problem), ordinal: *ordinal }
}

pub fn lease(lease: &Lease) -> pb::Lease {
    let Lease { id: _, request_id, namespace, owner, started_at, node, resources, gpus, bundle, revocation, job } =
        lease;
    let (gpus, high_gpus) = parts::halves(*gpus);
    pb::Lease {
        request_id: text(request_id),
        namespace: text(namespace),
        owner: text(owner),
        started_at: started_at.map(|time| time.0),
        node: text(node),
        resources: Some(parts::resources(resources)),
        gpus,
        high_gpus,
        group: bundle.map(|bundle| bundle.group.0),
        bundle: bundle.map_or(0, |bundle| bundle.index),
        generation: bundle.map_or(0, |bundle| bundle.generation),
        revocation_deadline: revocation.map(|revocation| revocation.deadline.0),
        revocation_cause: revocation.map_or(0, |revocation| revocation.cause.code()),
        job: job.map(|job| job.0),
    }
}

pub fn namespace(
    Namespace { name: _, quota, guarantee, weight, min_runtime, max_priority }: &Namespace,
) -> pb::Namespace {
    let pairs =
        |amounts: &Quota| amounts.0.iter().map(|(resource, total)| parts::pair(resource.name(), total)).collect();
    pb::Namespace {
        quota: pairs(quota),
        guarantee: pairs(guarantee),
        weight: Some(weight.0).filter(|weight| *weight != ONE),
        min_runtime_micros: min_runtime.as_micros() as u64,
        max_priority: *max_priority,
    }
}

impl Decoder {
    pub(super) fn counters(&self, pb::Counters { group, node, lease }: pb::Counters) -> Counters {
        Counters { group, node, lease }
    }

    pub(super) fn node(&mut self, id: u64, stored: pb::Node) -> Result<Node, Unreadable> {
        let gpu = |pb::Gpu { uuid, health, problem, ordinal }| {
            Ok(Gpu { uuid: uuid.into(), health: Coded::from_code(health)?, problem: problem.into(), ordinal })
        };
        let cause = Coded::from_code(stored.loss_cause)?;
        let host = self.host(&stored.name, &stored.address);
        let resources = self.resources(stored.resources);
        let labels = Labels::parse(parts::pairs(&stored.labels))?.on_node(host.name.clone());
        let runner = stored.runner.map(|runner| self.runner(runner));
        Ok(Node {
            id: NodeId(id),
            node_type: self.name(&stored.node_type),
            labels: labels.with_implied(&host.address, &resources).with_runner(runner.as_ref()),
            runner: runner.map(Into::into),
            resources,
            host,
            gpus: stored.gpus.into_iter().map(gpu).collect::<Result<_, Unreadable>>()?,
            drain: stored
                .drained
                .then(|| Drain { deadline: stored.drain_deadline.map(Time), reason: self.name(&stored.drain_reason) }),
            loss: stored.lost_at.map(|at| Loss { at: Time(at), cause }),
        })
    }

    pub(super) fn lease(&mut self, id: u64, stored: pb::Lease) -> Result<Lease, Unreadable> {
        let (index, generation, cause) = (stored.bundle, stored.generation, Coded::from_code(stored.revocation_cause)?);
        Ok(Lease {
            id: LeaseId(id),
            request_id: stored.request_id.into(),
            namespace: self.name(&stored.namespace),
            owner: self.name(&stored.owner),
            started_at: stored.started_at.map(Time),
            node: self.name(&stored.node),
            resources: self.resources(stored.resources),
            gpus: parts::devices(stored.gpus, stored.high_gpus),
            bundle: stored.group.map(|group| LeasedBundle { group: GroupId(group), index, generation }),
            revocation: stored.revocation_deadline.map(|deadline| Revocation { cause, deadline: Time(deadline) }),
            job: stored.job.map(GroupId),
        })
    }

    pub(super) fn namespace(&mut self, name: &str, stored: pb::Namespace) -> Result<Namespace, Unreadable> {
        Ok(Namespace {
            name: self.name(name),
            quota: Quota::parse(parts::pairs(&stored.quota))?,
            guarantee: Quota::parse(parts::pairs(&stored.guarantee))?,
            weight: Amount(stored.weight.unwrap_or(ONE)),
            min_runtime: Duration::from_micros(stored.min_runtime_micros),
            max_priority: stored.max_priority,
        })
    }
}
