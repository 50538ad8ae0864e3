//! A control plane on loopback. The tests do the kubelet's part.

use std::{collections::BTreeMap, net::TcpStream, process::Command, thread, time::Duration};

use serde_json::{Value, json};

use crate::{
    objects::{NODES, Object, PODS, named},
    relay::Relay,
    support::{Done, Process, Site, eventually, free_address},
};

const PROGRAMS: [&str; 6] = ["etcd", "helm", "kubectl", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/helm/stook");

/// Ends the test if the programs are not there.
macro_rules! plane {
    () => {
        match crate::plane::Plane::start() {
            Some(plane) => plane,
            None => return,
        }
    };
}
pub(crate) use plane;

pub struct Plane {
    /// stook reaches the API server through this.
    pub relay: Relay,
    /// Where the administrator's requests go, in plain HTTP.
    admin: String,
    agent: ureq::Agent,
    addresses: [String; 2],
    apiserver: Option<Process>,
    others: Vec<Process>,
    pub site: Site,
}

/// Long enough for stook to have done what it must not.
pub fn pause() {
    thread::sleep(Duration::from_secs(2));
}

fn port(address: &str) -> &str {
    address.rsplit(':').next().unwrap()
}

impl Plane {
    pub fn start() -> Option<Self> {
        let paths = std::env::var_os("PATH").unwrap_or_default();
        let missing = PROGRAMS.iter().find(|name| !std::env::split_paths(&paths).any(|path| path.join(name).exists()));
        if let Some(program) = missing {
            assert_ne!(std::env::var("STOOK_TEST_KUBERNETES").as_deref(), Ok("required"), "{program} is not on PATH");
            eprintln!("skipped: {program} is not on PATH");
            return None;
        }
        let [etcd, peer, secure, admin, account] = [(); 5].map(|()| free_address());
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let (site, relay, addresses) = (Site::new(), Relay::to(&account), [etcd.clone(), secure.clone()]);
        let mut plane = Self { relay, admin, agent, addresses, apiserver: None, others: Vec::new(), site };
        plane.site.write("tokens.csv", "secret,admin,admin,system:masters\n");
        plane.keep(&format!(
            "etcd --data-dir=etcd --listen-client-urls=http://{etcd} --advertise-client-urls=http://{etcd} \
             --listen-peer-urls=http://{peer} --initial-advertise-peer-urls=http://{peer} --initial-cluster=default=http://{peer}"
        ));
        plane.write_kubeconfig("admin", &format!("https://{secure}"), "secret");
        plane.keep(&format!("kubectl proxy --kubeconfig=admin --address=127.0.0.1 --port={}", port(&plane.admin)));
        plane.start_apiserver();

        let chart = plane.tool(
            &format!(
                "helm template stook {CHART} -s templates/rbac.yaml --set image.repository=x,scheduler.enabled=true"
            ),
            "",
        );
        plane.tool("kubectl create -f -", &chart);
        let token = plane.create("/api/v1/namespaces/default/serviceaccounts/stook/token", json!({"spec": {}}));
        plane.write_kubeconfig("account", &format!("https://{secure}"), token["status"]["token"].as_str().unwrap());
        plane.keep(&format!("kubectl proxy --kubeconfig=account --address=127.0.0.1 --port={}", port(&account)));
        plane.write_kubeconfig("relayed", &format!("http://{}", plane.relay.address), "");
        eventually("the proxy listens", || TcpStream::connect(&account).is_ok());
        Some(plane)
    }

    pub fn start_apiserver(&mut self) {
        let [etcd, secure] = &self.addresses;
        let line = format!(
            "kube-apiserver --etcd-servers=http://{etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --secure-port={} --cert-dir=. --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --endpoint-reconciler-type=none --service-cluster-ip-range=127.1.0.0/24 --service-account-issuer=test \
             --service-account-key-file=apiserver.key --service-account-signing-key-file=apiserver.key \
             --disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
            port(secure)
        );
        self.apiserver = Some(self.site.spawn(&mut self.command(&line)));
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            eventually("the API server answers", || self.try_call("GET", path, Value::Null).0 == 200);
        }
    }

    pub fn kill_apiserver(&mut self) {
        self.apiserver = None;
    }

    fn write_kubeconfig(&self, file: &str, server: &str, token: &str) {
        let user = if token.is_empty() { json!({}) } else { json!({"token": token}) };
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        self.site.write(file, config.to_string());
    }

    /// With no proxy, and no other cluster's settings.
    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = self.site.program(words.next().unwrap());
        command.args(words).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.site.folder.path()).env("KUBECONFIG", self.site.path("admin"));
        command
    }

    pub fn tool(&self, line: &str, input: &str) -> String {
        Done::of(&mut self.command(line), input).expect(0).stdout
    }

    fn keep(&mut self, line: &str) {
        self.others.push(self.site.spawn(&mut self.command(line)));
    }

    pub fn start_kube_scheduler(&mut self) {
        self.keep("kube-scheduler --kubeconfig=admin --secure-port=0 --leader-elect=false --kube-api-qps=1000");
    }

    pub fn start_controllers(&mut self, names: &str) {
        self.keep(&format!(
            "kube-controller-manager --kubeconfig=admin --secure-port=0 --leader-elect=false --controllers={names}"
        ));
    }

    pub fn stook(&self) -> Process {
        self.stook_on(&self.site.address, "--data-dir data")
    }

    pub fn stook_on(&self, address: &str, flags: &str) -> Process {
        self.stook_under("", address, flags)
    }

    /// `wrapper` is a command that runs the rest of its line.
    pub fn stook_under(&self, wrapper: &str, address: &str, flags: &str) -> Process {
        let line =
            format!("{wrapper} {} serve --kubernetes --listen {address} --http off {flags}", crate::support::STOOK);
        self.site.spawn(self.command(&line).env("KUBECONFIG", self.site.path("relayed")))
    }

    /// Makes the nodes, and starts stook.
    pub fn serve(&self, nodes: Vec<Value>) -> Process {
        self.create_all(NODES, nodes);
        let stook = self.stook();
        eventually("stook schedules", || stook.log().contains("scheduling for Kubernetes"));
        stook
    }

    pub fn try_call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", self.admin));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let Ok(mut response) = self.agent.run(request.header("content-type", kind).body(body).unwrap()) else {
            return (0, Value::Null);
        };
        let status = response.status().as_u16();
        let text = response.body_mut().with_config().limit(u64::MAX).read_to_vec().unwrap_or_default();
        (status, serde_json::from_slice(&text).unwrap_or_default())
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, answer) = self.try_call(method, path, body);
        assert!((200..300).contains(&status), "{method} {path}: {status} {answer}");
        answer
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null)
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn create(&self, path: &str, body: Value) -> Value {
        self.call("POST", path, body)
    }

    /// In order, if they are few.
    pub fn create_all(&self, path: &str, bodies: Vec<Value>) {
        thread::scope(|scope| {
            for part in bodies.chunks((bodies.len() / 4).max(16)) {
                scope.spawn(|| part.iter().for_each(|body| _ = self.create(path, body.clone())));
            }
        });
    }

    pub fn add(&self, pods: impl IntoIterator<Item = Value>) {
        self.create_all(PODS, pods.into_iter().collect());
    }

    /// Defines a PodGroup that takes any fields, and returns its path.
    pub fn define_pod_groups(&self, group: &str, version: &str) -> String {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let served =
            json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "PodGroup", "plural": "podgroups"}, "versions": [served]});
        let definition =
            named(&format!("podgroups.{group}")).noted(json!({"api-approved.kubernetes.io": "unapproved"}));
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition.spec(spec));
        let path = format!("/apis/{group}/{version}/namespaces/default/podgroups");
        eventually("the kind is served", || self.try_call("GET", &path, Value::Null).0 == 200);
        path
    }

    /// What makes a pod have this priority.
    pub fn priority(&self, value: i32, policy: &str) -> Value {
        let name = format!("p{value}");
        let class = named(&name).with(json!({"value": value, "preemptionPolicy": policy}));
        self.create("/apis/scheduling.k8s.io/v1/priorityclasses", class);
        let spec = json!({"priorityClassName": name});
        let trial = crate::objects::pod("trial", 0).spec(spec.clone());
        eventually("the class is known", || {
            self.try_call("POST", &format!("{PODS}?dryRun=All"), trial.clone()).0 == 201
        });
        json!({"spec": spec})
    }

    /// Makes the API server refuse the requests on pods' `part` that `is_allowed` is false of.
    pub fn forbid(&self, part: &str, is_allowed: &str) {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [format!("pods/{part}")]});
        let validation = json!({"expression": is_allowed, "message": "not this one", "reason": "Forbidden"});
        let policy =
            named(part).spec(json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}));
        self.create("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies", policy);
        let binding = named(part).spec(json!({"policyName": part, "validationActions": ["Deny"]}));
        self.create("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings", binding);
        pause();
    }

    pub fn allow(&self, part: &str) {
        self.call(
            "DELETE",
            &format!("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/{part}"),
            Value::Null,
        );
    }

    pub fn set_phase(&self, pod: &str, phase: &str) {
        self.call("PATCH", &format!("{PODS}/{pod}/status"), json!({"status": {"phase": phase}}));
    }

    pub fn remove(&self, pod: &str) {
        self.call("DELETE", &format!("{PODS}/{pod}?gracePeriodSeconds=0"), Value::Null);
    }

    /// The node of each bound pod whose name begins so.
    pub fn hosts(&self, prefix: &str) -> BTreeMap<String, String> {
        let host = |pod: Value| Some((name(&pod).to_string(), pod["spec"]["nodeName"].as_str()?.to_string()));
        self.list(PODS).into_iter().filter_map(host).filter(|(name, _)| name.starts_with(prefix)).collect()
    }

    #[track_caller]
    pub fn await_bound(&self, prefix: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} of `{prefix}` are bound"), || self.hosts(prefix).len() >= count);
        let hosts = self.hosts(prefix);
        assert_eq!(hosts.len(), count, "{hosts:?}");
        hosts.into_values().collect()
    }

    /// Waits until the pod is unschedulable, with these words.
    #[track_caller]
    pub fn await_told(&self, pod: &str, words: &str) -> String {
        let mut message = String::new();
        eventually(&format!("`{pod}` is told `{words}`"), || {
            let pod = self.get(&format!("{PODS}/{pod}"));
            assert_eq!(pod["spec"]["nodeName"], Value::Null, "{} is bound", name(&pod));
            let now = told(&pod).unwrap_or_default();
            if now != std::mem::replace(&mut message, now.into()) {
                eprintln!("{}: {message}", name(&pod));
            }
            !message.is_empty() && message.contains(words)
        });
        message
    }

    /// The pods that are being deleted.
    pub fn leaving(&self) -> Vec<String> {
        let leaving = self.list(PODS).into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
        leaving.map(|pod| name(&pod).into()).collect()
    }

    #[track_caller]
    pub fn await_leaving(&self, pods: &[&str]) {
        eventually(&format!("{pods:?} leave"), || self.leaving().len() >= pods.len());
        assert_eq!(self.leaving(), pods);
    }
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn told(pod: &Value) -> Option<&str> {
    let mut conditions = pod["status"]["conditions"].as_array()?.iter();
    conditions.find(|any| any["type"] == "PodScheduled" && any["reason"] == "Unschedulable")?["message"].as_str()
}
