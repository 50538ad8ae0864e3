//! What a run measured.

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::render::{counted, facts, listed, paragraphs, table, when};

#[derive(Serialize)]
pub struct Report {
    /// Groups placed and removed in each second under load.
    pub cycles_per_s: f64,
    pub cycles: u64,
    pub seconds: f64,
    #[serde(flatten)]
    pub setting: Setting,
    /// From the create call until the group is placed.
    pub under_load: Latency,
    pub one_at_a_time: Latency,
    pub server_cpu_us_per_cycle: f64,
    /// Resident, before and after the load.
    pub server_memory_mib_before: f64,
    pub server_memory_mib_after: f64,
}

#[derive(Serialize)]
pub struct Setting {
    pub nodes: usize,
    /// In a group, on average.
    pub bundles: f64,
    pub strategy: String,
    pub policy: &'static str,
    pub store: &'static str,
    pub concurrency: u32,
    pub batch: Option<u32>,
    pub fill: Option<u32>,
    pub waiting: u32,
    pub namespaces: Option<u32>,
}

#[derive(Serialize)]
pub struct Latency {
    samples: u64,
    p50_ms: f64,
    p90_ms: f64,
    p99_ms: f64,
    max_ms: f64,
}

impl From<&Histogram<u64>> for Latency {
    fn from(micros: &Histogram<u64>) -> Self {
        let [p50_ms, p90_ms, p99_ms, max_ms] = [0.5, 0.9, 0.99, 1.0].map(|q| micros.value_at_quantile(q) as f64 / 1e3);
        Self { samples: micros.len(), p50_ms, p90_ms, p99_ms, max_ms }
    }
}

impl Latency {
    pub fn table<const N: usize>(title: &str, rows: [(&str, &Self); N]) -> String {
        let rows = rows.map(|(name, it)| {
            let [p50, p90, p99, max] = [it.p50_ms, it.p90_ms, it.p99_ms, it.max_ms].map(|ms| format!("{ms:.2} ms"));
            [name.into(), it.samples.to_string(), p50, p90, p99, max]
        });
        table([title, "SAMPLES", "P50", "P90", "P99", "MAX"], rows)
    }
}

impl Report {
    pub fn text(&self) -> String {
        let Setting { nodes, bundles, strategy, policy, store, concurrency, batch, fill, waiting, namespaces } =
            &self.setting;
        let cluster = [
            counted(nodes, "node"),
            fill.map(|percent| format!("{percent}% full")).unwrap_or_default(),
            when(*waiting > 0, format!("{} waiting", counted(waiting, "group"))),
            namespaces.map(|count| counted(count, "namespace")).unwrap_or_default(),
        ];
        let calls =
            batch.map_or("one call for each create and each remove".into(), |size| format!("batches of {size}"));
        let (before, after) = (self.server_memory_mib_before, self.server_memory_mib_after);
        paragraphs([
            facts([
                ("Rate", format!("{:.0} cycles/s ({} in {:.1} s)", self.cycles_per_s, self.cycles, self.seconds)),
                ("Cluster", listed(cluster)),
                ("Groups", format!("{}, {strategy}", counted((bundles * 10.0).round() / 10.0, "bundle"))),
                ("Load", format!("{}, {calls}", counted(concurrency, "caller"))),
                ("Server", format!("{policy}, on {store}, {:.0} µs of CPU for a cycle", self.server_cpu_us_per_cycle)),
                ("Memory", format!("{before:.0} MiB before the load, {after:.0} MiB after")),
            ]),
            Latency::table(
                "CREATE TO PLACED",
                [("under load", &self.under_load), ("one at a time", &self.one_at_a_time)],
            ),
        ])
    }
}
