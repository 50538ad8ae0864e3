//! Where a pod's volumes let it run, and which volumes its unbound claims get there.

use hashbrown::HashSet;
use itertools::Itertools;
use stook_core::Name;

use super::{Cause, Fence, Scope};
use crate::{
    cluster::{Choice, Cluster},
    objects::{Claim, Key, Node, Pod, StorageClass, Volume},
};

/// An old volume has these labels in place of an affinity. `__` parts several values.
const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"];

/// A claim that is bound only once its pod has a node.
struct Late<'a> {
    key: Key,
    class: &'a StorageClass,
    /// The node that has been chosen already.
    node: Option<&'a Name>,
    /// The smallest first.
    volumes: Vec<(&'a Name, &'a Volume)>,
}

impl Cluster {
    pub(super) fn volume_fences(&self, pod: &Pod, scope: Scope<'_>) -> Vec<Fence> {
        let mut fences = Vec::new();
        if pod.needs.claims.is_empty() {
            return fences;
        }
        let claims = pod.needs.claims.iter().filter_map(|name| self.storage.claims.get(&pod.key.beside(name)));
        for volume in claims.filter_map(|claim| self.storage.volumes.get(&claim.volume)) {
            fences.extend(volume.affinity.iter().flat_map(|terms| self.term_fences(Cause::Volume, scope, terms)));
            for (label, zones) in ZONE_LABELS.iter().filter_map(|label| volume.labels.get_key_value(*label)) {
                let passes = |zone: Option<&Name>| zone.is_none_or(|zone| zones.split("__").any(|other| zone == other));
                fences.extend(self.fence_values(Cause::Volume, scope, label, passes));
            }
        }
        let late = self.late_claims(pod);
        if !late.is_empty() {
            fences.extend(self.fence_nodes(Cause::Volume, scope, |node| choose(&late, node).is_some()));
        }
        let own = self.attachments(pod).collect_vec();
        fences.extend(self.fence_nodes(Cause::AttachLimit, scope, |node| self.can_attach(&own, node)));
        fences
    }

    /// What the pod's unbound claims get on a node that its fences admit.
    pub fn choose_volumes(&self, pod: &Pod, node: &str) -> Vec<Choice> {
        self.node(node).and_then(|node| choose(&self.late_claims(pod), node)).unwrap_or_default()
    }

    pub(super) fn claim_obstacle(&self, pod: &Pod, name: &Name) -> Option<String> {
        let Some(claim) = self.storage.claims.get(&pod.key.beside(name)) else {
            return Some(format!("its claim `{name}` does not exist"));
        };
        let waits = self.storage.classes.get(&claim.wants.class).is_some_and(|class| class.waits);
        if claim.is_deleted {
            Some(format!("its claim `{name}` is being deleted"))
        } else if !(claim.is_bound || waits && claim.volume.is_empty()) {
            Some(format!("its claim `{name}` is not bound to a volume yet"))
        } else if claim.is_bound && !self.storage.volumes.contains_key(&claim.volume) {
            Some(format!("the volume `{}` of its claim `{name}` does not exist", claim.volume))
        } else {
            claim.wants.modes.iter().find(|mode| *mode == "ReadWriteOncePod")?;
            let neighbours = self.pods().filter(|entry| entry.pod.key.namespace == pod.key.namespace);
            let mut others = neighbours.filter(|entry| entry.host().is_some() && entry.pod.key != pod.key);
            let user = others.find(|entry| entry.pod.needs.claims.contains(name))?;
            Some(format!("its claim `{name}` is for one pod at a time, and `{}` has it", user.pod.key.name))
        }
    }

