//! The manual's examples work.
//!
//! A page's `sh` blocks run in order, as one script. A `yaml` block whose first line is a comment with a file's name is
//! saved under that name, and a `jsonl` block as `workload.jsonl`.

use std::{fs, path::Path};

use crate::{
    root,
    support::{Done, STOOK},
    with_examples,
};

/// Lines that start with one of these need more than a built checkout.
const NOT_RUN: [&str; 8] = ["cargo ", "git ", "cd ", "pip ", "python", "kubectl ", "scontrol ", "source "];

const PRELUDE: &str = r#"
set -euo pipefail
trap 'for job in $(jobs -p); do kill "$job" 2>/dev/null || true; done; wait' EXIT
await() { for _ in $(seq 600); do stook node list 2>/dev/null | grep "$1" >/dev/null && return; sleep 0.1; done; exit 1; }
"#;

fn run_page(page: &str, set_up: &str) {
    let (site, text) = (with_examples(), fs::read_to_string(root().join(page)).unwrap());
    let mut commands = set_up.to_owned();
    for block in text.split("```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').unwrap();
        match (language, body.lines().next().and_then(|first| first.strip_prefix("# "))) {
            ("sh", _) => commands += body,
            ("yaml", Some(name)) => site.write(name, body),
            ("jsonl", _) => site.write("workload.jsonl", body),
            _ => {}
        }
    }
    let lines = commands.lines().filter(|line| !NOT_RUN.iter().any(|start| line.starts_with(start)));
    let script: String = lines.map(script_line).collect();
    assert!(script.contains("stook") || script.contains("examples/"), "{page} has no example");

    let path = format!("{}:{}", Path::new(STOOK).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut bash = site.program("bash");
    bash.envs([("PATH", &*path), ("STOOK", STOOK), ("STOOK_LISTEN", &site.address), ("STOOK_HTTP", "off")]);
    Done::of(bash.args(["-c", &format!("{PRELUDE}{script}")]), "").expect(0);
}

/// A reader pauses after starting a process, and does not stop at an example that is marked `# exits with 3`.
fn script_line(line: &str) -> String {
    match line.split_once(" # exits with ") {
        Some((command, status)) => format!("status=0; {command} || status=$?; test $status = {status}\n"),
        None if line.starts_with("stook serve") && line.contains('&') => format!("{line}\nawait .\n"),
        None if line.starts_with("stook agent") && line.contains('&') => format!("{line}\nawait NAME\n"),
        None => format!("{line}\n"),
    }
}

#[test]
fn getting_started() {
    run_page("docs/getting-started.md", "");
}

#[test]
fn commands() {
    run_page("docs/cli.md", "stook serve &\nstook agent --cluster examples/cluster.yaml &\n");
}

#[test]
fn size_and_time() {
    run_page("docs/changing.md", "stook serve &\nstook agent --cluster examples/cluster.yaml &\n");
}

#[test]
fn shares() {
    run_page("docs/shares.md", "stook serve &\nstook agent --cluster examples/cluster.yaml &\n");
}

#[test]
fn jobs() {
    run_page("docs/jobs.md", "");
}

#[test]
fn files() {
    run_page("docs/files.md", "");
}

#[test]
fn the_demo_runs_a_job_places_a_group_and_explains_another() {
    let site = with_examples();
    let demo =
        Done::of(site.program(site.path("examples/demo").to_str().unwrap()).env("STOOK", STOOK), "").expect(0).stdout;
    for text in ["1: rank 1 of 2", "State:    CREATED", "Verdict:  NEVER", "2 placed, 1 waiting"] {
        assert!(demo.contains(text), "{demo}");
    }
}
