use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use stook_api::v1::{
    self, agents_client::AgentsClient, autoscaler_client::AutoscalerClient, cluster_client::ClusterClient,
    groups_client::GroupsClient, leases_client::LeasesClient,
};
use stook_server::{
    Config, Security, Server, TlsFiles,
    access::setup::{self, ADMIN_TOKEN, CA_CERTIFICATE},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{
    Request, Status, Streaming,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};
use tonic_types::StatusExt;

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Site {
    pub server: Server,
    pub config: Config,
    pub folder: TempDir,
    /// As the admin.
    pub client: Client,
}

impl std::ops::Deref for Site {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Site {
    pub async fn start() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(adjust: impl FnOnce(&mut Config)) -> Self {
        Self::in_folder(TempDir::new().unwrap(), adjust).await
    }

    pub async fn secured() -> Self {
        let folder = TempDir::new().unwrap();
        setup::init(folder.path(), &["sched.example".into()]).unwrap();
        let [certificate, key, credentials] =
            [setup::SERVER_CERTIFICATE, setup::SERVER_KEY, setup::CREDENTIALS].map(|file| folder.path().join(file));
        let security =
            Security { tls: Some(TlsFiles { certificate, key }), credentials: Some(credentials), insecure: false };
        Self::in_folder(folder, |config| config.security = security).await
    }

    async fn in_folder(folder: TempDir, adjust: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::local(folder.path().join("data"));
        config.http = Some(config.listen);
        adjust(&mut config);
        let server = Server::start(config.clone()).await.unwrap();
        let token = std::fs::read_to_string(folder.path().join(ADMIN_TOKEN)).unwrap_or_default();
        let client = Client::new(server.address(), &folder, token.trim());
        Self { server, config, folder, client }
    }

    pub async fn restart(self) -> Self {
        self.server.stop().await.unwrap();
        Self::in_folder(self.folder, |config| *config = self.config).await
    }

    pub fn client(&self, token: &str) -> Client {
        Client::new(self.server.address(), &self.folder, token)
    }

    /// Without TLS. The server may send each stream this many bytes that the test has not read.
    pub fn client_with_window(&self, bytes: u32) -> Client {
        let endpoint = Endpoint::from_shared(format!("http://{}", self.server.address())).unwrap();
        Client(InterceptedService::new(endpoint.initial_stream_window_size(bytes).connect_lazy(), Token(String::new())))
    }

    /// The whole response to a GET, in plain HTTP.
    pub async fn page(&self, path: &str) -> String {
        self.page_as("", path).await
    }

    pub async fn page_as(&self, token: &str, path: &str) -> String {
        let mut socket = tokio::net::TcpStream::connect(self.server.http_address().unwrap()).await.unwrap();
        let request = format!(
            "GET {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\nconnection: close\r\n\r\n"
        );
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut response = Vec::new();
        _ = socket.read_to_end(&mut response).await;
        String::from_utf8_lossy(&response).into()
    }
}

#[derive(Clone)]
pub struct Token(String);

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if !self.0.is_empty() {
            request.metadata_mut().insert("authorization", format!("Bearer {}", self.0).parse().unwrap());
        }
        Ok(request)
    }
}

pub type Link = InterceptedService<Channel, Token>;

#[derive(Clone)]
pub struct Client(pub Link);

