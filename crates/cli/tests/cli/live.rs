//! The client commands against a real server and agent.

use serde_json::{Value, json};

use crate::{
    support::{Done, Process, Site, eventually},
    with_examples,
};

const CLUSTER: &str = "
nodes:
  - {name: w, count: 2, type: worker, resources: {CPU: 32, GPU: 2, memory: 16GiB}, used: {CPU: 2}, labels: {rack: r1}}
  - {name: s, type: spare, resources: {CPU: 2, memory: 4GiB}}";

fn cluster() -> (Site, [Process; 2]) {
    let site = with_examples();
    let processes = [site.serve(""), site.agent("cluster.yaml", CLUSTER)];
    site.await_output("node list", "w-1");
    (site, processes)
}

fn names(list: &Value) -> Vec<&str> {
    list["groups"].as_array().unwrap().iter().map(|group| group["name"].as_str().unwrap()).collect()
}

/// Hides what differs from run to run.
fn steady() -> insta::internals::SettingsBindDropGuard {
    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "[time]");
    settings.add_filter(r"\b(\d+m )?[\d.]+[sm]\b", "[span]");
    settings.add_filter(r"Id:( +)\S+", "Id:$1[id]");
    settings.bind_to_scope()
}

#[test]
fn the_status_of_an_empty_server() {
    let site = Site::new();
    let (_server, _steady) = (site.serve(""), steady());
    insta::assert_snapshot!(site.ok("status"));
}

#[test]
fn the_status_tells_use_from_reservation() {
    let ((site, _running), _steady) = (cluster(), steady());
    site.ok("group create --name g --bundle CPU=28,count=2 --wait 30");
    site.ok("namespace set research --quota GPU=2,memory=8GiB");
    site.ok("demand request --bundle CPU=100,GPU=2 --count 2");
    let node = site.json("group get g")["bundles"][0]["node"].as_str().unwrap().to_owned();
    let _job = site.start(&format!("exec --group g --bundle 0 --node {node} --resources CPU=20 -- sleep 600"));
    site.await_output("status", "20.0 used");
    insta::assert_snapshot!(site.ok("status -v"));

    for _ in 0..2 {
        site.ok("group create --bundle GPU=8,count=2 --strategy strict_spread");
    }
    let status = site.ok("status");
    assert!(
        status.contains("Total Demands:\n {'GPU': 8.0} * 2 (STRICT_SPREAD): 2+ pending placement groups\n"),
        "{status}"
    );
    assert!(status.contains("Waiting:\n pg-2: NEVER for "), "{status}");
    assert_eq!(site.json("status -v")["nodes"].as_array().unwrap().len(), 3);
}

#[test]
fn a_group_waits_with_its_reason_until_room_comes_free() {
    let (site, _running) = cluster();
    site.ok("group create --name first --bundle GPU=2,count=2 --wait 30");
    let second = site.run("group create --name second --bundle GPU=1 --wait 0.3 --output json").expect(3);
    assert_eq!([&second.json()["state"], &second.json()["verdict"]], ["GROUP_STATE_PENDING", "VERDICT_NOT_NOW"]);
    assert!(second.stderr.contains("`first`") && second.stderr.ends_with("stook group remove second\n"), "{second:?}");
    assert_eq!(site.run("plan --bundle GPU=1 --output json").expect(3).json()["verdict"], "VERDICT_NOT_NOW");
    site.run("group create --bundle GPU=1 --timeout 0").expect(3);
    let refused = site.run("group create --bundle GPU=3 --timeout 0").expect(3);
    assert!(refused.stderr.contains("needs 3 GPU"), "{}", refused.stderr);
    assert_eq!(names(&site.json("group list --state pending")), ["second"]);

    let mut waiter = site.start("group wait second");
    eventually("the reason is shown", || waiter.log().contains("NOT_NOW"));
    assert_eq!(site.ok("group remove first"), "Removed group first.\n");
    assert!(waiter.wait().success());
    assert_eq!(names(&site.json("group list")), ["second"]);
    assert!(site.json("group explain second")["decision"].is_object());
}

#[test]
fn a_wait_keeps_its_group_alive() {
    let (site, _running) = cluster();
    let group = site.run("group create --bundle GPU=8 --keep-alive 3 --wait 4 --output json").expect(3).json();
    assert_eq!(group["state"], "GROUP_STATE_PENDING");
}

#[test]
fn groups_are_found_by_name_namespace_and_id() {
    let (site, _running) = cluster();
    let create = "group create --namespace team --name a --bundle CPU=1 --request-id once";
    let id = site.json(create)["id"].as_str().unwrap().to_owned();
    assert_eq!(site.json(create)["id"], id);
    assert!(site.run("group create -n team --name a --bundle CPU=2").expect(1).stderr.contains("exists already"));
    for name in ["team/a", "a -n team", &id] {
        assert_eq!(site.json(&format!("group get {name}"))["id"], id);
    }
    site.run("group get a").expect(1);
    assert_eq!(site.json("group update team/a --priority -3")["spec"]["priority"], -3);
    site.ok("group renew team/a");
    assert!(site.ok("events --group team/a").contains("team/a: Priority changed from 0 to -3."));

    site.ok("group create --name b --bundle CPU=1");
    site.run("group remove b misspelt").expect(1);
    assert_eq!(names(&site.json("group list")), ["a", "b"]);
    assert_eq!(names(&site.json("group remove team/a b")), ["a", "b"]);
    assert_eq!(site.json("group list"), json!({"groups": []}));
    site.run("group renew b").expect(1);
}

