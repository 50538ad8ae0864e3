use serde_json::json;

use crate::{Web, between, client, support::eventually};

const PAGES: [&str; 8] =
    ["/", "/nodes", "/node?node=a", "/queue", "/groups", "/group?group=pg-1", "/shares", "/history"];

#[test]
fn each_route_admits_exactly_its_roles_and_takes_no_write() {
    let mut web = Web::secured();
    web.report(json!([{"name": "a", "resources": {"CPU": 1}}]));
    web.create(json!({"namespace": "red", "bundles": [{"CPU": 1}]}));
    let statuses = |path| ["admin", "viewer", "user", "agent", "nobody"].map(|name| web.get_as(name, path).status);
    for path in PAGES.into_iter().chain(["/style.css", "/live.js", "/icon.svg"]) {
        assert_eq!(statuses(path), [200, 200, 200, 403, 401], "{path}");
        let write = client().post(format!("{}{path}", web.origin));
        let write = write.header("authorization", format!("Bearer {}", web.token("admin")));
        assert_eq!(write.send_empty().unwrap().status(), 405, "{path}");
    }
    assert_eq!(statuses("/metrics"), [200, 200, 403, 403, 401]);
    assert_eq!(statuses("/readyz"), [200; 5]);
    assert!(web.get("/", &[]).headers["www-authenticate"].to_str().unwrap().starts_with("Basic "));
}

#[test]
fn a_user_learns_no_name_from_another_namespace() {
    let mut web = Web::secured();
    web.report(json!([{"name": "a", "resources": {"GPU": 1}}]));
    web.site.ok(&web.as_admin("namespace set blue --quota GPU=9"));
    let mine = web.create(json!({"name": "mine", "namespace": "red", "preemptible": true, "bundles": [{"GPU": 1}]}));
    let theirs = web.create(json!({"name": "secret", "namespace": "blue", "priority": 1, "bundles": [{"GPU": 1}]}));
    web.create(json!({"name": "secret-too", "namespace": "blue", "bundles": [{"GPU": 1}]}));
    assert_eq!(mine, "pg-1");

    for path in PAGES {
        let sign = match path {
            "/nodes" => "Devices",
            "/shares" => "blue",
            _ => "blue/secret",
        };
        web.await_page(path, sign);
        let page = web.get_as("user", path).body;
        assert!(!page.contains("secret") && !page.contains("blue"), "{path}: {page}");
    }
    assert!(web.get_as("user", "/queue").body.contains(&theirs), "the holder of the room shows by its id");
    assert_eq!(web.get_as("user", &format!("/group?group={theirs}")).status, 404);
    // The user's own eviction names the other group, and a search must not give that name away.
    let finds = |name, words| web.get_as(name, &format!("/history?q={words}")).body.contains("id=\"event-");
    assert!(finds("admin", "evicted+secret") && finds("user", "evicted") && !finds("user", "evicted+secret"));

    web.site.ok("access remove user --access-dir access");
    eventually("the token is withdrawn", || web.get_as("user", "/").status == 401);
}

#[test]
fn on_loopback_only_loopback_names_are_served() {
    let web = Web::start("");
    for path in ["/", "/metrics", "/healthz", "/absent"] {
        for host in ["site.example", "localhost.site.example:80", "127.0.0.1.site.example", "localhost@site.example"] {
            let answer = web.get(path, &[("host", host)]);
            assert!(answer.status == 403 && answer.body.contains("loopback"), "{host}{path}: {}", answer.body);
        }
    }
    for host in ["localhost", "LOCALHOST:9000", "127.0.0.2:1", "[::1]:7461"] {
        assert_eq!(web.get("/", &[("host", host)]).status, 200, "{host}");
    }
}

#[test]
fn every_answer_carries_the_policy() {
    let web = Web::start("");
    for path in ["/", "/icon.svg", "/metrics", "/absent", "/node?node=absent"] {
        let headers = web.get(path, &[]).headers;
        let policy = headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{path}: {policy}");
        assert_eq!(headers["x-content-type-options"], "nosniff");
    }
}

#[test]
fn another_site_may_link_to_a_page_and_not_load_it() {
    let web = Web::start("");
    let status = |site, use_| web.get("/history?q=a", &[("sec-fetch-site", site), ("sec-fetch-dest", use_)]).status;
    for site in ["cross-site", "same-site"] {
        assert_eq!(["empty", "image", "script", "iframe", "object"].map(|use_| status(site, use_)), [403; 5]);
        assert_eq!(status(site, "document"), 200);
    }
    assert_eq!([status("same-origin", "empty"), status("none", "document")], [200; 2]);
}

#[test]
fn pages_show_owners_labels_and_who_holds_leased_gpus() {
    let mut web = Web::secured();
    web.report(json!([{"name": "a", "resources": {"GPU": 3}}]));
    let as_user = |line: &str| format!("--token-file access/user.token {line}");
    web.site.write("g.json", json!({"labels": {"team": "vision"}, "bundles": [{"GPU": 1}]}).to_string());
    web.site.ok(&as_user("group create -f g.json"));
    web.create(json!({"bundles": [{"GPU": 1}]}));
    let _own = web.site.start(&as_user("exec --group pg-1 --node a -- sleep 600"));
    let _other = web.site.start(&web.as_admin("exec --group pg-2 --node a -- sleep 600"));

    let facts = web.page("/group?group=pg-1");
    assert!(facts.contains("<dt>Owner</dt><dd>user<") && facts.contains("<dt>Labels</dt><dd>team=vision<"), "{facts}");
    web.await_page("/groups", "pg-2");
    for (words, found) in [("team%3Dvision", "pg-1"), ("admin", "pg-2")] {
        assert_eq!(between(&web.page(&format!("/groups?q={words}")), "<tr id=\"", "\""), [found]);
    }

    assert_eq!(between(&web.await_page("/node?node=a", "lease-2"), "Leased by ", "<"), ["user", "admin"]);
    let page = web.get_as("user", "/node?node=a").body;
    assert_eq!(between(&page, "Leased by ", "<"), ["user"]);
    assert_eq!(between(&page, "Other namespaces have ", " here"), ["1 bundle", "1 lease"]);
}
