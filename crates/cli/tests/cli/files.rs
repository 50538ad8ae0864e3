//! Files as people write them, and what they are told when one is wrong.

use serde_json::{Value, json};

use crate::support::{Done, Site};

const CLUSTER: &str = "nodes: [{name: a, resources: {CPU: 8, GPU: 2, memory: 16GiB}, labels: {zone: a}}]";

fn plan(cluster: impl AsRef<[u8]>, group: impl AsRef<[u8]>) -> Done {
    let site = Site::new();
    site.write("cluster", cluster);
    site.write("group", group);
    site.run("plan --cluster cluster --group group --output json")
}

fn simulate(workload: &str) -> Done {
    let site = Site::new();
    site.write("cluster", CLUSTER);
    Done::of(&mut site.command("simulate --cluster cluster --workload - --output json"), workload)
}

fn refusals<'a>(inputs: impl IntoIterator<Item = &'a str>, run: impl Fn(&str) -> Done) -> String {
    let refusal = |input: &str| {
        let done = run(input).expect(2);
        assert_eq!(done.stdout, "");
        format!("{input:?}\n{}\n", done.stderr)
    };
    inputs.into_iter().map(refusal).collect()
}

#[test]
fn a_bad_group_is_refused_with_its_line_key_value_and_rule() {
    let groups = [
        "",
        "name: a",
        "bundles: []",
        "bundles: [{CPU: 1}]\nstratgy: SPREAD",
        "bundles: [{CPU: 1}]\nstrategy: TIGHT",
        "bundles: [{CPU: 1}]\nacross: rack",
        "bundles: [{CPU: 1}]\npriority: 1.5",
        "bundles: [{CPU: 1}]\npriority: 3000000000",
        "bundles: [{CPU: 1}]\ntimeout: -5",
        "bundles: [{CPU: 1}]\nmax_runtime: soon",
        "bundles: [{CPU: 1}]\npreemptible: maybe",
        "bundles: [{CPU: 1}]\nname: a\nname: b",
        "bundles: [{CPU: 1}]\nname: \"\\e[2J\"",
        "bundles: [{CPU: 1}]\n---\nbundles: [{CPU: 2}]",
        "bundles: [{CPU: 1}]\nname: pg-2",
        "bundles: [{CPU: 1}]\nlabels: [sweep]",
        "bundles: {CPU: 1}",
        "bundles:\n- CPU: 1\n- CPU: 1\n  gpu: 1.5",
        "bundles:\n- CPU: 1\n  CPU: 2",
        "bundles:\n- CPU: 1\n  cpu: 2",
        "bundles:\n- resources:\n    CPU: 1\n    memory: 512m",
        "bundles:\n- resource: {CPU: 1}",
        "bundles:\n- {GPU: 1, count: 4}",
        "bundles:\n- {GPU: 1, selector: {zone: a}}",
        "bundles:\n- {CPU:1}",
        "bundles:\n- {CPU: 1,5}",
        "bundles:\n- {CPU: .inf}",
        "bundles:\n- {resources: {CPU: 1}, count: 4000000000}",
        "bundles:\n- resources: {CPU: 1}\n  selector:\n    market: !spot",
        "bundles:\n- resources: {CPU: 1}\n  selector:\n    zone: !in(a,b)",
        "bundles:\n- {resources: {CPU: 1}, selector: {market: !spot}}",
        "bundles:\n- {resources: {CPU: 1}, selector: {zone: in(a,b)}}",
        "bundles:\n\t- CPU: 1",
        "name:\u{a0}a\nbundles: [{CPU: 1}]",
        "{\"bundles\": [{\n// a note\n\"CPU\": 1}]}",
        "bundles: &all [*all]",
        "{\"bundles\": [\n{\"CPU\": 1},\n{\"CPU\": -1}]}",
        "{\"bundles\": [\n{\"CPU\": 1,\n\"CPU\": 2}]}",
        "{\"bundles\": [\n{\"CPU\": 1}",
    ];
    insta::assert_snapshot!(refusals(groups, |group| plan(CLUSTER, group)));
}

