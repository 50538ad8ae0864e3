//! Groups and leases.

use stook_api::v1;
pub use stook_core::GroupRef;
use stook_core::{
    Bundles, GroupId, GroupName, GroupUpdate, Invalid, Labels, LeaseId, LeaseRequest, Name, Resources, Selector, Shape,
    checked_name, excerpt,
};

use super::{Field, duration, each, namespace_name, optional_text, text};

/// Reads a field named `bundles`. A run of equal neighbours is parsed once.
pub fn bundles(wire: &[v1::Bundle]) -> Result<Bundles, Invalid> {
    let (mut bundles, mut index) = (Bundles::default(), 0);
    for run in wire.chunk_by(|a, b| a == b) {
        let count = run[0].count.unwrap_or(1).saturating_mul(run.len().try_into().unwrap_or(u32::MAX));
        shape(&run[0]).and_then(|shape| bundles.push(shape, count)).item("bundles", index)?;
        index += run.len();
    }
    Ok(bundles)
}

pub fn shape(wire: &v1::Bundle) -> Result<Shape, Invalid> {
    Shape::new(
        Resources::parse(&wire.resources).field("resources")?,
        Selector::parse(&wire.selector).field("selector")?,
    )?
    .with_ray_resources_as_rules()
    .field("resources")
}

pub fn group_ref(wire: &v1::GroupRef) -> Result<GroupRef, Invalid> {
    match (wire.id.as_str(), wire.name.as_str()) {
        ("", "") => Err(Invalid::new("give an id or a name")),
        ("", name) => GroupRef::parse(name, optional_text(&wire.namespace).field("namespace")?).field("name"),
        (id, _) => group_id(id).map(GroupRef::Id).field("id"),
    }
}

pub fn group_update(wire: &v1::UpdateGroupRequest) -> Result<GroupUpdate, Invalid> {
    let v1::UpdateGroupRequest { group: _, priority, count, max_runtime, clear_max_runtime, labels, remove_labels } =
        wire;
    let max_runtime = match (duration(max_runtime).field("max_runtime")?, *clear_max_runtime) {
        (Some(_), true) => return Err(Invalid::new("is both set and cleared").under("max_runtime")),
        (limit, clear) => (clear || limit.is_some()).then_some(limit),
    };
    if remove_labels.len() > stook_core::limits::LABELS_PER_GROUP {
        return Err(Invalid::new("there are more than a group can have").under("remove_labels"));
    }
    if let Some(key) = remove_labels.iter().find(|key| labels.contains_key(*key)) {
        return Err(Invalid::new(format!("`{}` is both set and removed", excerpt(key))).under("labels"));
    }
    Ok(GroupUpdate {
        priority: *priority,
        count: *count,
        max_runtime,
        labels: Labels::parse(labels).field("labels")?,
        remove_labels: each("remove_labels", remove_labels, |key| checked_name(key))?,
    })
}

pub fn group_id(id: &str) -> Result<GroupId, Invalid> {
    id.parse().map_err(|()| Invalid::new(format!("`{}` is not a group's id, such as pg-17", excerpt(id))))
}

/// The text that an answer of the API gives for a group. An empty namespace is the default.
pub fn group_name(id: &str, namespace: &str, name: &str) -> Result<GroupName, Invalid> {
    Ok(GroupName { id: group_id(id)?, namespace: namespace_name(namespace)?, name: name.into() })
}

pub fn lease_id(id: &str) -> Result<LeaseId, Invalid> {
    id.parse().map_err(|()| Invalid::new(format!("`{}` is not a lease's id, such as lease-17", excerpt(id))))
}

/// Leaves `group` empty, as only the scheduler can look one up.
pub fn lease_request(wire: &v1::AcquireLeaseRequest) -> Result<LeaseRequest, Invalid> {
    let resources = Resources::parse(&wire.resources).field("resources")?;
    if wire.group.is_none() {
        for (field, given) in [("bundle", wire.bundle), ("generation", wire.generation)] {
            if given.is_some() {
                return Err(Invalid::new("needs a `group`").under(field));
            }
        }
    }
    // Zeros alone must not pass for "the whole bundle".
    if resources.is_empty() && (wire.group.is_none() || !wire.resources.is_empty()) {
        return Err(Invalid::new("the lease asks for nothing; give at least one resource above 0").under("resources"));
    }
    Ok(LeaseRequest {
        node: checked_name(&wire.node).field("node")?,
        namespace: namespace_name(&wire.namespace).field("namespace")?,
        owner: Name::new(),
        group: None,
        bundle: wire.bundle,
        generation: wire.generation,
        resources,
        request_id: request_id(&wire.request_id)?,
    })
}

/// Reads a field named `request_id`.
pub fn request_id(id: &str) -> Result<Name, Invalid> {
    text(id).field("request_id")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{parse::group_spec, show};

    fn bundle(resource: &str, amount: &str, count: Option<u32>) -> v1::Bundle {
        v1::Bundle { resources: [(resource.into(), amount.into())].into(), count, ..Default::default() }
    }

    fn spec(bundles: Vec<v1::Bundle>) -> v1::GroupSpec {
        v1::GroupSpec { bundles, ..Default::default() }
    }

    #[test]
    fn a_fault_names_its_field() {
        let cpu = || bundle("CPU", "1", None);
        let timeout = Some(stook_api::Duration { seconds: -5, nanos: 0 });
        for (wire, field, problem) in [
            (spec(vec![cpu(), cpu(), bundle("GPU", "1.5", None)]), "bundles[2].resources.GPU", "1.5"),
            (spec(vec![cpu(), bundle("CPU", "1", Some(0))]), "bundles[1].count", "0"),
            (spec(vec![bundle("CPU", "1", Some(u32::MAX)); 2]), "bundles[0]", "100000"),
            (spec(vec![]), "bundles", "at least one"),
            (v1::GroupSpec { strategy: 9, ..spec(vec![cpu()]) }, "strategy", "9"),
            (v1::GroupSpec { timeout, ..spec(vec![cpu()]) }, "timeout", "-5s"),
            (v1::GroupSpec { prefer_within: vec![String::new()], ..spec(vec![cpu()]) }, "prefer_within[0]", "empty"),
        ] {
            let invalid = group_spec(&wire).unwrap_err();
            assert_eq!(invalid.field, field);
            assert!(invalid.problem.contains(problem), "{invalid}");
        }
    }

    #[test]
    fn a_spec_is_shown_in_canonical_form_and_reads_back() {
        let mut wire =
            spec(vec![bundle("cpu", "500m", None), bundle("CPU", "0.5", Some(3)), bundle("memory", "1KiB", None)]);
        wire.bundles[2].selector.insert("zone".into(), "!in(a,b)".into());
        let parsed = group_spec(&wire).unwrap();
        let shown = show::group_spec(&parsed);
        assert_eq!(shown.bundles[0], bundle("CPU", "0.5", Some(4)));
        assert_eq!(shown.bundles[1].resources["memory"], "1024");
        assert_eq!(group_spec(&shown), Ok(parsed));
    }
}
