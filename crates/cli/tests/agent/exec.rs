use std::{thread, time::Duration};

use crate::{
    Cluster, await_log,
    support::{Done, Site},
};

/// Runs until the file `stop` appears. A shell runs its traps between commands.
const UNTIL_TOLD: &str = "echo ready; until [ -e stop ]; do sleep 0.05; done";

#[test]
fn the_command_keeps_its_streams_and_its_status() {
    let cluster = Cluster::new("");
    let done = Done::of(&mut cluster.exec("", "cat; echo err >&2; exit 42"), "in").expect(42);
    assert_eq!((done.stdout.as_str(), done.stderr.as_str()), ("in", "err\n"));
    Done::of(&mut cluster.exec("", "kill -s KILL $$"), "").expect(128 + 9);
    assert!(cluster.site.run("exec --node n -- no-such-program").expect(127).stderr.contains("no-such-program"));
    cluster.site.run("exec --node n -- ./n.yaml").expect(126);
    assert_eq!(cluster.site.ok("exec --node n echo --server -o"), "--server -o\n");
    assert_eq!(cluster.lease_count(), 0);
}

#[test]
fn the_same_command_line_takes_each_bundle_in_turn() {
    let cluster = Cluster::new("");
    cluster.create("g", "[{GPU: 1}, {GPU: 1}]");
    let script =
        format!("echo $STOOK_RANK/$STOOK_WORLD_SIZE@$STOOK_MASTER_ADDR on $CUDA_VISIBLE_DEVICES; {UNTIL_TOLD}");
    let jobs = [(); 2].map(|()| cluster.start("--group g --resources GPU=0.5", &script));
    let bundles = &cluster.site.json("group get g")["bundles"];
    for (rank, job) in jobs.iter().enumerate() {
        assert_eq!(job.log(), format!("{rank}/2@10.0.0.7 on {}\nready\n", bundles[rank]["gpus"][0]));
    }
}

#[test]
fn outside_a_group_nothing_is_inherited_from_an_outer_lease() {
    let cluster = Cluster::new("");
    let mut command = cluster.exec("", "echo ${CUDA_VISIBLE_DEVICES-unset},${STOOK_RANK-unset}");
    assert_eq!(Done::of(command.env("CUDA_VISIBLE_DEVICES", "0").env("STOOK_RANK", "3"), "").stdout, ",unset\n");
}

#[test]
fn counted_gpus_are_those_of_an_inherited_list_that_has_them_all() {
    let cluster = Cluster::new("");
    let show = "echo $CUDA_VISIBLE_DEVICES ${HIP_VISIBLE_DEVICES-unset}";
    let within = format!("{show}; {} exec --node n --resources GPU=1 -- sh -c '{show}'", crate::support::STOOK);
    for (variable, list, expected) in [
        ("CUDA_VISIBLE_DEVICES", "4,5", "4 unset\n5 unset\n"),
        ("CUDA_VISIBLE_DEVICES", "1", "0 unset\n1 unset\n"),
        ("HIP_VISIBLE_DEVICES", "6,7", "6 6\n7 7\n"),
    ] {
        let mut command = cluster.exec("--resources GPU=1", &within);
        assert_eq!(Done::of(command.env(variable, list), "").expect(0).stdout, expected);
    }
}

#[test]
fn the_guardian_runs_nothing_for_anyone_but_exec() {
    let done = Site::new().run("exec --guard -- echo ran").expect(1);
    assert!(done.stdout.is_empty() && done.stderr.contains("only `stook exec`"), "{done:?}");
}

#[test]
fn a_command_waits_for_its_groups_master() {
    let cluster = Cluster::new("");
    let head = |name: &str| format!("nodes: [{{name: {name}, resources: {{head: 1}}}}]");
    let _first = cluster.site.agent("first.yaml", &head("first"));
    cluster.create("g", "[{head: 1}, {CPU: 1}]");
    cluster.site.ok("node drain first --deadline 0s");
    let mut job = cluster.site.spawn(&mut cluster.exec("--group g", "echo master: $STOOK_MASTER_ADDR"));
    await_log(&job, "no master address; waiting");
    let _second = cluster.site.agent("second.yaml", &head("second"));
    assert_eq!(job.wait().code(), Some(0));
    assert!(job.log().ends_with("master: second\n"), "{}", job.log());
}

#[test]
fn a_command_that_ends_while_the_server_is_down_leaves_its_lease_to_expire() {
    let cluster = Cluster::new("");
    let mut job = cluster.start("", UNTIL_TOLD);
    drop(cluster.server);
    cluster.site.write("stop", "");
    assert_eq!(job.wait().code(), Some(0));
    assert!(job.log().contains("left to expire: no server answers"), "{}", job.log());
}