    pub fn unbound_claims<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = Key> + 'a {
        let keys = pod.needs.claims.iter().map(|name| pod.key.beside(name));
        keys.filter(|key| self.storage.claims.get(key).is_some_and(|claim| !claim.is_bound))
    }

    /// Whether one pod's choice of a volume can rule out a node for another.
    pub(super) fn vie_for_volumes(&self, pods: &[&Pod]) -> bool {
        let class = |claim: &Key| self.storage.classes.get(&self.storage.claims[claim].wants.class);
        let takes_existing = |pod: &&&Pod| {
            self.unbound_claims(pod).any(|claim| class(&claim).is_some_and(|any| any.provisioner.is_none()))
        };
        !pods.iter().flat_map(|pod| self.unbound_claims(pod)).all_unique()
            || pods.iter().filter(takes_existing).count() > 1
    }

    /// The largest first, so that a small one does not take the only volume that is large enough.
    fn late_claims(&self, pod: &Pod) -> Vec<Late<'_>> {
        let storage = &self.storage;
        let late = |key: Key| {
            let (claim, promised) = (&storage.claims[&key], storage.promised(&key));
            let is_own = |volume: &Volume| {
                volume.claim.as_ref().is_some_and(|(other, uid)| *other == key && (uid.is_empty() || *uid == claim.uid))
            };
            let reserved = storage
                .volumes
                .iter()
                .filter(|(name, volume)| is_own(volume) || promised.is_some_and(|(_, chosen)| chosen == Some(*name)));
            let mut volumes = reserved.collect_vec();
            let provisioned_on = promised.filter(|(_, volume)| volume.is_none()).map(|(node, _)| node);
            let node = claim.selected_node.as_ref().or(provisioned_on);
            if volumes.is_empty() && node.is_none() {
                volumes.extend(
                    storage.volumes.iter().filter(|(name, volume)| suits(claim, volume) && !storage.is_taken(name)),
                );
                volumes.sort_unstable_by_key(|(name, volume)| (volume.has.size, *name));
            }
            Some((
                claim.wants.size,
                Late { class: storage.classes.get(&claim.wants.class)?, key: key.clone(), node, volumes },
            ))
        };
        self.unbound_claims(pod).filter_map(late).sorted_by_key(|(size, _)| -size).map(|(_, late)| late).collect()
    }

    /// Each claim that a CSI driver attaches, with that driver.
    fn attachments<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a Name, Key)> {
        pod.needs.claims.iter().filter_map(|name| {
            let key = pod.key.beside(name);
            let claim = self.storage.claims.get(&key)?;
            let provisioner = || self.storage.classes.get(&claim.wants.class)?.provisioner.as_ref();
            Some((self.storage.volumes.get(&claim.volume).map(|volume| &volume.driver).or_else(provisioner)?, key))
        })
    }

    fn can_attach(&self, own: &[(&Name, Key)], node: &Node) -> bool {
        let limits = self.storage.attach_limits.get(&node.name).into_iter().flatten();
        limits.filter(|(driver, _)| own.iter().any(|(other, _)| other == driver)).all(|(driver, limit)| {
            let there = self.residents(&node.name).flat_map(|entry| self.attachments(&entry.pod));
            let there: HashSet<Key> = there.filter(|(other, _)| *other == driver).map(|(_, claim)| claim).collect();
            let new = own.iter().filter(|(other, claim)| *other == driver && !there.contains(claim)).count();
            new == 0 || there.len() + new <= *limit
        })
    }
}

fn suits(Claim { wants, selector, .. }: &Claim, volume: &Volume) -> bool {
    let has = &volume.has;
    volume.is_available
        && volume.claim.is_none()
        && (&has.class, has.is_block, &has.attributes_class) == (&wants.class, wants.is_block, &wants.attributes_class)
        && has.size >= wants.size
        && wants.modes.iter().all(|mode| has.modes.contains(mode))
        && selector.iter().all(|selector| selector.matches(&volume.labels))
}

fn choose(claims: &[Late<'_>], node: &Node) -> Option<Vec<Choice>> {
    let mut choices = Vec::<Choice>::new();
    for Late { key, class, node: chosen, volumes } in claims {
        let volume = volumes.iter().find(|(name, volume)| {
            volume.affinity.iter().all(|terms| terms.iter().any(|term| term.matches(&node.labels)))
                && choices.iter().all(|other| other.volume.as_ref() != Some(name))
        });
        let can_be_made = class.provisioner.is_some()
            && volumes.first().is_none_or(|(_, volume)| volume.claim.is_none())
            && chosen.is_none_or(|chosen| *chosen == node.name)
            && (class.topologies.is_empty() || class.topologies.iter().any(|term| term.matches(&node.labels)));
        if volume.is_none() && !can_be_made {
            return None;
        }
        choices.push(Choice { claim: key.clone(), volume: volume.map(|(name, _)| (*name).clone()) });
    }
    Some(choices)
}
