//! `plan --cluster` and `simulate`, which need no server.

use std::{fs, process::Stdio};

use serde_json::{Value, json};

use crate::{
    support::{Done, Site},
    with_examples,
};

fn simulate(flags: &str, steps: &[Value]) -> Value {
    let site = Site::new();
    site.write("cluster", "nodes: [{name: n, count: 2, resources: {CPU: 4}}]");
    let workload: String = steps.iter().map(|step| format!("{step}\n")).collect();
    let line = format!("simulate --cluster cluster --workload - --output json {flags}");
    Done::of(&mut site.command(&line), &workload).expect(0).json()
}

fn create(at: u32, name: &str, nodes: u32, duration: Option<u32>) -> Value {
    json!({"at": at, "create": {"name": name, "bundles": [{"resources": {"CPU": 4}, "count": nodes}]}, "duration": duration})
}

#[test]
fn a_plan_shows_where_each_bundle_goes() {
    let site = Site::new();
    site.write(
        "cluster",
        "nodes: [{name: gpu, address: 10.0.0.7, resources: {CPU: 64, GPU: 8, memory: 64GiB}, busy_gpus: [2]}]",
    );
    insta::assert_snapshot!(
        site.ok("plan --cluster cluster -b CPU=1 -b CPU=4,GPU=1,memory=8GiB,count=6 --max-runtime 90m")
    );
}

#[test]
fn flags_amend_a_group_file() {
    let site = with_examples();
    let line = "plan --cluster examples/cluster.yaml --group examples/groups/pretrain.yaml --output json";
    assert_eq!(site.run(line).expect(3).json()["verdict"], "VERDICT_NEVER");
    assert_eq!(site.run(&format!("{line} --within zone")).expect(0).json()["bundles"].as_array().unwrap().len(), 3);
}

#[test]
fn bad_flags_exit_with_2() {
    let site = with_examples();
    for (line, word) in [
        ("plan --cluster examples/cluster.yaml", "--bundle"),
        ("plan --cluster missing.yaml --bundle CPU=1", "missing.yaml"),
        ("plan --cluster - --group -", "standard input"),
        ("group create --bundle GPU=1.5", "1.5"),
        ("group create --bundle CPU=1,count=100001", "100000"),
        ("group create --bundle CPU=1 --across rack", "SPREAD"),
        ("namespace set a --quota GPU=-1", "negative"),
        ("events --since yesterday", "duration"),
        ("bench --server 127.0.0.1:1", "--server"),
    ] {
        let stderr = site.run(line).expect(2).stderr;
        assert!(stderr.contains(word), "{line}: {stderr}");
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_leaves_the_answer_in_the_status() {
    let site = with_examples();
    for (line, status) in [("completions bash", 0), ("plan --cluster examples/cluster.yaml --bundle CPU=999", 3)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = site.command(line).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(status), &b""[..]), "{line}");
    }
}

#[test]
fn the_summary_weighs_by_time() {
    // One node for 10 s, then both for 30 s.
    let summary = &simulate("", &[create(100, "a", 1, Some(10)), create(102, "b", 2, Some(30))])["summary"];
    assert_eq!(summary["ended"], 140.0);
    assert_eq!(
        summary["utilisation"],
        json!([{"resource": "CPU", "mean_percent": 87.5, "peak_percent": 100.0, "final_percent": 0.0}])
    );
    let waits = &summary["waits"][0];
    assert_eq!([&waits["mean"], &waits["p50"], &waits["longest"]], [4.0, 0.0, 8.0]);
}

#[test]
fn until_includes_its_own_second() {
    let steps = [create(0, "a", 2, Some(10)), create(0, "b", 2, None), create(11, "late", 1, None)];
    let before = simulate("--until 9", &steps);
    assert_eq!([&before["groups"][0]["started"], &before["groups"][1]["started"]], [&json!(0.0), &Value::Null]);
    assert_eq!(before["groups"][1]["verdict"], "VERDICT_NOT_NOW");
    let after = simulate("--until 10", &steps);
    assert_eq!(after["groups"][1]["started"], 10.0);
    assert_eq!(after["groups"].as_array().unwrap().len(), 2);
}

#[test]
fn groups_that_end_together_free_their_room_together() {
    let mut large = create(0, "large", 2, Some(5));
    large["create"]["timeout"] = json!(10);
    let steps = [create(0, "a", 1, Some(10)), create(0, "b", 1, Some(10)), large, create(0, "small", 1, None)];
    let groups = &simulate("", &steps)["groups"];
    assert_eq!([&groups[2]["started"], &groups[3]["started"]], [10.0, 15.0]);
}

#[test]
fn a_duration_starts_again_after_a_repair() {
    let join = json!({"at": 50, "join": {"name": "n-0", "resources": {"CPU": 4}}});
    let report = simulate("", &[create(0, "a", 2, Some(10)), json!({"at": 5, "fail": "n-0"}), join]);
    assert_eq!([&report["groups"][0]["started"], &report["summary"]["ended"]], [0.0, 60.0]);
}

#[test]
fn groups_that_the_scheduler_has_forgotten_are_still_reported() {
    let steps = [create(0, "a", 1, Some(1)), json!({"at": 100_000, "remove": "a"}), create(100_000, "a", 1, None)];
    let groups = &simulate("", &steps)["groups"];
    assert_eq!([&groups[0]["state"], &groups[1]["state"]], ["GROUP_STATE_REMOVED", "GROUP_STATE_CREATED"]);
}

#[test]
fn both_policies_are_compared_and_drawn() {
    let site = with_examples();
    let line = "simulate --cluster examples/cluster.yaml --workload examples/workload.jsonl";
    let both = site.json(&format!("{line} --compare --chart chart.svg"));
    assert_eq!(both["summary"], site.json(line)["summary"]);
    assert_eq!(both["compared"], site.json(&format!("{line} --policy best-fit"))["summary"]);
    let chart = fs::read_to_string(site.path("chart.svg")).unwrap();
    for run in ["summary", "compared"] {
        let (policy, mean) = (&both[run]["policy"], &both[run]["utilisation"][0]["mean_percent"]);
        assert!(chart.contains(&format!("{}: {:.1}% mean", policy.as_str().unwrap(), mean.as_f64().unwrap())));
    }
    assert!(!chart.contains("NaN") && !chart.contains("href"));
}

#[test]
fn each_commands_help_begins_as_the_list_of_commands_describes_it() {
    let site = Site::new();
    let help = site.ok("--help");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for (name, about) in listed.filter_map(|line| line.strip_prefix("  ")?.split_once(' ')) {
        if !["", "help"].contains(&name) {
            assert!(site.ok(&format!("{name} --help")).starts_with(about.trim()), "{name}");
        }
    }
}
