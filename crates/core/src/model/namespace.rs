//! The limits of a namespace, and changes to them.

use std::time::Duration;

use crate::{Amount, Invalid, Name, ONE, Resource, Total, limits, model::resources::parse_list};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Namespace {
    pub name: Name,
    pub quota: Quota,
    /// What it can always get back.
    pub guarantee: Quota,
    /// Its part of the cluster beside the others', when they wait too. Above 0.
    pub weight: Amount,
    /// Its groups run this long before they can be evicted.
    pub min_runtime: Duration,
    pub max_priority: Option<i32>,
}

impl Namespace {
    /// Without limits.
    pub fn new(name: Name) -> Self {
        let (quota, guarantee) = (Quota::default(), Quota::default());
        Self { name, quota, guarantee, weight: Amount::whole(1), min_runtime: Duration::ZERO, max_priority: None }
    }

    /// With what `update` names changed, and the rest as it is.
    pub fn updated(self, update: NamespaceUpdate) -> Result<Self, Invalid> {
        let NamespaceUpdate { quota, guarantee, weight, min_runtime, max_priority } = update;
        let updated = Self {
            name: self.name,
            quota: self.quota.updated(quota).map_err(|invalid| invalid.under("quota"))?,
            guarantee: self.guarantee.updated(guarantee).map_err(|invalid| invalid.under("guarantee"))?,
            weight: weight.unwrap_or(self.weight),
            min_runtime: min_runtime.unwrap_or(self.min_runtime),
            max_priority: max_priority.unwrap_or(self.max_priority),
        };
        updated.checked()
    }

    /// Refuses limits that contradict each other. A guarantee of nothing is none.
    pub fn checked(mut self) -> Result<Self, Invalid> {
        self.guarantee.0.retain(|(_, amount)| *amount > Total::ZERO);
        for (resource, guaranteed) in &self.guarantee.0 {
            if let Some(quota) = self.quota.get(resource).filter(|quota| quota < guaranteed) {
                let (guaranteed, quota) = (resource.quantity(*guaranteed), resource.figure(quota));
                let problem = format!("a guarantee of {guaranteed} is above the namespace's quota of {quota}");
                return Err(Invalid::new(problem).under(resource).under("guarantee"));
            }
        }
        Ok(self)
    }

    /// To the nearest ten-thousandth.
    pub fn checked_weight(weight: f64) -> Result<Amount, Invalid> {
        const MOST: f64 = 1e9;
        if !(0.0001..=MOST).contains(&weight) {
            return Err(Invalid::new(format!(
                "`{weight}` is out of range; a weight is above 0, from 0.0001 to {MOST}"
            )));
        }
        Ok(Amount((weight * ONE as f64).round() as i64))
    }
}

/// The default changes nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NamespaceUpdate {
    pub quota: QuotaUpdate,
    pub guarantee: QuotaUpdate,
    pub weight: Option<Amount>,
    pub min_runtime: Option<Duration>,
    pub max_priority: Option<Option<i32>>,
}

/// The most that may be reserved of some resources. Zero allows none; a resource that is left out has no limit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Quota(pub Vec<(Resource, Total)>);

impl Quota {
    pub fn parse(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self, Invalid> {
        parse_list(pairs, Total::parse).map(|list| Self(list.into_vec()))
    }

    pub fn get(&self, resource: &Resource) -> Option<Total> {
        self.0.iter().find(|(other, _)| other == resource).map(|(_, amount)| *amount)
    }

    fn updated(mut self, QuotaUpdate { clear, amounts }: QuotaUpdate) -> Result<Self, Invalid> {
        self.0.retain(|(resource, _)| !clear && amounts.iter().all(|(named, _)| named != resource));
        self.0.extend(amounts.into_iter().filter_map(|(resource, amount)| Some((resource, amount?))));
        self.0.sort_by(|a, b| a.0.cmp(&b.0));
        if self.0.len() > limits::RESOURCES_PER_LIST {
            return Err(Invalid::new(format!("the resources pass the limit of {}", limits::RESOURCES_PER_LIST)));
        }
        Ok(self)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct QuotaUpdate {
    /// Whether the resources that `amounts` does not name are dropped.
    pub clear: bool,
    /// `None` drops the resource.
    pub amounts: Vec<(Resource, Option<Total>)>,
}

impl QuotaUpdate {
    /// Each amount may be `none`.
    pub fn parse(
        clear: bool,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, Invalid> {
        let amounts = parse_list(pairs, |text, resource| match text.trim().eq_ignore_ascii_case("none") {
            true => Ok(None),
            false => Total::parse(text, resource).map(Some),
        });
        Ok(Self { clear, amounts: amounts?.into_vec() })
    }
}
