//! No process of a command outlives its lease, and a terminal works as usual.

use std::{
    fs,
    io::Write,
    os::unix::process::CommandExt,
    process::{ChildStdin, Stdio},
};

use crate::{
    Cluster, await_log,
    support::{Done, Process, STOOK, eventually},
};

/// Starts a daemon that ignores SIGTERM, in a session of its own, and notes the ids of the processes.
const SPAWN: &str = "echo $PPID > guardian; echo $$ > command
    (setsid sh -c 'trap \"\" TERM; echo $$ > daemon; exec sleep 120' > /dev/null 2>&1 &)
    until [ -s daemon ]; do sleep 0.05; done; echo ready";

fn process_id(cluster: &Cluster, name: &str) -> String {
    fs::read_to_string(cluster.site.path(name)).unwrap().trim().into()
}

fn is_alive(cluster: &Cluster, name: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", process_id(cluster, name))).is_ok_and(|stat| !stat.contains(") Z "))
}

/// util-linux's `script` runs a line on a new terminal, and types its own input there.
fn in_terminal(cluster: &Cluster, line: &str) -> (Process, ChildStdin) {
    // Tests that a shell runs in the background inherit an ignored SIGINT.
    let mut command = cluster.site.program("env");
    command.args(["--default-signal=INT", "script"]);
    command.args(["-qec", line, "/dev/null"]).env("SHELL", "/bin/bash").stdin(Stdio::piped());
    let mut terminal = cluster.site.spawn(&mut command);
    let keyboard = terminal.child.stdin.take().unwrap();
    (terminal, keyboard)
}

#[test]
fn everything_dies_with_exec_its_group_or_its_guardian() {
    for victim in ["exec", "group", "guardian"] {
        let cluster = Cluster::new("");
        let job = cluster.site.spawn(cluster.exec("", &format!("{SPAWN}; sleep 120")).process_group(0));
        await_log(&job, "ready");
        assert!(is_alive(&cluster, "command") && is_alive(&cluster, "daemon"));
        let target = match victim {
            "exec" => job.child.id().to_string(),
            "group" => format!("-{}", job.child.id()),
            _ => process_id(&cluster, "guardian"),
        };
        Done::of(cluster.site.program("sh").args(["-c", &format!("kill -s KILL -- {target}")]), "").expect(0);
        eventually(&format!("all is dead after killing the {victim}"), || {
            !["guardian", "command", "daemon"].iter().any(|name| is_alive(&cluster, name))
        });
    }
}

#[test]
fn what_the_command_leaves_behind_ends_before_exec_does() {
    let cluster = Cluster::new("");
    Done::of(&mut cluster.exec("", &format!("{SPAWN}; exit 3")), "").expect(3);
    assert!(!is_alive(&cluster, "daemon"));
}

#[test]
fn in_a_terminal_the_command_reads_the_keyboard_and_gets_each_interrupt_once() {
    let cluster = Cluster::new("");
    let script = "trap 'echo x >> interrupts' INT; trap 'exit 6' USR1; read line; echo $line > typed
        set -- $(cat /proc/$PPID/stat); echo $4 > holder; echo ready; while :; do sleep 0.01; done";
    cluster.site.write("job.sh", script);
    let (mut terminal, mut keyboard) = in_terminal(&cluster, &format!("exec '{STOOK}' exec --node n sh job.sh"));
    keyboard.write_all(b"hello\n").unwrap();
    await_log(&terminal, "ready");
    assert_eq!(fs::read_to_string(cluster.site.path("typed")).unwrap(), "hello\n");

    let interrupts = || fs::read_to_string(cluster.site.path("interrupts")).unwrap_or_default().lines().count();
    for count in 1..=5 {
        keyboard.write_all(b"\x03").unwrap();
        eventually("the interrupt arrives", || interrupts() >= count);
    }
    let stop = format!("kill -s USR1 {}", process_id(&cluster, "holder"));
    Done::of(cluster.site.program("sh").args(["-c", &stop]), "").expect(0);
    assert_eq!((terminal.wait().code(), interrupts()), (Some(6), 5));
}

#[test]
fn ctrl_c_also_ends_the_script_that_runs_exec() {
    let cluster = Cluster::new("");
    let line = format!("'{STOOK}' exec --node n sh -c 'echo ready; exec sleep 120'; echo carried on");
    let (mut terminal, mut keyboard) = in_terminal(&cluster, &line);
    await_log(&terminal, "ready");
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!((terminal.wait().code(), cluster.lease_count()), (Some(128 + 2), 0), "{}", terminal.log());
}
