//! Searches, and links that outlast what they lead to.

use serde_json::json;

use crate::{Web, between, chromium::Browser, support::eventually};

#[test]
fn a_label_is_matched_whole_and_an_exact_name_goes_first() {
    let Some(browser) = Browser::open() else { return };
    let mut web = Web::start("");
    let node = |name, kind, rack, zone| json!({"name": name, "type": kind, "resources": {"CPU": 1}, "labels": {"rack": rack, "zone": zone}});
    let other = json!({"name": "x", "resources": {"CPU": 1}, "labels": {"subrack": "r1", "gpu-model": "Tesla-T4"}});
    web.report(json!([
        node("an-1", "a", "r10", "ab"),
        node("n-1", "b", "r1", "a"),
        node("n-10", "a", "r100", "b"),
        other
    ]));
    web.await_page("/nodes", "node=x");
    let found = |path: &str, selector: &str| {
        browser.go(&format!("{}{path}", web.origin));
        browser.texts(selector)
    };
    assert_eq!(found("/nodes?q=rack%3Dr1", ".name"), json!(["n-1"]));
    assert_eq!(found("/nodes?q=gpu-model%3DT4", ".name"), json!(["x"]));
    assert_eq!(found("/nodes?q=zone%3D", ".name"), json!(["an-1", "n-10", "n-1"]));
    assert_eq!(found("/nodes?q=N-1", ".name"), json!(["n-1", "an-1", "n-10"]));
    assert_eq!(found("/nodes?q=absent", ".empty"), json!(["No node matches."]));
    assert_eq!(found("/?q=absent", ".name").as_array().unwrap().len(), 4);
    for chip in 0..3 {
        browser.go(&format!("{}/node?node=n-1", web.origin));
        browser.eval(&format!("$('.chips').children[{chip}].click()"));
        browser.await_true("location.pathname === '/nodes'");
        assert_eq!(browser.texts(".name"), json!(["n-1"]), "chip {chip}");
    }

    for (name, priority) in [("job-1", 0), ("job-10", 1), ("job-11", 0)] {
        web.create(json!({"name": name, "priority": priority, "labels": {"run": name}, "bundles": [{"GPU": 1}]}));
    }
    web.await_page("/groups", "job-11");
    assert_eq!(found("/groups?q=job-1", "td a"), json!(["job-1", "job-11", "job-10"]));
    assert_eq!(found("/groups?q=run%3Djob-1", "td a"), json!(["job-1"]));
    assert_eq!(found("/groups?q=GPU%3D1+job-10", "td a"), json!(["job-10"]));
    assert_eq!(found("/queue?q=default/job-1", ".waiting h3 a"), json!(["job-1", "job-10", "job-11"]));
    assert_eq!(found("/history?q=job-1", "#named a"), json!(["Only the group job-1"]));
}

#[test]
fn a_watched_group_does_not_vanish_from_the_queue_when_it_is_placed() {
    let Some(browser) = Browser::open() else { return };
    let mut web = Web::start("");
    web.create(json!({"name": "watched", "bundles": [{"GPU": 1}]}));
    browser.go(&format!("{}/queue?q=watch", web.origin));
    browser.await_true("$('.waiting') !== null");
    web.report(json!([{"name": "a", "resources": {"GPU": 1}}]));
    browser.await_true("$('.waiting') === null");
    assert_eq!(browser.texts("#gone .item a, #gone .badge, #empty"), json!(["watched", "Created"]));
}

#[test]
fn a_forgotten_group_shows_its_decisions_and_an_unknown_address_the_way_back() {
    let Some(browser) = Browser::open() else { return };
    let web = Web::start("--keep-removed-for 1s");
    web.create(json!({"name": "old", "bundles": [{"GPU": 1}]}));
    web.site.ok("group remove old");
    eventually("it is forgotten", || web.site.run("group get pg-1").code == Some(1));
    browser.go(&format!("{}/history", web.origin));
    browser.eval("$('.events a').click()");
    browser.await_true("$('#forgotten') !== null");
    assert_eq!(browser.texts(".events .badge"), json!(["Removed", "Queued"]));

    let answer = web.get("/no/such/page", &[]);
    assert_eq!((answer.status, between(&answer.body, "id=\"fault\">", "<")), (404, vec!["there is no such page"]));
    browser.go(&format!("{}/no/such/page", web.origin));
    assert_eq!(browser.eval("getComputedStyle($('header')).display"), "flex");
    browser.press("2");
    browser.await_true("location.pathname === '/nodes'");
}

#[test]
fn a_namespace_is_found_first_and_links_to_its_own_groups_alone() {
    let Some(browser) = Browser::open() else { return };
    let web = Web::start("");
    for namespace in ["infrared", "red"] {
        web.create(json!({"name": "g", "namespace": namespace, "bundles": [{"GPU": 1}]}));
    }
    browser.go(&format!("{}/shares?q=red", web.origin));
    assert_eq!(browser.texts("td a"), json!(["red", "infrared"]));
    browser.eval("$('td a').click()");
    browser.await_true("location.pathname === '/groups'");
    assert_eq!(browser.texts("td a"), json!(["red/g"]));
}
