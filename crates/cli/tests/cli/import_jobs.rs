//! `stook import` of job histories, and their replay.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::{Done, Site};

const SACCT: &str = include_str!("samples/sacct.txt");

const SWF: &str = "; MaxProcs: 4
;
1   0 50 100  4 -1 -1  4 200 -1 1 7  2 -1 -1 -1 -1 -1
2  10 -1  -1 -1 -1 -1  4 200 -1 5 7  2 -1 -1 -1 -1 -1
3  20 900 60 -1 -1 -1  2  30 -1 1 8 -1 -1 -1 -1 -1 -1
3  20 900 20  2 -1 -1  2  30 -1 2 8 -1 -1 -1 -1 -1 -1
";

fn import(text: &str) -> Done {
    Done::of(Site::new().command("import -").env("TZ", "UTC"), text)
}

fn lines(text: &str) -> Vec<Value> {
    import(text).expect(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn sacct() {
    let done = import(SACCT).expect(0);
    insta::assert_snapshot!(format!("{}\n{}", done.stdout, done.stderr));
}

#[test]
fn each_form_of_sacct_gives_the_same_jobs() {
    let expected = lines(SACCT);
    let quoted = SACCT.lines().map(|line| format!("\"{}\"\r\n", line.replace('|', "\",\""))).collect::<String>();
    let named = SACCT
        .replace("JobID|", "JobID|JobName|")
        .replace("|vision", "|a | b|vision")
        .replace("|natural", "|\"|natural");
    for text in [include_str!("samples/sacct-columns.txt"), &SACCT.replace('\n', "|\n"), &quoted, &named] {
        assert_eq!(lines(text), expected, "{text}");
    }
    // Only the JSON says how long the last job had run.
    assert_eq!(lines(include_str!("samples/sacct.json"))[..4], expected[..4]);
    let with_points = include_str!("samples/sacct.json").replace("0,", "0.0,").replace("0}", "0.0}");
    assert_eq!(lines(&with_points)[..4], expected[..4]);
}

#[test]
fn older_columns_and_a_change_of_the_clocks() {
    let text = "JobIDRaw|User|Submit|Start|Elapsed|TimelimitRaw|NCPUS|NNodes|ReqMem|AllocGRES\n\
                9|u|2027-03-28T01:59:00|2027-03-28T03:01:00|1-00:00:01|2880|8|2|2Gc|gpu:v100:4";
    let done = Done::of(Site::new().command("import -").env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3"), text).expect(0);
    let line = done.json();
    assert_eq!(
        [&line["real_wait"], &line["duration"], &line["create"]["namespace"]],
        [&json!(120), &json!(86_401), &json!("u")]
    );
    assert_eq!(line["create"]["max_runtime"].as_f64(), Some(172_800.0));
    assert_eq!(
        line["create"]["bundles"],
        json!([{"resources": {"CPU": "4", "GPU": "2", "memory": "8192MiB"}, "count": 2}])
    );
}

#[test]
fn a_history_that_cannot_be_read_names_the_place() {
    let columns = include_str!("samples/sacct-columns.txt");
    for (text, problem) in [
        (
            "JobID|JobName|AllocCPUS|State\n1|a|1|FAILED".into(),
            "line 1: the history lacks Submit, Start, End; use `sacct",
        ),
        (columns.replace("mem=64G,node=2", "mem=64G,node=+"), "line 3: sacct has cut `billing=16"),
        (SACCT.replace("2027-01-01T00:01:00", "01/02/2027 00:01"), "line 3: Submit: `01/02/2027 00:01` is not a time"),
        (SACCT.replace("|00:05:00", "").replace('\n', "\r\n"), "line 4: the header has 8 columns, and this line has 7"),
        (SWF.replace("900 60", "900").replace('\n', "\r"), "line 5: a job has 18 fields, and this line has 17"),
        (SWF.replace(" 100 ", " 1e30 "), "job `1`: its times pass the limit"),
    ] {
        let done = import(&text).expect(2);
        assert!(done.stderr.contains(problem) && done.stdout.is_empty(), "{}", done.stderr);
    }
}

#[test]
fn a_gzipped_log_replays_beside_its_real_waits() {
    let (site, mut packed) = (Site::new(), flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    packed.write_all(SWF.as_bytes()).unwrap();
    std::fs::write(site.path("log.swf.gz"), packed.finish().unwrap()).unwrap();
    let done = Done::of(&mut site.command("import log.swf.gz"), "").expect(0);
    assert!(
        done.stderr.contains("has no running time (2)") && done.stderr.contains("running time (3)"),
        "{}",
        done.stderr
    );
    site.write("workload.jsonl", &done.stdout);
    site.write("cluster.yaml", done.stderr.split('`').nth(1).unwrap());

    let command = "simulate --cluster cluster.yaml --workload workload.jsonl";
    let replay = site.json(command);
    let second = &replay["groups"][1];
    assert_eq!(
        [&second["namespace"], &second["started"], &second["real_wait"]],
        [&json!("user-8"), &json!(100.0), &json!(900.0)]
    );
    let summary = &replay["summary"];
    assert_eq!(
        [&summary["ended"], &summary["waits"][0]["mean"], &summary["real_waits"][0]["mean"]],
        [160.0, 40.0, 475.0]
    );
    let text = site.ok(command);
    assert!(text.lines().any(|line| line.split_whitespace().take(5).eq(["all", "real", "2", "7m", "55s"])), "{text}");
}