#[test]
fn a_bad_cluster_is_refused_with_its_line_key_value_and_rule() {
    let clusters = [
        "node: []",
        "- name: a",
        "nodes:\n- resources: {CPU: 1}",
        "nodes:\n- name: a\n  resources: {CPU: 1}\n  lables: {zone: a}",
        "nodes:\n- name: a\n  resources: {GPU: 0.5}",
        "nodes:\n- name: a\n  resources: {GPU: 2}\n  busy_gpus: [2]",
        "nodes:\n- name: a\n  resources: {CPU: 1}\n  labels:\n    zone:",
        "nodes:\n- name: a\n  resources: {CPU: 1}\n  labels: {stook/node: b}",
        "nodes:\n- {name: a, count: 2, resources: {CPU: 1}}\n- {name: a-1, resources: {CPU: 1}}",
        "nodes:\n- {name: a, count: 1000000000000, resources: {CPU: 1}}",
    ];
    insta::assert_snapshot!(refusals(clusters, |cluster| plan(cluster, "bundles: [{CPU: 1}]")));
}

#[test]
fn a_bad_workload_is_refused_with_its_line_key_value_and_rule() {
    let first = r#"{"at": 5, "create": {"name": "train", "bundles": [{"CPU": 1}]}}"#;
    let seconds = [
        r#"{"at": 4, "remove": "train"}"#,
        r#"{"remove": "trian"}"#,
        r#"{"fail": "b"}"#,
        r#"{"drian": "a"}"#,
        r#"{"at": 9}"#,
        r#"{"fail": "a", "drain": "a"}"#,
        r#"{"fail": "a", "duration": 5}"#,
        r#"{"create": {"name": "train", "bundles": [{"CPU": 1}]}}"#,
        r#"{"create": {"bundles": [{"GPU": 1.5}]}}"#,
        r#"{"remove": "train""#,
        r#"[{"remove": "train"}]"#,
    ];
    insta::assert_snapshot!(refusals(seconds, |second| simulate(&format!("{first}\n{second}\n"))));
}

