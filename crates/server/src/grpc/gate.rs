//! Admits each gRPC call before its message is read, and hands it to its service.

use std::{convert::Infallible, future::ready, sync::Arc};

use axum::response::IntoResponse;
use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, Either},
};
use hyper::{
    Method, Request, Response, StatusCode, Version,
    body::Incoming,
    header::{self, HeaderValue},
};
use stook_api::{
    DESCRIPTORS, MAX_MESSAGE_BYTES,
    v1::{
        agents_server::{self, AgentsServer},
        autoscaler_server::{self, AutoscalerServer},
        cluster_server::{self, ClusterServer},
        groups_server::{self, GroupsServer},
        leases_server::{self, LeasesServer},
        runners_server::{self, RunnersServer},
    },
};
use tokio::sync::watch;
use tonic::{Status, body::Body, codegen::Service, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};

use super::Api;
use crate::{
    access::{self, Caller, Need},
    budget::{Answer, Budgets, Call, Metered},
    metrics::Calls,
    net::Connection,
    run::Role,
    tasks::Tasks,
};

/// What each call needs. A method that is missing here is not served.
fn need(path: &str) -> Option<Need> {
    Some(match path.strip_prefix('/')?.split_once('/')? {
        (groups_server::SERVICE_NAME, method) => match method {
            "CreateGroup" | "CreateGroups" | "UpdateGroup" | "RenewGroups" | "RemoveGroup" | "RemoveGroups" => {
                Need::Use
            }
            "GetGroup" | "ExplainGroup" | "WaitGroup" | "ListGroups" | "WatchGroups" | "PlanGroup" | "ReadLogs" => {
                Need::Read
            }
            "CheckGroups" => Need::Read,
            _ => return None,
        },
        (cluster_server::SERVICE_NAME, method) => match method {
            "GetShares" | "GetUsage" | "GetStatus" | "ListNodes" | "GetNode" | "ListEvents" | "WatchEvents"
            | "ListNamespaces" => Need::Read,
            "DrainNode" | "UndrainNode" | "DrainNodes" | "UndrainNodes" => Need::Admin,
            "ForgetNode" | "SetNamespace" | "UpdateNamespace" | "DeleteNamespace" | "Backup" => Need::Admin,
            _ => return None,
        },
        (leases_server::SERVICE_NAME, "AcquireLease" | "RenewLease" | "ReleaseLease" | "RevokeLease") => Need::Use,
        (leases_server::SERVICE_NAME, "ListLeases") => Need::Read,
        (agents_server::SERVICE_NAME, "Heartbeat") => Need::Report,
        (runners_server::SERVICE_NAME, "Work") => Need::Report,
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
    calls: Calls,
    budgets: Arc<Budgets>,
}

impl Gate {
    pub fn new(api: Api, tasks: &Tasks) -> anyhow::Result<Self> {
        let (reporter, health) = tonic_health::server::health_reporter();
        tasks.spawn(report_health(reporter, api.supervisor.role()));
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let others = Routes::new(health.max_decoding_message_size(1024))
            .add_service(reflection().build_v1()?.max_decoding_message_size(4096))
            .add_service(reflection().build_v1alpha()?.max_decoding_message_size(4096))
            .add_service(ClusterServer::new(api.clone()))
            .add_service(LeasesServer::new(api.clone()))
            .add_service(AgentsServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(RunnersServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(AutoscalerServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES));
        let (calls, budgets) = (api.supervisor.activity.calls.clone(), api.budgets.clone());
        let groups = GroupsServer::new(api).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { groups, others: others.prepare(), calls, budgets })
    }

    fn admit(&self, request: &mut Request<Incoming>, connection: &Connection) -> Result<Arc<Call>, Status> {
        let need = need(request.uri().path()).ok_or_else(|| Status::unimplemented("there is no such method"))?;
        access::admit(request, need)?;
        let Some(caller) = request.extensions().get::<Caller>() else {
            return Ok(self.budgets.open_unnamed(connection.own_account())?);
        };
        let account = self.budgets.account(caller.name());
        // Thousands of agents may share one credential.
        connection.name(|| (need != Need::Report).then(|| self.budgets.connect(&account)).transpose())?;
        // Every rank of a job may ask for its group at once.
        let shared =
            ["/GetGroup", "/ExplainGroup", "/WaitGroup"].iter().any(|method| request.uri().path().ends_with(method));
        let copies = matches!(need, Need::Read | Need::ReadAll) && !shared;
        Ok(self.budgets.open(account, if copies { Answer::Copied } else { Answer::Owed })?)
    }

    fn serve(
        &self,
        request: Request<Incoming>,
        call: Arc<Call>,
    ) -> BoxFuture<'static, Result<Response<Body>, Infallible>> {
        let request = match request.uri().path().rsplit('/').next() {
            // The methods that take a stream of messages.
            Some("Heartbeat" | "Work" | "ServerReflectionInfo") => request.map(Body::new),
            _ => request.map(|body| Body::new(Metered::new(body, call.clone()))),
        };
        let answer = match request.uri().path().starts_with("/stook.v1.Groups/") {
            true => Either::Left(self.groups.clone().call(request)),
            false => Either::Right(self.others.clone().call(request)),
        };
        call.clone().handle(answer).map_ok(|response| call.send(response)).boxed()
    }
}

/// A web page can have a browser post any bytes here, though not over HTTP/2 without TLS, not with this content type
/// unless the server agrees first, and never without an `Origin`.
fn is_grpc<B>(request: &Request<B>) -> bool {
    let kind = request.headers().get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    request.version() == Version::HTTP_2
        && request.method() == Method::POST
        && matches!(kind.strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
        && !request.headers().contains_key(header::ORIGIN)
}

fn not_grpc() -> Response<Body> {
    let text = "this port answers only gRPC; the dashboard is on the port that --http names\n";
    (StatusCode::UNSUPPORTED_MEDIA_TYPE, [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], text)
        .into_response()
        .map(Body::new)
}

impl hyper::service::Service<Request<Incoming>> for Gate {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn call(&self, mut request: Request<Incoming>) -> Self::Future {
        let connection: Arc<Connection> = request.extensions_mut().remove().expect("the listener adds it");
        if !is_grpc(&request) {
            connection.note_refusal();
            return ready(Ok(not_grpc())).boxed();
        }
        let call = self.calls.begin(request.uri().path(), |path| need(path).is_some());
        let answer = match self.admit(&mut request, &connection) {
            Ok(admitted) => self.serve(request, admitted),
            Err(refusal) => {
                connection.note_refusal();
                ready(Ok(refusal.into_http())).boxed()
            }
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
        runners_server::SERVICE_NAME,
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
