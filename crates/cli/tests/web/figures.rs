//! The figures on the pages, beside those of the command line.

use serde_json::json;

use crate::{Web, between, support::eventually};

#[test]
fn free_and_memory_read_as_in_the_status() {
    let mut web = Web::start("");
    let nodes = |used| {
        let resources = json!({"CPU": 8, "GPU": 2, "memory": "15.629GiB"});
        let a = json!({"name": "a", "resources": resources, "labels": {"model": "A100"}, "used": {"CPU": used}});
        json!([a, {"name": "h", "resources": resources, "labels": {"model": "H100"}}])
    };
    web.report(nodes(1));
    web.create(json!({"bundles": [{"resources": {"CPU": 4, "GPU": 0.6}, "selector": {"model": "A100"}}]}));
    web.report(nodes(7));
    web.site.await_output("status", "7.0/16.0 CPU");

    let (page, status) = (web.page("/"), web.site.ok("status"));
    assert!(
        status.contains("Free to reserve:\n 8.0 CPU\n 3.4 GPU (1.4 stranded") && status.contains(" 31.26GiB memory"),
        "{status}"
    );
    assert_eq!(between(&page, "data-label=\"Free\">", "<"), ["3.4", "8", "31.26GiB"]);
    assert_eq!(between(&page, "data-label=\"Of it stranded\">", "<"), ["1.4", "–", "–"]);
    assert_eq!(between(&page, "data-label=\"Unavailable\">", "<"), ["–"; 3]);
}

#[test]
fn a_user_sees_her_own_waiting_groups_and_for_whom_gpus_are_held() {
    let mut web = Web::secured_with("--hold-after 1s");
    web.report(json!([{"name": "a", "resources": {"GPU": 2}}]));
    web.create(json!({"namespace": "blue", "bundles": [{"GPU": 1}]}));
    for _ in 0..6 {
        web.create(json!({"namespace": "blue", "priority": 1, "bundles": [{"GPU": 2}]}));
    }
    let mine = web.create(json!({"name": "mine", "namespace": "red", "bundles": [{"GPU": 2}]}));
    let page = web.get_as("user", "/").body;
    assert_eq!(between(&page, "<article class=\"item\" id=\"", "\""), [mine]);
    assert!(page.contains("Other namespaces have 6 groups waiting"), "{page}");
    assert!(web.site.ok("--token-file access/user.token status").contains("and 6 more in other namespaces"));

    assert!(web.await_page("/node?node=a", "Held for").contains("Held for <a href=\"group?group=pg-2\">"));
    let page = web.get_as("user", "/node?node=a").body;
    assert!(
        page.contains("Held for pg-2") && page.contains("Taken by another namespace") && !page.contains("blue"),
        "{page}"
    );
    let node = web.site.json("--token-file access/user.token node get a");
    assert_eq!(node["held_for"][0], json!({"id": "pg-2"}));
}

#[test]
fn an_evicted_group_has_not_been_pending_while_it_ran() {
    let mut web = Web::start("");
    web.report(json!([{"name": "a", "resources": {"GPU": 1}}]));
    web.create(json!({"preemptible": true, "bundles": [{"GPU": 1}]}));
    let age = |id: &str| {
        let page = web.page(&format!("/group?group={id}"));
        between(&page, "\">for ", "s<")[0].parse::<u32>().unwrap()
    };
    eventually("it has run for a while", || age("pg-1") >= 4);
    web.create(json!({"priority": 1, "bundles": [{"GPU": 1}]}));
    assert!(web.page("/group?group=pg-1").contains("Why it waits"));
    assert!(age("pg-1") <= age("pg-2") + 1, "it has waited since the other was placed");
}
