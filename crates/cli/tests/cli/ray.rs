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