#[test]
fn every_way_to_save_a_group_gives_the_same_plan() {
    let yaml = "name: caf\u{e9}\nbundles:\n  - resources: {CPU: 4, GPU: 1}\n    count: 2\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{yaml}").encode_utf16().flat_map(bytes).collect();
    let forms: [Vec<u8>; 9] = [
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")).into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("# a note\n---\n{yaml}  # another\ntimeout: none\nwithin:\n---\n").into(),
        "{bundles: [{cpu: 4000m, gpu: '1'}, {Cpu: 4.0, GPU: 1e0},]}".into(),
        "Bundles: [&one {CPU: 4, GPU: 1}, *one]\nStrategy: pack".into(),
        "bundles: [&one {CPU: 4, GPU: 1}, {<<: [*one, {CPU: 9}], memory: 0}]".into(),
        "\u{feff}{\r\n\t\"bundles\": [{\"resources\": {\"\\u0043PU\": 4, \"GPU\": 1}, \"count\": 2.0}]\r\n}".into(),
        r#"{"name": null, "bundles": [{"CPU": "4", "GPU": 1}, {"CPU": 4, "GPU": 1}]}"#.into(),
    ];
    let expected = plan(CLUSTER, yaml).expect(0).json();
    assert_eq!(expected["bundles"][1], json!({"node": "a", "gpus": [1], "generation": 1}));
    for form in forms {
        assert_eq!(plan(CLUSTER, &form).expect(0).json(), expected, "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn text_in_a_legacy_encoding_is_refused_and_not_mangled() {
    let stderr = plan(CLUSTER, b"bundles: [{CPU: 1}]\nname: caf\xe9\n").expect(2).stderr;
    assert_eq!(stderr, "error: group, line 2: this is not UTF-8 text; save the file as UTF-8\n");
}

#[test]
fn amounts_do_not_pass_through_a_float() {
    // As a float, the first amount is 0.3, and the two would not fit.
    for group in [
        "bundles: [{CPU: 0.29999999999999999999}, {CPU: 7.7001}]",
        r#"{"bundles": [{"CPU": 0.29999999999999999999}, {"CPU": 7.7001}]}"#,
    ] {
        plan(CLUSTER, group).expect(0);
        plan(CLUSTER, group.replace("0.29999999999999999999", "0.3")).expect(3);
    }
}

#[test]
fn labels_that_look_like_numbers_or_booleans_stay_as_written() {
    let cluster = "nodes: [{name: 007, resources: {CPU: 1}, labels: {cuda: 12.10, spot: no, rack: 0x1F}}]";
    let ask = |selector: &str| {
        plan(cluster, format!(r#"{{"bundles": [{{"resources": {{"CPU": 1}}, "selector": {selector}}}]}}"#))
    };
    assert_eq!(ask(r#"{"cuda": 12.10, "spot": "no", "rack": "0x1F"}"#).expect(0).json()["bundles"][0]["node"], "007");
    for other in [r#"{"cuda": 12.1}"#, r#"{"spot": false}"#, r#"{"rack": 31}"#] {
        ask(other).expect(3);
    }
}

#[test]
fn files_that_would_explode_are_refused_within_a_memory_cap() {
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9));
    let aliases = format!("l0: &l0 [x]\n{}", (1..30).map(level).collect::<String>());
    let labels: String = (0..1000).map(|n| format!("k{n}: v,")).collect();
    let site = Site::new();
    for (cluster, limit) in [
        (aliases, "aliases pass the limit of 8000000"),
        (
            format!("nodes: [{{name: a, count: 1000000, resources: {{CPU: 1}}, labels: {{{labels}}}}}]"),
            "limit of 32000000",
        ),
        ("[".repeat(100_000) + &"]".repeat(100_000), "limit of 16 levels"),
        ("- ".repeat(100_000), "limit of 16 levels"),
    ] {
        let script = format!("ulimit -d 2000000; exec '{}' plan --cluster - --bundle CPU=1", crate::support::STOOK);
        let stderr = Done::of(site.program("sh").args(["-c", &script]), &cluster).expect(2).stderr;
        assert!(stderr.contains(limit), "{stderr}");
    }
}

#[test]
fn a_workload_may_come_from_windows() {
    let lines =
        "\u{feff}# a note\r\n{\"at\": \"1m\", \"create\": {\"name\": \"a\", \"bundles\": [{\"CPU\": 1}]}}\r\n\r\n";
    assert_eq!(simulate(lines).expect(0).json()["groups"][0]["started"], Value::from(60.0));
}

#[test]
fn settings_come_from_flags_then_the_environment_then_the_file() {
    let site = Site::new();
    site.write("settings.yaml", "listen: 127.0.0.1:0\nhttp: off\ndata_dir: from-file\n");
    let serve = |flags: &str, variable: Option<&str>, folder: &str| {
        let mut command = site.command(&format!("serve --config settings.yaml {flags}"));
        let server = site.spawn(command.envs(variable.map(|value| ("STOOK_DATA_DIR", value))));
        crate::support::eventually("the server listens", || server.log().contains("listening"));
        assert!(site.path(folder).is_dir(), "{folder}");
    };
    serve("--data-dir from-flag", Some("from-variable"), "from-flag");
    serve("", Some("from-variable"), "from-variable");
    assert!(!site.path("from-file").exists());
    serve("", None, "from-file");

    for (settings, refusal) in [
        ("http: off\nnode_timout: 5s", "line 2: node_timout: unknown key; did you mean `node_timeout`?"),
        ("http: off\nnode_timeout: soon", "line 2: node_timeout: `soon` is not a duration"),
        ("log_format: xml", "line 1: log_format: `xml` is not one of text, json"),
        ("grace: 1\ngrace: 2", "line 2: grace: the key is given twice"),
    ] {
        site.write("settings.yaml", settings);
        let stderr = site.run("serve --listen 127.0.0.1:0 --config settings.yaml").expect(2).stderr;
        assert!(stderr.contains(refusal), "{stderr}");
    }
}
