//! The map of nodes. One page of nodes is drawn device by device. If there are more, each page is also a block of dots.

use std::{collections::BTreeMap, fmt::Write};

use itertools::Itertools;
use stook_core::{Name, NodeView, Resource};

use super::{
    search::{Pager, Search},
    split::Split,
    words,
};
use crate::http::snapshots::natural;

const BLOCK_SIDE: usize = 10;
const PAGE_NODES: usize = BLOCK_SIDE * BLOCK_SIDE;
/// About what fits on one line of a tile.
const NAME_LENGTH: usize = 16;
const BREAKS: [char; 3] = ['-', '.', '_'];

pub const STATES: [&str; 7] = ["active", "idle", "silent", "drained", "lost", "stranded", "failed GPU"];

pub struct Map<'a> {
    pub pager: Pager,
    pub sections: Vec<Section<'a>>,
    pub blocks: Vec<Block<'a>>,
    /// A block was asked for, so its nodes go before the blocks.
    pub opened: bool,
}

/// The nodes of one type, or with one value of a label.
pub struct Section<'a> {
    pub title: &'a str,
    pub count: usize,
    /// Of all its nodes that are not lost, on any page: GPU, or CPU if it has none.
    pub usage: (Resource, Split),
    /// Each with its name, shortened to what tells it from the others.
    pub nodes: Vec<(&'a NodeView, String)>,
}

pub struct Block<'a> {
    pub link: String,
    pub current: bool,
    pub title: &'a str,
    pub label: String,
    /// A class, and the SVG path that runs through the dots of that class.
    pub paths: BTreeMap<&'static str, String>,
}

impl<'a> Map<'a> {
    pub fn new(nodes: &'a [NodeView], search: &Search) -> Self {
        let title = |view: &'a NodeView| match search.by.as_str() {
            "" => view.node.node_type.as_str(),
            label => view.node.labels.get(label).map_or("(no such label)", |value| value.as_str()),
        };
        let found =
            nodes.iter().filter(|view| is_in_state(view, &search.state) && search.finds(|| searchable(view, search)));
        let mut sections = found.into_group_map_by(|view| title(view)).into_iter().collect_vec();
        let is_other = |view: &&NodeView| !search.names(view.node.name()) && !search.names(&view.node.host.address);
        sections.iter_mut().for_each(|(_, nodes)| nodes.sort_by_key(is_other));
        sections.sort_by_cached_key(|(title, nodes)| {
            (is_other(&nodes[0]), nodes.iter().all(|view| view.gpus.is_empty()), natural(title))
        });
        let ordered = sections.iter().flat_map(|(_, nodes)| nodes).copied().collect_vec();
        let pager = search.pager(ordered.len(), PAGE_NODES);

        let block = |(nodes, page): (&[&'a NodeView], usize)| Block {
            link: search.on_page(page),
            current: page == pager.page,
            title: title(nodes[0]),
            label: format!("{} to {}", nodes[0].node.name(), nodes[nodes.len() - 1].node.name()),
            paths: dots(nodes),
        };
        let blocks =
            if ordered.len() > PAGE_NODES { ordered.chunks(PAGE_NODES).zip(1..).map(block).collect() } else { vec![] };

        let mut start = 0;
        let on_page = |(title, nodes): (&'a str, Vec<&'a NodeView>)| {
            let [from, to] = [pager.range.start, pager.range.end].map(|at| at.saturating_sub(start).min(nodes.len()));
            start += nodes.len();
            (from < to).then(|| Section {
                title,
                count: nodes.len(),
                usage: usage(&nodes),
                nodes: with_short_names(&nodes[from..to]),
            })
        };
        let sections = sections.into_iter().filter_map(on_page).collect();
        Self { pager, sections, blocks, opened: search.page.is_some() }
    }
}

fn is_in_state(view: &NodeView, state: &str) -> bool {
    let live = view.node.loss.is_none();
    match state {
        "active" => live && view.idle_since.is_none(),
        "idle" => view.idle_since.is_some(),
        "silent" => live && view.silent && !view.reconnecting,
        "drained" => view.node.drain.is_some(),
        "lost" => view.node.failure().is_some(),
        "stranded" => Split::on_node(view, &Resource::Gpu).is_some_and(|gpu| gpu.has("stranded")),
        "failed GPU" => live && words::failed_gpus(view) > 0,
        _ => true,
    }
}

/// Long names lose the words that all of them end with, and as many of those that all begin with as they must.
fn with_short_names<'a>(nodes: &[&'a NodeView]) -> Vec<(&'a NodeView, String)> {
    let split = |view: &&'a NodeView| view.node.name().split_inclusive(BREAKS).collect_vec();
    let names = nodes.iter().map(split).collect_vec();
    let is_long = nodes.len() > 1 && nodes.iter().any(|view| view.node.name().len() > NAME_LENGTH);
    let spare = if is_long { names.iter().map(|words| words.len().saturating_sub(1)).min().unwrap_or(0) } else { 0 };
    let head = (0..spare).take_while(|at| names.iter().map(|words| words[*at]).all_equal()).count();
    let tail =
        (1..=spare - head).take_while(|at| names.iter().map(|words| words[words.len() - at]).all_equal()).count();
    let longest = |head: usize| names.iter().map(|words| words[head..words.len() - tail].concat().len()).max();
    let head = (0..head).find(|head| longest(*head) <= Some(NAME_LENGTH - 2)).unwrap_or(head);
    let dots = |cut: usize| if cut > 0 { "…" } else { "" };
    let short = |words: &Vec<&str>| {
        let kept = words[head..words.len() - tail].concat();
        format!("{}{}{}", dots(head), if tail > 0 { kept.trim_end_matches(BREAKS) } else { &kept }, dots(tail))
    };
    nodes.iter().copied().zip(names.iter().map(short)).collect()
}

fn searchable(view: &NodeView, search: &Search) -> String {
    let node = &view.node;
    let pair = |(key, value): (&Name, &Name)| format!("{key}={value}");
    // Every node has stook's own labels, so a mere part of one must not find them all.
    let labels = match search.has_pair() {
        // As in a selector, a GPU's model answers to its short name too.
        true => node
            .labels
            .all()
            .map(pair)
            .chain(node.labels.short_gpu_model().map(|it| format!("gpu-model={it}")))
            .join(" "),
        false => node.labels.given().map(pair).join(" "),
    };
    format!("{} {} {} {labels}", node.name(), node.node_type, node.host.address)
}

fn usage(nodes: &[&NodeView]) -> (Resource, Split) {
    let resource = if nodes.iter().all(|view| view.gpus.is_empty()) { Resource::Cpu } else { Resource::Gpu };
    let live = nodes.iter().filter(|view| view.node.loss.is_none());
    let sum = live.filter_map(|view| Split::on_node(view, &resource)).sum();
    (resource, sum)
}

/// The style sheet dashes each line into dots, so neighbours of one class cost one stroke.
fn dots(nodes: &[&NodeView]) -> BTreeMap<&'static str, String> {
    let class = |view: &&NodeView| match view.node.failure().is_some() || words::failed_gpus(view) > 0 {
        true => "failed",
        false => usage(&[view]).1.largest(),
    };
    let mut paths = BTreeMap::<_, String>::new();
    for (y, row) in nodes.chunks(BLOCK_SIDE).enumerate() {
        let mut x = 0;
        for (length, class) in row.iter().map(class).dedup_with_count() {
            _ = write!(paths.entry(class).or_default(), "M{x} {y}h{length}");
            x += length;
        }
    }
    paths
}
