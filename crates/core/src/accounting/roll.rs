//! The payers of one day. Users choose their names, so past a limit detail gives way to `OTHER`. No use is ever lost.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use crate::{Footprint, Labels, Name, OTHER, Payer, limits};

/// So many bytes of labels count as one payer more.
const BYTES_PER_PAYER: usize = 512;

#[derive(Debug, Default)]
pub struct Roll {
    /// Each with the id of its open charge.
    payers: HashMap<Arc<Payer>, u64>,
    /// By namespace and label.
    values: HashMap<(Name, Name), HashSet<Name>>,
    /// The weight of the payers with labels, in all and by namespace.
    labelled: usize,
    labelled_in: HashMap<Name, usize>,
}

fn weight(labels: &Labels) -> usize {
    1 + labels.footprint() / BYTES_PER_PAYER
}

impl Roll {
    /// The id under which `payer` is charged, or else the payer to enter for it.
    pub fn find(&self, mut payer: Payer) -> Result<u64, Payer> {
        let steps = [Self::blur_values, Self::blur_labels, Self::blur_owner, Self::blur_namespace];
        let mut steps = steps.into_iter();
        loop {
            if let Some(id) = self.payers.get(&payer) {
                return Ok(*id);
            }
            if !steps.any(|blur| blur(self, &mut payer)) {
                return Err(payer);
            }
        }
    }

    pub fn enter(&mut self, payer: Arc<Payer>, id: u64) {
        for (key, value) in payer.labels.iter() {
            self.values.entry((payer.namespace.clone(), key.clone())).or_default().insert(value.clone());
        }
        if payer.labels != Labels::default() {
            self.labelled += weight(&payer.labels);
            *self.labelled_in.entry(payer.namespace.clone()).or_default() += weight(&payer.labels);
        }
        self.payers.insert(payer, id);
    }

    /// A label that differs for each group, such as a run's id, does not crowd out the others.
    fn blur_values(&self, payer: &mut Payer) -> bool {
        let is_surplus = |(key, value): &(&Name, &Name)| {
            let known = self.values.get(&(payer.namespace.clone(), Name::clone(key)));
            known.is_some_and(|known| known.len() >= limits::USAGE_LABEL_VALUES && !known.contains(*value))
        };
        let surplus: Vec<Name> = payer.labels.iter().filter(is_surplus).map(|(key, _)| key.clone()).collect();
        for key in &surplus {
            payer.labels = std::mem::take(&mut payer.labels).with(key.clone(), OTHER);
        }
        !surplus.is_empty()
    }

    fn blur_labels(&self, payer: &mut Payer) -> bool {
        let weight = weight(&payer.labels);
        let own = || self.labelled_in.get(&payer.namespace).unwrap_or(&0) + weight;
        let blurs = payer.labels != Labels::default()
            && !limits::within_share(self.labelled + weight, own, limits::USAGE_LABELLED_PAYERS);
        if blurs {
            payer.labels = Labels::default().with(OTHER, OTHER);
        }
        blurs
    }

    fn blur_owner(&self, payer: &mut Payer) -> bool {
        let blurs = self.payers.len() >= limits::USAGE_PAYERS;
        if blurs {
            payer.owner = OTHER;
        }
        blurs
    }

    fn blur_namespace(&self, payer: &mut Payer) -> bool {
        let blurs = self.payers.len() >= limits::USAGE_PAYERS + limits::NAMESPACES;
        if blurs {
            *payer = Payer {
                namespace: OTHER,
                owner: OTHER,
                labels: Labels::default().with(OTHER, OTHER),
                gpu_model: OTHER,
            };
        }
        blurs
    }
}
