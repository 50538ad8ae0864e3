//! Writes a cluster file.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Number, Value, json};
use serde_saphyr::{FlowMap, FlowSeq};
use stook_api::v1;
use stook_core::ONE;

use crate::{flags::Pairs, render};

#[derive(Serialize)]
struct Cluster<'a> {
    nodes: Vec<Node<'a>>,
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    r#type: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    address: &'a str,
    resources: Amounts<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<FlowMap<&'a Pairs>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    used: Option<Amounts<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    busy_gpus: Option<FlowSeq<&'a [u32]>>,
}

type Amounts<'a> = FlowMap<BTreeMap<&'a str, Value>>;

/// YAML, with each map on one line.
pub fn cluster(nodes: &[v1::NodeReport]) -> String {
    let nodes = nodes.iter().map(|node| Node {
        name: &node.name,
        r#type: &node.r#type,
        address: &node.address,
        resources: amounts(&node.resources),
        labels: (!node.labels.is_empty()).then_some(FlowMap(&node.labels)),
        used: (!node.used.is_empty()).then(|| amounts(&node.used)),
        busy_gpus: (!node.busy_gpus.is_empty()).then_some(FlowSeq(&node.busy_gpus[..])),
    });
    serde_saphyr::to_string(&Cluster { nodes: nodes.collect() }).expect("text and numbers can be written")
}

/// Memory gets the largest unit that keeps it exact. A number that a float would round stays text.
fn amounts(resources: &Pairs) -> Amounts<'_> {
    let amount = |name: &str, text: &str| {
        let units = render::total(name, text).0;
        let scales = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")].map(|(n, unit)| (i128::from(ONE) << n, unit));
        match scales.into_iter().find(|(size, _)| units % size == 0).filter(|_| render::resource(name).is_bytes()) {
            Some((size, unit)) => json!(format!("{}{unit}", units / size)),
            None => text
                .parse()
                .ok()
                .filter(|number: &Number| number.to_string() == text)
                .map_or_else(|| json!(text), Value::Number),
        }
    };
    FlowMap(resources.iter().map(|(name, text)| (name.as_str(), amount(name, text))).collect())
}
