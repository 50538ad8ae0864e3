use std::time::Duration;

use itertools::Itertools;
use stook_api::v1::{self, EventKind, GroupState, Verdict, group_result};
use tonic_types::StatusExt;

use crate::support::*;

fn outcomes(results: tonic::Response<v1::GroupResults>) -> Vec<String> {
    let outcome = |result: v1::GroupResult| match result.result.unwrap() {
        group_result::Result::Group(group) => format!("{:?}", group.state()),
        group_result::Result::Failure(failure) => failure.reason,
    };
    results.into_inner().results.into_iter().map(outcome).collect()
}

#[tokio::test]
async fn a_group_waits_with_a_reason_and_gets_the_room_that_comes_free() {
    let site = Site::start().await;
    let _agent = site.agent(vec![node("a", "CPU=8 GPU=2")]).await;
    let first = site.create(spec("first", "GPU=1", 2)).await.unwrap();
    assert_eq!(first.bundles.iter().map(|at| (&*at.node, &*at.gpus)).collect_vec(), [("a", &[0][..]), ("a", &[1])]);

    site.create(spec("second", "GPU=1", 1)).await.unwrap();
    let second = site.wait("second", Duration::from_millis(50)).await.unwrap();
    assert_eq!((second.state(), second.verdict(), second.bundles.len()), (GroupState::Pending, Verdict::NotNow, 1));
    assert!(second.explanation.contains("first"), "{}", second.explanation);

    let remove = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        site.remove("first").await.unwrap()
    };
    let (second, first) = tokio::join!(site.placed("second"), remove);
    assert_eq!((&*second.bundles[0].node, first.removal_cause()), ("a", v1::RemovalCause::Requested));
    let explained = site.groups().explain_group(v1::GetGroupRequest { group: named("second") }).await.unwrap();
    assert_eq!(explained.into_inner().decision.unwrap().method(), v1::Method::Greedy);
}

#[tokio::test]
async fn create_and_remove_can_be_repeated() {
    let site = Site::with(|config| config.scheduler.keep_removed_count = 1).await;
    let request = v1::CreateGroupRequest { request_id: "once".into(), ..creation(spec("g", "CPU=1", 1)) };
    let id = site.groups().create_group(request.clone()).await.unwrap().into_inner().id;
    let site = site.restart().await;
    assert_eq!(site.groups().create_group(request).await.unwrap().into_inner().id, id);
    assert_eq!(reason(site.create(spec("g", "CPU=1", 1)).await), "NAME_TAKEN");
    for _ in 0..3 {
        assert_eq!(site.remove(&id).await.unwrap().state(), GroupState::Removed);
        site.remove(&site.create(spec("", "CPU=1", 1)).await.unwrap().id).await.unwrap();
    }
    assert_eq!(reason(site.get(&id).await), "NO_SUCH_GROUP");
    assert_eq!(reason(site.remove("pg-999").await), "NO_SUCH_GROUP");
}

#[tokio::test]
async fn bad_input_names_its_field_and_changes_nothing() {
    let site = Site::start().await;
    let before = site.status().await.revision;
    let refusal = site.create(spec("g", "GPU=1.5", 1)).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
    assert_eq!(refusal.get_details_bad_request().unwrap().field_violations[0].field, "spec.bundles[0].resources.GPU");
    assert_eq!(site.status().await.revision, before);
}

#[tokio::test]
async fn each_item_of_a_batch_succeeds_or_fails_alone() {
    let site = Site::start().await;
    let _agent = site.agent(vec![node("a", "CPU=1")]).await;
    let specs = [spec("x", "CPU=1", 1), spec("y", "CPU=-1", 1), spec("x", "CPU=1", 1), spec("z", "CPU=1", 1)];
    let created = site.groups().create_groups(v1::CreateGroupsRequest { requests: specs.map(creation).into() }).await;
    assert_eq!(outcomes(created.unwrap()), ["Created", "INVALID_ARGUMENT", "NAME_TAKEN", "Pending"]);
    let groups = ["y", "x"].into_iter().filter_map(named).collect();
    let removed = site.groups().remove_groups(v1::RemoveGroupsRequest { groups }).await;
    assert_eq!(outcomes(removed.unwrap()), ["NO_SUCH_GROUP", "Removed"]);
    assert_eq!(site.get("z").await.unwrap().state(), GroupState::Created);
}

