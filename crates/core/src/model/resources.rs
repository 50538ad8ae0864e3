//! Resource names, lists of amounts, and the order in which resources matter.

use std::{cmp::Ordering, fmt, str::FromStr};

use itertools::Itertools;
use smallvec::SmallVec;

use crate::{Amount, Invalid, Name, ONE, Total, checked_name, excerpt, limits};

/// Declared in the default order of priority.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Gpu,
    Custom(Name),
    ObjectStoreMemory,
    Memory,
    Cpu,
}

impl Resource {
    pub const BUILT_IN: [Self; 4] = [Self::Cpu, Self::Gpu, Self::Memory, Self::ObjectStoreMemory];

    pub fn parse(name: &str) -> Result<Self, Invalid> {
        match Self::BUILT_IN.into_iter().find(|known| known.name().eq_ignore_ascii_case(name)) {
            Some(known) => Ok(known),
            None => checked_name(name).map(Self::Custom),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Gpu => "GPU",
            Self::Custom(name) => name,
            Self::ObjectStoreMemory => "object_store_memory",
            Self::Memory => "memory",
            Self::Cpu => "CPU",
        }
    }

    pub fn is_bytes(&self) -> bool {
        matches!(self, Self::Memory | Self::ObjectStoreMemory)
    }

    /// An amount of this resource for a person: `1.5`, or `16GiB`.
    pub fn figure(&self, amount: impl Into<Total>) -> String {
        let amount = amount.into();
        let mut units = [(50, "PiB"), (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter();
        match units.find(|(shift, _)| amount.0 >> shift >= ONE.into()) {
            _ if !self.is_bytes() => amount.to_string(),
            Some((shift, unit)) => format!("{}{unit}", Total((amount.0 >> shift) / 100 * 100)),
            None => format!("{amount}B"),
        }
    }

    /// The same with the name: `1.5 CPU`.
    pub fn quantity(&self, amount: impl Into<Total>) -> String {
        format!("{} {self}", self.figure(amount))
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Positive amounts, sorted by resource.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources(SmallVec<[(Resource, Amount); 3]>);

/// Reads pairs of name and amount into a sorted list, zeros included.
pub(crate) fn parse_list<T>(
    pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    parse: impl Fn(&str, &Resource) -> Result<T, Invalid>,
) -> Result<SmallVec<[(Resource, T); 3]>, Invalid> {
    let mut list = SmallVec::<[(Resource, T); 3]>::new();
    for (name, text) in pairs {
        let place = |invalid: Invalid| invalid.under(excerpt(name.as_ref()));
        let resource = Resource::parse(name.as_ref()).map_err(place)?;
        let amount = parse(text.as_ref(), &resource).map_err(place)?;
        match list.binary_search_by(|(other, _)| other.cmp(&resource)) {
            Ok(_) => return Err(place(Invalid::new(format!("{resource} is given twice")))),
            Err(_) if list.len() == limits::RESOURCES_PER_LIST => {
                return Err(Invalid::new(format!("the resources pass the limit of {}", limits::RESOURCES_PER_LIST)));
            }
            Err(position) => list.insert(position, (resource, amount)),
        }
    }
    Ok(list)
}

impl Resources {
    /// Reads pairs of name and amount. Zeros are dropped, and GPUs above 1 must be whole.
    pub fn parse(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self, Invalid> {
        let mut list = parse_list(pairs, |text, resource| match Amount::parse(text, resource)? {
            gpus if *resource == Resource::Gpu && gpus.0 > ONE && gpus.0 % ONE != 0 => {
                Err(Invalid::new(format!("`{gpus}` must be a whole number of GPUs, or a fraction below 1")))
            }
            amount => Ok(amount),
        })?;
        list.retain(|(_, amount)| amount.0 > 0);
        Ok(Self(list))
    }

    pub fn get(&self, resource: &Resource) -> Amount {
        self.0.iter().find(|(other, _)| other == resource).map_or(Amount::ZERO, |(_, amount)| *amount)
    }

    pub fn gpu(&self) -> Amount {
        match self.0.first() {
            Some((Resource::Gpu, amount)) => *amount,
            _ => Amount::ZERO,
        }
    }

    /// Drops the resource if `amount` is not positive.
    pub fn set(&mut self, resource: &Resource, amount: Amount) {
        match (self.0.binary_search_by(|(other, _)| other.cmp(resource)), amount.0 > 0) {
            (Ok(position), true) => self.0[position].1 = amount,
            (Ok(position), false) => drop(self.0.remove(position)),
            (Err(position), true) => self.0.insert(position, (resource.clone(), amount)),
            (Err(_), false) => {}
        }
    }

    /// Adds `times` copies of `other`, or takes them away if negative. Sums saturate at both ends.
    pub fn add(&mut self, other: &Self, times: i64) {
        for (resource, amount) in other.iter() {
            self.set(resource, Amount(self.get(resource).0.saturating_add(amount.0.saturating_mul(times))));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Resource, Amount)> + Clone {
        self.0.iter().map(|(resource, amount)| (resource, *amount))
    }

    /// Every resource but GPU.
    pub fn scalars(&self) -> impl Iterator<Item = (&Resource, Amount)> + Clone {
        self.iter().skip(usize::from(self.gpu().0 > 0))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A later amount of a resource replaces an earlier one.
impl FromIterator<(Resource, Amount)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Resource, Amount)>>(pairs: I) -> Self {
        let mut resources = Self::default();
        pairs.into_iter().for_each(|(resource, amount)| resources.set(&resource, amount));
        resources
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amounts = self.iter().map(|(resource, amount)| format!("{resource}: {}", resource.figure(amount)));
        write!(f, "{{{}}}", amounts.format(", "))
    }
}

/// Which resources decide that one bundle is larger than another, as in `GPU,custom,memory,CPU`.
///
/// `custom` stands for the custom resources that are not named, and `memory` also for `object_store_memory` unless
/// that is named. What the list leaves out follows it in the default order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResourceOrder(Vec<Resource>);

impl ResourceOrder {
    fn rank(&self, resource: &Resource) -> usize {
        let position = |name: &str| self.0.iter().position(|listed| listed.name() == name);
        let family = || match resource {
            Resource::Custom(_) => position("custom"),
            Resource::ObjectStoreMemory => position("memory"),
            _ => None,
        };
        position(resource.name()).or_else(family).unwrap_or(self.0.len())
    }

    /// The resource of `resources` that matters most.
    pub fn leading<'a>(&self, resources: impl Iterator<Item = &'a Resource>) -> Option<&'a Resource> {
        resources.min_by_key(|resource| (self.rank(resource), *resource))
    }

    /// `Greater` if `a` has more of the first resource in which the two differ.
    pub fn compare(&self, a: &Resources, b: &Resources) -> Ordering {
        if self.0.is_empty() {
            // Lists are kept in the default order. The one that comes to a resource first is the only one to have it.
            let key = |(resource, amount)| (std::cmp::Reverse(resource), amount);
            return a.iter().map(key).cmp(b.iter().map(key));
        }
        let differing =
            a.iter().filter(|(r, amount)| b.get(r) != *amount).chain(b.iter().filter(|(r, _)| a.get(r).0 == 0));
        self.leading(differing.map(|(resource, _)| resource)).map_or(Ordering::Equal, |r| a.get(r).cmp(&b.get(r)))
    }
}

impl FromStr for ResourceOrder {
    type Err = Invalid;

    fn from_str(list: &str) -> Result<Self, Invalid> {
        let names = list.split(',').map(str::trim).map(|n| if n.eq_ignore_ascii_case("custom") { "custom" } else { n });
        let order: Vec<_> = names.map(Resource::parse).try_collect()?;
        match order.iter().duplicates().next() {
            Some(twice) => Err(Invalid::new(format!("{twice} is given twice"))),
            None => Ok(Self(order)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(name: &str) -> Resources {
        Resources::parse([(name, "1")]).unwrap()
    }

    fn largest_first(order: &ResourceOrder) -> String {
        let names = ["cpu", "rdma", "memory", "GPU", "object_store_memory", "fpga"];
        names.into_iter().sorted_by(|a, b| order.compare(&one(b), &one(a))).join(" ")
    }

    #[test]
    fn bundles_compare_by_resource_priority() {
        assert_eq!(largest_first(&ResourceOrder::default()), "GPU fpga rdma object_store_memory memory cpu");
        assert_eq!(largest_first(&"cpu,rdma,Memory".parse().unwrap()), "cpu rdma object_store_memory memory GPU fpga");
    }

    #[test]
    fn a_resource_counts_once_in_any_spelling() {
        let problem = Resources::parse([("CPU", "0"), ("cpu", "2")]).unwrap_err().to_string();
        assert_eq!(problem, "cpu: CPU is given twice");
        assert_eq!(Resources::parse([("Rdma", "1"), ("rdma", "2")]).unwrap().to_string(), "{Rdma: 1, rdma: 2}");
    }
}