#[test]
fn a_node_is_shown_drained_and_forgotten() {
    let ((site, [_server, agent]), _steady) = (cluster(), steady());
    site.ok("node drain w-1");
    site.ok("group create --name g --bundle CPU=1,GPU=0.25,count=3");
    insta::assert_snapshot!(site.ok("node get w-0"));
    assert!(site.ok("node list").contains("ACTIVE,DRAINED"));
    assert_eq!(site.json("node undrain w-1")["drained"], Value::Null);
    site.run("node forget s").expect(1);
    drop(agent);
    site.await_output("node get s", "SILENT");
    site.ok("node forget s");
    site.run("node get s").expect(1);
}

#[test]
fn watches_and_events_follow_changes() {
    let (site, _running) = cluster();
    site.ok("group create --name other --bundle CPU=1");
    site.ok("group create --name g --bundle CPU=1");
    let followers = [site.start("group watch g"), site.start("events --group g --follow")];
    eventually("both have begun", || followers.iter().all(|follower| !follower.log().is_empty()));
    site.ok("group remove other g");
    eventually("both see the removal", || followers.iter().all(|follower| follower.log().contains("REMOVED")));
    assert_eq!(followers.map(|follower| follower.log().lines().count()), [2, 2]);

    let kinds = |flags: &str| {
        let events = site.json(&format!("events {flags}"));
        events["events"].as_array().unwrap().iter().map(|event| event["kind"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(kinds("--group g --since 1h"), ["EVENT_KIND_PLACED", "EVENT_KIND_REMOVED"]);
    assert_eq!(kinds("--limit 1"), ["EVENT_KIND_REMOVED"]);
    assert_eq!(site.ok("events --since 2999-01-01T00:00Z"), "No events.\n");
}

#[test]
fn a_quota_holds_a_group_back_until_it_is_deleted() {
    let (site, _running) = cluster();
    site.ok("namespace set team --quota GPU=1 --max-priority 5");
    site.run("group create -n team --bundle GPU=1 --priority 6").expect(1);
    site.ok("group create -n team --bundle GPU=1 --wait 30");
    site.run("group create -n team --name over --bundle GPU=1 --wait 0").expect(3);
    assert_eq!(site.ok("namespace list"), "NAME  MAX PRIORITY  RESERVED/QUOTA\nteam  5             1/1 GPU\n");
    site.ok("namespace delete team");
    site.ok("group wait team/over --timeout 30");
}

#[test]
fn demand_says_what_to_add_and_what_can_go() {
    let (site, _running) = cluster();
    site.ok("group create --bundle GPU=8,count=3");
    let types = "--node-types examples/node-types.yaml";
    let demand = site.json(&format!("demand {types}"));
    assert_eq!([&demand["nodes_to_add"], &demand["removable"]], [&json!({"a100": 3}), &json!(["s"])]);
    site.ok(&format!("demand announce a100=2 {types}"));
    assert_eq!(site.json(&format!("demand {types}"))["nodes_to_add"], json!({"a100": 1}));
    assert!(site.ok("status").contains("Pending:\n 2 a100\n"));
    site.ok("demand request --bundle CPU=1");
    assert_eq!(site.json("demand clear")["constraints"], Value::Null);
}

#[test]
fn demand_buys_whole_domains_at_the_least_cost() {
    let (site, _running) = cluster();
    site.ok("group create --bundle TPU=4,count=3 --within slice");
    let ask = |line: &str, small: &str| {
        let types = format!(
            "node_types:\n- {{name: large, resources: {{TPU: 16}}, domain: {{label: slice, size: 1}}, cost: 4.5}}\n\
             - {{name: small, resources: {{TPU: 4}}, domain: {{label: slice, size: 4}}, {small}}}"
        );
        Done::of(&mut site.command(&format!("demand {line} --node-types - --output json")), &types)
    };
    assert_eq!(ask("", "cost: 1.1").expect(0).json()["nodes_to_add"], json!({"small": 4}));
    assert_eq!(ask("", "cost: 1.2").expect(0).json()["nodes_to_add"], json!({"large": 1}));
    let refusal = ask("", "").expect(2).stderr;
    assert!(refusal.contains("line 3: node_types[1].cost: `large` has a cost"), "{refusal}");
    ask("announce small=4", "cost: 1").expect(0);
    let pending = ask("", "cost: 1").expect(0).json();
    assert_eq!(pending["pending"][0]["type"]["domain"], json!({"label": "slice", "size": 4}));
    assert_eq!([&pending["nodes_to_add"], &pending["unmet"]], [&Value::Null; 2]);
}

#[test]
fn an_export_simulates_to_the_servers_own_placements() {
    let (site, _running) = cluster();
    for line in [
        "create --name again --bundle CPU=20,GPU=0.5 --count 2 --selector rack=r1 --max-runtime 1h",
        "create --name never --bundle GPU=8",
        "remove again never",
        "create --name again --bundle CPU=8,GPU=1,memory=1GiB --count 3 --strategy spread --priority 2",
        "create --namespace team --bundle CPU=30 --within rack --keep-alive 1h",
    ] {
        site.ok(&format!("group {line}"));
    }
    site.ok("export snapshot");
    site.run("export snapshot").expect(2);
    let outcome = |list: Value| {
        let groups = list["groups"].as_array().unwrap().iter();
        groups
            .map(|group| ["namespace", "state", "verdict", "bundles"].map(|key| group[key].clone()))
            .collect::<Vec<_>>()
    };
    let simulated =
        site.json("simulate --cluster snapshot/cluster.yaml --workload snapshot/workload.jsonl --until 30m");
    assert_eq!(outcome(simulated), outcome(site.json("group list --all")));
}

#[test]
fn an_export_counts_the_time_before_an_eviction_and_a_restart() {
    let (site, [server, _agent]) = cluster();
    site.ok("group create --name g --bundle GPU=2,count=2 --preemptible");
    let first = site.json("group get g")["placed_at"].clone();
    site.ok("group create --name urgent --bundle GPU=2 --priority 1");
    let evicted = site.json("group get urgent")["placed_at"].clone();
    drop(server);
    let _server = site.serve("");
    site.ok("group remove urgent");
    site.ok("group wait g --timeout 60");
    site.ok("group remove g");
    let last = site.json("group get g");
    site.ok("export snapshot");

    let seconds = |from: &Value, to: &Value| {
        let [from, to] = [from, to].map(|time| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
        to.duration_since(from).as_secs_f64()
    };
    let expected = seconds(&first, &evicted) + seconds(&last["placed_at"], &last["removed_at"]);
    let workload = std::fs::read_to_string(site.path("snapshot/workload.jsonl")).unwrap();
    let line: Value = serde_json::from_str(workload.lines().next().unwrap()).unwrap();
    assert!((line["duration"].as_f64().unwrap() - expected).abs() < 1e-6, "{line} against {expected}");
}

#[test]
fn a_group_can_come_from_standard_input() {
    let (site, _running) = cluster();
    let done = Done::of(&mut site.command("group create -f - --name g --wait 30"), "bundles: [{GPU: 2}]").expect(0);
    assert!(done.stdout.contains("State:    CREATED"), "{done:?}");
}

#[test]
fn an_absent_server_is_a_failure_that_names_its_address() {
    let site = Site::new();
    assert!(site.run("status").expect(1).stderr.contains(&site.address));
}

#[test]
fn a_sliver_that_no_recent_request_fits_is_shown_as_stranded() {
    let (site, _running) = cluster();
    site.ok("group create --bundle GPU=0.7 --wait 30");
    let status = site.ok("status");
    assert!(status.contains(" 3.3 GPU (0.3 stranded"), "{status}");
    site.ok("export snapshot");
    let simulated = site.json("simulate --cluster snapshot/cluster.yaml --workload snapshot/workload.jsonl --until 10");
    assert_eq!([&simulated["summary"]["stranded_gpu"], &simulated["summary"]["free_gpu"]], [0.3, 3.3]);
    assert!((simulated["summary"]["mean_stranded_gpu_percent"].as_f64().unwrap() - 7.5).abs() < 1e-9);
}

#[test]
fn the_status_does_not_count_the_time_that_a_broken_group_ran_as_waiting() {
    let (site, _running) = cluster();
    site.ok("group create --name g --bundle GPU=2,count=2 --wait 30");
    site.ok("node drain w-0 --deadline 0");
    site.await_output("status", " g: NEVER, last placed ");
}

#[test]
fn the_namespace_of_the_environment_holds_for_groups_that_name_none() {
    let site = Site::new();
    let _server = site.serve("");
    site.write("own.yaml", "{name: own, namespace: other, bundles: [{CPU: 1}]}");
    let namespace = |line: &str| {
        let mut command = site.command(&format!("--output json group {line}"));
        crate::support::Done::of(command.env("STOOK_NAMESPACE", "team"), "").expect(0).json()["namespace"].clone()
    };
    assert_eq!(
        ["create --name g --bundle CPU=1", "get g", "create -f own.yaml"].map(namespace),
        ["team", "team", "other"]
    );
}

#[test]
fn a_watch_says_how_a_job_stands() {
    let site = Site::new();
    let _server = site.serve("--agent");
    let script = "until [ -e go ]; do sleep 0.05; done; exit 7";
    Done::of(site.command("run --detach --name g -- sh -c").arg(script), "").expect(0);
    let watch = site.start("group watch g");
    eventually("it runs", || watch.log().contains("  job RUNNING"));
    site.write("go", "");
    eventually("it has failed", || watch.log().contains("g  job FAILED (7)"));
}
