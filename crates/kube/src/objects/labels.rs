//! Kubernetes' selectors over labels.

use serde::Deserialize;
use stook_core::{Labels, NODE_LABEL, Name};

use super::Map;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    /// It matches nothing.
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
    pub values: Vec<Name>,
}

impl Requirement {
    pub fn equal(key: Name, value: Name) -> Self {
        Self { key, operator: Operator::In, values: vec![value] }
    }

    pub fn matches(&self, value: Option<&Name>) -> bool {
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => value.is_none_or(|value| !self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
            Operator::Unknown => false,
        }
    }
}

/// The empty one matches everything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "RawSelector")]
pub struct LabelSelector(pub Vec<Requirement>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSelector {
    match_labels: Map,
    match_expressions: Vec<Requirement>,
}

impl From<RawSelector> for LabelSelector {
    fn from(raw: RawSelector) -> Self {
        let equal = raw.match_labels.into_iter().map(|(key, value)| Requirement::equal(key, value));
        Self(equal.chain(raw.match_expressions).collect())
    }
}

impl LabelSelector {
    pub fn matches(&self, labels: &Map) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels.get(&requirement.key)))
    }
}

/// One of the alternatives of a node affinity. The empty one matches no node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "RawTerm")]
pub struct NodeTerm(pub Vec<Requirement>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawTerm {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

impl From<RawTerm> for NodeTerm {
    fn from(raw: RawTerm) -> Self {
        // The only field that can be named is the node's name.
        let fields = raw.match_fields.into_iter().map(|field| Requirement { key: NODE_LABEL, ..field });
        Self(raw.match_expressions.into_iter().chain(fields).collect())
    }
}

impl NodeTerm {
    pub fn matches(&self, labels: &Labels) -> bool {
        !self.0.is_empty() && self.0.iter().all(|requirement| requirement.matches(labels.get(&requirement.key)))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NodeTerms {
    pub node_selector_terms: Option<Vec<NodeTerm>>,
}
