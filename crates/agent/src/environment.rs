//! The variables that tell a program about its lease.

use std::env;

use stook_client::v1::Lease;

use crate::machine;

/// AMD's runtime obeys these before `CUDA_VISIBLE_DEVICES`. It applies `ROCR_VISIBLE_DEVICES` first, and numbers what is
/// left, so that one is left alone.
const AMD_LISTS: [&str; 2] = ["HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];
/// The list of devices from before the first lease, so that a lease within a lease does not take the outer one's for it.
const LIST_BEFORE_LEASES: &str = "STOOK_NODE_DEVICES";

type AskDriver = fn() -> Option<Vec<(String, Option<u32>)>>;

/// What to set for work under `lease`, which starts from this process. `None` means that the variable must not be set.
///
/// For a lease with GPUs it asks the driver, and blocks for a few seconds at most.
pub fn environment(lease: &Lease) -> Vec<(&'static str, Option<String>)> {
    variables(lease, machine::ordinals)
}

/// The same for work that the node's agent starts, whose view of the driver is in the lease already.
pub(crate) fn agents_environment(lease: &Lease) -> Vec<(&'static str, Option<String>)> {
    variables(lease, || None)
}

fn variables(lease: &Lease, ask_driver: AskDriver) -> Vec<(&'static str, Option<String>)> {
    let read = |name: &str| env::var_os(name).map(|value| value.to_string_lossy().into_owned());
    let inherited = read(LIST_BEFORE_LEASES).or_else(|| device_list(read)).unwrap_or_default();
    let has_uuids = lease.gpu_ids.iter().all(|id| id.parse::<u32>().is_err());
    let devices =
        if has_uuids { detected_devices(lease, ask_driver) } else { counted_devices(lease, &inherited) }.join(",");

    let bundle = lease.bundle.as_ref();
    let mut variables = vec![
        ("CUDA_VISIBLE_DEVICES", Some(devices.clone())),
        ("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID".into())),
        ("STOOK_GPU_UUIDS", has_uuids.then(|| lease.gpu_ids.join(","))),
        (LIST_BEFORE_LEASES, Some(inherited)),
        ("STOOK_LEASE_ID", Some(lease.id.clone())),
        ("STOOK_RANK", bundle.map(|bundle| bundle.index.to_string())),
        ("STOOK_WORLD_SIZE", bundle.map(|bundle| bundle.world_size.to_string())),
        ("STOOK_MASTER_ADDR", bundle.map(|bundle| bundle.master_address.clone())),
        ("STOOK_GROUP_ID", bundle.map(|bundle| bundle.group_id.clone())),
    ];
    variables.extend(AMD_LISTS.map(|name| (name, read(name).map(|_| devices.clone()))));
    variables
}

/// Numbers, since common programs reject UUIDs. This process may see other devices than the agent does, as in a
/// container, so its own view of the driver goes first.
fn detected_devices(lease: &Lease, ask_driver: AskDriver) -> Vec<String> {
    let ordinals = match if lease.gpus.is_empty() { None } else { ask_driver() } {
        Some(here) => lease.gpu_ids.iter().map(|id| here.iter().find(|(uuid, _)| uuid == id)?.1).collect(),
        None => Some(lease.gpu_ordinals.clone()).filter(|ordinals| !ordinals.is_empty()),
    };
    ordinals.map_or_else(|| lease.gpu_ids.clone(), |ordinals| ordinals.iter().map(u32::to_string).collect())
}

/// The node's devices are those that its agent was given or else, if it has room for them all, those of the `inherited`
/// list.
fn counted_devices(lease: &Lease, inherited: &str) -> Vec<String> {
    if !lease.gpu_ordinals.is_empty() {
        return lease.gpu_ordinals.iter().map(u32::to_string).collect();
    }
    let list: Vec<&str> = entries(inherited).collect();
    let listed = |device: &u32| list.get(*device as usize).filter(|_| list.len() >= lease.node_gpu_count as usize);
    let name = |(device, id): (&u32, &String)| listed(device).map_or_else(|| id.clone(), |entry| (*entry).into());
    lease.gpus.iter().zip(&lease.gpu_ids).map(name).collect()
}

/// The list that says which GPUs a process may use, whoever made them.
pub(crate) fn device_list(read: impl Fn(&str) -> Option<String>) -> Option<String> {
    AMD_LISTS.into_iter().filter_map(&read).find(|list| !list.is_empty()).or_else(|| read("CUDA_VISIBLE_DEVICES"))
}

/// As in CUDA, the first entry that is neither a number nor a UUID, or that is a repeat, ends the list.
pub(crate) fn entries(list: &str) -> impl Iterator<Item = &str> {
    let mut seen = std::collections::HashSet::new();
    let names_a_device =
        |entry: &str| entry.parse::<u32>().is_ok() || entry.starts_with("GPU-") || entry.starts_with("MIG-");
    list.split(',').map(str::trim).take_while(move |entry| names_a_device(entry) && seen.insert(*entry))
}
