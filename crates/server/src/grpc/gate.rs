//! Admits each gRPC call before its message is read, and hands it to its service.

use std::{convert::Infallible, future::ready, sync::Arc};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use hyper::{Request, Response, body::Incoming};
use stook_api::{
    DESCRIPTORS, MAX_MESSAGE_BYTES,
    v1::{
        agents_server::{self, AgentsServer},
        autoscaler_server::{self, AutoscalerServer},
        cluster_server::{self, ClusterServer},
        groups_server::{self, GroupsServer},
        leases_server::{self, LeasesServer},
    },
};
use tokio::sync::watch;
use tonic::{Status, body::Body, codegen::Service, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};

use super::Api;
use crate::{
    access::{Keyring, Need},
    metrics::Calls,
    run::Role,
    tasks::Tasks,
};

/// What each call needs. A secured server does not serve a method that is missing here.
fn need(path: &str) -> Option<Need> {
    Some(match path.strip_prefix('/')?.split_once('/')? {
        (groups_server::SERVICE_NAME, method) => match method {
            "CreateGroup" | "CreateGroups" | "UpdateGroup" | "RenewGroups" | "RemoveGroup" | "RemoveGroups" => {
                Need::Use
            }
            "GetGroup" | "ExplainGroup" | "WaitGroup" | "ListGroups" | "WatchGroups" | "PlanGroup" => Need::Read,
            _ => return None,
        },
        (cluster_server::SERVICE_NAME, method) => match method {
            "GetStatus" | "ListNodes" | "GetNode" | "ListEvents" | "WatchEvents" | "ListNamespaces" => Need::Read,
            "DrainNode" | "UndrainNode" | "ForgetNode" | "SetNamespace" | "UpdateNamespace" | "DeleteNamespace"
            | "Backup" => Need::Admin,
            _ => return None,
        },
        (leases_server::SERVICE_NAME, "AcquireLease" | "RenewLease" | "ReleaseLease") => Need::Use,
        (agents_server::SERVICE_NAME, "Heartbeat") => Need::Report,
        (autoscaler_server::SERVICE_NAME, "GetDemand" | "ListRemovableNodes") => Need::ReadAll,
        (autoscaler_server::SERVICE_NAME, "AnnouncePendingNodes" | "RequestResources") => Need::Admin,
        ("grpc.health.v1.Health", "Check" | "Watch") => Need::Nothing,
        ("grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection", _) => Need::Read,
        _ => return None,
    })
}

#[derive(Clone)]
pub struct Gate {
    /// The busiest service skips the router.
    groups: GroupsServer<Api>,
    others: Routes,
    keyring: Option<Arc<Keyring>>,
    calls: Calls,
}

impl Gate {
    pub fn new(api: Api, keyring: Option<Arc<Keyring>>, tasks: &Tasks) -> anyhow::Result<Self> {
        let (reporter, health) = tonic_health::server::health_reporter();
        tasks.spawn(report_health(reporter, api.supervisor.role()));
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let others = Routes::new(health.max_decoding_message_size(1024))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .add_service(ClusterServer::new(api.clone()))
            .add_service(LeasesServer::new(api.clone()))
            .add_service(AgentsServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(AutoscalerServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES));
        let calls = api.supervisor.activity.calls.clone();
        let groups = GroupsServer::new(api).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { groups, others: others.prepare(), keyring, calls })
    }

    fn admit(&self, request: &mut Request<Incoming>) -> Result<(), Status> {
        let Some(keyring) = &self.keyring else { return Ok(()) };
        let need = need(request.uri().path()).ok_or_else(|| Status::unimplemented("there is no such method"))?;
        if need != Need::Nothing {
            let caller = keyring.admit(request.headers(), need)?;
            request.extensions_mut().insert(caller);
        }
        Ok(())
    }
}

impl hyper::service::Service<Request<Incoming>> for Gate {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn call(&self, mut request: Request<Incoming>) -> Self::Future {
        let call = self.calls.begin(request.uri().path(), |path| need(path).is_some());
        let answer = match self.admit(&mut request) {
            Err(refusal) => ready(Ok(refusal.into_http())).boxed(),
            Ok(()) if request.uri().path().starts_with("/stook.v1.Groups/") => self.groups.clone().call(request),
            Ok(()) => self.others.clone().call(request).boxed(),
        };
        answer.inspect_ok(|response| call.into_iter().for_each(|call| call.end(response.headers()))).boxed()
    }
}

/// Only the leader serves, so that a load balancer sends calls there.
async fn report_health(reporter: HealthReporter, mut role: watch::Receiver<Role>) {
    let services = [
        "",
        groups_server::SERVICE_NAME,
        cluster_server::SERVICE_NAME,
        leases_server::SERVICE_NAME,
        agents_server::SERVICE_NAME,
        autoscaler_server::SERVICE_NAME,
    ];
    loop {
        let (status, stopped) = match &*role.borrow_and_update() {
            Role::Leading(_) => (ServingStatus::Serving, false),
            role => (ServingStatus::NotServing, role.is_stopped()),
        };
        for service in services {
            reporter.set_service_status(service, status).await;
        }
        if stopped || role.changed().await.is_err() {
            return;
        }
    }
}