impl Client {
    fn new(address: SocketAddr, folder: &TempDir, token: &str) -> Self {
        let endpoint = match std::fs::read(folder.path().join(CA_CERTIFICATE)) {
            Ok(ca) => Endpoint::from_shared(format!("https://{address}")).and_then(|endpoint| {
                endpoint.tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)))
            }),
            Err(_) => Endpoint::from_shared(format!("http://{address}")),
        };
        Self(InterceptedService::new(endpoint.unwrap().connect_lazy(), Token(token.into())))
    }

    pub fn groups(&self) -> GroupsClient<Link> {
        GroupsClient::new(self.0.clone())
    }

    pub fn cluster(&self) -> ClusterClient<Link> {
        ClusterClient::new(self.0.clone())
    }

    pub fn leases(&self) -> LeasesClient<Link> {
        LeasesClient::new(self.0.clone())
    }

    pub fn autoscaler(&self) -> AutoscalerClient<Link> {
        AutoscalerClient::new(self.0.clone())
    }

    pub async fn create(&self, spec: v1::GroupSpec) -> Result<v1::Group, Status> {
        self.groups().create_group(creation(spec)).await.map(tonic::Response::into_inner)
    }

    pub async fn get(&self, name: &str) -> Result<v1::Group, Status> {
        self.groups().get_group(v1::GetGroupRequest { group: named(name) }).await.map(tonic::Response::into_inner)
    }

    pub async fn remove(&self, name: &str) -> Result<v1::Group, Status> {
        self.groups().remove_group(v1::RemoveGroupRequest { group: named(name) }).await.map(tonic::Response::into_inner)
    }

    pub async fn wait(&self, name: &str, timeout: Duration) -> Result<v1::Group, Status> {
        let request = v1::WaitGroupRequest { group: named(name), timeout: Some(timeout.into()), ended: false };
        self.groups().wait_group(request).await.map(tonic::Response::into_inner)
    }

    pub async fn placed(&self, name: &str) -> v1::Group {
        let group = self.wait(name, PATIENCE).await.unwrap();
        assert_eq!(group.state(), v1::GroupState::Created, "{}", group.explanation);
        group
    }

    pub async fn node(&self, name: &str) -> v1::Node {
        self.cluster().get_node(v1::NodeRequest { name: name.into() }).await.unwrap().into_inner()
    }

    pub async fn status(&self) -> v1::Status {
        self.cluster().get_status(v1::GetStatusRequest {}).await.unwrap().into_inner()
    }

    pub async fn events(&self, filter: v1::EventFilter) -> Vec<v1::Event> {
        let request = v1::ListEventsRequest { filter: Some(filter), ..Default::default() };
        self.cluster().list_events(request).await.unwrap().into_inner().events
    }

    pub async fn watch(&self, after_revision: Option<u64>) -> Result<Streaming<v1::WatchGroupsResponse>, Status> {
        let request = v1::WatchGroupsRequest { after_revision, ..Default::default() };
        self.groups().watch_groups(request).await.map(tonic::Response::into_inner)
    }

    /// A stream on which `first` has been sent, and nothing else is until the test says.
    pub async fn stream(&self, first: v1::HeartbeatRequest) -> Agent {
        let (sender, messages) = mpsc::channel(16);
        sender.send(first).await.unwrap();
        let responses = AgentsClient::new(self.0.clone()).heartbeat(ReceiverStream::new(messages)).await;
        Agent { sender, responses: responses.unwrap().into_inner(), beating: None }
    }

    /// An agent whose nodes have joined, and that beats until it is dropped.
    pub async fn agent(&self, nodes: Vec<v1::NodeReport>) -> Agent {
        let mut agent = self.stream(hello(nodes)).await;
        assert_eq!(agent.next().await.unwrap().refused, []);
        agent.beat();
        agent
    }
}

pub struct Agent {
    pub sender: mpsc::Sender<v1::HeartbeatRequest>,
    responses: Streaming<v1::HeartbeatResponse>,
    beating: Option<AbortOnDropHandle<()>>,
}

impl Agent {
    pub async fn next(&mut self) -> Result<v1::HeartbeatResponse, Status> {
        next(&mut self.responses).await
    }

    pub fn beat(&mut self) {
        let sender = self.sender.clone();
        self.beating = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut sequence = 100;
            while sender.send(v1::HeartbeatRequest { sequence, ..Default::default() }).await.is_ok() {
                tokio::time::sleep(Duration::from_millis(50)).await;
                sequence += 1;
            }
        })));
    }
}

pub async fn next<T>(stream: &mut Streaming<T>) -> Result<T, Status> {
    tokio::time::timeout(PATIENCE, stream.message())
        .await
        .expect("the stream is quiet")
        .map(|next| next.expect("it ended"))
}

pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.expect(what);
}

/// From `CPU=1 GPU=2`.
pub fn amounts(text: &str) -> BTreeMap<String, String> {
    text.split(' ').filter_map(|pair| pair.split_once('=')).map(|(name, amount)| (name.into(), amount.into())).collect()
}

pub fn node(name: &str, resources: &str) -> v1::NodeReport {
    v1::NodeReport { name: name.into(), resources: amounts(resources), ..Default::default() }
}

pub fn hello(nodes: Vec<v1::NodeReport>) -> v1::HeartbeatRequest {
    v1::HeartbeatRequest { incarnation: fastrand::u64(..).to_string(), sequence: 1, nodes, ..Default::default() }
}

/// `name` may be `namespace/name`.
pub fn spec(name: &str, resources: &str, count: u32) -> v1::GroupSpec {
    let v1::GroupRef { name, namespace, .. } = named(name).unwrap();
    let bundle = v1::Bundle { resources: amounts(resources), count: Some(count), ..Default::default() };
    v1::GroupSpec { name, namespace, bundles: vec![bundle], ..Default::default() }
}

pub fn creation(spec: v1::GroupSpec) -> v1::CreateGroupRequest {
    v1::CreateGroupRequest { spec: Some(spec), ..Default::default() }
}

pub fn named(name: &str) -> Option<v1::GroupRef> {
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    Some(v1::GroupRef { name: name.into(), namespace: namespace.into(), ..Default::default() })
}

pub fn lease_in(group: &str, node: &str) -> v1::AcquireLeaseRequest {
    v1::AcquireLeaseRequest { node: node.into(), group: named(group), ..Default::default() }
}

/// The stable reason of an error, or `OK`.
pub fn reason<T>(outcome: Result<T, Status>) -> String {
    let reason =
        |status: Status| status.get_details_error_info().map_or_else(|| status.to_string(), |info| info.reason);
    outcome.map_or_else(reason, |_| "OK".into())
}
