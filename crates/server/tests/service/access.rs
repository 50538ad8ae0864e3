use std::time::Duration;

use itertools::Itertools;
use prost::Message;
use stook_api::v1::{self, groups_client::GroupsClient};
use stook_server::{
    Config, Server,
    access::{Credential, Credentials, Role, setup},
};
use tonic::{Code, client::Grpc};

use crate::support::*;

impl Site {
    fn edit<T>(&self, change: impl FnOnce(&mut Credentials) -> T) -> T {
        let path = self.folder.path().join(setup::CREDENTIALS);
        let mut file = Credentials::read(&path).unwrap();
        let outcome = change(&mut file);
        file.write(&path).unwrap();
        outcome
    }

    /// Adds a viewer, a user of `red`, and an agent of `gpu-*`, and waits until the server knows them.
    async fn cast(&self) -> [Client; 3] {
        let cast = [
            Credential::new("viewer", Role::Viewer),
            Credential { namespaces: vec!["red".into()], ..Credential::new("user", Role::User) },
            Credential { nodes: vec!["gpu-*".into()], ..Credential::new("gpus", Role::Agent) },
        ];
        let clients = self.edit(|file| {
            cast.map(|mut credential| {
                let client = self.client(&credential.issue(Duration::ZERO).unwrap());
                file.credentials.push(credential);
                client
            })
        });
        eventually("the reload", async || reason(clients[0].get("none").await) == "NO_SUCH_GROUP").await;
        clients
    }
}

/// Calls any method with an empty message.
async fn knock(client: &Client, path: &str) -> Code {
    let mut grpc = Grpc::new(client.0.clone());
    grpc.ready().await.unwrap();
    let (request, codec) = (tonic::Request::new(()), tonic_prost::ProstCodec::<(), ()>::default());
    grpc.server_streaming(request, path.parse().unwrap(), codec).await.map_or_else(|status| status.code(), |_| Code::Ok)
}

/// Fails for a new method, until it is given its callers here and in the server.
#[tokio::test]
async fn every_method_admits_exactly_its_roles() {
    let callers = |method: &str| match method {
        "CreateGroup" | "CreateGroups" | "UpdateGroup" | "RenewGroups" | "RemoveGroup" | "RemoveGroups" => "admin user",
        "AcquireLease" | "RenewLease" | "ReleaseLease" | "RevokeLease" => "admin user",
        "ListLeases" => "admin viewer user",
        "GetShares" | "GetUsage" => "admin viewer user",
        "GetGroup" | "ExplainGroup" | "WaitGroup" | "ListGroups" | "WatchGroups" | "PlanGroup" => "admin viewer user",
        "CheckGroups" => "admin viewer user",
        "GetStatus" | "ListNodes" | "GetNode" | "ListEvents" | "WatchEvents" | "ListNamespaces" => "admin viewer user",
        "GetDemand" | "ListRemovableNodes" => "admin viewer",
        "DrainNode" | "UndrainNode" | "DrainNodes" | "UndrainNodes" => "admin",
        "ForgetNode" | "SetNamespace" | "UpdateNamespace" | "DeleteNamespace" | "Backup" => "admin",
        "AnnouncePendingNodes" | "RequestResources" => "admin",
        "Heartbeat" | "Work" => "admin agent",
        "ReadLogs" => "admin viewer user",
        _ => panic!("nobody has decided who may call {method}"),
    };
    let site = Site::secured().await;
    let ([viewer, user, agent], strangers) = (site.cast().await, [site.client(""), site.client("stook_wrong")]);
    let files = prost_types::FileDescriptorSet::decode(stook_api::DESCRIPTORS).unwrap().file;
    let methods = files
        .iter()
        .flat_map(|file| &file.service)
        .flat_map(|service| service.method.iter().map(move |m| (service, m)));
    assert!(methods.clone().count() > 30);
    for (service, method) in methods {
        let (path, mut admitted) = (format!("/stook.v1.{}/{}", service.name(), method.name()), Vec::new());
        for stranger in &strangers {
            assert_eq!(knock(stranger, &path).await, Code::Unauthenticated, "{path}");
        }
        for (role, client) in [("admin", &site.client), ("viewer", &viewer), ("user", &user), ("agent", &agent)] {
            if !matches!(
                knock(client, &path).await,
                Code::PermissionDenied | Code::Unauthenticated | Code::Unimplemented
            ) {
                admitted.push(role);
            }
        }
        assert_eq!(admitted.join(" "), callers(method.name()), "{path}");
    }
    assert_eq!(knock(&strangers[0], "/grpc.health.v1.Health/Check").await, Code::Ok);
    assert_eq!(
        knock(&strangers[0], "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo").await,
        Code::Unauthenticated
    );
}

