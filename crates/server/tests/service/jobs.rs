//! The stream on which agents get their jobs, with the test in the agent's place.

use std::time::Duration;

use stook_api::v1::{self, runners_client::RunnersClient};
use stook_server::access::{Credential, Credentials, Role};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::support::*;

struct Work {
    requests: mpsc::Sender<v1::WorkRequest>,
    responses: Streaming<v1::WorkResponse>,
}

impl Client {
    /// A node that offers to run jobs, whose incarnation is its name.
    async fn runner(&self, name: &str) -> Agent {
        let runner = Some(v1::Runner { user: "root".into(), ..Default::default() });
        let first = hello(vec![v1::NodeReport { runner, ..node(name, "CPU=1") }]);
        let mut agent = self.stream(v1::HeartbeatRequest { incarnation: name.into(), ..first }).await;
        assert_eq!(agent.next().await.unwrap().refused, []);
        agent.beat();
        agent
    }

    async fn work(&self, node: &str, incarnation: &str) -> Result<Work, Status> {
        let hello =
            v1::Hello { node: node.into(), incarnation: incarnation.into(), epoch: "1".into(), ..Default::default() };
        let (requests, messages) = mpsc::channel(4);
        requests.send(v1::WorkRequest { hello: Some(hello), ..Default::default() }).await.unwrap();
        let responses = RunnersClient::new(self.0.clone()).work(ReceiverStream::new(messages)).await?.into_inner();
        Ok(Work { requests, responses })
    }
}

impl Work {
    async fn next(&mut self) -> v1::WorkResponse {
        next(&mut self.responses).await.unwrap()
    }

    /// Waits until the server has taken it.
    async fn exit(&mut self, lease: &str, status: u32) {
        let end = Some(v1::RankEnd { kind: v1::EndKind::Exited.into(), status, ..Default::default() });
        let ranks = vec![v1::RankReport { lease_id: lease.into(), end, ..Default::default() }];
        self.requests.send(v1::WorkRequest { ranks, ..Default::default() }).await.unwrap();
        assert_eq!(self.next().await.forget, [lease]);
    }
}

/// With an admin who may submit, and an agent's credential for each of the nodes `a` and `b`.
async fn stage(node_timeout: Duration) -> (Site, [Client; 3], tempfile::TempDir) {
    let agent = |name: &str| Credential { nodes: vec![name.into()], ..Credential::new(name, Role::Agent) };
    let mut cast =
        [Credential { run_as: Some("ann".into()), ..Credential::new("admin", Role::Admin) }, agent("a"), agent("b")];
    let (tokens, files) = (cast.each_mut().map(|it| it.issue(Duration::ZERO).unwrap()), tempfile::tempdir().unwrap());
    let path = files.path().join("credentials.yaml");
    Credentials { credentials: cast.into() }.write(&path).unwrap();
    let site =
        Site::with(|config| (config.security.credentials, config.node_timeout) = (Some(path), node_timeout)).await;
    let clients = tokens.map(|token| site.client(&token));
    (site, clients, files)
}

fn job(name: &str) -> v1::GroupSpec {
    v1::GroupSpec { command: vec!["true".into()], ..spec(name, "CPU=1", 1) }
}

#[tokio::test]
async fn only_a_nodes_own_agent_gets_its_jobs_and_can_end_them() {
    let (_site, [admin, a, b], _files) = stage(Duration::from_secs(30)).await;
    let _a = a.runner("a").await;
    admin.create(job("g")).await.unwrap();
    let _b = b.runner("b").await;
    assert_eq!(reason(b.work("a", "a").await), "PERMISSION_DENIED");
    assert_eq!(reason(a.work("a", "an impostor").await), "NO_SUCH_NODE");

    let mut earlier = a.work("a", "a").await.unwrap();
    let first = earlier.next().await;
    let lease = &first.assignments[0].ranks[0].lease.as_ref().unwrap().id;
    assert_eq!((first.whole, &*first.assignments[0].run_as), (true, "ann"));
    let mut other = b.work("b", "b").await.unwrap();
    assert_eq!(other.next().await.assignments, []);
    other.exit(lease, 0).await;
    admin.leases().renew_lease(v1::RenewLeaseRequest { id: lease.clone(), wait: None }).await.unwrap();

    let mut later = a.work("a", "a").await.unwrap();
    assert_eq!(later.next().await, first);
    assert!(next(&mut earlier.responses).await.is_err());
    for status in [5, 0] {
        later.exit(lease, status).await;
        assert_eq!(admin.get("g").await.unwrap().job.unwrap().exit_status, Some(5));
    }
}

#[tokio::test]
async fn a_job_leaves_a_node_whose_agent_keeps_hanging_up() {
    let (_site, [admin, a, b], _files) = stage(Duration::from_secs(3)).await;
    let _a = a.runner("a").await;
    admin.create(job("g")).await.unwrap();
    let _b = b.runner("b").await;
    let _work = b.work("b", "b").await.unwrap();
    let has_moved = async || {
        drop(a.work("a", "a").await.unwrap());
        tokio::time::sleep(Duration::from_millis(500)).await;
        admin.get("g").await.unwrap().bundles[0].node == "b"
    };
    eventually("the job moves", has_moved).await;
    assert_eq!(admin.node("a").await.lease_count, 1, "a process may live there");
}
