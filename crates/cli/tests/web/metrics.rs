use std::collections::BTreeSet;

use serde_json::json;

use crate::{HOSTILE, Web};

fn value(text: &str, series: &str) -> f64 {
    let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
}

/// Leaves a series in every metric.
fn busy() -> Web {
    let mut web = Web::start("");
    web.report(json!([{"name": "only-node", "type": "big", "resources": {"GPU": 4, "CPU": 8}, "used": {"CPU": 2}}]));
    web.site.ok("namespace set default --quota GPU=100");
    for (name, gpus) in [("only-first", 3), ("only-second", 2), ("only-third", 3), ("only-huge", 5)] {
        web.create(json!({"name": name, "bundles": [{"GPU": gpus}]}));
    }
    web.site.ok("namespace set default --guarantee GPU=1");
    web.site.ok("group remove only-first");
    web.site.ok("group update only-second --priority 1");
    web.site.run("group get absent").expect(1);
    web
}

#[test]
fn the_figures_are_right_and_name_no_group_or_node() {
    let text = busy().page("/metrics");
    for (series, expected) in [
        ("stook_leader", 1.0),
        ("stook_terms_total", 1.0),
        (r#"stook_type_nodes{type="big",state="active"}"#, 1.0),
        (r#"stook_resource_capacity{resource="GPU"}"#, 4.0),
        (r#"stook_resource_reserved{resource="GPU"}"#, 2.0),
        (r#"stook_resource_used{resource="CPU"}"#, 2.0),
        (r#"stook_resource_free{resource="CPU"}"#, 6.0),
        (r#"stook_quota_reserved{group_namespace="default",resource="GPU"}"#, 2.0),
        (r#"stook_share_borrowed{group_namespace="default",resource="GPU"}"#, 1.0),
        (r#"stook_share_had_ratio{group_namespace="default"}"#, 1.0),
        (r#"stook_groups{state="created"}"#, 1.0),
        (r#"stook_groups{state="pending"}"#, 2.0),
        (r#"stook_waiting_groups{verdict="never"}"#, 1.0),
        (r#"stook_waiting_groups{verdict="not_now"}"#, 1.0),
        (r#"stook_decisions_total{kind="queued"}"#, 3.0),
        (r#"stook_decisions_total{kind="placed"}"#, 2.0),
        (r#"stook_decisions_total{kind="removed"}"#, 1.0),
        (r#"stook_decisions_total{kind="node_lost"}"#, 0.0),
        ("stook_placement_wait_seconds_count", 2.0),
        (r#"stook_placement_wait_seconds_bucket{le="0.001"}"#, 1.0),
        (r#"stook_call_seconds_count{method="CreateGroup"}"#, 4.0),
        (r#"stook_call_failures_total{method="GetGroup",code="NotFound"}"#, 1.0),
    ] {
        assert_eq!(value(&text, series), expected, "{series}");
    }
    for series in ["stook_engine_busy_seconds_total", r#"stook_longest_wait_seconds{verdict="never"}"#] {
        assert!(value(&text, series) > 0.0, "{series}");
    }
    assert!(!text.contains("only-"), "{text}");
}

#[test]
fn a_resource_and_a_type_for_each_node_add_no_series() {
    let mut web = Web::start("");
    let own = |index| json!({"name": format!("n{index}"), "type": format!("t{index}"), "resources": {format!("node:{index}"): 1}});
    let shared = json!({"name": "shared", "count": 2, "type": HOSTILE, "resources": {"CPU": 1, "rdma": 4}});
    web.report((0..1000).map(own).chain([shared]).collect());
    let text = web.await_page("/metrics", "stook_nodes{state=\"idle\"} 1002");
    assert_eq!(value(&text, r#"stook_omitted{kind="resources"}"#), 1000.0);
    assert_eq!(value(&text, r#"stook_omitted{kind="node_types"}"#), 1000.0);
    assert_eq!(value(&text, r#"stook_resource_capacity{resource="rdma"}"#), 8.0);
    assert_eq!(value(&text, &format!("stook_type_nodes{{type={HOSTILE:?},state=\"idle\"}}")), 2.0);
    assert!(text.lines().count() < 300, "{text}");
}

#[test]
fn the_rules_the_grafana_dashboard_and_the_docs_name_only_metrics_that_exist() {
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("stook_")).map(String::from).collect()
    };
    let read = |file| names(&std::fs::read_to_string(format!("{}/../../{file}", env!("CARGO_MANIFEST_DIR"))).unwrap());
    let text = busy().page("/metrics");
    for file in ["deploy/prometheus/alerts.yml", "deploy/grafana/stook.json", "docs/monitoring.md"] {
        assert!(read(file).len() > 10, "{file}");
        assert_eq!(&read(file) - &names(&text), BTreeSet::new(), "{file}");
    }
    let families: String = text.lines().filter(|line| line.starts_with("# TYPE")).collect();
    assert_eq!(&names(&families) - &read("docs/monitoring.md"), BTreeSet::new(), "these are not documented");
}