#[tokio::test]
async fn a_user_neither_touches_nor_sees_another_namespace() {
    let site = Site::secured().await;
    let ([_, user, _], _agent) = (site.cast().await, site.agent(vec![node("a", "CPU=2 GPU=1")]).await);
    let mut watch = user.watch(None).await.unwrap();
    let theirs = site.create(spec("blue/secret", "GPU=1", 1)).await.unwrap().id;
    site.create(spec("blue/secret-too", "GPU=1", 1)).await.unwrap();
    let id = site.leases().acquire_lease(lease_in("blue/secret", "a")).await.unwrap().into_inner().id;

    assert_eq!(reason(user.create(spec("blue/g", "CPU=1", 1)).await), "PERMISSION_DENIED");
    for name in ["blue/secret".into(), "blue/absent".into(), format!("red/{theirs}")] {
        let expected = if name.starts_with("blue") { "PERMISSION_DENIED" } else { "NO_SUCH_GROUP" };
        let update = v1::UpdateGroupRequest { group: named(&name), priority: Some(-1), ..Default::default() };
        assert_eq!(reason(user.get(&name).await), expected);
        assert_eq!(reason(user.remove(&name).await), expected);
        assert_eq!(reason(user.wait(&name, Duration::ZERO).await), expected);
        assert_eq!(reason(user.groups().update_group(update).await), expected);
        assert_eq!(reason(user.leases().acquire_lease(lease_in(&name, "a")).await), expected);
    }
    let checked = user.groups().check_groups(v1::CheckGroupsRequest { ids: vec![theirs.clone()] }).await;
    assert!(checked.unwrap().into_inner().placed.is_empty());
    let checked = site.groups().check_groups(v1::CheckGroupsRequest { ids: vec![theirs.clone(); 2] }).await;
    assert_eq!(checked.unwrap().into_inner().placed, [&*theirs]);
    let renewed = user.groups().renew_groups(v1::RenewGroupsRequest { ids: vec![theirs.clone()] }).await;
    assert_eq!(renewed.unwrap().into_inner().gone, [&*theirs]);
    let renewal = v1::RenewLeaseRequest { id: id.clone(), wait: None };
    assert_eq!(reason(user.leases().renew_lease(renewal.clone()).await), "NO_SUCH_LEASE");
    assert_eq!(reason(user.leases().release_lease(v1::ReleaseLeaseRequest { id }).await), "NO_SUCH_LEASE");
    assert_eq!(reason(site.leases().renew_lease(renewal).await), "OK");
    let loose = v1::AcquireLeaseRequest { node: "a".into(), resources: amounts("CPU=1"), ..Default::default() };
    assert_eq!(reason(user.leases().acquire_lease(loose).await), "OK");

    let own = user.create(spec("red/mine", "GPU=1", 1)).await.unwrap();
    assert!(own.explanation.contains(&theirs), "{}", own.explanation);
    let list = user.groups().list_groups(v1::ListGroupsRequest::default()).await.unwrap();
    let plan = user.groups().plan_group(v1::PlanGroupRequest { spec: Some(spec("red/p", "GPU=1", 1)) }).await.unwrap();
    let watched = [next(&mut watch).await.unwrap(), next(&mut watch).await.unwrap()];
    let (status, node, events) = (user.status().await, user.node("a").await, user.events(Default::default()).await);
    let seen = format!("{:?}", (own, list, plan, watched, status, node, events));
    assert!(seen.contains("mine") && !seen.contains("secret") && !seen.contains("blue"), "{seen}");
}

#[tokio::test]
async fn an_agent_reports_only_its_nodes_and_the_record_names_who_asked() {
    let site = Site::secured().await;
    let [_, user, agent] = site.cast().await;
    let mut stream = agent.stream(hello(vec![node("gpu-1", "CPU=1"), node("head", "CPU=1")])).await;
    stream.beat();
    let refused = stream.next().await.unwrap().refused;
    assert_eq!(refused.iter().map(|node| (&*node.node, &*node.reason)).collect_vec(), [("head", "PERMISSION_DENIED")]);
    user.create(spec("red/first", "CPU=1", 1)).await.unwrap();
    user.create(spec("red/second", "CPU=1", 1)).await.unwrap();
    site.remove("red/first").await.unwrap();
    let record = site
        .events(Default::default())
        .await
        .iter()
        .map(|event| format!("{:?} {}", event.kind(), event.actor))
        .collect_vec();
    assert_eq!(record, ["NodeJoined gpus", "Placed user", "Queued user", "Removed admin", "Placed "]);
}

