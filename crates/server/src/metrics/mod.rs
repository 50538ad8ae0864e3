//! Figures for Prometheus. No label holds the name of a group or a node, and every label has a bound on its values.
//!
//! `activity` and `calls` count as things happen. `cluster` costs nothing until a scrape asks.

mod activity;
mod calls;
mod cluster;
mod engine;

use std::sync::atomic::AtomicU64;

pub use activity::Activity;
pub use calls::Calls;
pub use cluster::Cluster;
pub use engine::EngineTime;
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{counter::Counter, gauge::ConstGauge},
    registry::Registry,
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub type Seconds = Counter<f64, AtomicU64>;

/// `cluster` is `None` on a standby, and if the engine did not answer.
pub fn encode(activity: &Activity, leads: bool, cluster: Option<&Cluster>) -> String {
    let mut registry = Registry::with_prefix("stook");
    registry.register("leader", "1 while this server leads, else 0", ConstGauge::new(i64::from(leads)));
    activity.register(&mut registry);
    if let Some(cluster) = cluster {
        cluster.register(&mut registry);
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    text
}