#[test]
fn a_refused_lease_runs_nothing() {
    let cluster = Cluster::new("");
    cluster.create("g", "[{CPU: 2}]");
    cluster.site.write("big.yaml", "{name: big, bundles: [{CPU: 99}]}");
    cluster.site.run("group create -f big.yaml");
    for (flags, code, cause) in [
        ("--group g --resources CPU=3", 1, "3 CPU"),
        ("--group g --bundle 1", 1, "no bundle 1"),
        ("--group g --bundle 0 --generation 7", 1, "generation"),
        ("--group nobody", 1, "nobody"),
        ("--group big --wait 0.1", 3, "99"),
        ("--resources GPU=1.5", 2, "1.5"),
    ] {
        let done = Done::of(&mut cluster.exec(flags, "echo ran"), "").expect(code);
        assert!(done.stdout.is_empty() && done.stderr.contains(cause), "{flags}: {done:?}");
    }
    assert!(cluster.site.run("exec -- true").expect(1).stderr.contains("--node"));
}

#[test]
fn signals_are_passed_on() {
    let cluster = Cluster::new("");
    let mut job = cluster.start("", &format!("trap 'echo got USR1' USR1; trap 'exit 7' TERM; {UNTIL_TOLD}"));
    job.signal("USR1");
    await_log(&job, "got USR1");
    assert_eq!(cluster.lease_count(), 1);
    job.signal("TERM");
    assert_eq!((job.wait().code(), cluster.lease_count()), (Some(7), 0));
}

#[test]
fn nohup_still_protects_the_command() {
    let cluster = Cluster::new("");
    let mut command = cluster.site.program("nohup");
    command.args([crate::support::STOOK, "exec", "--node", "n", "sh", "-c", "kill -s HUP $$; echo alive"]);
    assert_eq!(Done::of(&mut command, "").expect(0).stdout, "alive\n");
}

#[test]
fn the_command_and_its_lease_outlast_the_server() {
    let Cluster { site, server, _agent } = Cluster::new("--lease-ttl 4s");
    let mut job = site.spawn(site.command("exec --node n -- sh -c").arg(UNTIL_TOLD));
    await_log(&job, "ready");
    drop(server);
    await_log(&job, "cannot renew the lease");

    let cluster = Cluster { server: site.serve("--lease-ttl 4s"), site, _agent };
    thread::sleep(Duration::from_secs(6));
    assert_eq!(cluster.lease_count(), 1);
    cluster.site.write("stop", "");
    assert_eq!((job.wait().code(), cluster.lease_count()), (Some(0), 0));
}

#[test]
fn a_revoked_command_is_asked_to_stop_and_then_killed() {
    let cluster = Cluster::new("--grace 3s");
    cluster.create("g", "[{CPU: 4}, {CPU: 2}, {CPU: 2}]");
    let mut polite = cluster.start("--group g", &format!("trap 'exit 5' TERM; {UNTIL_TOLD}"));
    let mut stubborn = cluster.start("--group g", &format!("trap 'echo not yet' TERM; {UNTIL_TOLD}"));
    let mut saving = cluster.start("--group g", &format!("trap 'exit 0' TERM; {UNTIL_TOLD}"));
    cluster.site.ok("group remove g");
    assert_eq!([&mut polite, &mut saving, &mut stubborn].map(|job| job.wait().code()), [5, 75, 128 + 9].map(Some));
    assert!(stubborn.log().contains("revoked") && stubborn.log().contains("not yet"), "{}", stubborn.log());
    cluster.create("next", "[{CPU: 8}]");
}

#[test]
fn a_command_whose_lease_expired_is_stopped() {
    let cluster = Cluster::new("--lease-ttl 2s");
    let mut job = cluster.start("", UNTIL_TOLD);
    job.signal("STOP");
    crate::eventually("the lease expires", || cluster.lease_count() == 0);
    job.signal("CONT");
    assert_eq!(job.wait().code(), Some(128 + 15));
    assert!(job.log().contains("the lease has ended"));
}

#[test]
fn a_command_outlasts_a_change_of_token_and_stops_when_its_token_is_withdrawn() {
    let site = Site::new();
    let add =
        |name: &str| site.ok(&format!("access add {name} --access-dir access --role admin --token-to {name}.token"));
    site.ok("access init --access-dir access --host localhost");
    _ = ["first", "second"].map(add);
    let _server = site.serve("--credentials access/credentials.yaml --lease-ttl 4s");
    site.write("n.yaml", "nodes: [{name: n, resources: {CPU: 1}}]");
    let _agent = site.start("--token-file access/admin.token agent --cluster n.yaml");
    site.await_output("--token-file first.token node list", "IDLE");
    let mut command = site.command("--token-file first.token exec --node n -- sh -c");
    let mut job = site.spawn(command.arg(format!("trap 'exit 0' TERM; {UNTIL_TOLD}")));
    await_log(&job, "ready");

    std::fs::rename(site.path("second.token"), site.path("first.token")).unwrap();
    site.ok("access remove first --access-dir access");
    thread::sleep(Duration::from_secs(6));
    assert!(job.is_running());

    site.ok("access remove second --access-dir access");
    assert_eq!(job.wait().code(), Some(75));
    assert!(job.log().contains("is revoked: it cannot be renewed"), "{}", job.log());
}
