//! A change to a group that exists.

use std::time::Duration;

use crate::{GroupSpec, Invalid, Labels, Name};

/// What is not given stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GroupUpdate {
    pub priority: Option<i32>,
    /// Of the last run of equal bundles.
    pub count: Option<u32>,
    /// `Some(None)` lifts the limit.
    pub max_runtime: Option<Option<Duration>>,
    pub labels: Labels,
    pub remove_labels: Vec<Name>,
}

impl GroupUpdate {
    /// The priority is no part of the result, as a spec keeps the one that was first asked for.
    pub fn applied_to(&self, spec: &GroupSpec) -> Result<GroupSpec, Invalid> {
        let mut spec = spec.clone();
        if let Some(count) = self.count {
            if spec.job.is_some() {
                return Err(Invalid::new("a job has a fixed number of ranks; submit another").under("count"));
            }
            spec.bundles.recount_last(count)?;
        }
        spec.max_runtime = self.max_runtime.unwrap_or(spec.max_runtime);
        let stays = |key: &Name| self.labels.get(key).is_none() && !self.remove_labels.contains(key);
        let labels = spec.labels.iter().filter(|(key, _)| stays(key)).chain(self.labels.iter());
        spec.labels = Labels::parse(labels).map_err(|invalid| invalid.under("labels"))?;
        // A stored group may have a name that a new one could not.
        let name = std::mem::take(&mut spec.name);
        spec.validate()?;
        Ok(GroupSpec { name, ..spec })
    }
}

impl GroupSpec {
    /// Whether updates could have made `later` of it.
    pub(crate) fn could_become(&self, later: &Self) -> bool {
        let (bundles, labels) = (later.bundles.clone(), later.labels.clone());
        self.bundles.runs().map(|(shape, _)| shape).eq(bundles.runs().map(|(shape, _)| shape))
            && *later == Self { bundles, labels, max_runtime: later.max_runtime, ..self.clone() }
    }
}
