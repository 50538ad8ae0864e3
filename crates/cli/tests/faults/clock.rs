//! The system's clock is set, for the server alone.

use crate::{
    RUNTIME, agent, client,
    support::{Process, Site, eventually},
};

const HOUR: i64 = 3600;

fn serve(site: &Site) -> Process {
    let mut command = site.command(&format!("serve --listen {} --http off --data-dir data", site.address));
    site.spawn(command.env("LD_PRELOAD", site.path("set_clock.so")))
}

#[test]
fn setting_the_clock_ends_nothing_and_shown_times_follow_it() {
    let site = Site::new();
    site.write("set_clock.c", include_str!("set_clock.c"));
    assert!(
        site.program("cc").args(["-shared", "-fPIC", "-o", "set_clock.so", "set_clock.c"]).status().unwrap().success()
    );
    let (server, _agent, client) = (serve(&site), agent(&site, &site.address), client(&site.address));
    site.await_output("node list", "n-7");
    site.ok("group create --name limited --bundle GPU=1 --max-runtime 4h");
    site.ok("group create --name patient --bundle GPU=99 --timeout 4h");
    site.ok("node drain n-7 --deadline 4h");

    let hours_from_now = |stamp: Option<stook_api::Timestamp>| {
        (stamp.unwrap().seconds - jiff::Timestamp::now().as_second() + HOUR / 2).div_euclid(HOUR)
    };
    let all_is_as_it_was = |hours: i64| {
        let now = || RUNTIME.block_on(client.status()).unwrap().time;
        eventually("the server's time follows the clock", || hours_from_now(now()) == hours);
        let groups = RUNTIME.block_on(client.list_groups("", &[])).unwrap().groups;
        assert_eq!(groups.iter().map(|group| hours_from_now(group.created_at)).collect::<Vec<_>>(), [hours; 2]);
        let nodes = RUNTIME.block_on(client.list_nodes()).unwrap();
        assert!(nodes.iter().all(|node| node.lost_at.is_none()));
    };
    for hours in [5, 0, -5] {
        site.write("clock", (hours * HOUR).to_string());
        all_is_as_it_was(hours);
    }
    // Timers do not wait for a clock that was set back.
    site.ok("group create --name brief --bundle CPU=1 --max-runtime 0.2");
    site.await_output("group get brief", "REMOVED");

    drop(server);
    site.write("clock", (9 * HOUR).to_string());
    let _server = serve(&site);
    all_is_as_it_was(9);
    site.write("clock", "0");
    all_is_as_it_was(0);
}