#[tokio::test]
async fn pages_list_each_group_once_and_stay_small() {
    let site = Site::start().await;
    let count = |number| if number % 500 == 0 { 15_000 } else { 1 };
    let requests = (0..2100).map(|number| creation(spec(&format!("g{number}"), "CPU=1", count(number)))).collect();
    site.groups().create_groups(v1::CreateGroupsRequest { requests }).await.unwrap();
    site.remove("g7").await.unwrap();
    let (mut request, mut names) = (v1::ListGroupsRequest::default(), Vec::new());
    loop {
        let page = site.groups().list_groups(request.clone()).await.unwrap().into_inner();
        assert!(
            page.groups.iter().map(|group| group.bundles.len()).sum::<usize>() <= stook_server::limits::PAGE_WEIGHT
        );
        assert!(page.groups.iter().all(|group| group.verdict() == Verdict::Never));
        names.extend(page.groups.into_iter().map(|group| group.name));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    assert_eq!(names, (0..2100).filter(|number| *number != 7).map(|number| format!("g{number}")).collect_vec());
}

#[tokio::test]
async fn a_watch_resumes_from_a_list_and_misses_nothing() {
    let site = Site::start().await;
    site.create(spec("before", "CPU=9", 1)).await.unwrap();
    let listed = site.groups().list_groups(v1::ListGroupsRequest::default()).await.unwrap().into_inner().revision;
    site.create(spec("g", "CPU=1", 1)).await.unwrap();
    let mut watch = site.watch(Some(listed)).await.unwrap();
    assert_eq!(next(&mut watch).await.unwrap(), v1::WatchGroupsResponse { groups: Vec::new(), revision: listed });
    let _agent = site.agent(vec![node("a", "CPU=1")]).await;
    site.remove("g").await.unwrap();
    let (mut seen, mut revision) = (Vec::new(), 0);
    while seen.len() < 3 {
        let response = next(&mut watch).await.unwrap();
        revision = response.revision;
        seen.extend(response.groups.iter().map(|group| format!("{} {:?}", group.name, group.state())));
    }
    assert_eq!(seen, ["g Pending", "g Created", "g Removed"]);

    let site = site.restart().await;
    assert_eq!(reason(next(&mut watch).await), "SHUTTING_DOWN");
    assert_eq!(reason(site.watch(Some(listed)).await), "REVISION_TOO_OLD");
    assert_eq!(reason(site.watch(Some(revision + 1000)).await), "REVISION_TOO_OLD");
    assert_eq!(reason(site.watch(Some(revision)).await), "OK");
}

#[tokio::test]
async fn the_history_is_filtered_bounded_and_kept_over_a_restart() {
    let site = Site::with(|config| config.store_options.history_events = 10).await;
    let _agent = site.agent(vec![node("a", "CPU=1")]).await;
    let mut follow = site.cluster().watch_events(v1::WatchEventsRequest::default()).await.unwrap().into_inner();
    next(&mut follow).await.unwrap();
    for number in 0..8 {
        site.create(spec(&format!("g{number}"), "CPU=1", 1)).await.unwrap();
        site.remove(&format!("g{number}")).await.unwrap();
        if number == 0 {
            assert_eq!(next(&mut follow).await.unwrap().events[0].kind(), EventKind::Placed);
        }
    }
    let site = site.restart().await;
    let kept = site.events(Default::default()).await;
    assert_eq!(kept.iter().map(|event| event.sequence).collect_vec(), (8..=17).collect_vec());
    let of_one = site.events(v1::EventFilter { group: "g6".into(), node: "a".into(), ..Default::default() }).await;
    assert_eq!(of_one.iter().map(v1::Event::kind).collect_vec(), [EventKind::Placed, EventKind::Removed]);
    for (latest, expected) in [(false, (&kept[..3], 10, true)), (true, (&kept[7..], 17, false))] {
        let request = v1::ListEventsRequest { page_size: 3, latest, ..Default::default() };
        let page = site.cluster().list_events(request).await.unwrap().into_inner();
        assert_eq!((&page.events[..], page.sequence, page.more), expected);
    }
}

#[tokio::test]
async fn a_plan_names_its_victims_and_a_lease_hears_of_its_eviction_at_once() {
    let site = Site::with(|config| config.scheduler.lease_ttl = Duration::from_hours(1)).await;
    let _agent = site.agent(vec![node("a", "GPU=1")]).await;
    site.create(v1::GroupSpec { preemptible: true, ..spec("victim", "GPU=1", 1) }).await.unwrap();
    let id = site.leases().acquire_lease(lease_in("victim", "a")).await.unwrap().into_inner().id;
    let urgent = v1::GroupSpec { priority: 5, ..spec("urgent", "GPU=1", 1) };
    let plan = site.groups().plan_group(v1::PlanGroupRequest { spec: Some(urgent.clone()) }).await.unwrap();
    assert_eq!(plan.into_inner().evicts[0].name, "victim");

    let renewal = v1::RenewLeaseRequest { id: id.clone(), wait: Some(Duration::from_mins(10).into()) };
    let preempt = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        site.create(urgent).await.unwrap()
    };
    let mut leases = site.leases();
    let (lease, urgent) = tokio::join!(leases.renew_lease(renewal.clone()), preempt);
    assert!(lease.unwrap().into_inner().revocation.is_some());
    assert_eq!(urgent.state(), GroupState::Pending);
    leases.release_lease(v1::ReleaseLeaseRequest { id }).await.unwrap();
    site.placed("urgent").await;
    assert_eq!(reason(leases.renew_lease(renewal).await), "NO_SUCH_LEASE");
}

