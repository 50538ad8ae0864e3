//! What an open page says while its server dies, hangs, restarts or stops leading.

use serde_json::json;

use crate::{
    Web,
    chromium::Browser,
    etcd_cluster::EtcdCluster,
    origin_of,
    support::{Site, eventually, free_address},
};

const LIVE: &str = "$('#live').innerText === 'Live' && $('#stale').innerText === ''";
const OFFLINE: &str = "$('#live').innerText === 'Offline' && $('#stale').innerText.includes('does not answer')";

#[test]
fn a_dead_server_is_never_called_live() {
    let Some(browser) = Browser::open() else { return };
    let mut web = Web::start("");
    browser.go(&web.origin);
    browser.await_true(LIVE);
    browser.eval("getSelection().selectAllChildren($('#counts h2'))");
    browser.await_true("$('#live').innerText === 'Paused'");

    web.server.signal("KILL");
    browser.await_true(OFFLINE);
    for _ in 0..2 {
        assert_eq!(browser.eval(&format!("($('#live').click(), {OFFLINE})")), true, "a press hides nothing");
    }
    web.restart("");
    browser.await_true("$('#live').innerText === 'Paused' && $('#stale').innerText === ''");
    browser.eval("getSelection().removeAllRanges()");
    browser.await_true(LIVE);
}

#[test]
fn a_hung_server_is_warned_of_while_its_answer_is_still_awaited() {
    let Some(browser) = Browser::open() else { return };
    let web = Web::start("");
    browser.go(&web.origin);
    browser.await_true(LIVE);
    // With this, no request ever times out.
    browser.eval("void Object.defineProperty(XMLHttpRequest.prototype, 'timeout', { set() {} })");
    web.server.signal("STOP");
    browser.await_true(OFFLINE);
    web.server.signal("CONT");
    browser.await_true(LIVE);
}

#[test]
fn after_a_restart_it_says_that_agents_are_reconnecting_until_they_are_overdue() {
    let Some(browser) = Browser::open() else { return };
    let mut web = Web::start("");
    web.report(json!([{"name": "n", "count": 6, "resources": {"GPU": 1}}]));
    for _ in 0..2 {
        web.create(json!({"bundles": [{"resources": {"GPU": 1}, "count": 5}]}));
    }
    web.site.ok("node drain n-5");
    web.agent.as_ref().unwrap().signal("STOP");
    web.restart("--node-timeout 10m");
    assert!(!web.site.ok("node list").contains("SILENT"));
    browser.go(&web.origin);
    browser.await_true(
        "$('#reconnecting')?.innerText.includes('6 nodes') && $('.tile .badge')?.innerText === 'Reconnecting'",
    );
    for text in [browser.texts("#waiting").to_string(), browser.texts("main").to_string(), web.site.ok("status")] {
        let misleads = ["start one", "Check the network", "silent"].iter().any(|words| text.contains(words));
        assert!(text.contains("agents are reconnecting") && !misleads, "{text}");
    }
    web.restart("--node-timeout 4s");
    browser.await_true("$('#suspended') !== null && !$('main').innerText.includes('econnecting')");
}

#[test]
fn a_standby_names_the_leader_and_its_page_comes_alive_when_it_leads() {
    let (Some(browser), Some(etcd)) = (Browser::open(), EtcdCluster::start(1)) else { return };
    let (site, second) = (Site::new(), free_address());
    let serve = |address: &str, http: &str| {
        site.start(&format!("serve --listen {address} --http {http} --store etcd://{}", etcd.members[0].address))
    };
    let mut leader = serve(&site.address, "127.0.0.1:0");
    eventually("the first leads", || site.run("status").code == Some(0));
    site.ok("group create --name kept --bundle CPU=1");
    let standby = serve(&second, "127.0.0.1:0");

    browser.go(&format!("{}/groups", origin_of(&standby)));
    assert_eq!(browser.texts("#live"), json!(["Offline"]));
    browser.await_true(&format!("$('#fault').innerText.includes('the leader is {}')", site.address));
    leader.signal("TERM");
    leader.wait();
    browser.await_true(&format!("{LIVE} && $('#pg-1 a')?.innerText === 'kept'"));
    assert_eq!(browser.texts("nav [aria-current]"), json!(["Groups"]));

    // A leader that is deposed keeps its last page, and says who leads now.
    let _next = serve(&site.address, "off");
    standby.signal("STOP");
    eventually("the other leads", || site.run("status").code == Some(0));
    standby.signal("CONT");
    browser.await_true(&format!("$('#stale').innerText.includes('the leader is {}')", site.address));
    assert_eq!(browser.texts("#live, #pg-1 a"), json!(["Offline", "kept"]));
}
