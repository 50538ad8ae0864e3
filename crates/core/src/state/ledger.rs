//! What is reserved and used on each node. It is the truth; the boards are derived from it.
//!
//! Invariant: an account's `reserved` is the sum of its holdings, and every account that changes is listed as touched.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use smallvec::SmallVec;

use crate::{
    Devices, GpuHealth, GroupId, Lease, LeaseId, LeasedBundle, Node, Resources, Shape, Time,
    placement::{NodeSet, Room, Slot, WHOLE},
};

/// One placed bundle.
#[derive(Debug, Clone)]
pub struct Holding {
    pub index: u32,
    pub generation: u32,
    pub shape: Arc<Shape>,
    pub gpus: Devices,
}

#[derive(Debug, Default)]
pub struct Account {
    pub silent: bool,
    /// Outside use.
    pub used: Resources,
    /// The devices on which a process runs.
    pub busy: Devices,
    /// Changed only by `put_lease` and `remove_lease`.
    pub leases: BTreeMap<LeaseId, Arc<Lease>>,
    /// The leases inside groups, by group and bundle index.
    bundle_leases: BTreeSet<(GroupId, u32, LeaseId)>,
    /// Each group's holdings, by index.
    tenants: BTreeMap<GroupId, SmallVec<[Holding; 1]>>,
    reserved: Room,
    /// What the holdings ask for. On an overfull node, some of it is on no working device.
    gpu_asked: i64,
}

impl Account {
    pub fn reserve(&mut self, group: GroupId, holding: Holding) {
        self.reserved.give_back(&holding.shape.resources, holding.gpus);
        self.gpu_asked += holding.shape.resources.gpu().0;
        let holdings = self.tenants.entry(group).or_default();
        holdings.insert(holdings.partition_point(|other| other.index < holding.index), holding);
    }

    /// Releases the holdings of `group` whose index is `chosen`.
    pub fn release(&mut self, group: GroupId, chosen: impl Fn(u32) -> bool) {
        let Some(holdings) = self.tenants.get_mut(&group) else { return };
        holdings.retain(|holding| {
            let goes = chosen(holding.index);
            if goes {
                self.reserved.deduct(&holding.shape.resources, holding.gpus);
                self.gpu_asked -= holding.shape.resources.gpu().0;
            }
            !goes
        });
        if holdings.is_empty() {
            self.tenants.remove(&group);
        }
    }

    /// Adds the lease, or replaces its record.
    pub fn put_lease(&mut self, lease: Arc<Lease>) {
        self.bundle_leases.extend(lease.bundle.map(|bundle| (bundle.group, bundle.index, lease.id)));
        self.leases.insert(lease.id, lease);
    }

    pub fn remove_lease(&mut self, id: LeaseId) -> Option<Arc<Lease>> {
        let lease = self.leases.remove(&id)?;
        if let Some(bundle) = lease.bundle {
            self.bundle_leases.remove(&(bundle.group, bundle.index, id));
        }
        Some(lease)
    }

