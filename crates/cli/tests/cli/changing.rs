//! Groups that change size, expected starts and maintenance, against a real server and agent.

use crate::support::{Process, Site, eventually};

const CLUSTER: &str = "
nodes:
  - {name: a, count: 2, resources: {GPU: 2}, labels: {rack: r1}}
  - {name: z, resources: {GPU: 2}, labels: {rack: r2}}";

fn cluster(flags: &str) -> (Site, [Process; 2]) {
    let site = Site::new();
    let processes = [site.serve(flags), site.agent("cluster.yaml", CLUSTER)];
    eventually("all have joined", || site.json("node list")["nodes"].as_array().is_some_and(|nodes| nodes.len() == 3));
    (site, processes)
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in:\n{text}"));
}

#[test]
fn a_command_in_a_spare_bundle_is_stopped_when_the_room_is_needed() {
    let (site, _running) = cluster("");
    let created = site.ok("group create --name serve --bundle GPU=1 --count 8 --min-bundles 2");
    assert_says(&created, &["CREATED", "at least 2 bundles", "It has 6 of its 8 bundles", "(spare)"]);
    let node = site.json("group get serve")["bundles"][5]["node"].as_str().unwrap().to_owned();
    let mut exec = site.command(&format!("exec --group serve --bundle 5 --node {node} -- sh -c"));
    let mut work = site.spawn(exec.arg("trap 'exit 0' TERM; echo of $STOOK_WORLD_SIZE; sleep 600 & wait"));
    eventually("it runs", || work.log().contains("of 6"));

    site.ok("group create --name job --bundle GPU=1 --wait 60");
    assert_eq!(work.wait().code(), Some(75));
    assert_says(&work.log(), &["its bundle is spare"]);
    assert_says(&site.ok("group list"), &["8 × {GPU: 1}; 5 placed"]);
    site.ok("group remove job");
    assert_says(&site.ok("events --group serve"), &["GIVING_BACK", "Gave back 1 spare bundle", "Grew by 1 bundle"]);

    let refused = site.run("group create --bundle GPU=1 --count 2 --min-bundles 3").expect(2);
    assert_says(&refused.stderr, &["min_bundles: 3 is more than the group's 2 bundles"]);
}

#[test]
fn an_update_survives_a_restart_and_can_be_waited_for() {
    let (site, [server, _agent]) = cluster("");
    site.ok("group create --name g --bundle GPU=2 --label a=1,b=2 --max-runtime 1h");
    site.ok("group create --name other --bundle GPU=2 --max-runtime 3h");
    let waiting =
        site.run("group update g --count 3 --max-runtime 10h --label c=3 --remove-label a --wait 0.2").expect(3);
    assert_says(
        &waiting.stdout,
        &["CREATED", "b=2, c=3", "(in 9h 59m)", "(in 2h 59m)", "It has 1 of its 3", "(waiting)"],
    );
    assert_says(&site.run("group update g --count 0").expect(2).stderr, &["count: 0 asks for no bundle"]);
    site.run("group update g").expect(2);

    drop(server);
    let _server = site.serve("");
    let mut wait = site.start("group wait g");
    eventually("it says why", || wait.log().contains("It has 1 of its 3"));
    site.ok("group remove other");
    assert!(wait.wait().success());
    assert!(site.json("group update g --max-runtime none")["ends_at"].is_null());
}

#[test]
fn the_list_shows_the_time_left_and_the_expected_start() {
    let (site, _running) = cluster("");
    for (name, rules) in [("runs", "1h"), ("next", "10h --priority 1"), ("last", "1h")] {
        site.ok(&format!("group create --name {name} --bundle GPU=2 --count 3 --max-runtime {rules}"));
    }
    site.await_output("group explain last", "it can start in 10h 5");
    let list = site.ok("group list");
    let row = |name: &str| list.lines().find(|line| line.starts_with(name)).unwrap();
    let cell = |name: &str, title: &str| &row(name)[row("NAME").find(title).unwrap()..];
    assert!(cell("runs", "TIME LEFT").starts_with("59m") && cell("last", "STARTS IN").starts_with("10h 5"), "{list}");
}

#[test]
fn a_rack_is_drained_with_a_reason_that_its_groups_see() {
    let (site, _running) = cluster("");
    site.ok("group create --name g --bundle GPU=1 --strategy STRICT_SPREAD --selector rack=r1 --count 2");
    assert_says(&site.ok("node drain --selector rack=r1 --deadline 2h --reason fans"), &["Drained 2 nodes: a-0, a-1."]);
    assert_says(&site.ok("group get g"), &["Its nodes `a-0` and `a-1` are drained (fans), with a deadline in 1h 59m."]);
    assert_says(&site.ok("group explain g"), &["- Its nodes", "\n\nChosen by"]);
    site.ok("group create --bundle GPU=1 --selector rack=r1 --max-runtime 1h --timeout 0");
    site.run("group create --bundle GPU=1 --selector rack=r1 --max-runtime 3h --timeout 0").expect(3);

    site.ok("node drain --selector rack=r1 --deadline 0");
    assert_says(&site.ok("status"), &["(no failures)", "2 nodes drained"]);
    assert_says(&site.ok("node list"), &["DRAINED", "fans"]);
    site.ok("node undrain --selector rack=r1");
    site.ok("group wait g --timeout 60");

    assert_says(&site.run("node drain --selector rack=r9").expect(1).stderr, &["no node matches rack=r9"]);
    site.run("node drain").expect(2);
    site.run("node drain z --selector rack=r1").expect(2);
}

#[test]
fn a_simulation_compares_expected_starts_with_real_ones() {
    let site = Site::new();
    site.write("cluster.yaml", "nodes: [{name: n, resources: {GPU: 1}}]");
    let create = |rules: &str, duration: u32| {
        format!(r#"{{"create": {{"bundles": [{{"GPU": 1}}]{rules}}}, "duration": {duration}}}"#)
    };
    let hour = r#", "max_runtime": "0-01:00:00""#;
    let lines = [create(hour, 3600), create(hour, 600), create(hour, 3600), create("", 60), create("", 60)];
    site.write("workload.jsonl", lines.join("\n"));
    let found = &site.json("simulate --cluster cluster.yaml --workload workload.jsonl --estimates")["estimates"];
    let misses = |groups: u32, by: f64| serde_json::json!({"groups": groups, "p50": by, "p90": by});
    let expected = serde_json::json!({"waited": 4, "estimated": 3, "on_time": 1, "early": misses(2, 3000.), "late": misses(0, 0.)});
    assert_eq!(*found, expected);
}
