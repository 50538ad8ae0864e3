use serde_json::json;

use crate::{Web, client, support::eventually};

const PAGES: [&str; 7] = ["/", "/nodes", "/node?node=a", "/queue", "/groups", "/group?group=pg-1", "/history"];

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
        web.await_page(path, if path.starts_with("/nodes") { "Devices" } else { "blue/secret" });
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
