//! Cuts down the parts of an overview that users fill, so that none can make it too large for others to read.

use std::sync::Arc;

use itertools::Itertools;
use stook_core::{Bundles, DemandView, Footprint, Group, GroupSpec};

use crate::limits::BYTES_PER_WEIGHT;

/// The footprint of the bundles that a group may have to be shown whole in the status.
const GROUP_BYTES: usize = 256 << 10;

/// What `demands` did.
pub struct Abridged {
    pub left_out: u32,
    pub weight: usize,
}

/// Leaves out the largest, and of equal ones the last, until the footprint of the rest is within `bytes`.
pub fn demands(demands: &mut Vec<DemandView>, bytes: usize) -> Abridged {
    let size = |demand: &DemandView| {
        demand.layout.footprint() + demand.bundles.iter().map(|run| run.shape.footprint()).sum::<usize>()
    };
    let (mut kept, mut total) = (vec![false; demands.len()], 0);
    for (size, position) in demands.iter().map(size).zip(0..).sorted_unstable() {
        if total + size > bytes {
            break;
        }
        (kept[position], total) = (true, total + size);
    }
    let (count, mut kept) = (demands.len(), kept.into_iter());
    demands.retain(|_| kept.next() == Some(true));
    Abridged { left_out: (count - demands.len()) as u32, weight: total / BYTES_PER_WEIGHT }
}

/// Drops the bundles of a very large spec. Returns the weight that is left.
pub fn summary(group: &mut Arc<Group>) -> usize {
    if group.spec.bundles.footprint() > GROUP_BYTES {
        let spec = GroupSpec { bundles: Bundles::default(), ..GroupSpec::clone(&group.spec) };
        Arc::make_mut(group).spec = spec.into();
    }
    group.spec.footprint() / BYTES_PER_WEIGHT
}