#[tokio::test]
async fn an_owner_that_stops_renewing_frees_its_group() {
    let site = Site::start().await;
    let spec = v1::GroupSpec { keep_alive: Some(Duration::from_secs(2).into()), ..spec("g", "CPU=1", 1) };
    let ids = vec![site.create(spec).await.unwrap().id, "pg-99".into()];
    assert_eq!(site.groups().renew_groups(v1::RenewGroupsRequest { ids }).await.unwrap().into_inner().gone, ["pg-99"]);
    let site = site.restart().await;
    assert_eq!(site.wait("g", Duration::from_secs(30)).await.unwrap().removal_cause(), v1::RemovalCause::KeepAlive);
}

#[tokio::test]
async fn an_autoscaler_learns_what_to_add_and_what_can_go() {
    let site = Site::start().await;
    let _agent = site.agent(vec![node("idle", "CPU=1")]).await;
    site.create(spec("g", "GPU=4", 3)).await.unwrap();
    let gpu = v1::NodeType { name: "gpu".into(), resources: amounts("GPU=8"), ..Default::default() };
    let pending = vec![v1::PendingNodes { r#type: Some(gpu.clone()), count: 1 }];
    site.autoscaler().announce_pending_nodes(v1::AnnouncePendingNodesRequest { pending }).await.unwrap();
    let demand =
        site.autoscaler().get_demand(v1::GetDemandRequest { node_types: vec![gpu] }).await.unwrap().into_inner();
    assert_eq!((demand.demands.len(), demand.pending[0].count, demand.nodes_to_add["gpu"]), (1, 1, 1));

    let removable = async || site.autoscaler().list_removable_nodes(v1::ListRemovableNodesRequest::default()).await;
    assert_eq!(removable().await.unwrap().into_inner().nodes, ["idle"]);
    let bundles = spec("", "CPU=1", 1).bundles;
    site.autoscaler().request_resources(v1::RequestResourcesRequest { bundles }).await.unwrap();
    assert!(removable().await.unwrap().into_inner().nodes.is_empty());
}

#[tokio::test]
async fn leases_are_listed_in_pages_whatever_lies_between_them() {
    let site = Site::start().await;
    let _agent = site.agent(vec![node("a", "CPU=9"), node("b", "CPU=2000")]).await;
    let take = |node: &str| {
        let request = v1::AcquireLeaseRequest { node: node.into(), resources: amounts("CPU=1"), ..Default::default() };
        let mut leases = site.leases();
        async move { leases.acquire_lease(request).await.unwrap().into_inner().id }
    };
    let mut expected = vec![take("a").await, take("a").await];
    futures_util::future::join_all((0..1100).map(|_| take("b"))).await;
    expected.push(take("a").await);

    let mut request = v1::ListLeasesRequest { node: "a".into(), page_size: 2, ..Default::default() };
    for (ids, more) in [(&expected[..2], true), (&expected[2..], false)] {
        let page = site.leases().list_leases(request.clone()).await.unwrap().into_inner();
        assert!(page.leases.iter().map(|lease| &lease.id).eq(ids));
        assert_eq!(!page.next_page_token.is_empty(), more);
        request.page_token = page.next_page_token;
    }
    let node = site.cluster().get_node(v1::NodeRequest { name: "b".into() }).await.unwrap().into_inner();
    assert_eq!((node.leases.len(), node.lease_count), (1000, 1100));
}
