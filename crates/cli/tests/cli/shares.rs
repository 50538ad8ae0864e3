//! Guarantees, weights and usage, through the real binary.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Process, Site};

fn cluster() -> (Site, [Process; 2]) {
    let site = Site::new();
    let running = [site.serve(""), site.agent("cluster", "nodes: [{name: n, count: 2, resources: {GPU: 8}}]")];
    site.await_output("node list", "n-1");
    (site, running)
}

fn words(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn limits_are_set_and_cleared_one_by_one_and_bad_ones_change_nothing() {
    let (site, _running) = cluster();
    let set = site.json("namespace set a --guarantee GPU=4 --quota GPU=8 --weight 0.3 --min-runtime 10m");
    let fields = |limits: &Value| ["guarantee", "weight", "min_runtime"].map(|field| limits[field].clone());
    assert_eq!(fields(&set), [json!({"GPU": "4"}), json!(0.3), json!("600s")]);
    for (flags, said) in [
        ("--guarantee GPU=9 --weight 5", "guarantee.GPU: a guarantee of 9 GPU is above the namespace's quota of 8"),
        ("--quota GPU=3", "guarantee.GPU: a guarantee of 4 GPU is above the namespace's quota of 3"),
        ("--weight 0", "a weight is above 0"),
        ("--weight -2", "a weight is above 0"),
        ("--weight nan", "a weight is above 0"),
        ("--weight 1,5", "`1,5` is not a weight"),
        ("--min-runtime soon", "`soon` is not a duration"),
    ] {
        let stderr = site.run(&format!("namespace set a {flags}")).expect(2).stderr;
        assert!(stderr.contains(said), "{flags}: {stderr}");
    }
    assert_eq!(site.json("namespace list")["namespaces"], json!([set]));
    let cleared = site.json("namespace set a --guarantee none --weight none --min-runtime none");
    assert_eq!((fields(&cleared), &cleared["quota"]), ([Value::Null, json!(1.0), Value::Null], &set["quota"]));
}

#[test]
fn share_shows_what_is_lent_and_says_when_guarantees_are_scaled() {
    let (site, _running) = cluster();
    site.ok("namespace set a --guarantee GPU=4");
    site.ok("namespace set b --guarantee GPU=12 --weight 3");
    site.ok("group create -n a --name one --bundle GPU=8 --count 2 --preemptible");
    site.ok("group create -n b --name two --bundle GPU=7 --count 2");
    assert_eq!(
        words(&site.ok("share")),
        [
            "NAMESPACE WEIGHT SHARE HAD HAD/SHARE RESOURCE GUARANTEED HELD BORROWED WAITING WAITING GROUPS",
            "a 1 25.0% 100.0% 4.00 GPU 4 16 12 0 0",
            "b 3 75.0% 0.0% 0.00 GPU 12 0 - 14 1",
        ]
    );
    let said = "the guarantees add up to 32 GPU and the cluster has 16, so each is scaled down to 50%";
    assert!(site.run("namespace set c --guarantee GPU=16").expect(0).stderr.contains(said));
    assert!(site.ok("share").contains(said) && site.ok("status").contains("are scaled down"));
    assert!(site.ok("namespace list").contains("12 GPU (scaled down to 6 GPU)"));

    site.ok("export snapshot");
    let replayed = site.json("simulate --cluster snapshot/cluster.yaml --workload snapshot/workload.jsonl");
    assert_eq!(replayed["summary"]["namespaces"][1]["weight"], 3.0);
}

#[test]
fn a_simulation_reports_each_namespaces_share_and_waits() {
    let site = Site::new();
    site.write("cluster", "nodes: [{name: n, resources: {GPU: 4}}]");
    let job = |team| json!({"create": {"namespace": team, "bundles": [{"GPU": 1}]}, "duration": 3600, "real_wait": 60});
    let limits = json!({"namespace": {"name": "a", "weight": 3, "quota": "none"}});
    let lines = [limits].into_iter().chain((0..40).flat_map(|_| [job("a"), job("b")]));
    site.write("workload", lines.map(|line| format!("{line}\n")).collect::<String>());
    let command = "simulate --cluster cluster --workload workload --until 10h";
    let summary = site.json(command)["summary"]["namespaces"].clone();
    let [a, b] = [0, 1].map(|team| summary[team]["reserved_seconds"]["GPU"].as_f64().unwrap() / 3600.0);
    assert!(a + b == 40.0 && (29.0..=31.0).contains(&a), "{summary}");
    assert_eq!((&summary[0]["share_percent"], &summary[1]["real_waits"]["mean"]), (&json!(2.5 * a), &json!(60.0)));
    assert!(site.ok(command).contains("GPU HOURS"));

    site.write("workload", r#"{"namespace": {"name": "a", "quota": {"GPU": 1}, "guarantee": {"GPU": 2}}}"#);
    let stderr = site.run(command).expect(2).stderr;
    assert!(stderr.contains("line 1: namespace.guarantee.GPU: a guarantee of 2 GPU is above"), "{stderr}");
}

#[test]
fn usage_outlasts_its_groups_a_kill_and_a_restore() {
    let site = Site::new();
    let mut server = site.serve("--keep-removed-for 0");
    let _agent = site.agent("cluster", "nodes: [{name: n, resources: {GPU: 8}, labels: {gpu-model: H100}}]");
    site.await_output("node list", "IDLE");
    let began = Instant::now();
    site.ok("group create -n =1+1 --name g --bundle GPU=4 --count 2 --label project=007");
    std::thread::sleep(Duration::from_millis(300));
    site.ok("group remove =1+1/g");
    let most = 8.0 * began.elapsed().as_secs_f64();
    server.signal("KILL");
    server.wait();

    let command = "usage --by namespace,gpu-model,label:project";
    let mut server = site.serve("");
    let rows = site.json(command)["rows"].clone();
    let seconds = rows[0]["reserved_seconds"]["GPU"].clone();
    assert!((2.4..most).contains(&seconds.as_str().unwrap().parse().unwrap()), "{rows}");
    let row = json!({
        "namespace": "=1+1", "gpu-model": "H100", "label:project": "007", "reserved_seconds": {"GPU": seconds},
        "used_seconds": {"GPU": "0"}, "started": 1, "evicted": 0, "succeeded": 0, "failed": 0,
    });
    assert_eq!(rows, json!([row]));
    let csv = site.ok(&format!("{command} --output csv"));
    let header = "namespace,gpu-model,label:project,reserved_GPU_hours,used_GPU_hours,started,evicted,succeeded,failed";
    assert!(csv.starts_with(&format!("{header}\n'=1+1,H100,'007,0.0")), "{csv}");
    for narrowed in ["--until 1h", "--owner nobody", "--selector project=x", "--namespace other"] {
        assert!(site.ok(&format!("usage {narrowed}")).starts_with("Nothing was reserved"), "{narrowed}");
    }

    site.ok("backup file");
    server.signal("KILL");
    server.wait();
    site.ok("restore file --data-dir data --replace");
    let _server = site.serve("");
    assert_eq!(site.json(command)["rows"], rows);
}

#[test]
fn a_bad_question_about_usage_is_refused_by_name() {
    for (line, said) in [
        ("usage --by team", "by: `team` is not one of namespace, owner"),
        ("usage --by owner,owner", "by: `owner` is given twice"),
        ("usage --since 1d --until 2d", "until: it is earlier than `since`"),
        ("usage --since 2027-02-30", "`2027-02-30` is no duration"),
        ("status --output csv", "only `stook usage` writes csv"),
    ] {
        let stderr = Site::new().run(line).expect(2).stderr;
        assert!(stderr.contains(said), "{line}: {stderr}");
    }
}

#[test]
fn jobs_are_use_and_count_by_how_they_ended() {
    let site = Site::new();
    let _server = site.serve("--agent --work-dir work");
    site.await_output("node list", "IDLE");
    site.ok("run --bundle CPU=0.5 --array 1-2 -- sleep 0.2");
    site.run("run --bundle CPU=0.5 --retries 1 -- false").expect(1);
    let row = site.json("usage")["rows"][0].clone();
    assert_eq!(["started", "evicted", "succeeded", "failed"].map(|count| row[count].clone()), [4, 0, 2, 1], "{row}");
    assert!(row["used_seconds"]["CPU"].as_str().unwrap().parse::<f64>().unwrap() >= 0.2, "{row}");

    site.ok("group create --name host --bundle CPU=0.5");
    site.ok("run --group host -- true");
    assert_eq!(site.json("usage")["rows"][0]["succeeded"], 3);
}
