use std::time::Duration;

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use itertools::Itertools;
use stook_api::v1;
use stook_server::limits;

use crate::support::*;

fn batch(size: usize, bundles: u32) -> v1::CreateGroupsRequest {
    v1::CreateGroupsRequest { requests: vec![creation(spec("", "CPU=1", bundles)); size] }
}

#[tokio::test]
async fn a_batch_past_its_limits_is_refused_whole() {
    let site = Site::start().await;
    for (request, limit) in
        [(batch(limits::BATCH_ITEMS + 1, 1), limits::BATCH_ITEMS), (batch(11, 100_000), limits::BATCH_BUNDLES)]
    {
        let refusal = site.groups().create_groups(request).await.unwrap_err();
        assert!(refusal.message().contains(&format!("limit of {limit}")), "{refusal}");
    }
    assert_eq!(site.status().await.waiting_count, 0);
}

#[tokio::test]
async fn a_flood_of_empty_items_is_refused_before_it_is_unpacked() {
    let site = Site::start().await;
    let bundles = vec![v1::Bundle::default(); stook_api::codec::MAX_LIST_ITEMS + 1];
    let requests = vec![creation(v1::GroupSpec { bundles, ..Default::default() })];
    let refusal = site.groups().create_groups(v1::CreateGroupsRequest { requests }).await.unwrap_err();
    assert!(refusal.message().contains("limit of 1000000 items in a list"), "{refusal}");
}

#[tokio::test]
async fn watchers_are_counted_until_they_leave() {
    let site = Site::with(|config| config.max_watchers = 1).await;
    site.create(spec("g", "CPU=1", 1)).await.unwrap();
    let watch = site.watch(None).await.unwrap();
    assert_eq!(reason(site.watch(None).await), "LIMIT_REACHED");
    assert_eq!(reason(site.wait("g", Duration::from_secs(1)).await), "LIMIT_REACHED");
    drop(watch);
    eventually("a free place", async || site.watch(None).await.is_ok()).await;
}

#[tokio::test]
async fn a_slow_watcher_is_told_to_list_again_and_holds_nobody_up() {
    let site = Site::start().await;
    let mut watch = site.client("").watch(None).await.unwrap();
    // The first groups fill the watcher's window, and the rest outweigh what the server keeps.
    for _ in 0..32 {
        site.create(spec("", "CPU=1", 100_000)).await.unwrap();
    }
    let mut outcome = next(&mut watch).await;
    while outcome.is_ok() {
        outcome = next(&mut watch).await;
    }
    assert_eq!(reason(outcome), "REVISION_TOO_OLD");
}

#[tokio::test(flavor = "multi_thread")]
async fn overload_is_refused_with_nothing_done_while_agents_get_through() {
    let site = Site::with(|config| config.max_queued_calls = 1).await;
    let (mut done, mut agents) = (0, Vec::new());
    loop {
        let flood = join_all((0..200).map(|_| async { reason(site.groups().create_groups(batch(20, 1)).await) }));
        let (outcomes, agent) = tokio::join!(flood, site.agent(vec![node(&format!("n{done}"), "GPU=1")]));
        let counts = outcomes.iter().map(String::as_str).counts();
        agents.push(agent);
        done += counts["OK"];
        if counts["OK"] < 200 {
            assert_eq!(counts["OK"] + counts["OVERLOADED"], 200);
            break;
        }
    }
    let status = site.status().await;
    assert_eq!((status.waiting_count as usize, status.idle["node"] as usize), (done * 20, agents.len()));
}

#[tokio::test]
async fn watchers_that_stop_reading_give_way_to_those_that_read() {
    let site = Site::start().await;
    let (stalled_client, mut stalled) = (site.client_with_window(1024), Vec::new());
    let large = || with_selector(spec("", "CPU=1", 1), 0, 390);
    for _ in 0..2 * limits::ANSWER_BYTES / 4_000_000 {
        stalled.push(stalled_client.watch(None).await.unwrap());
    }
    site.create(large()).await.unwrap();
    // It is the last in the queue for room.
    let mut reader = site.watch(Some(0)).await.unwrap();
    next(&mut reader).await.unwrap();
    assert_eq!(next(&mut reader).await.unwrap().groups[0].spec, Some(large()));

    let read_on = async |mut watch| {
        next(&mut watch).await.unwrap();
        next::<v1::WatchGroupsResponse>(&mut watch).await
    };
    let mut outcomes: FuturesUnordered<_> = stalled.into_iter().map(read_on).collect();
    let reset = outcomes.next().await.unwrap().unwrap_err();
    assert!(std::error::Error::source(&reset).is_some(), "clients resume after a broken stream, not after {reset}");
}

/// Adds a selector of 10,000 hosts with names of about this length.
fn with_selector(mut spec: v1::GroupSpec, number: usize, length: usize) -> v1::GroupSpec {
    let hosts = (0..10_000).map(|host| format!("{number}-{host:04}-{}", "x".repeat(length))).join(",");
    spec.bundles[0].selector.insert("host".into(), format!("in({hosts})"));
    let (strategy, on_node_loss) = (v1::Strategy::Pack.into(), v1::LossPolicy::Repair.into());
    v1::GroupSpec { namespace: "default".into(), strategy, on_node_loss, ..spec }
}

