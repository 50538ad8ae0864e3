//! One server on the embedded store.

use std::{fs, io, thread, time::Duration};

use stook_client::by_id;

use crate::{
    RUNTIME, agent, client,
    etcd_cluster::{installed, skip},
    kill_rounds,
    load::Load,
    spec,
    support::{STOOK, Site, eventually},
};

#[test]
fn kill_9_loses_nothing() {
    let site = Site::new();
    // A short history makes snapshots cheap to restart from, so that many rounds stay quick.
    let serve = || site.serve("--keep-events 1000 --keep-removed-count 2000");
    let (mut server, _agent) = (serve(), agent(&site, &site.address));
    let load = Load::start(&site.address);
    for round in kill_rounds() {
        drop(server);
        if round % 3 == 2 {
            // Also while it recovers from the last kill.
            let _early = site.start(&format!("serve --listen {} --http off --data-dir data", site.address));
            thread::sleep(Duration::from_millis(round * 7 % 100));
        }
        server = serve();
        load.progress();
    }
    load.finish();
}

#[test]
fn a_full_disk_stops_changes_until_there_is_room() {
    let site = Site::new();
    fs::create_dir(site.path("disk")).unwrap();
    let on_small_disk = |line: &str| {
        let mut command = site.program("unshare");
        command.args(["-Urm", "sh", "-c", "mount -t tmpfs -o size=32m none disk && exec \"$@\"", "sh", STOOK]);
        command.args(line.split(' '));
        command
    };
    if !on_small_disk("--version").output().is_ok_and(|output| output.status.success()) {
        return skip("`unshare` cannot mount a small disk here", "STOOK_TEST_LINUX");
    }
    let mut server =
        site.spawn(&mut on_small_disk(&format!("serve --listen {} --http off --data-dir disk", site.address)));
    let (_agent, load) = (agent(&site, &site.address), Load::start(&site.address));

    let filler = format!("/proc/{}/cwd/disk/filler", server.child.id());
    let full = io::copy(&mut io::Read::take(io::repeat(1), 64 << 20), &mut fs::File::create(&filler).unwrap());
    assert_eq!(full.unwrap_err().kind(), io::ErrorKind::StorageFull);
    eventually("the server reports the full disk", || server.log().contains("No space left on device"));
    thread::sleep(Duration::from_secs(2));
    assert!(server.is_running());
    eventually("the status says why", || site.ok("status").contains("cannot write to its store"));
    assert!(site.ok("node list").contains("NAME"));
    site.ok("group list");

    fs::remove_file(filler).unwrap();
    load.progress();
    eventually("the status is the server's own again", || !site.ok("status").contains("cannot write"));
    load.finish();
}

/// `kill -9` leaves the page cache intact, so only this shows that a power loss would lose nothing.
#[test]
fn a_reply_follows_the_sync() {
    if !installed("strace", "STOOK_TEST_LINUX") {
        return;
    }
    let site = Site::new();
    let mut strace = site.program("strace");
    // A slow sync gives a reply that does not wait for it the time to overtake it.
    strace.args("-D -f -y -s 65536 -o trace -e inject=fdatasync,fsync:delay_enter=50000".split(' '));
    strace.args(["-e", "trace=pwrite64,pwritev,write,writev,sendto,sendmsg,fdatasync,fsync", STOOK]);
    let _server = site.spawn(strace.args(["serve", "--listen", &site.address, "--http", "off", "--data-dir", "data"]));

    // No four letters repeat, so compression leaves each name readable.
    let (client, names) = (client(&site.address), ["QxJzVwKq", "ZpYgXhWj", "KbMvQnZf"]);
    for name in names {
        let group = RUNTIME.block_on(client.create_group(spec(name, "CPU", 1))).unwrap();
        RUNTIME.block_on(client.get_group(by_id(group.id))).unwrap();
    }

    let trace = fs::read_to_string(site.path("trace")).unwrap();
    let lines: Vec<_> = trace.lines().collect();
    for name in names {
        let first = |target: &str| lines.iter().position(|line| line.contains(target) && line.contains(name)).unwrap();
        let (stored, sent) = (first("/data/stook."), first("<socket:"));
        assert!(stored < sent, "{name} was sent before it was written");
        let mut between = lines[stored..sent].iter().skip_while(|line| !line.contains("sync("));
        let is_finished_sync =
            |line: &&str| (line.contains("sync(") || line.contains("sync resumed")) && line.contains("= 0");
        assert!(between.any(is_finished_sync), "{name} was sent before it was synced");
    }
}
