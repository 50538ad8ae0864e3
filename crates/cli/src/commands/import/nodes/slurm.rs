//! `scontrol show nodes`, also with `-o` or `--json`.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;
use stook_core::excerpt;

use super::{Draft, Listing, mig_slice, topology};
use crate::commands::import::document::slurm_text;

/// A node with anything else in its state takes no work now.
const AVAILABLE: [&str; 11] = [
    "IDLE",
    "MIXED",
    "ALLOCATED",
    "COMPLETING",
    "PLANNED",
    "BLOCKED",
    "CLOUD",
    "DYNAMIC",
    "DYNAMIC_NORM",
    "DYNAMIC_FUTURE",
    "",
];
/// These come last, and hold free text that can look like more fields.
const FREE_TEXT: [&str; 3] = ["Reason", "Comment", "Extra"];

/// The members of the JSON that are read, with the names that the text gives them.
const JSON_NAMES: [(&str, &str); 19] = [
    ("weight", "Weight"),
    ("name", "NodeName"),
    ("address", "NodeAddr"),
    ("cpus", "CPUTot"),
    ("effective_cpus", "CPUEfctv"),
    ("specialized_cores", "CoreSpecCount"),
    ("specialized_cpus", "CPUSpecList"),
    ("sockets", "Sockets"),
    ("cores", "CoresPerSocket"),
    ("threads", "ThreadsPerCore"),
    ("real_memory", "RealMemory"),
    ("specialized_memory", "MemSpecLimit"),
    ("gres", "Gres"),
    ("active_features", "ActiveFeatures"),
    ("partitions", "Partitions"),
    ("alloc_cpus", "CPUAlloc"),
    ("alloc_memory", "AllocMem"),
    ("temporary_disk", "TmpDisk"),
    ("topology", "Topology"),
];

type Fields<'a> = BTreeMap<&'a str, &'a str>;

fn says_something(value: &str) -> bool {
    !matches!(value, "" | "(null)" | "N/A" | "n/a" | "n/s" | "None" | "0")
}

pub fn from_text(text: &str) -> Listing {
    let mut nodes = Vec::<Fields>::new();
    for line in text.lines().map(str::trim).filter(|line| !topology::is_line(line)) {
        if line.starts_with("NodeName=") {
            nodes.push(Fields::new());
        }
        let Some(fields) = nodes.last_mut() else { continue };
        for (key, value) in line.split_whitespace().filter_map(|word| word.split_once('=')) {
            if says_something(value) {
                fields.entry(key).or_insert(value);
            }
            if FREE_TEXT.contains(&key) {
                break;
            }
        }
    }
    listing(nodes.into_iter().map(node).collect())
}

pub fn from_json(nodes: Vec<Value>) -> Listing {
    let draft = |entry: &Value| {
        let states = ["state", "state_flags"].map(|key| slurm_text(&entry[key]));
        let state = states.iter().flat_map(|list| list.split(',')).filter(|state| !state.is_empty()).join("+");
        let members = entry.as_object().into_iter().flatten().filter(|(key, _)| !key.starts_with("state"));
        let members = members.map(|(key, value)| {
            let known = JSON_NAMES.iter().find(|(json, _)| json == key);
            (known.map_or(key.as_str(), |(_, name)| name), slurm_text(value))
        });
        let members = members.chain([("State", state)]).collect_vec();
        node(
            members
                .iter()
                .map(|(key, value)| (*key, value.as_str()))
                .filter(|(_, value)| says_something(value))
                .collect(),
        )
    };
    let mut listing = listing(nodes.iter().map(draft).collect());
    if nodes.iter().any(|entry| entry["state"].is_string()) {
        listing.caveat = Some(
            "This version of Slurm leaves reservations and system cores out of its JSON. `scontrol show nodes` has them.",
        );
    }
    listing
}

fn listing(drafts: Vec<Draft>) -> Listing {
    let has_topology = |draft: &Draft| draft.node.labels.keys().any(|key| key.starts_with(topology::PREFIX));
    Listing { caveat: (drafts.len() > 1 && !drafts.iter().any(has_topology)).then_some(topology::MISSING), drafts }
}

fn node(mut fields: Fields) -> Draft {
    let mut take = |key: &str| fields.remove(key).unwrap_or_default();
    let mut draft = Draft::default();
    draft.node.name = take("NodeName").into();
    draft.node.address = take("NodeAddr").into();

    // What is set aside for the system is not there for jobs.
    match (cpus_for_jobs(&mut take), memory_for_jobs(&mut take)) {
        (Ok(cpus), Ok(mebibytes)) => {
            draft.add_resource("CPUTot", "CPU", &cpus.to_string());
            draft.add_resource("RealMemory", "memory", &format!("{mebibytes}MiB"));
        }
        (Err(fault), _) | (_, Err(fault)) => draft.fault = Some(fault),
    }
    generic_resources(&mut draft, take("Gres"));
    draft.node.labels.extend(topology::of_field(take("Topology")));

    for (prefix, names) in [("feature", take("ActiveFeatures")), ("partition", take("Partitions"))] {
        let names = names.split(',').filter(|name| !name.is_empty());
        draft.node.labels.extend(names.map(|name| (format!("{prefix}/{name}"), "true".into())));
    }
    for (field, loss) in
        [("CPUAlloc", "CPU that jobs hold"), ("AllocMem", "memory that jobs hold"), ("TmpDisk", "disk space")]
    {
        draft.lost.extend((!take(field).is_empty()).then(|| format!("{field}: {loss}")));
    }
    draft.lost.extend((!matches!(take("Weight"), "" | "1")).then(|| "Weight: which nodes are used first".into()));
    let state = take("State").to_uppercase();
    // A trailing `-` means planned. Every other sign, as in `IDLE~`, is for a node that takes nothing.
    let is_available = state.split('+').all(|part| AVAILABLE.contains(&part.trim_end_matches('-')));
    draft.unavailable = (!is_available).then_some(state);
    if draft.node.name.contains(['[', ',']) || draft.node.name == "DEFAULT" || !take("CPUs").is_empty() {
        let problem = "this is a line of slurm.conf; give what `scontrol show nodes` prints";
        (draft.fault, draft.unavailable) = (Some(problem.into()), None);
    }
    draft.ignored = fields.into_keys().map(String::from).collect();
    draft
}

