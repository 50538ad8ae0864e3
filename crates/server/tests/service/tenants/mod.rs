//! No text of one tenant reaches another.
//!
//! One tenant has a marker in its name, its namespace and every text field of its requests. The two then get in each
//! other's way, and the other reads all that it can. Fields and methods come from the descriptors and pages from their
//! links, so new ones are covered by themselves.

mod fields;

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use fields::{Call, TextField, methods};
use futures_util::future::join_all;
use itertools::{Itertools, iproduct};
use stook_api::v1;
use stook_server::access::{Credential, Credentials, Role};
use tokio::time::{sleep, timeout};
use tonic::Code;

use crate::support::*;

const MARKER: &str = "xyzzy";
/// As long as the marker, and nobody's.
const DECOY: &str = "plugh";
const PAUSE: Duration = Duration::from_millis(20);
const NODES: [&str; 3] = ["a", "b", "c"];

struct Person {
    client: Client,
    token: String,
}

struct Stage {
    site: Site,
    admin: Client,
    viewer: Person,
    marked: Client,
    /// A user of the namespace `red`.
    other: Person,
    markers: Cell<u32>,
    _files: tempfile::TempDir,
}

impl Stage {
    async fn new() -> Self {
        let user = |name: &str| Credential {
            namespaces: vec![name.into()],
            run_as: Some(name.into()),
            ..Credential::new(name, Role::User)
        };
        let mut cast =
            [Credential::new("admin", Role::Admin), Credential::new("viewer", Role::Viewer), user(MARKER), user("red")];
        let tokens = cast.each_mut().map(|credential| credential.issue(Duration::ZERO).unwrap());
        let files = tempfile::tempdir().unwrap();
        let path = files.path().join("credentials.yaml");
        Credentials { credentials: cast.into() }.write(&path).unwrap();
        let site = Site::with(|config| {
            config.security.credentials = Some(path);
            let settings = &mut config.scheduler;
            settings.hold_after = Duration::ZERO;
            (settings.grace, settings.lease_ttl) = (Duration::from_hours(1), Duration::from_hours(1));
        });
        let site = site.await;
        let [admin, viewer, marked, other] = tokens.map(|token| Person { client: site.client(&token), token });
        Self { site, admin: admin.client, viewer, marked: marked.client, other, markers: Cell::new(0), _files: files }
    }

    /// Names must differ.
    fn marker(&self) -> String {
        format!("{MARKER}-{}", self.markers.replace(self.markers.get() + 1))
    }

    /// Sends `call` once with a marker in each text field. Gives the answers, and checks which fields took none.
    async fn plant<T: prost::Message + Default>(
        &self,
        client: &Client,
        call: Call,
        refused: &[&str],
    ) -> Vec<(TextField, T)> {
        let mut planted = Vec::new();
        for field in call.text_fields() {
            let (marker, mut outcome) = (self.marker(), None);
            for (text, value) in [(&*marker, &*marker), (&marker, "1"), (MARKER, MARKER)] {
                outcome = call.with(&field, text, value).answer(client).await.ok();
                if outcome.is_some() {
                    break;
                }
            }
            assert_eq!(outcome.is_none(), refused.contains(&&*field.name()), "a marker in {}", field.name());
            planted.extend(outcome.map(|answer| (field, answer)));
        }
        planted
    }

    /// As the marked tenant, with markers in all of `fields`.
    async fn marked<T: prost::Message + Default>(&self, call: Call, fields: &[TextField]) -> T {
        let fields = fields.iter().filter(|field| !field.name().ends_with("namespace"));
        let call = fields.fold(call, |call, field| call.with(field, &self.marker(), MARKER));
        call.answer(&self.marked).await.unwrap()
    }

    /// What every method answers, with each of `words` in each text field. The keys say what was asked.
    async fn calls(&self, client: &Client, words: &[String], own: &[String]) -> BTreeMap<String, String> {
        let mut calls = Vec::new();
        // Creating would only fill the queue with groups that ask for these words.
        for call in methods().into_iter().filter(|method| !method.name().starts_with("Create")).map(Call::widest) {
            let name = call.method.name();
            let spared = ["Remove", "Release", "Revoke"].iter().any(|verb| name.starts_with(verb));
            let words = words.iter().chain(own.iter().filter(|_| !spared));
            for (field, word) in iproduct!(call.text_fields(), words) {
                calls.push((format!("{name} {}={word}", field.name()), call.with(&field, word, "1")));
            }
            calls.push((name.into(), call.clone()));
        }
        let ask = async |(asked, call): (String, Call)| {
            // A refusal for load shows nothing, so it is no answer.
            let answered = async {
                loop {
                    match call.send(client).await {
                        (_, Some(error)) if error.code() == Code::ResourceExhausted => sleep(PAUSE).await,
                        answer => return answer,
                    }
                }
            };
            let (messages, error) = timeout(Duration::from_mins(1), answered).await.expect(&asked);
            let error = error.map(|error| format!("{error:?} {}", String::from_utf8_lossy(error.details())));
            (asked, format!("{} {}", String::from_utf8_lossy(&messages.concat()), error.unwrap_or_default()))
        };
        join_all(calls.into_iter().map(ask)).await.into_iter().collect()
    }

