//! Ray's ways of asking for a machine or a kind of GPU.

use serde_json::{Value, json};

use crate::support::{Done, Site};

const CLUSTER: &str = "nodes:
- {name: a, address: 10.0.0.1, resources: {CPU: 8, GPU: 4}, labels: {gpu-model: NVIDIA-A100-SXM4-80GB}}
- {name: b, address: 10.0.0.2, resources: {CPU: 8, GPU: 4}, labels: {gpu-model: h100}}
- {name: c, resources: {CPU: 8, GPU: 4, 'accelerator_type:A10': 1, 'node:10.0.0.3': 1}}
";

fn bundle(resources: Value, selector: Value) -> String {
    json!({"bundles": [{"resources": resources, "selector": selector}]}).to_string()
}

fn plan(site: &Site, flags: &str, group: &str) -> Done {
    Done::of(&mut site.command(&format!("--output json plan {flags} --group -")), group)
}

#[test]
fn a_bundle_goes_to_the_address_or_the_gpu_that_it_names() {
    let site = Site::new();
    let mut server = site.serve("");
    let _agent = site.agent("cluster", CLUSTER);
    site.await_output("node list", "c ");
    let asking = |marker: &str| bundle(json!({"GPU": 1, marker: 0.001}), json!({}));
    let selecting = |label: &str, rule: &str| bundle(json!({"GPU": 1}), json!({label: rule}));
    let cases = [
        (asking("node:10.0.0.2"), "b"),
        (asking("node:10.0.0.3"), "c"),
        (asking("node:10.0.0.9"), ""),
        (bundle(json!({"node:10.0.0.2": 0.001}), json!({})), "b"),
        (asking("accelerator_type:A100"), "a"),
        (asking("accelerator_type:H100"), "b"),
        (asking("accelerator_type:A10"), "c"),
        (selecting("ray.io/accelerator-type", "H100"), "b"),
        (selecting("ray.io/accelerator-type", "!in(A100,H100)"), "c"),
        (selecting("gpu-model", "A100"), "a"),
        (selecting("gpu-model", "A10"), ""),
        (selecting("gpu-model", "!in(A100,h100)"), "c"),
    ];
    let check = |flags: &str| {
        for (group, node) in &cases {
            let done = plan(&site, flags, group).expect(if node.is_empty() { 3 } else { 0 });
            assert_eq!(done.json()["bundles"][0]["node"].as_str().unwrap_or(""), *node, "{group}");
        }
    };
    check("--cluster cluster");
    check("");
    assert_eq!(site.json("node get b")["labels"], json!({"gpu-model": "h100", "stook/node": "b"}));

    // What follows from a report is not stored, and must follow again.
    server.signal("KILL");
    server.wait();
    let _server = site.serve("");
    crate::support::eventually("the nodes are back", || plan(&site, "", &cases[1].0).code == Some(0));
    check("");
}

#[test]
fn an_unknown_address_is_answered_with_those_that_exist() {
    let site = Site::new();
    site.write("cluster", CLUSTER);
    let said = site.run("plan --cluster cluster --bundle GPU=1,node:10.0.0.9=0.001").expect(3).stdout;
    assert!(said.contains("10.0.0.9") && said.contains("10.0.0.2") && !said.contains("nearest"), "{said}");
}

#[test]
fn a_card_has_the_type_that_ray_gives_it() {
    let site = Site::new();
    let cards = [
        ("Tesla-V100-SXM2-16GB", "V100"),
        ("NVIDIA-RTX-6000-Ada-Generation", "RTX-6000"),
        ("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", "RTX-PRO-6000"),
        ("NVIDIA-GeForce-RTX-3080-Ti", "GeForce-RTX-3080-Ti"),
        ("nvidia_rtx_a6000", "RTX-A6000"),
    ];
    let node = |(model, kind)| json!({"name": kind, "resources": {"GPU": 1}, "labels": {"gpu-model": model}});
    site.write("cluster", json!({"nodes": cards.map(node)}).to_string());
    for (_, kind) in cards {
        let placed = site.json(&format!("plan --cluster cluster --bundle GPU=1,accelerator_type:{kind}=0.001"));
        assert_eq!(placed["bundles"][0]["node"], kind);
    }
}

#[test]
fn a_name_that_is_like_no_other_gets_no_guess() {
    let site = Site::new();
    site.write("cluster", "nodes: [{name: a, resources: {CPU: 1, memory: 1GiB}, labels: {rack: r1}}]");
    for (marker, advice) in
        [("node:head", "Add a node"), ("node:10.0.0.1", "--address"), ("accelerator_type:A100", "gpu-model")]
    {
        let said = site.run(&format!("plan --cluster cluster --bundle CPU=1,{marker}=0.001")).expect(3).stdout;
        assert!(said.contains(advice) && !said.contains("nearest"), "{said}");
    }
}
