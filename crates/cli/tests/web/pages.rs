use itertools::Itertools;
use serde_json::json;

use crate::{HOSTILE, Web, between};

#[test]
fn an_empty_cluster_says_what_to_do_and_bad_links_say_what_is_wrong() {
    let web = Web::start("");
    assert!(web.page("/").contains("No node has joined yet"));
    for path in ["/nodes?page=0", "/queue?page=18446744073709551615", "/groups?q=x", "/history?before=0", "/shares"] {
        assert!(web.page(path).contains("empty\""), "{path}");
    }
    let long = format!("/history?q={}", "x".repeat(1001));
    for (path, status, cause) in [
        ("/node?node=absent", 404, "absent"),
        ("/group?group=pg-9", 404, "pg-9"),
        ("/absent", 404, "no such page"),
        ("/node", 400, "the name is empty"),
        ("/node?node=%1B", 400, "control"),
        ("/nodes?page=x", 400, "page"),
        ("/groups?state=done", 400, "none of created, pending"),
        ("/shares?span=ever", 400, "none of day, hour"),
        (&long, 400, "1000 bytes"),
    ] {
        let answer = web.get(path, &[]);
        let fault = between(&answer.body, "id=\"fault\">", "</p>")[0];
        assert!(answer.status == status && fault.contains(cause), "{path}: {} {fault}", answer.status);
    }
}

#[test]
fn a_group_opens_by_id_name_or_namespace_and_name() {
    let web = Web::secured();
    let rules =
        json!({"name": "g", "namespace": "red", "labels": {"a": "b"}, "within": "rack", "bundles": [{"CPU": 1}]});
    web.create(rules);
    for (who, name) in [("user", "g"), ("user", "red/g"), ("admin", "red/g"), ("admin", "pg-1")] {
        let page = web.get_as(who, &format!("/group?group={name}")).body;
        assert_eq!(between(&page, "<dd>", "</dd>")[..5], ["pg-1", "red", "admin", "a=b", "PACK, within rack"]);
        assert!(web.get_as(who, &format!("/history?group={name}")).body.contains("id=\"event-"), "{who} {name}");
    }
}

#[test]
fn the_overview_and_the_map_tell_used_from_reserved_and_free() {
    let mut web = Web::start("--node-timeout 8s");
    let gpu = json!({"name": "gpu", "resources": {"GPU": 4}, "busy_gpus": [3]});
    let spare = json!({"name": "spare", "count": 2, "resources": {"CPU": 8}});
    web.report(json!([gpu, spare, {"name": "doomed", "resources": {"CPU": 8}}]));
    web.create(json!({"name": "half", "bundles": [{"GPU": 0.5}]}));
    web.report(json!([gpu, spare]));

    let page = web.await_page("/", "tile lost");
    assert_eq!(between(&page, "<p><b>", "</b>"), ["1", "2", "0", "1"], "active, idle, pending and failed");
    assert!(page.contains("GPU: 1 used, 0.5 reserved, 2.5 free"), "{page}");
    let devices = between(between(&page, "class=\"devices\">", "</span>")[0], "<svg", "</svg>");
    let parts = |device: &&str| {
        between(device, "class=\"", "\"")
            .into_iter()
            .zip(between(device, "height=\"", "\""))
            .map(|(part, height)| format!("{height} {part}"))
            .join(" ")
    };
    assert_eq!(
        devices.iter().map(parts).collect_vec(),
        ["50% reserved 50% free", "100% free", "100% free", "100% used"]
    );
    assert_eq!(between(&web.page("/nodes?state=lost"), "href=\"node?node=", "\""), ["doomed"]);

    web.site.ok("node drain gpu");
    web.await_page("/node?node=gpu", "0.5 reserved, 0.5 unavailable");
}

#[test]
fn the_queue_is_in_the_schedulers_order_with_its_reasons() {
    let mut web = Web::start("");
    web.report(json!([{"name": "a", "resources": {"GPU": 2}}]));
    for (name, priority, gpus) in [("holder", 0, 2), ("early", 0, 1), ("urgent", 5, 1), ("huge", 0, 3)] {
        web.create(json!({"name": name, "priority": priority, "bundles": [{"GPU": gpus}]}));
    }
    let page = web.await_page("/queue", "huge");
    assert_eq!(between(&page, "waiting\" id=\"", "\""), ["pg-3", "pg-2", "pg-4"]);
    let cards = between(&page, "<article", "</article>");
    assert!(cards[1].contains("Not now") && cards[1].contains("<code>holder</code>"), "{}", cards[1]);
    assert!(cards[2].contains("Never fits") && cards[2].contains("class=\"advice\""), "{}", cards[2]);
    assert_eq!(between(&web.page("/queue?q=EARLY"), "in the queue\">", "<"), ["2"]);

    web.site.ok("group remove holder");
    assert_eq!(between(&web.await_page("/groups?state=removed", ">holder<"), "<tr id=\"", "\""), ["pg-1"]);
    assert!(web.page("/group?group=urgent").contains("How it was placed"));
}

#[test]
fn paging_through_a_large_cluster_and_its_history_misses_nothing() {
    let mut web = Web::start("");
    web.report(json!([{"name": "n", "count": 2500, "resources": {"GPU": 8}}]));
    let overview = web.await_page("/", "n-2400 to n-2499");
    assert!(!overview.contains("class=\"tile") && overview.len() < 30_000, "{} bytes", overview.len());

    let walk = |page: &str, query: &str| {
        let (mut names, mut query) = (Vec::new(), Some(query.to_owned()));
        while let Some(html) = query.map(|query| web.page(&format!("{page}{query}"))) {
            names.extend(between(&html, "href=\"node?node=", "\"").into_iter().map(String::from));
            query = between(&html, "rel=\"next\" href=\"", "\"").first().map(|link| link.replace("&#38;", "&"));
        }
        names
    };
    let all = (0..2500).map(|index| format!("n-{index}")).collect_vec();
    assert_eq!(walk("/nodes", ""), all);
    let wanted = all.iter().filter(|name| name.starts_with("n-1")).sorted().cloned().collect_vec();
    assert_eq!(walk("/history", "?q=JOINED+n-1").into_iter().sorted().collect_vec(), wanted);
    assert_eq!(walk("/history", "?node=n-7"), ["n-7"]);
}

#[test]
fn the_shares_have_a_row_and_a_band_for_each_namespace() {
    let mut web = Web::start("");
    web.report(json!([{"name": "n", "resources": {"GPU": 8}}]));
    web.site.ok("namespace set a --guarantee GPU=2");
    web.create(json!({"namespace": "a", "bundles": [{"GPU": 6}]}));
    web.create(json!({"namespace": HOSTILE, "bundles": [{"GPU": 2}]}));
    let page = web.await_page("/shares", "<path class=\"band-1\"");
    assert!(page.contains("GPU held") && !page.contains("<img src=x"), "{page}");
    let figures = |title: &str| between(&page, &format!("data-label=\"{title}\">"), "</td>");
    assert_eq!(["Guaranteed", "Held", "Borrowed"].map(figures), [["", "2"], ["2", "6"], ["2", "4"]]);
    assert!(!web.page("/shares?q=img&span=week").contains("band-1"));
}