    /// Every page to which links lead from the first, the metrics and the pages of `groups`.
    async fn pages(&self, token: &str, groups: &[String]) -> BTreeMap<String, String> {
        let groups = groups.iter().flat_map(|id| [format!("group?group={id}"), format!("history?group={id}")]);
        let mut due =
            ["./", "metrics", "groups?state=removed"].map(String::from).into_iter().chain(groups).collect_vec();
        let mut pages = BTreeMap::new();
        while let Some(link) = due.pop() {
            if !pages.contains_key(&link) && !link.starts_with('#') {
                let page = self.site.page_as(token, &format!("/{}", link.trim_start_matches("./"))).await;
                assert!(page.starts_with("HTTP/1.1 200") || page.starts_with("HTTP/1.1 40"), "{link}: {page}");
                let path = link.split('?').next().unwrap();
                let links = page.split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap());
                let whole = |link: &str| format!("{}{link}", if link.starts_with('?') { path } else { "" });
                due.extend(links.map(|link| whole(link).replace("&amp;", "&").replace("&#38;", "&")));
                pages.insert(link, page);
            }
        }
        pages
    }

    /// All that `person` can reach, by what was asked.
    async fn sweep(&self, person: &Person) -> BTreeMap<String, String> {
        let every_group = Call::widest(Call::new("ListGroups", &()).method);
        let groups = every_group.answer::<v1::ListGroupsResponse>(&self.admin).await.unwrap().groups;
        let (own, foreign): (Vec<_>, Vec<_>) = groups.iter().partition(|group| group.namespace == "red");
        let own = own.iter().map(|group| group.id.clone()).chain(["red".into(), OWN_LEASE.into()]).collect_vec();
        let leases = (2..=8).map(|number| format!("lease-{number}"));
        let words =
            foreign.iter().map(|group| group.id.clone()).chain(leases).chain(NODES.map(String::from)).collect_vec();
        let mut seen = self.calls(&person.client, &words, &own).await;
        seen.insert(
            "reasons".into(),
            format!("{:?}", every_group.answer::<v1::ListGroupsResponse>(&person.client).await),
        );
        let by = ["namespace", "owner", "labels"].map(String::from).into();
        let usage = person.client.cluster().get_usage(v1::GetUsageRequest { by, ..Default::default() }).await;
        seen.insert("usage".into(), format!("{:?}", usage.unwrap().into_inner()));
        for node in NODES {
            let plan = v1::PlanGroupRequest { spec: Some(urgent(on(node, "red/plan", "GPU=2"))) };
            seen.insert(format!("a plan on {node}"), format!("{:?}", person.client.groups().plan_group(plan).await));
            let lease = person.client.leases().acquire_lease(loose(node, "CPU=8 GPU=2")).await;
            seen.insert(format!("a lease on {node}"), format!("{:?}", lease.unwrap_err()));
        }
        // A hint at the nearest name must not offer another tenant's.
        let spread = v1::GroupSpec { strategy: v1::Strategy::Spread.into(), ..spec("red/plan", "CPU=1", 1) };
        let plan = Call::new("PlanGroup", &v1::PlanGroupRequest { spec: Some(spread) });
        for (field, number) in iproduct!(plan.text_fields(), 0..self.markers.get()) {
            let near = format!("{}-{number}", &MARKER[1..]);
            let answer = plan.with(&field, &near, "1").answer::<v1::Plan>(&person.client).await;
            seen.insert(format!("a plan with {near} in {}", field.name()), format!("{answer:?}"));
        }
        seen.extend(self.pages(&person.token, &groups.iter().map(|group| group.id.clone()).collect_vec()).await);
        seen
    }

    /// `met` are signs that the tenants did meet, which the other one must have been shown.
    async fn check(&self, met: &[&str]) {
        let seen = self.sweep(&self.other).await;
        let leaks = seen.iter().filter_map(|(asked, answer)| {
            let at = answer.find(MARKER)?;
            Some(format!(
                "{asked}: {:?}",
                &answer[answer.floor_char_boundary(at.saturating_sub(80))..at + MARKER.len()]
            ))
        });
        assert_eq!(leaks.collect_vec(), [""; 0]);
        for sign in met {
            assert!(seen.values().any(|answer| answer.contains(sign)), "no `{sign}` in {}", seen["reasons"]);
        }
        // A bundle's resources are names that nodes have too, so they can bear no marker.
        for node in NODES {
            let own = |held: &v1::HeldBundle| held.group.as_ref().unwrap().namespace == "red";
            let all = self.admin.node(node).await.bundles;
            assert_eq!(
                self.other.client.node(node).await.bundles,
                all.iter().filter(|held| own(held)).cloned().collect_vec()
            );
            assert!(self.other.client.node(node).await.leases.iter().all(|lease| lease.namespace == "red"));
            let rows = seen[&format!("node?node={node}")].matches("<tr id=\"pg-").count();
            assert_eq!(rows, all.iter().filter(|held| own(held)).count());
        }
    }
}

