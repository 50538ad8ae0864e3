//! What the server has yet to be told.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use prost::Message;
use stook_client::v1::{HeartbeatRequest, NodeReport};

/// A large cluster goes in several messages, so that the server answers others in between.
const MESSAGE_NODES: usize = 10_000;
const MESSAGE_BYTES: usize = 8 << 20;

pub(crate) struct Outbox {
    incarnation: String,
    sequence: u64,
    pub cluster_id: String,
    nodes: BTreeMap<String, NodeReport>,
    unsent: BTreeSet<String>,
    withdrawn: BTreeSet<String>,
}

impl Outbox {
    pub fn new(incarnation: String) -> Self {
        Self {
            incarnation,
            sequence: 0,
            cluster_id: String::new(),
            nodes: BTreeMap::new(),
            unsent: BTreeSet::new(),
            withdrawn: BTreeSet::new(),
        }
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn has(&self, name: &str) -> bool {
        self.nodes.contains_key(name)
    }

    pub fn has_news(&self) -> bool {
        !self.unsent.is_empty() || !self.withdrawn.is_empty()
    }

    pub fn is_unsent(&self, name: &str) -> bool {
        self.unsent.contains(name)
    }

    /// Makes these the nodes that the agent speaks for.
    pub fn replace(&mut self, reports: &[NodeReport]) {
        let mut old = mem::take(&mut self.nodes);
        for report in reports {
            let unchanged = old.remove_entry(&report.name).filter(|(_, known)| known == report);
            let (name, report) = unchanged.unwrap_or_else(|| {
                self.withdrawn.remove(&report.name);
                self.unsent.insert(report.name.clone());
                (report.name.clone(), report.clone())
            });
            self.nodes.insert(name, report);
        }
        for name in old.into_keys() {
            self.unsent.remove(&name);
            self.withdrawn.insert(name);
        }
    }

    pub fn send_again(&mut self, name: &str) {
        if self.has(name) {
            self.unsent.insert(name.into());
        }
    }

    /// Starts a stream, which knows nothing of earlier ones.
    pub fn first_message(&mut self) -> HeartbeatRequest {
        self.unsent = self.nodes.keys().cloned().collect();
        self.withdrawn.clear();
        HeartbeatRequest {
            incarnation: self.incarnation.clone(),
            cluster_id: self.cluster_id.clone(),
            ..self.message()
        }
    }

    pub fn message(&mut self) -> HeartbeatRequest {
        self.sequence += 1;
        let (mut nodes, mut bytes) = (Vec::new(), 0);
        while nodes.len() < MESSAGE_NODES
            && bytes < MESSAGE_BYTES
            && let Some(name) = self.unsent.pop_first()
        {
            bytes += self.nodes[&name].encoded_len();
            nodes.push(self.nodes[&name].clone());
        }
        let withdrawn = std::iter::from_fn(|| self.withdrawn.pop_first()).take(MESSAGE_NODES).collect();
        HeartbeatRequest { sequence: self.sequence, nodes, withdrawn, ..HeartbeatRequest::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, cpus: &str) -> NodeReport {
        NodeReport { name: name.into(), resources: [("CPU".into(), cpus.into())].into(), ..NodeReport::default() }
    }

    #[test]
    fn only_changes_are_sent_until_a_new_stream_starts() {
        let mut outbox = Outbox::new("a".into());
        outbox.replace(&[node("a", "1"), node("b", "1"), node("c", "1")]);
        assert_eq!(outbox.first_message().nodes.len(), 3);
        assert!(!outbox.has_news());

        outbox.replace(&[node("a", "1")]);
        outbox.replace(&[node("a", "1"), node("b", "2")]);
        let change = outbox.message();
        assert_eq!((change.sequence, change.nodes, change.withdrawn), (2, vec![node("b", "2")], vec!["c".into()]));

        let first = outbox.first_message();
        assert_eq!((first.sequence, first.nodes), (3, vec![node("a", "1"), node("b", "2")]));
    }

    #[test]
    fn a_large_cluster_takes_several_messages() {
        let mut outbox = Outbox::new("a".into());
        outbox.replace(&(0..MESSAGE_NODES + 7).map(|n| node(&n.to_string(), "1")).collect::<Vec<_>>());
        assert_eq!(outbox.first_message().nodes.len(), MESSAGE_NODES);
        assert_eq!(outbox.message().nodes.len(), 7);
        assert!(!outbox.has_news());
    }
}
