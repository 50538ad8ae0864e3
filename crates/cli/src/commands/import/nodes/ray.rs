//! `ray list nodes` in each of its formats, and the JSON of `ray.nodes()`.

use itertools::Itertools;
use serde_json::{Map, Value};
use stook_core::{ONE, Resource, Total};

use super::{Draft, Listing};
use crate::commands::import::document::{members, take, text};

/// How many nodes `ray list nodes` gives by default.
const DEFAULT_LIMIT: usize = 100;

pub fn from_json(entries: Vec<Value>) -> Listing {
    let is_cut = entries.len() == DEFAULT_LIMIT && entries[0]["node_id"].is_string();
    let (mut drafts, ids): (Vec<_>, Vec<_>) = entries.into_iter().map(node).unzip();
    // A machine can run several nodes, and a restarted node is listed again.
    let sharing = drafts.iter().map(|draft| draft.node.name.clone()).counts();
    for (Draft { node, .. }, id) in drafts.iter_mut().zip(ids) {
        if sharing[&node.name] > 1 && !node.name.is_empty() {
            node.name = format!("{}-{id:.8}", node.name);
        }
    }
    Listing { drafts, caveat: is_cut.then_some("Ray lists only 100 nodes unless it is given a higher --limit.") }
}

/// Each cell starts under its heading. A map has a line for each member, and a node's first line has its id.
pub fn from_table(text: &str) -> Option<Listing> {
    let mut lines = text.lines().skip_while(|line| !line.trim_start().starts_with("NODE_ID "));
    let header = lines.next()?;
    let starts =
        header.split_whitespace().map(|word| (word.as_ptr().addr() - header.as_ptr().addr(), word.to_lowercase()));
    let (starts, mut entries) = (starts.collect_vec(), Vec::<Map<_, _>>::new());
    for line in lines.map(|line| line.chars().collect_vec()) {
        for (position, (start, key)) in starts.iter().enumerate() {
            let end = starts.get(position + 1).map_or(usize::MAX, |(next, _)| *next);
            let cell: String = line.iter().take(end).skip(*start).collect();
            entries.extend((position == 0 && !cell.trim().is_empty()).then(Map::new));
            let Some(entry) = entries.last_mut().filter(|_| !cell.trim().is_empty()) else { continue };
            let plain = |text: &str| text.trim().trim_matches(['\'', '"']).to_owned();
            if !["resources_total", "labels"].contains(&key.as_str()) {
                entry.entry(key).or_insert(cell.trim().into());
            } else if let Some((name, value)) = cell.split_once(": ") {
                entry.entry(key).or_insert(Map::new().into())[plain(name)] = plain(value).into();
            }
        }
    }
    Some(from_json(entries.into_iter().map(Value::Object).collect()))
}

/// With the node's id.
fn node(mut entry: Value) -> (Draft, String) {
    let mut either = |keys: [&str; 2]| keys.map(|key| take(&mut entry, key)).into_iter().find(|it| !it.is_null());
    let [host, id, address, labels, resources, life, state] = [
        ["NodeManagerHostname", "node_name"],
        ["NodeID", "node_id"],
        ["NodeManagerAddress", "node_ip"],
        ["Labels", "labels"],
        ["Resources", "resources_total"],
        ["Alive", "alive"],
        ["State", "state"],
    ]
    .map(|keys| either(keys).unwrap_or_default());
    let mut draft = Draft::default();
    draft.node.address = text(&address);
    draft.node.name = Some(text(&host)).filter(|host| !host.is_empty()).unwrap_or_else(|| text(&address));
    draft.node.labels = members(&labels).collect();
    draft.node.r#type = draft.node.labels.get("ray.io/node-group").cloned().unwrap_or_default();
    for (name, amount) in members(&resources) {
        if is_reservation(&name) {
            draft.lost.push("Resources: the entries of existing placement groups".into());
        } else {
            draft.add_resource(&format!("Resources.{name}"), &name, &whole_bytes(&name, amount));
        }
    }
    let is_dead = text(&life) == "false" || !["", "ALIVE"].contains(&&*text(&state));
    draft.unavailable = is_dead.then(|| "dead".into());
    draft.ignore_rest("", &entry);
    (draft, text(&id))
}

/// `ray list nodes` rounds every resource with `memory` in its name to text such as `1.234 GiB`, or `12.000 B`.
fn whole_bytes(name: &str, amount: String) -> String {
    let bytes =
        Total::parse(&amount, &Resource::Memory).ok().filter(|_| name.contains("memory") && amount.ends_with('B'));
    bytes.map_or(amount, |bytes| (bytes.0 / i128::from(ONE)).to_string())
}

/// Some versions list a group's bundles as resources, such as `CPU_group_0_<group id>`.
fn is_reservation(name: &str) -> bool {
    let is_id = |id: &str| id.len() == 36 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.contains("_group_") && name.rsplit('_').next().is_some_and(is_id)
}
