//! Names, owners, labels and namespaces, through the real binary.

use serde_json::{Value, json};

use crate::support::{Done, Process, Site, eventually};

fn names(list: Value) -> Vec<String> {
    list["groups"].as_array().unwrap().iter().map(|group| group["name"].as_str().unwrap().into()).collect()
}

/// A server with a node `n`, where `ann` and `bob` may use only `red`, and `cy` also `blue`.
struct Secured {
    site: Site,
    _running: [Process; 2],
}

impl Secured {
    fn new() -> Self {
        let site = Site::new();
        site.ok("access init --access-dir access --host 127.0.0.1");
        for (name, namespaces) in [("ann", "red"), ("bob", "red"), ("cy", "red --namespace blue")] {
            let files = format!("--access-dir access --token-to access/{name}.token");
            site.ok(&format!("access add {name} --role user --namespace {namespaces} {files}"));
        }
        site.write("cluster", "nodes: [{name: n, resources: {CPU: 64}}]");
        let admin = "--ca-file access/ca.pem --token-file access/admin.token";
        let _running = [site.serve("--access-dir access"), site.start(&format!("{admin} agent --cluster cluster"))];
        site.await_output(&format!("{admin} node list"), "IDLE");
        Self { site, _running }
    }

    fn command(&self, who: &str, line: &str) -> std::process::Command {
        self.site.command(&format!("--ca-file access/ca.pem --token-file access/{who}.token --output json {line}"))
    }

    fn run(&self, who: &str, line: &str) -> Done {
        Done::of(&mut self.command(who, line), "")
    }

    #[track_caller]
    fn json(&self, who: &str, line: &str) -> Value {
        self.run(who, line).expect(0).json()
    }
}

#[test]
fn a_group_is_named_in_the_same_ways_everywhere() {
    let secured = Secured::new();
    let group = secured.json("ann", "group create --name g --bundle CPU=1 --wait 30");
    assert_eq!([&group["id"], &group["namespace"], &group["owner"]], ["pg-1", "red", "ann"]);
    secured.json("admin", "group create --namespace blue --name g --bundle CPU=1");

    for (who, ambient, name) in [
        ("ann", "", "g"),
        ("ann", "", "red/g"),
        ("cy", "red", "g"),
        ("cy", "blue", "red/g"),
        ("cy", "blue", "pg-1"),
        ("admin", "blue", "red/g"),
    ] {
        let run = |line: String| Done::of(secured.command(who, &line).env("STOOK_NAMESPACE", ambient), "").expect(0);
        for verb in ["get", "explain", "wait", "renew", "update --priority 0"] {
            assert_eq!(run(format!("group {verb} {name}")).json()["id"], "pg-1", "{who} {verb} {name}");
        }
        assert_eq!(run(format!("exec --group {name} --node n -- printenv STOOK_GROUP_ID")).stdout, "pg-1\n");
        for list in ["lease list --group", "group list --array"] {
            run(format!("{list} {name}"));
        }
    }
    for (who, name) in [("ann", "g"), ("cy", "red/g"), ("cy", "red/g -n blue"), ("admin", "pg-1 -n blue")] {
        let events = secured.json(who, &format!("events --group {name}"));
        let events = events["events"].as_array().unwrap();
        assert!(!events.is_empty() && events.iter().all(|event| event["group"]["id"] == "pg-1"), "{events:?}");
        let watch = secured.site.spawn(&mut secured.command(who, &format!("group watch {name}")));
        eventually("the watch shows the group", || watch.log().contains("\"pg-1\""));
    }
    // With two namespaces, neither is guessed.
    assert!(secured.run("cy", "group create --bundle CPU=1").expect(1).stderr.contains("only `red`, `blue`"));
    secured.run("ann", "group get blue/g").expect(1);
    assert_eq!(secured.json("ann", "group remove red/g")["id"], "pg-1");
}

#[test]
fn groups_are_listed_and_removed_by_labels_and_owner() {
    let secured = Secured::new();
    secured.site.write("group", "{labels: {sweep: old, seed: 007}, bundles: [{CPU: 1}]}");
    for (who, flags) in [
        ("ann", "--name a -f group --label sweep=lr"),
        ("bob", "--name b --bundle CPU=1 --labels sweep=lr,keep=yes"),
        ("bob", "--name c --bundle CPU=1"),
        ("cy", "--name d --bundle CPU=1 --label sweep=lr -n blue"),
    ] {
        secured.json(who, &format!("group create {flags}"));
    }
    assert_eq!(secured.json("ann", "group get a")["spec"]["labels"], json!({"sweep": "lr", "seed": "007"}));
    let group = |who, line: &str| names(secured.json(who, &format!("group {line}"))).join(" ");
    assert_eq!(group("admin", "list --selector sweep=lr"), "a b d");
    assert_eq!(group("ann", "list --selector keep=!yes"), "a c");
    assert_eq!(group("bob", "list --mine"), "b c");
    assert_eq!(group("bob", "list --mine -l sweep=in(lr,wd)"), "b");
    let table = secured.site.ok("--ca-file access/ca.pem --token-file access/ann.token group list --mine");
    assert!(table.contains("OWNER") && table.contains(" ann ") && table.contains("seed=007, sweep=lr"), "{table}");

    for unclear in ["", "--selector=", "--selector=,", "-A", "a --mine"] {
        secured.run("admin", &format!("group remove {unclear}")).expect(2);
    }
    assert_eq!(group("admin", "remove --selector sweep=lr"), "", "other namespaces are not touched unasked");
    assert_eq!(group("ann", "remove --selector sweep=lr --mine"), "a");
    assert_eq!(group("admin", "remove --selector sweep=lr --all-namespaces"), "b d");
    assert_eq!(group("admin", "list"), "c");
}