#[tokio::test]
async fn large_selectors_leave_every_overview_readable() {
    // These clients accept 4 MiB, as most do.
    let site = Site::start().await;
    for number in 0..8 {
        site.create(with_selector(spec(&format!("g{number}"), "CPU=1", 1), number, 90)).await.unwrap();
    }
    site.create(spec("small", "CPU=2", 1)).await.unwrap();
    let status = site.status().await;
    assert_eq!((status.demands.len(), status.demands_left_out), (2, 7));
    assert_eq!(status.demands[1].bundles[0].resources, amounts("CPU=2"));

    let (mut request, mut listed) = (v1::ListGroupsRequest::default(), 0);
    while listed == 0 || !request.page_token.is_empty() {
        let page = site.groups().list_groups(request.clone()).await.unwrap().into_inner();
        (listed, request.page_token) = (listed + page.groups.len(), page.next_page_token);
    }
    let (mut watch, mut watched) = (site.watch(Some(0)).await.unwrap(), 0);
    while watched < 9 {
        watched += next(&mut watch).await.unwrap().groups.len();
    }
    assert_eq!(listed, 9);

    let again_and_again = v1::RemoveGroupsRequest { groups: vec![named("g0").unwrap(); 1000] };
    let removed = site.groups().max_decoding_message_size(64 << 20).remove_groups(again_and_again).await.unwrap();
    assert_eq!(removed.get_ref().results.len(), 1000);
}

#[tokio::test]
async fn a_node_lists_no_more_bundles_than_a_group_may_have() {
    let site = Site::start().await;
    let _agent = site.agent(vec![node("a", "memory=1000000")]).await;
    for name in ["first", "second"] {
        let mut groups = site.groups().max_decoding_message_size(usize::MAX);
        groups.create_group(creation(spec(name, "memory=1", 100_000))).await.unwrap();
    }
    let mut cluster = site.cluster().max_decoding_message_size(64 << 20);
    let node = cluster.get_node(v1::NodeRequest { name: "a".into() }).await.unwrap().into_inner();
    assert_eq!((node.bundle_count, node.bundles.len()), (200_000, 100_000));
}

#[tokio::test]
async fn a_request_counts_by_the_length_that_it_announces() {
    use hyper::body::{Bytes, Frame};
    use tower::ServiceExt;

    let site = Site::start().await;
    let prefix = Bytes::from([&[0][..], &(limits::REQUEST_BYTES as u32 - 3000).to_be_bytes()].concat());
    let (end, frames) = tokio::sync::mpsc::channel(1);
    end.send(Ok::<_, tonic::Status>(Frame::data(prefix))).await.unwrap();
    let unfinished = tokio_stream::wrappers::ReceiverStream::new(frames);
    let request = hyper::Request::post("/stook.v1.Groups/CreateGroups").header("content-type", "application/grpc");
    let request = request.body(tonic::body::Body::new(http_body_util::StreamBody::new(unfinished))).unwrap();
    tokio::spawn(site.0.clone().oneshot(request));

    // A request that passed it would have it refused.
    site.status().await;
    let large = async || reason(site.groups().create_groups(batch(500, 1)).await);
    eventually("a refusal", async || large().await == "OVERLOADED").await;
    assert_eq!(reason(site.create(spec("small", "CPU=1", 1)).await), "OK");
    drop(end);
    eventually("room again", async || large().await == "OK").await;
}

#[tokio::test]
async fn a_caller_has_only_so_many_connections_and_calls() {
    let site = Site::with(|config| (config.max_connections_per_caller, config.max_calls_per_caller) = (1, 3)).await;
    let _first = site.watch(None).await.unwrap();
    let refusal = site.client("").watch(None).await.unwrap_err();
    assert_eq!(refusal.message(), "the limit of 1 connections of one caller is reached");
    let agents_connection = site.client("");
    let _agent = agents_connection.agent(vec![node("a", "CPU=1")]).await;
    let third = site.watch(None).await.unwrap();
    assert_eq!(site.get("g").await.unwrap_err().message(), "the limit of 3 open calls of one caller is reached");
    drop(third);
    eventually("a free place", async || reason(site.get("g").await) == "NO_SUCH_GROUP").await;
}

#[tokio::test]
async fn strangers_get_few_health_watches_and_give_way_to_callers() {
    use tokio::{io::AsyncReadExt, net::TcpStream};
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

    let site = Site::secured().await;
    let mut known = site.watch(None).await.unwrap();
    let (mut health, mut watches) = (HealthClient::new(site.client("").0), Vec::new());
    for _ in 0..limits::UNNAMED_CALLS {
        watches.push(health.watch(HealthCheckRequest::default()).await.unwrap());
    }
    assert_eq!(reason(health.watch(HealthCheckRequest::default()).await), "LIMIT_REACHED");

    let needed = 3 * limits::UNNAMED_CONNECTIONS as u64;
    if rlimit::increase_nofile_limit(needed).unwrap() < needed {
        return eprintln!("SKIPPED: the limit on open files is below {needed}");
    }
    let mut idle = Vec::new();
    for _ in 0..limits::UNNAMED_CONNECTIONS {
        idle.push(TcpStream::connect(site.server.address()).await.unwrap());
    }
    assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
    next(watches[0].get_mut()).await.unwrap();
    assert!(next(watches[0].get_mut()).await.is_err());
    let token = std::fs::read_to_string(site.folder.path().join(stook_server::access::setup::ADMIN_TOKEN)).unwrap();
    site.client(token.trim()).create(spec("g", "CPU=1", 1)).await.unwrap();
    next(&mut known).await.unwrap();
    assert_eq!(next(&mut known).await.unwrap().groups[0].name, "g");
}