/// The first that is taken.
const OWN_LEASE: &str = "lease-1";

fn on(node: &str, name: &str, resources: &str) -> v1::GroupSpec {
    let mut spec = spec(name, resources, 1);
    spec.bundles[0].selector.insert("stook/node".into(), node.into());
    spec
}

fn urgent(spec: v1::GroupSpec) -> v1::GroupSpec {
    v1::GroupSpec { priority: 5, ..spec }
}

fn preemptible(spec: v1::GroupSpec) -> v1::GroupSpec {
    v1::GroupSpec { preemptible: true, ..spec }
}

fn create(spec: v1::GroupSpec) -> Call {
    Call::new("CreateGroup", &creation(spec))
}

fn loose(node: &str, resources: &str) -> v1::AcquireLeaseRequest {
    v1::AcquireLeaseRequest { node: node.into(), resources: amounts(resources), ..Default::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_text_of_one_tenant_reaches_another() {
    let stage = Stage::new().await;
    let (admin, red) = (&stage.admin, &stage.other.client);
    let _agent = admin.agent(NODES.map(|name| node(name, "CPU=8 GPU=2")).into()).await;
    red.create(preemptible(on("a", "red/victim", "GPU=2"))).await.unwrap();
    red.leases().acquire_lease(lease_in("red/victim", "a")).await.unwrap();

    let limits = |name: &str, quota| v1::Namespace { name: name.into(), quota: amounts(quota), ..Default::default() };
    admin.cluster().set_namespace(limits("red", "CPU=12")).await.unwrap();
    let spread = v1::GroupSpec { strategy: v1::Strategy::Spread.into(), ..on("b", "", "CPU=0.01") };
    let of_jobs = ["workdir", "env", "array", "after", "warn_signal.signal", "in_group", "in_bundles"];
    let of_jobs = of_jobs.map(|field| format!("spec.{field}"));
    let of_jobs = of_jobs.each_ref().map(String::as_str);
    let groups = stage.plant::<v1::Group>(&stage.marked, create(spread.clone()), &of_jobs).await;
    let job = v1::GroupSpec { command: vec!["true".into()], workdir: format!("/{MARKER}"), ..spread };
    let unmarkable = of_jobs.into_iter().filter(|field| *field != "spec.env").collect_vec();
    stage.plant::<v1::Group>(&stage.marked, create(job), &unmarkable).await;
    let placed = groups.into_iter().filter(|(_, group)| group.state() == v1::GroupState::Created);
    let harmless = placed.map(|(field, _)| field).filter(|field| field.name() != "spec.across").collect_vec();
    let must_exist = ["node", "group.id", "group.name", "group.namespace", "resources"];
    let leases =
        stage.plant::<v1::Lease>(&stage.marked, Call::new("AcquireLease", &loose("b", "CPU=0.01")), &must_exist).await;
    let lease_fields = leases.into_iter().map(|(field, _)| field).collect_vec();
    stage.plant::<v1::Namespace>(admin, Call::new("SetNamespace", &limits(MARKER, "")), &[]).await;
    admin.cluster().set_namespace(limits(MARKER, &format!("CPU=20 {MARKER}=1"))).await.unwrap();
    let theirs = async |spec| stage.marked::<v1::Group>(create(spec), &harmless).await;
    let their_lease = async |wanted| stage.marked::<v1::Lease>(Call::new("AcquireLease", &wanted), &lease_fields).await;

    // Each gives the other notice.
    theirs(urgent(on("a", "", "GPU=2"))).await;
    let victim = theirs(preemptible(on("b", "", "GPU=2"))).await;
    let lease = their_lease(lease_in(&format!("{MARKER}/{}", victim.name), "b")).await;
    let plan = red.groups().plan_group(v1::PlanGroupRequest { spec: Some(urgent(on("b", "", "GPU=2"))) }).await;
    assert!(!format!("{plan:?}").contains(MARKER) && format!("{plan:?}").contains(&victim.id), "{plan:?}");
    red.create(urgent(on("b", "red/evictor", "GPU=2"))).await.unwrap();
    // Their lease and their hold keep a group waiting, and each has a group over its quota.
    let outside = their_lease(loose("c", "CPU=4 GPU=1")).await;
    theirs(urgent(on("c", "", "CPU=8"))).await;
    red.create(on("c", "red/behind-a-hold", "CPU=2")).await.unwrap();
    red.create(on("c", "red/behind-a-lease", "GPU=2")).await.unwrap();
    red.create(spec("red/over-quota", "CPU=7", 2)).await.unwrap();
    theirs(spec("", "CPU=7", 3)).await;
    stage.check(&["Given notice", "Preempting", "HeldForOthers", "kind: Leased", "OverQuota"]).await;

    // Both are evicted, a lease is revoked, and then a node is lost.
    red.leases().release_lease(v1::ReleaseLeaseRequest { id: OWN_LEASE.into() }).await.unwrap();
    stage.marked.leases().release_lease(v1::ReleaseLeaseRequest { id: lease.id }).await.unwrap();
    red.placed("red/evictor").await;
    stage.marked.leases().revoke_lease(v1::RevokeLeaseRequest { id: outside.id }).await.unwrap();
    let drain = v1::DrainNodeRequest { name: "b".into(), deadline: Some(Duration::ZERO.into()), ..Default::default() };
    admin.cluster().drain_node(drain).await.unwrap();
    stage.marked.remove(&format!("{MARKER}/{}", victim.name)).await.unwrap();
    stage.check(&["Evicted from", "Occupied", "Lost 1 bundle"]).await;

    // The sweep does find markers, for one who may see them.
    let seen = stage.sweep(&stage.viewer).await;
    let places = ["ListGroups", "WatchGroups", "ListEvents", "WatchEvents", "GetStatus", "GetDemand", "GetNode name=a"];
    for asked in places.into_iter().chain([
        "ListLeases",
        "GetShares",
        "usage",
        "shares",
        "./",
        "queue",
        "groups",
        "history",
        "node?node=c",
        "metrics",
    ]) {
        assert!(seen[asked].contains(MARKER), "{asked}: {}", seen[asked]);
    }

    // Nor does a guess tell whether it was right.
    let name = format!("{MARKER}/{}", victim.name);
    let guesses = [MARKER.into(), name, victim.name];
    let wrong = guesses.each_ref().map(|guess| guess.replace(MARKER, DECOY));
    let (right, wrong) = tokio::join!(stage.calls(red, &guesses, &[]), stage.calls(red, &wrong, &[]));
    for (asked, answer) in right.iter().filter(|(asked, _)| asked.contains(MARKER)) {
        let error = |answer: &str| answer.split_once("Status {")?.1.split("details:").next().map(String::from);
        assert_eq!(error(&answer.replace(MARKER, DECOY)), error(&wrong[&asked.replace(MARKER, DECOY)]), "{asked}");
    }
    for page in ["groups", "queue", "history"] {
        let finds = async |person: &Person| {
            let found = stage.site.page_as(&person.token, &format!("/{page}?q={MARKER}")).await;
            found.contains("id=\"pg-") || found.contains("id=\"event-")
        };
        assert!(finds(&stage.viewer).await && !finds(&stage.other).await, "{page}");
    }
}

#[tokio::test]
async fn a_user_is_shown_their_own_demand_and_no_other() {
    let stage = Stage::new().await;
    for client in [&stage.marked, &stage.marked, &stage.other.client] {
        client.create(spec("", "GPU=1", 1)).await.unwrap();
    }
    stage.marked.create(spec("", "GPU=2", 1)).await.unwrap();
    let counts = |status: v1::Status| status.demands.iter().map(|demand| demand.group_count).collect_vec();
    assert_eq!(counts(stage.other.client.status().await), [1]);
    assert_eq!(counts(stage.admin.status().await), [3, 1]);
}
