//! PodDisruptionBudgets.

use serde::Deserialize;

use super::{Document, LabelSelector};

#[derive(Debug, PartialEq, Eq)]
pub struct Budget {
    pub selector: Option<LabelSelector>,
    /// How many of the pods that it selects may be evicted now.
    pub allowed: usize,
}

pub(super) type RawBudget = Document<Spec, Status>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    selector: Option<LabelSelector>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    observed_generation: i64,
    disruptions_allowed: i64,
}

impl From<RawBudget> for Budget {
    fn from(Document { metadata, spec, status }: RawBudget) -> Self {
        let is_current = status.observed_generation >= metadata.generation;
        Self {
            selector: spec.selector,
            allowed: if is_current { status.disruptions_allowed.max(0) as usize } else { 0 },
        }
    }
}
