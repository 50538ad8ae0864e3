//! A job that runs in the bundles of another group, its host.
//!
//! Without bundles of its own, it has a rank in each of the host's, which takes that bundle whole. With some, each takes
//! its amounts from the first of the host's that has them left.

use std::collections::BTreeMap;

use super::attempts::Berth;
use crate::{
    Group, GroupId, GroupSpec, GroupState, JobReason, LeasedBundle, Node, Refusal, Scheduler, Selector, limits,
    placement::{NodeSet, Room, Slot},
};

/// The indices of the host's bundles that `spec` may use. It takes no spare one that it does not name.
fn chosen(host: &Group, spec: &GroupSpec) -> Vec<u32> {
    match spec.job.as_ref().and_then(|job| job.in_bundles.as_ref()) {
        Some(indexes) => indexes.iter().collect(),
        None => (0..host.floor()).collect(),
    }
}

impl Scheduler {
    pub(super) fn check_host(&self, host: GroupId, spec: &GroupSpec) -> Result<(), Refusal> {
        let host = self.live_group(host)?;
        let (indices, count) = (chosen(host, spec), host.spec.bundles.len());
        if let Some(index) = indices.last().copied().filter(|index| *index >= count) {
            return Err(Refusal::NoSuchBundle { group: host.name(), index, count });
        }
        let holds = |index: &u32, asked: &crate::Resources| {
            asked.iter().all(|(resource, amount)| host.spec.bundles.shape(*index).resources.get(resource) >= amount)
        };
        let why = match () {
            () if host.job.is_some() => "is a job, and its own ranks fill its bundles",
            () if host.is_mirror() => "has pods in its bundles",
            () if indices.len() > limits::RANKS_PER_JOB => "has more bundles than a job may have ranks; choose some",
            () if spec.bundles.runs().all(|(shape, _)| indices.iter().any(|at| holds(at, &shape.resources))) => {
                return Ok(());
            }
            () => "has no bundle that is large enough for this job's",
        };
        Err(Refusal::UnsuitableGroup { group: host.name(), why })
    }

    pub(super) fn launch_guest(&mut self, group: &Group) {
        if let Ok(berths) = self.berths(group) {
            let now = Some(self.now);
            self.launch(Group { started_at: now, placed_at: now, ..group.clone() }, berths);
        }
    }

    /// Room for all of a guest's ranks, or why there is none.
    pub(super) fn berths(&self, guest: &Group) -> Result<Vec<Berth>, Option<JobReason>> {
        let job = guest.job.as_deref().ok_or(None)?;
        let host = job.host.and_then(|host| self.group(host)).ok_or(None)?;
        if host.state != GroupState::Created {
            return Err(Some(JobReason::HostNotPlaced(host.name())));
        }
        let (runners, indices) = (Selector::of_runners(&guest.owner, &job.run_as), chosen(host, &guest.spec));
        let (mut rooms, mut berths, mut declining) = (BTreeMap::<u32, Room>::new(), Vec::new(), NodeSet::default());
        let mut take = |index: u32, asked: Option<&crate::Shape>| {
            self.meter.charge(10);
            let (seat, slot, node) = self.open_seat(host, index)?;
            if !runners.matches(&node.labels) {
                declining.insert(slot);
                return None;
            }
            let account = self.ledger.account(slot);
            let holding = account.holdings(host.id).iter().find(|holding| holding.index == index)?;
            let resources = &asked.unwrap_or(&holding.shape).resources;
            let room = rooms.entry(index).or_insert_with(|| account.unleased(host.id, holding));
            if !room.fits(resources) || asked.is_some_and(|asked| !asked.selector.matches(&node.labels)) {
                return None;
            }
            let gpus = room.best_devices(resources).unwrap_or_default();
            room.deduct(resources, gpus);
            let bundle = LeasedBundle { group: host.id, index, generation: seat.generation };
            Some(Berth { host: node.host.clone(), bundle, resources: resources.clone(), gpus })
        };
        let mut wanted = guest.spec.bundles.len() as usize;
        if wanted == 0 {
            wanted = indices.len();
            berths.extend(indices.iter().map_while(|index| take(*index, None)));
        }
        for (shape, ranks) in guest.spec.bundles.runs() {
            let mut left = indices.iter().copied().peekable();
            let next = || loop {
                match take(*left.peek()?, Some(shape)) {
                    None => _ = left.next(),
                    berth => return berth,
                }
            };
            berths.extend(std::iter::from_fn(next).take(ranks.len()));
        }
        match berths.len() == wanted {
            true => Ok(berths),
            false => Err(self.declined_by(&declining).or(Some(JobReason::HostFull(host.name())))),
        }
    }

    /// A bundle that is placed, and not about to be taken away.
    fn open_seat<'a>(&'a self, host: &'a Group, index: u32) -> Option<(&'a crate::Seat, Slot, &'a Node)> {
        let seat = host.seats.get(index as usize)?;
        let slot = self.world.fleet.slot(&seat.host.as_ref()?.name)?;
        let is_evicted = host.notice.as_ref().is_some_and(|notice| notice.keep <= index);
        let is_drained = self.must_leave(slot, Some(host)).is_some_and(|at| at <= self.now + self.settings.grace);
        (!is_evicted && !is_drained).then(|| (seat, slot, &**self.world.fleet.node(slot)))
    }
}