#[tokio::test]
async fn a_token_is_rotated_without_a_restart() {
    let site = Site::secured().await;
    let mut old_watch = site.watch(None).await.unwrap();
    next(&mut old_watch).await.unwrap();
    let rotate = |overlap| site.edit(|file| file.named("admin").unwrap().issue(overlap).unwrap());
    let second = site.client(&rotate(Duration::from_hours(1)));
    eventually("the new token", async || second.watch(None).await.is_ok()).await;
    assert_eq!(reason(site.watch(None).await), "OK");

    let token = rotate(Duration::ZERO);
    let (third, path) = (site.client(&token), site.folder.path().join(setup::CREDENTIALS));
    eventually("the newest token", async || third.create(spec("", "CPU=1", 1)).await.is_ok()).await;
    assert_eq!([reason(site.watch(None).await), reason(second.watch(None).await)], ["UNAUTHENTICATED"; 2]);
    third.create(spec("", "CPU=1", 1)).await.unwrap();
    assert_eq!(reason(next(&mut old_watch).await), "UNAUTHENTICATED");
    assert!(!std::fs::read_to_string(&path).unwrap().contains(&token));

    std::fs::write(path, "credentials: [").unwrap();
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!([reason(third.watch(None).await), reason(site.client("").watch(None).await)], ["OK", "UNAUTHENTICATED"]);
}

#[tokio::test]
async fn a_certificate_is_replaced_without_a_restart() {
    let site = Site::secured().await;
    let ca =
        tonic::transport::Certificate::from_pem(std::fs::read(site.folder.path().join(setup::CA_CERTIFICATE)).unwrap());
    let valid_for = async |name: &str| {
        let tls = tonic::transport::ClientTlsConfig::new().ca_certificate(ca.clone()).domain_name(name);
        let endpoint = tonic::transport::Endpoint::from_shared(format!("https://{}", site.server.address())).unwrap();
        endpoint.tls_config(tls).unwrap().connect().await.is_ok()
    };
    assert!(valid_for("sched.example").await && !valid_for("new.example").await);
    setup::renew(site.folder.path(), &["new.example".into()]).unwrap();
    eventually("the new certificate", async || valid_for("new.example").await).await;
}

#[tokio::test]
async fn a_secured_server_speaks_no_plain_text() {
    let site = Site::secured().await;
    let mut plain = GroupsClient::connect(format!("http://{}", site.server.address())).await.unwrap();
    assert!(
        plain
            .list_groups(v1::ListGroupsRequest::default())
            .await
            .is_err_and(|status| status.code() != Code::Unauthenticated)
    );
    assert!(!site.page("/healthz").await.contains("HTTP"));
}

#[tokio::test]
async fn an_open_address_needs_both_tls_and_credentials() {
    let site = Site::secured().await;
    let (everywhere, secured) = ("0.0.0.0:0".parse().unwrap(), Config { http: None, ..site.config.clone() });
    for secured in [Config { listen: everywhere, ..secured.clone() }, Config { http: Some(everywhere), ..secured }] {
        assert_eq!(secured.validate(), Ok(()));
        let (mut no_tls, mut no_credentials) = (secured.clone(), secured);
        (no_tls.security.tls, no_credentials.security.credentials) = (None, None);
        for mut config in [no_tls, no_credentials] {
            assert!(Server::start(config.clone()).await.is_err_and(|error| error.to_string().contains("--insecure")));
            config.security.insecure = true;
            assert_eq!(config.validate(), Ok(()));
        }
    }
}

#[tokio::test]
async fn one_callers_watchers_leave_room_for_anothers() {
    let mut site = Site::secured().await;
    site.config.max_watchers = 2;
    let site = site.restart().await;
    let [other, ..] = site.cast().await;
    let _all = [site.watch(None).await.unwrap(), site.watch(None).await.unwrap()];
    assert_eq!(reason(site.watch(None).await), "LIMIT_REACHED");
    let _own_part = other.watch(None).await.unwrap();
    assert_eq!(reason(other.watch(None).await), "LIMIT_REACHED");
}
