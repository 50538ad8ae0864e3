//! How groups are named: ids, the text that stook prints for a group, and the one reading of such text.

use std::{fmt, str::FromStr};

use crate::{DEFAULT_NAMESPACE, Invalid, Name, checked_name, excerpt};

/// Rises with each group, so it is also the order of arrival. Shown as `pg-17`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub u64);

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pg-{}", self.0)
    }
}

impl FromStr for GroupId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        parse_id("pg-", text).map(Self).ok_or(())
    }
}

pub(super) fn parse_id(prefix: &str, text: &str) -> Option<u64> {
    text.strip_prefix(prefix).filter(|digits| !digits.starts_with('+'))?.parse().ok()
}

/// Refuses a name that would be read as something else. Groups stored before this rule may have one.
pub fn check_group_name(name: &str) -> Result<(), Invalid> {
    let rule = if name.contains('/') {
        "holds a `/`, which stands between a namespace and a name"
    } else if name.parse::<GroupId>().is_ok() {
        "looks like a group's id"
    } else {
        return Ok(());
    };
    Err(Invalid::new(format!("`{}` {rule}; choose another name", excerpt(name))))
}

/// What a message needs to mention a group. It prints as text that `GroupRef::parse` leads back to the group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupName {
    pub id: GroupId,
    pub namespace: Name,
    pub name: Name,
}

impl fmt::Display for GroupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.is_empty() || check_group_name(&self.name).is_err() {
            self.id.fmt(f)
        } else {
            write_name(f, &self.namespace, &self.name)
        }
    }
}

fn write_name(f: &mut fmt::Formatter<'_>, namespace: &str, name: &str) -> fmt::Result {
    if namespace == DEFAULT_NAMESPACE { f.write_str(name) } else { write!(f, "{namespace}/{name}") }
}

/// How a person or a request picks out a group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum GroupRef {
    Id(GroupId),
    Name { namespace: Option<Name>, name: Name },
}

impl GroupRef {
    /// Reads an id, `NAMESPACE/NAME`, or a `NAME` in `namespace`, which the first two ignore.
    pub fn parse(text: &str, namespace: Option<Name>) -> Result<Self, Invalid> {
        if let Ok(id) = text.parse() {
            return Ok(Self::Id(id));
        }
        // A namespace may hold a `/`, and a name may not.
        match text.rsplit_once('/') {
            None => Ok(Self::Name { namespace, name: checked_name(text)? }),
            Some(("", _) | (_, "")) => {
                Err(Invalid::new(format!("`{}` is not an id, a name or NAMESPACE/NAME", excerpt(text))))
            }
            Some((namespace, name)) => {
                Ok(Self::Name { namespace: Some(checked_name(namespace)?), name: checked_name(name)? })
            }
        }
    }

    /// Gives a name without a namespace this one.
    #[must_use]
    pub fn or_in(mut self, default: impl FnOnce() -> Name) -> Self {
        if let Self::Name { namespace, .. } = &mut self {
            namespace.get_or_insert_with(default);
        }
        self
    }

    pub fn namespace(&self) -> Option<&Name> {
        match self {
            Self::Id(_) => None,
            Self::Name { namespace, .. } => namespace.as_ref(),
        }
    }

    /// For searches: a name without a namespace matches in every one.
    pub fn matches(&self, group: &GroupName) -> bool {
        match self {
            Self::Id(id) => *id == group.id,
            Self::Name { namespace, name } => {
                *name == group.name && namespace.as_ref().is_none_or(|namespace| *namespace == group.namespace)
            }
        }
    }
}

impl fmt::Display for GroupRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Name { namespace, name } => write_name(f, namespace.as_ref().unwrap_or(&DEFAULT_NAMESPACE), name),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_group_is_found_by_what_is_printed_for_it(
            namespace in "default|(a|/|pg-2){1,3}",
            name in "(a|/|pg-|2|\\+){0,3}",
        ) {
            let group = GroupName { id: GroupId(7), namespace: namespace.into(), name: name.into() };
            let read = GroupRef::parse(&group.to_string(), Some(DEFAULT_NAMESPACE)).unwrap();
            prop_assert!(read.matches(&group));
        }
    }
}