/// An absent field is 0.
fn number<'a>(take: &mut impl FnMut(&str) -> &'a str, key: &str) -> Result<u64, String> {
    match take(key) {
        "" => Ok(0),
        text => {
            text.parse::<u32>().map(u64::from).map_err(|_| format!("{key}: `{}` is not a whole number", excerpt(text)))
        }
    }
}

fn memory_for_jobs<'a>(take: &mut impl FnMut(&str) -> &'a str) -> Result<u64, String> {
    Ok(number(take, "RealMemory")?.saturating_sub(number(take, "MemSpecLimit")?))
}

/// Before version 22.05 there is no `CPUEfctv`.
fn cpus_for_jobs<'a>(take: &mut impl FnMut(&str) -> &'a str) -> Result<u64, String> {
    let [effective, total, cores_aside, sockets, cores, threads] =
        ["CPUEfctv", "CPUTot", "CoreSpecCount", "Sockets", "CoresPerSocket", "ThreadsPerCore"]
            .map(|key| number(take, key));
    let (effective, total, listed) = (effective?, total?, take("CPUSpecList"));
    if effective > 0 {
        return Ok(effective);
    }
    // A node can count its cores as its CPUs, whatever their threads.
    let per_core = if total == sockets? * cores? { 1 } else { threads?.max(1) };
    let listed = match listed {
        "" => 0,
        list => topology::host_list(&format!("[{list}]"), &mut (1 << 16))
            .map_err(|_| format!("CPUSpecList: `{}` is not a list such as 0-3,8", excerpt(list)))?
            .len() as u64,
    };
    Ok(total.saturating_sub(listed.max(cores_aside? * per_core)))
}

/// Reads `gpu:a100:8(S:0,1),nic:2`.
fn generic_resources(draft: &mut Draft, list: &str) {
    let without_sockets = list.split('(').map(|part| part.split_once(')').map_or(part, |(_, after)| after)).join("");
    let (mut counts, mut models) = (BTreeMap::<_, u64>::new(), Vec::new());
    for entry in without_sockets.split(',').filter(|entry| !entry.is_empty()) {
        let mut parts = entry.split(':').collect_vec();
        let count = parts.last().and_then(|last| count(last)).filter(|_| parts.len() > 1);
        parts.truncate(parts.len() - usize::from(count.is_some()));
        match parts[..] {
            [.., "no_consume"] => draft.lost.push(format!("Gres: {entry}, which jobs do not use up")),
            ["mps" | "shard", ..] => {
                draft.lost.push(format!("Gres: {}; ask for a fraction of a GPU instead", parts[0]))
            }
            [_, _, amount, ..] => {
                draft.fault.get_or_insert(format!("Gres: `{}` is not a count", excerpt(amount)));
            }
            [name, ref kind @ ..] => {
                let slice = kind.first().filter(|_| name == "gpu").and_then(|kind| mig_slice(kind));
                let resource = slice.clone().unwrap_or_else(|| if name == "gpu" { "GPU" } else { name }.into());
                let sum = counts.entry(resource).or_default();
                *sum = sum.saturating_add(count.unwrap_or(1));
                match kind.first() {
                    Some(kind) if slice.is_some() => {
                        let slice = slice.unwrap_or_default();
                        draft.changed.push(format!("Gres: gpu:{kind} became {slice}, as they are MIG slices"));
                    }
                    Some(model) if name == "gpu" => models.push(*model),
                    Some(kind) => draft.lost.push(format!("Gres: the type {kind} of {name}")),
                    None => {}
                }
            }
            [] => {}
        }
    }
    counts.into_iter().for_each(|(name, count)| draft.add_resource("Gres", &name, &count.to_string()));
    match models.iter().unique().at_most_one() {
        Ok(model) => draft.node.labels.extend(model.map(|model| ("gpu-model".into(), model.to_string()))),
        Err(mut models) => draft.lost.push(format!("Gres: which GPU is {}", models.join(" and which "))),
    }
}

/// Slurm's suffixes are powers of 1024.
fn count(text: &str) -> Option<u64> {
    let mut scaled = ["", "K", "M", "G", "T", "P"].into_iter().zip(0..);
    scaled.find_map(|(suffix, power)| text.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(1 << (10 * power)))
}
