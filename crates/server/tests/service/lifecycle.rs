use std::time::Duration;

use futures_util::{TryStreamExt, future::join_all, stream};
use stook_api::v1;
use stook_server::{Config, Server};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::support::*;

async fn refusal(config: Config) -> String {
    format!("{:#}", Server::start(config).await.err().expect("the server started"))
}

#[tokio::test]
async fn probes_and_reflection_answer() {
    let site = Site::start().await;
    // The probe follows the server's role a moment later.
    let (mut probe, request) =
        (HealthClient::new(site.0.clone()), HealthCheckRequest { service: "stook.v1.Groups".into() });
    let mut changes = probe.watch(request.clone()).await.unwrap().into_inner();
    while next(&mut changes).await.unwrap().status() != ServingStatus::Serving {}
    assert_eq!(probe.check(request).await.unwrap().into_inner().status(), ServingStatus::Serving);
    let list =
        ServerReflectionRequest { message_request: Some(MessageRequest::ListServices("".into())), host: "".into() };
    let mut answers =
        ServerReflectionClient::new(site.0.clone()).server_reflection_info(stream::iter([list])).await.unwrap();
    assert!(format!("{:?}", next(answers.get_mut()).await.unwrap()).contains("stook.v1.Groups"));
    for path in ["/healthz", "/readyz"] {
        assert!(site.page(path).await.starts_with("HTTP/1.1 200"));
    }
}

#[tokio::test]
async fn a_taken_port_or_folder_gets_a_plain_message() {
    let site = Site::start().await;
    let other = site.folder.path().join("other");
    let message = refusal(Config { listen: site.server.address(), ..Config::local(&other) }).await;
    assert!(message.contains("already in use") && message.contains("--listen"), "{message}");
    assert!(!other.exists());
    let message = refusal(site.config.clone()).await;
    assert!(message.contains(site.folder.path().to_str().unwrap()), "{message}");
    assert_eq!(reason(site.create(spec("g", "CPU=1", 1)).await), "OK");
}

#[tokio::test]
async fn a_stop_under_load_keeps_exactly_what_it_answered() {
    let site = Site::start().await;
    site.create(spec("waits", "CPU=1", 1)).await.unwrap();
    let (client, waiter) = (site.client.clone(), site.client.clone());
    let waiting = tokio::spawn(async move { waiter.wait("waits", Duration::from_hours(1)).await });
    let load = tokio::spawn(async move {
        let flood = |_| async {
            let mut answered = 0;
            while client.create(spec("", "CPU=1", 1)).await.is_ok() {
                answered += 1;
            }
            answered
        };
        join_all((0..16).map(flood)).await.into_iter().sum::<usize>()
    });
    eventually("some load", async || site.status().await.waiting_count > 100).await;
    let site = site.restart().await;
    assert_eq!(site.status().await.waiting_count as usize, load.await.unwrap() + 1);
    assert_eq!(reason(waiting.await.unwrap()), "SHUTTING_DOWN");
}

#[tokio::test]
async fn a_live_server_gives_a_backup() {
    let site = Site::start().await;
    site.create(spec("g", "CPU=1", 1)).await.unwrap();
    let chunks = site.cluster().backup(v1::BackupRequest {}).await.unwrap().into_inner();
    let file: Vec<u8> = chunks.map_ok(|chunk| chunk.data).try_concat().await.unwrap();
    site.create(spec("undone", "CPU=1", 1)).await.unwrap();
    let folder = tempfile::TempDir::new().unwrap();
    let copy = Config::local(folder.path());
    let backup = stook_store::Backup::read(file, "the backup").unwrap();
    backup.restore(&copy.store, Default::default(), Default::default()).unwrap();
    let restored = Site::with(|config| config.store = copy.store).await;
    assert_eq!(restored.get("g").await.unwrap().id, site.get("g").await.unwrap().id);

    let undone = site.events(Default::default()).await[1].sequence;
    restored.create(spec("new", "CPU=1", 1)).await.unwrap();
    let restored = restored.restart().await;
    assert!(restored.events(Default::default()).await[1].sequence > undone);
    assert_eq!(events_after(&restored, undone - 1).await, Ok(1));
    assert_eq!(events_after(&restored, undone).await, Err("REVISION_TOO_OLD".into()));
}

async fn events_after(site: &Site, after_sequence: u64) -> Result<usize, String> {
    let page = site.cluster().list_events(v1::ListEventsRequest { after_sequence, ..Default::default() }).await;
    page.map(|page| page.get_ref().events.len()).map_err(|status| reason::<()>(Err(status)))
}

#[tokio::test]
async fn a_list_of_events_skips_none_silently() {
    let site = Site::with(|config| config.store_options.history_events = 3).await;
    for _ in 0..5 {
        site.create(spec("", "CPU=1", 1)).await.unwrap();
    }
    let too_old = || Err("REVISION_TOO_OLD".into());
    for (after, expected) in [(0, Ok(3)), (1, too_old()), (2, Ok(3)), (5, Ok(0)), (6, too_old())] {
        assert_eq!(events_after(&site, after).await, expected, "after {after}");
    }
}

#[tokio::test]
async fn a_watch_resumes_after_a_clean_stop() {
    let site = Site::start().await;
    let mut watch = site.watch(None).await.unwrap();
    site.create(spec("g", "CPU=1", 1)).await.unwrap();
    next(&mut watch).await.unwrap();
    let mut revision = next(&mut watch).await.unwrap().revision;
    // It raises the revision, and changes no group.
    let _agent = site.agent(vec![node("a", "GPU=1")]).await;
    let site = site.restart().await;
    while let Ok(response) = next(&mut watch).await {
        revision = response.revision;
    }
    assert_eq!(reason(site.watch(Some(revision)).await), "OK");
}
