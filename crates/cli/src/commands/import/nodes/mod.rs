//! Lists of nodes. Each reader takes the fields that it can carry over, and whatever is left is named.

mod kubernetes;
mod ray;
mod slurm;
pub mod topology;

use std::collections::BTreeMap;

use hashbrown::HashSet;
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;
use stook_api::v1::NodeReport;
use stook_core::{Resource, Resources, excerpt};

use super::{document::take, refuse};
use crate::{
    files::{self, Source},
    output::{self, Format},
    render::{counted, first_few, section, when},
};

/// More GPUs on one node are likely to be parts of cards, whatever its labels say.
const MOST_CARDS: u32 = 16;

#[derive(Default)]
pub struct Listing {
    drafts: Vec<Draft>,
    /// What the input as a whole may lack.
    caveat: Option<&'static str>,
}

/// One node, as far as a reader understood it.
#[derive(Default)]
struct Draft {
    node: NodeReport,
    /// Why it takes no work now.
    unavailable: Option<String>,
    /// What stops the import, unless the node is left out.
    fault: Option<String>,
    /// Amounts that differ from what the tool shows, each with the reason.
    changed: Vec<String>,
    /// Fields whose loss can change where work goes, each with what is lost.
    lost: Vec<String>,
    /// The names of the other fields that were not taken.
    ignored: Vec<String>,
}

impl Draft {
    /// A custom resource that stook cannot hold is named as lost under `field`. Any other is a fault.
    fn add_resource(&mut self, field: &str, name: &str, amount: &str) {
        match Resources::parse([(name, amount)]).map(|parsed| stook_wire::show::amounts(parsed.iter())) {
            Ok(amounts) => self.node.resources.extend(amounts),
            Err(invalid) => match (format!("{field}: {}", invalid.problem), Resource::parse(name)) {
                (loss, Ok(Resource::Custom(_)) | Err(_)) => self.lost.push(loss),
                (fault, Ok(_)) => _ = self.fault.get_or_insert(fault),
            },
        }
    }

    /// Names what is left of a JSON object, unless it is empty.
    fn ignore_rest(&mut self, prefix: &str, object: &Value) {
        let is_empty =
            |value: &Value| value.is_null() || value == "" || value.as_object().is_some_and(|it| it.is_empty());
        let left = object.as_object().into_iter().flatten().filter(|(_, value)| !is_empty(value));
        self.ignored.extend(left.map(|(key, _)| format!("{prefix}{key}")));
    }
}

/// The resource for a MIG slice, if a name such as `a100_3g.20gb` is that of one. It is what Kubernetes calls it.
pub fn mig_slice(name: &str) -> Option<String> {
    let name = name.to_lowercase();
    // Sites name the type themselves, and also write `3g_20gb` or `3g20gb`.
    let profile = |(at, _): (usize, _)| {
        let before =
            name[..at].strip_suffix(|c: char| c.is_ascii_digit()).filter(|it| !it.ends_with(char::is_alphanumeric))?;
        let (memory, rest) = name[at + 1..].trim_start_matches(['.', '_', '-']).split_once("gb")?;
        let extras = rest.split(['_', '-']).next()?.replace('+', ".");
        let instance = before.rsplit(['_', '-']).next().filter(|it| it.ends_with("c.")).unwrap_or_default();
        Some(format!("{instance}{}g.{}gb{extras}", &name[at - 1..at], memory.parse::<u16>().ok()?))
    };
    let profile = name.match_indices('g').find_map(profile);
    let profile = profile.or_else(|| name.split(['_', '-']).contains(&"mig").then(|| name.replace('+', ".")))?;
    Some(format!("nvidia.com/mig-{profile}"))
}

pub fn from_document(mut document: Value) -> Option<Listing> {
    let listing = match (take(&mut document, "nodes"), document) {
        (Value::Array(nodes), _) => slurm::from_json(nodes),
        (_, Value::Array(nodes)) if nodes.iter().any(kubernetes::is_node) => kubernetes::from_items(nodes),
        (_, Value::Array(nodes)) => ray::from_json(nodes),
        (_, list) => kubernetes::from_json(list),
    };
    listing.if_named()
}

pub fn from_text(source: &Source) -> anyhow::Result<Option<Listing>> {
    let Some(mut listing) = slurm::from_text(&source.text).if_named() else {
        return Ok(ray::from_table(&source.text).and_then(Listing::if_named));
    };
    topology::apply(source, &mut listing)?;
    Ok(Some(listing))
}

impl Listing {
    fn if_named(self) -> Option<Self> {
        (!self.drafts.is_empty() && self.drafts.iter().all(|draft| !draft.node.name.is_empty())).then_some(self)
    }
}

#[derive(Serialize)]
struct Cluster {
    nodes: Vec<NodeReport>,
}

pub fn write(source: &Source, listing: Listing, all: bool, format: Format) -> anyhow::Result<()> {
    let (kept, left_out): (Vec<_>, Vec<_>) = listing.drafts.into_iter().partition(|it| all || it.unavailable.is_none());
    let mut names = HashSet::new();
    for Draft { node, fault, .. } in &kept {
        let invalid = || stook_wire::parse::node_report(node).err().map(|invalid| invalid.to_string());
        let twice = || (!names.insert(&node.name)).then(|| "it is listed twice".into());
        if let Some(problem) = fault.clone().or_else(invalid).or_else(twice) {
            return Err(refuse(source, &format!("node `{}`: {problem}", excerpt(&node.name))));
        }
    }
    drop(names);
    let notes = notes(&kept, &left_out, listing.caveat);
    let nodes = kept.into_iter().map(|draft| draft.node).collect();
    format.show(&Cluster { nodes }, |cluster| files::write::cluster(&cluster.nodes))?;
    output::note(&notes);
    Ok(())
}

fn notes(kept: &[Draft], left_out: &[Draft], caveat: Option<&str>) -> String {
    let by_cause = |drafts: &[Draft], causes: fn(&Draft) -> &[String]| {
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        for draft in drafts {
            causes(draft)
                .iter()
                .for_each(|cause| nodes.entry(cause.clone()).or_default().push(draft.node.name.clone()));
        }
        nodes.into_iter().map(|(cause, nodes)| format!("{cause} ({})", first_few(nodes.into_iter()))).collect_vec()
    };
    let is_crowded =
        |draft: &&Draft| draft.node.resources.get("GPU").and_then(|gpus| gpus.parse().ok()) > Some(MOST_CARDS);
    let crowded = first_few(kept.iter().filter(is_crowded).map(|draft| draft.node.name.clone()));
    let doubt = format!(
        "Few machines have over {MOST_CARDS} GPUs. If these are replicas or slices, correct the file ({crowded})."
    );
    let ignored = kept.iter().flat_map(|draft| &draft.ignored).unique().sorted().collect_vec();
    let sections = [
        format!("Imported {}, with nothing in use.", counted(kept.len(), "node")),
        caveat.unwrap_or_default().into(),
        when(!crowded.is_empty(), doubt),
        section("Nodes left out (--all keeps them)", by_cause(left_out, |draft| draft.unavailable.as_slice()), ""),
        section("Counted differently", by_cause(kept, |draft| &draft.changed), ""),
        section("Not carried over, which can change where work goes", by_cause(kept, |draft| &draft.lost), ""),
        section("Other fields not carried over", ignored.chunks(5).map(|names| names.iter().join(", ")), ""),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).join("\n")
}
