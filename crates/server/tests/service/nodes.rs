use std::time::Duration;

use itertools::Itertools;
use stook_api::v1::{self, NodeState};

use crate::support::*;

async fn impatient() -> Site {
    Site::with(|config| config.node_timeout = Duration::from_millis(1500)).await
}

#[tokio::test]
async fn a_node_that_stops_beating_loses_its_bundles_and_can_return() {
    let site = impatient().await;
    let mut paused = site.stream(hello(vec![node("a", "CPU=4")])).await;
    assert_eq!(paused.next().await.unwrap().interval, Some(Duration::from_millis(250).into()));
    site.create(spec("g", "CPU=4", 1)).await.unwrap();
    let _other = site.agent(vec![node("b", "CPU=4")]).await;
    eventually("the loss", async || site.node("a").await.state() == NodeState::Lost).await;
    assert_eq!(site.placed("g").await.bundles[0].node, "b");
    paused.beat();
    eventually("the return", async || site.node("a").await.state() == NodeState::Idle).await;
}

#[tokio::test]
async fn an_agent_hears_of_its_bundles() {
    let site = impatient().await;
    let mut agent = site.agent(vec![node("a", "GPU=2")]).await;
    site.create(spec("g", "GPU=2", 1)).await.unwrap();
    let news = agent.next().await.unwrap().nodes;
    assert_eq!((&*news[0].node, &*news[0].bundles[0].gpus), ("a", &[0, 1][..]));
    site.remove("g").await.unwrap();
    assert_eq!(agent.next().await.unwrap().nodes, [v1::NodeBundles { node: "a".into(), bundles: Vec::new() }]);
}

#[tokio::test]
async fn a_late_report_changes_nothing_and_a_bad_one_is_refused_alone() {
    let site = Site::start().await;
    let mut agent = site.stream(hello(vec![node("a", "CPU=1")])).await;
    agent.next().await.unwrap();
    for (sequence, report) in
        [(5, node("a", "CPU=5")), (3, node("a", "CPU=3")), (5, node("a", "CPU=4")), (6, node("a", "GPU=0.5"))]
    {
        agent.sender.send(v1::HeartbeatRequest { sequence, nodes: vec![report], ..Default::default() }).await.unwrap();
    }
    assert_eq!(agent.next().await.unwrap().refused[0].reason, "INVALID_ARGUMENT");
    assert_eq!(site.node("a").await.usage[0].total, "5");
}

#[tokio::test]
async fn a_second_live_agent_is_refused_but_a_restarted_one_takes_over() {
    let site = Site::start().await;
    let first = site.agent(vec![node("a", "CPU=4")]).await;
    let group = site.create(spec("g", "CPU=4", 1)).await.unwrap();
    let mut second = site.agent(vec![node("a", "CPU=1")]).await;
    assert_eq!(second.next().await.unwrap().refused[0].reason, "NAME_IN_USE");
    drop(first);
    let _third = site.agent(vec![node("a", "CPU=8")]).await;
    eventually("the new report", async || site.node("a").await.usage[0].total == "8").await;
    assert_eq!(site.get("g").await.unwrap(), group);
}

#[tokio::test]
async fn an_agent_of_another_cluster_is_refused() {
    let site = Site::start().await;
    let mut agent =
        site.stream(v1::HeartbeatRequest { cluster_id: "other".into(), ..hello(vec![node("a", "CPU=1")]) }).await;
    assert_eq!(reason(agent.next().await), "WRONG_CLUSTER");
    assert!(site.status().await.idle.is_empty());
}

#[tokio::test]
async fn a_mass_outage_loses_nobody_until_an_operator_thins_it() {
    let site = impatient().await;
    drop(site.agent((0..5).map(|number| node(&format!("n{number}"), "CPU=1")).collect()).await);
    eventually("the suspension", async || site.status().await.losses_suspended).await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    let status = site.status().await;
    assert_eq!((status.silent_count, status.recent_failure_count), (5, 0));
    site.cluster().forget_node(v1::NodeRequest { name: "n0".into() }).await.unwrap();
    eventually("the losses", async || site.node("n4").await.state() == NodeState::Lost).await;
}

#[tokio::test]
async fn a_stored_node_that_never_reports_is_lost() {
    let site = impatient().await;
    let _agent = site.agent(vec![node("a", "CPU=1")]).await;
    site.create(spec("g", "CPU=1", 1)).await.unwrap();
    let site = site.restart().await;
    eventually("the loss", async || site.get("g").await.unwrap().state() == v1::GroupState::Rescheduling).await;
}

#[tokio::test]
async fn undrain_brings_back_a_node_that_its_deadline_took() {
    let site = Site::start().await;
    let _agent = site.agent(vec![node("a", "CPU=1")]).await;
    let a = || v1::NodeRequest { name: "a".into() };
    site.cluster()
        .drain_node(v1::DrainNodeRequest {
            name: "a".into(),
            deadline: Some(Duration::ZERO.into()),
            ..Default::default()
        })
        .await
        .unwrap();
    eventually("the deadline", async || site.node("a").await.loss_cause() == v1::LossCause::DrainDeadline).await;
    assert_eq!(reason(site.cluster().forget_node(a()).await), "NODE_ALIVE");
    assert_eq!(site.cluster().undrain_node(a()).await.unwrap().into_inner().state(), NodeState::Idle);
}

#[tokio::test]
async fn pages_list_each_node_once() {
    let site = Site::start().await;
    let names = (0..500).map(|number| format!("n{number:03}")).collect_vec();
    let _agent = site.agent(names.iter().map(|name| node(name, "CPU=1")).collect()).await;
    let page = async |page_token| site.cluster().list_nodes(v1::ListNodesRequest { page_size: 300, page_token }).await;
    let first = page(String::new()).await.unwrap().into_inner();
    let second = page(first.next_page_token).await.unwrap().into_inner();
    assert_eq!((first.nodes.len(), &*second.next_page_token), (300, ""));
    assert_eq!(first.nodes.into_iter().chain(second.nodes).map(|node| node.name).collect_vec(), names);
}

#[tokio::test]
async fn drained_nodes_that_are_switched_off_are_no_mass_outage() {
    let site = impatient().await;
    let nodes = |numbers: std::ops::Range<u32>| numbers.map(|number| node(&format!("n{number}"), "CPU=1")).collect();
    let (_steady, stopping) = (site.agent(nodes(5..14)).await, site.agent(nodes(0..5)).await);
    for number in 1..5 {
        let request = v1::DrainNodeRequest { name: format!("n{number}"), ..Default::default() };
        site.cluster().drain_node(request).await.unwrap();
    }
    drop(stopping);
    eventually("the loss", async || site.node("n0").await.state() == NodeState::Lost).await;
}
