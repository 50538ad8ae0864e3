//! Claims and volumes, with the choices that stook has made for claims that are not bound yet.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use stook_core::Name;

use super::Seat;
use crate::objects::{Claim, Key, StorageClass, Volume};

#[derive(Default)]
pub struct Storage {
    pub claims: HashMap<Key, Claim>,
    pub volumes: HashMap<Name, Volume>,
    pub classes: HashMap<Name, StorageClass>,
    /// By node and driver.
    pub attach_limits: HashMap<Name, BTreeMap<Name, usize>>,
    /// Each claim's node and volume, and how many seats have chosen them.
    promised: HashMap<Key, (Name, Option<Name>, usize)>,
    taken: HashMap<Name, Key>,
}

/// How a claim gets its volume: an existing one, or else a new one on the pod's node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Choice {
    pub claim: Key,
    pub volume: Option<Name>,
}

impl Storage {
    pub(super) fn promise(&mut self, seat: &Seat, present: bool) {
        for Choice { claim, volume } in &seat.volumes {
            let (.., seats) = self.promised.entry_ref(claim).or_insert_with(|| (seat.node.clone(), volume.clone(), 0));
            *seats = if present { *seats + 1 } else { seats.saturating_sub(1) };
            if *seats == 0 {
                self.promised.remove(claim);
                volume.iter().for_each(|volume| _ = self.taken.remove(volume));
            } else {
                self.taken.extend(volume.clone().map(|volume| (volume, claim.clone())));
            }
        }
    }

    /// The node and volume that another pod has chosen for the claim.
    pub fn promised(&self, claim: &Key) -> Option<(&Name, Option<&Name>)> {
        self.promised.get(claim).map(|(node, volume, _)| (node, volume.as_ref()))
    }

    pub fn is_taken(&self, volume: &Name) -> bool {
        self.taken.contains_key(volume)
    }
}