#[test]
fn a_new_name_cannot_be_taken_for_an_id_or_a_namespace() {
    let site = Site::new();
    for (name, rule) in [("pg-2", "looks like a group's id"), ("team/a", "holds a `/`")] {
        let stderr = site.run(&format!("group create --name {name} --bundle CPU=1")).expect(2).stderr;
        assert!(stderr.contains(&format!("name: `{name}` {rule}")), "{stderr}");
    }
}

#[test]
fn a_workload_removes_by_id_name_or_namespace_and_name() {
    let site = Site::new();
    site.write("cluster", "nodes: [{name: n, count: 2, resources: {CPU: 8}}]");
    let create = |namespace, name| {
        let bundle = json!({"resources": {"CPU": 1}, "selector": {"stook/node": "n-1"}});
        json!({"create": {"namespace": namespace, "name": name, "bundles": [bundle]}})
    };
    let lines = [create("red", "a"), create("blue", "a"), create("red", "b"), create("red", ""), create("x/y", "a")];
    let removals = ["blue/a", "b", "pg-4", "x/y/a"].map(|name| json!({"remove": name}));
    site.write("workload", lines.iter().chain(&removals).map(|line| format!("{line}\n")).collect::<String>());
    let simulated = site.json("simulate --cluster cluster --workload workload");
    let groups = simulated["groups"].as_array().unwrap();
    assert_eq!(groups[0]["bundles"][0]["node"], "n-1");
    assert!(groups[1..].iter().all(|group| group["state"] == "GROUP_STATE_REMOVED"), "{groups:?}");
}

#[test]
fn setting_a_namespace_changes_only_what_is_named() {
    let site = Site::new();
    let _server = site.serve("");
    for (flags, quota, max_priority) in [
        ("--max-priority -1", Value::Null, json!(-1)),
        ("--quota GPU=4,CPU=8", json!({"CPU": "8", "GPU": "4"}), json!(-1)),
        ("--quota gpu=0", json!({"CPU": "8", "GPU": "0"}), json!(-1)),
        ("--max-priority none", json!({"CPU": "8", "GPU": "0"}), Value::Null),
        ("--quota GPU=none --max-priority 3", json!({"CPU": "8"}), json!(3)),
        ("--quota none --quota GPU=2", json!({"GPU": "2"}), json!(3)),
        ("--quota None", Value::Null, json!(3)),
    ] {
        let done = site.run(&format!("namespace set team {flags} --output json")).expect(0);
        assert_eq!([&done.json()["quota"], &done.json()["max_priority"]], [&quota, &max_priority], "{flags}");
        assert_eq!(done.stderr, "");
    }
    let stderr = site.run("namespace set team --quota gpus=200").expect(0).stderr;
    assert!(stderr.contains("no node has `gpus`") && stderr.contains("did you mean `GPU`?"), "{stderr}");
}

#[test]
fn an_export_keeps_every_field_and_any_label() {
    let site = Site::new();
    let odd =
        ["", "no", "null", "~", "12.10", "007", "a,b", "!x", "a: b", "#", "<<", "{", "'\"", "é", &"w ".repeat(99)];
    let odd = odd.map(str::trim);
    let labels: Value = odd.iter().map(|text| (format!("k{text}"), *text)).chain([("<<".into(), "x")]).collect();
    let resources = json!({"CPU": "0.57", "memory": "1025", "odd: name": "399999999999999.9999"});
    let node = json!({"name": "007", "resources": resources, "labels": labels});
    let _running = [site.serve(""), site.agent("cluster", &json!({"nodes": [node]}).to_string())];
    site.await_output("node list", "007");
    let group = json!({
        "name": "g", "namespace": "team", "labels": labels, "bundles": [{"resources": {"CPU": "0.5"}, "count": 2}],
        "priority": -2, "preemptible": true, "on_node_loss": "restart", "timeout": 90.0, "max_runtime": 0.5,
        "strategy": "STRICT_SPREAD", "within": "zone", "prefer_within": ["row"], "across": "rack",
    });
    site.write("group", group.to_string());
    site.ok("group create -f group");
    site.ok("export snapshot");

    let line = std::fs::read_to_string(site.path("snapshot/workload.jsonl")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["create"], group);
    let copy = Site::new();
    let cluster = std::fs::read_to_string(site.path("snapshot/cluster.yaml")).unwrap();
    let _copied = [copy.serve(""), copy.agent("cluster", &cluster)];
    copy.await_output("node list", "007");
    let [first, second] = [&site, &copy].map(|site| site.json("node get 007"));
    assert_eq!([&first["labels"], &first["usage"]], [&second["labels"], &second["usage"]]);
    assert_eq!(first["labels"]["stook/node"], "007");
}