    /// The leases that a holding of `group` covers.
    pub fn leases_in(&self, group: GroupId, holding: &Holding) -> impl Iterator<Item = &Arc<Lease>> + use<'_> {
        let (index, generation) = (holding.index, holding.generation);
        let ids = self.bundle_leases.range((group, index, LeaseId(0))..=(group, index, LeaseId(u64::MAX)));
        let bundle = Some(LeasedBundle { group, index, generation });
        ids.map(|(_, _, id)| &self.leases[id]).filter(move |lease| lease.bundle == bundle)
    }

    /// What the leases leave of a holding of `group`.
    pub fn unleased(&self, group: GroupId, holding: &Holding) -> Room {
        let mut room = Room::new(&holding.shape.resources, holding.gpus);
        self.leases_in(group, holding).for_each(|lease| room.deduct(&lease.resources, lease.gpus));
        room
    }

    pub fn reserved(&self) -> &Room {
        &self.reserved
    }

    pub fn tenants(&self) -> impl Iterator<Item = (GroupId, &[Holding])> {
        self.tenants.iter().map(|(group, holdings)| (*group, holdings.as_slice()))
    }

    pub fn holdings(&self, group: GroupId) -> &[Holding] {
        self.tenants.get(&group).map_or(&[], |holdings| holdings)
    }

    pub fn is_idle(&self) -> bool {
        self.tenants.is_empty() && self.leases.is_empty() && self.used.is_empty() && self.busy.is_empty()
    }

    /// The bundle that covers a lease. A lease that outlives its bundle takes room by itself.
    pub fn cover(&self, lease: &Lease) -> Option<&Holding> {
        let LeasedBundle { group, index, generation } = lease.bundle?;
        let holdings = self.holdings(group);
        let position = holdings.binary_search_by_key(&index, |holding| holding.index).ok()?;
        Some(&holdings[position]).filter(|holding| holding.generation == generation)
    }

    /// Whether the agent sees a process on a GPU that `holding` alone holds.
    pub fn runs_on_gpu(&self, holding: &Holding) -> bool {
        let share = crate::placement::share_of(&holding.shape.resources);
        holding.gpus.iter().any(|device| self.busy.contains(device) && self.reserved.share(device) == share)
    }

    /// By how much reservations and other use together pass what the node has.
    pub fn overdraft(&self, node: &Node) -> Resources {
        let mut taken = self.used.clone();
        self.loose_leases().for_each(|lease| taken.add(&lease.resources, 1));
        if !taken.is_empty() || self.reserved.scalars.iter().any(|(r, amount)| amount > node.resources.get(r)) {
            taken.add(&self.reserved.scalars, 1);
            taken.add(&node.resources, -1);
        }
        taken
    }

    /// The leases that no bundle covers.
    pub fn loose_leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.leases.values().filter(|lease| self.cover(lease).is_none())
    }

    /// What work that stook does not manage takes, with the GPUs that only such work runs on.
    pub fn outside(&self) -> Resources {
        let is_leased = |device: usize| self.leases.values().any(|lease| lease.gpus.contains(device));
        let foreign = self.busy.iter().filter(|device| self.reserved.share(*device) == 0 && !is_leased(*device));
        let mut outside = self.used.clone();
        outside.set(&crate::Resource::Gpu, crate::Amount::whole(foreign.count() as i64));
        outside
    }

    pub fn free(&self, node: &Node) -> Room {
        let (mut room, reserved) = (Room::of(node), &self.reserved);
        room.deduct(&self.used, Devices::NONE);
        room.deduct(&reserved.scalars, Devices::NONE);
        let mut leased = Devices::NONE;
        for lease in self.loose_leases() {
            room.deduct(&lease.resources, lease.gpus);
            leased = leased | lease.gpus;
        }
        let mut homeless = self.gpu_asked;
        for (device, free) in room.shares.iter_mut().enumerate() {
            homeless -= i64::from(reserved.share(device).min(*free));
            let foreign = self.busy.contains(device) && self.reserved.share(device) == 0 && !leased.contains(device);
            let suspect = node.gpus[device].health == GpuHealth::Suspect;
            *free = if foreign || suspect { 0 } else { free.saturating_sub(reserved.share(device)) };
        }
        if homeless > 0 {
            let untouched = room.shares.iter_mut().rev().filter(|free| **free == WHOLE);
            untouched.take((homeless as usize).div_ceil(WHOLE.into())).for_each(|free| *free = 0);
        }
        room
    }
}

/// What was last derived from an account.
#[derive(Debug, Default)]
pub struct Standing {
    /// What is free, or `None` if the node takes nothing new.
    pub offer: Option<Room>,
    /// The node takes only work that ends by then.
    pub closes: Time,
    pub overdraft: Resources,
    /// As the shares count it.
    pub outside: Resources,
    /// The same: its drain's deadline, with the room that then goes.
    pub closing: Option<(Time, Resources)>,
    pub idle_since: Option<Time>,
    pub suspect_gpus: Devices,
    /// The groups that are in use through a process on their GPUs.
    pub gpu_users: SmallVec<[GroupId; 2]>,
}

#[derive(Debug, Default)]
pub struct Ledger {
    accounts: Vec<(Account, Standing)>,
    touched: NodeSet,
}

impl Ledger {
    pub fn account(&self, slot: Slot) -> &Account {
        &self.accounts[slot as usize].0
    }

    pub fn touch(&mut self, slot: Slot) -> &mut Account {
        self.accounts.resize_with(self.accounts.len().max(slot as usize + 1), Default::default);
        self.touched.insert(slot);
        &mut self.accounts[slot as usize].0
    }

    pub fn standing(&self, slot: Slot) -> &Standing {
        &self.accounts[slot as usize].1
    }

    pub fn standing_mut(&mut self, slot: Slot) -> &mut Standing {
        &mut self.accounts[slot as usize].1
    }

    pub fn take_touched(&mut self) -> NodeSet {
        std::mem::take(&mut self.touched)
    }

    pub fn close(&mut self, slot: Slot) {
        self.accounts[slot as usize] = Default::default();
        self.touched.remove(slot);
    }
}
