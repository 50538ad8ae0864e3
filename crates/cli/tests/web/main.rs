//! The HTTP port of the real binary: pages, metrics, who may read them, and the dashboard in a browser.

mod access;
mod browser;
mod chromium;
#[path = "../../../store/tests/store/etcd_cluster.rs"]
mod etcd_cluster;
mod figures;
mod jobs;
mod layout;
mod liveness;
mod metrics;
mod pages;
mod search;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use serde_json::{Value, json};
use support::{Process, Site, eventually};

/// A name that would show as an element, end an attribute or cut a link short, if it were not kept as text.
const HOSTILE: &str = r#"<img src=x onerror="alert(1)">'&amp;/../?#%41\"#;

struct Web {
    server: Process,
    agent: Option<Process>,
    site: Site,
    /// As in `http://127.0.0.1:7461`.
    origin: String,
}

struct Answer {
    status: u16,
    headers: ureq::http::HeaderMap,
    body: String,
}

impl Web {
    fn start(flags: &str) -> Self {
        Self::on(Site::new(), flags)
    }

    /// With an admin, a viewer, an agent and a user of namespace `red`, whose tokens are in `access/NAME.token`.
    fn secured() -> Self {
        Self::secured_with("")
    }

    fn secured_with(flags: &str) -> Self {
        let site = Site::new();
        site.ok("access init --access-dir access --host localhost");
        site.ok("access add viewer --access-dir access --role viewer --token-to access/viewer.token");
        site.ok("access add user --access-dir access --role user --namespace red --token-to access/user.token");
        Self::on(site, &format!("--credentials access/credentials.yaml {flags}"))
    }

    fn on(site: Site, flags: &str) -> Self {
        let server = site.serve(flags);
        Self { origin: origin_of(&server), server, agent: None, site }
    }

    /// Kills the server, and starts another on the same data and ports.
    fn restart(&mut self, flags: &str) {
        _ = self.server.child.kill();
        self.server.wait();
        let (grpc, http) = (&self.site.address, self.origin.trim_start_matches("http://"));
        self.server = self.site.start(&format!("serve --listen {grpc} --http {http} --data-dir data {flags}"));
        eventually("the server leads", || self.site.run("status").code == Some(0));
    }

    fn token(&self, name: &str) -> String {
        std::fs::read_to_string(self.site.path(&format!("access/{name}.token"))).unwrap_or_default().trim().into()
    }

    /// A command line, with the admin's token if there is one.
    fn as_admin(&self, line: &str) -> String {
        if self.token("admin").is_empty() { line.into() } else { format!("--token-file access/admin.token {line}") }
    }

    /// Starts the agent or replaces its file, and waits until the last node is known.
    fn report(&mut self, nodes: Value) {
        self.site.write("nodes.json", json!({ "nodes": nodes }).to_string());
        if self.agent.is_none() {
            self.agent = Some(self.site.start(&self.as_admin("agent --cluster nodes.json")));
        }
        let last = nodes.as_array().unwrap().last().unwrap();
        let suffix = last["count"].as_u64().map(|count| format!("-{}", count - 1)).unwrap_or_default();
        let name = format!("{}{suffix}", last["name"].as_str().unwrap());
        let known = || self.site.command(&self.as_admin("node get")).arg(&name).output().unwrap().status.success();
        eventually("the nodes have joined", known);
    }

    /// Returns the group's id.
    fn create(&self, group: Value) -> String {
        self.site.write("group.json", group.to_string());
        self.site.json(&self.as_admin("group create -f group.json"))["id"].as_str().unwrap().into()
    }

    fn get(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        let request = client().get(format!("{}{path}", self.origin));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (head, mut body) = request.call().unwrap().into_parts();
        Answer { status: head.status.as_u16(), headers: head.headers, body: body.read_to_string().unwrap() }
    }

    fn get_as(&self, name: &str, path: &str) -> Answer {
        self.get(path, &[("authorization", &format!("Bearer {}", self.token(name)))])
    }

    #[track_caller]
    fn page(&self, path: &str) -> String {
        let answer = self.get_as("admin", path);
        assert_eq!(answer.status, 200, "{path}: {}", answer.body);
        answer.body
    }

    /// Lists come from a copy that may be a moment old.
    #[track_caller]
    fn await_page(&self, path: &str, text: &str) -> String {
        let mut page = String::new();
        eventually(&format!("{path} shows `{text}`"), || {
            page = self.page(path);
            page.contains(text)
        });
        page
    }
}

fn origin_of(server: &Process) -> String {
    let origin = || Some(server.log().split_once("dashboard on ")?.1.split_once('\n')?.0.to_owned());
    eventually("the server names its dashboard", || origin().is_some());
    origin().unwrap()
}

fn client() -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(Duration::from_secs(120))).build().into()
}

/// Each stretch of `text` that lies between `open` and the next `close`.
fn between<'a>(text: &'a str, open: &str, close: &str) -> Vec<&'a str> {
    text.split(open).skip(1).map(|rest| rest.split_once(close).unwrap().0).collect()
}
