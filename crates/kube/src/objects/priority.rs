//! PriorityClasses. A pod carries its own priority, but a PodGroup only names a class.

use serde::Deserialize;
use stook_core::Name;

use super::Meta;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PriorityClass {
    pub value: i32,
    pub may_preempt: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RawPriorityClass {
    pub metadata: Meta,
    value: i32,
    preemption_policy: Name,
}

impl From<RawPriorityClass> for PriorityClass {
    fn from(raw: RawPriorityClass) -> Self {
        Self { value: raw.value, may_preempt: raw.preemption_policy != "Never" }
    }
}
