//! Short ways to write Kubernetes' objects.

use serde_json::{Value, json};

pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const HOST: &str = "kubernetes.io/hostname";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub trait Object: Sized {
    /// Merges `more` into it.
    fn with(self, more: Value) -> Value;

    fn labelled(self, labels: Value) -> Value {
        self.with(json!({"metadata": {"labels": labels}}))
    }

    fn noted(self, annotations: Value) -> Value {
        self.with(json!({"metadata": {"annotations": annotations}}))
    }

    fn spec(self, spec: Value) -> Value {
        self.with(json!({"spec": spec}))
    }
}

impl Object for Value {
    fn with(self, more: Value) -> Value {
        let (Value::Object(mut own), Value::Object(more)) = (self, &more) else { return more };
        for (key, value) in more {
            let merged = own.remove(key).unwrap_or_default().with(value.clone());
            own.insert(key.clone(), merged);
        }
        own.into()
    }
}

pub fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

pub fn node(name: &str, gpus: u32) -> Value {
    let room = json!({"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": gpus.to_string()});
    named(name).labelled(json!({HOST: name})).with(json!({"status": {"capacity": room, "allocatable": room}}))
}

pub fn nodes(count: usize) -> Vec<Value> {
    (0..count).map(|index| node(&format!("n{index}"), 8)).collect()
}

pub fn container(name: &str, amounts: Value) -> Value {
    json!({"name": name, "image": "none", "resources": {"requests": amounts, "limits": amounts}})
}

pub fn pod(name: &str, gpus: u32) -> Value {
    let main = container("main", json!({"cpu": "1", "nvidia.com/gpu": gpus.to_string()}));
    named(name).spec(json!({"schedulerName": "stook", "containers": [main]}))
}

/// `NAME-0` and so on, in no gang.
pub fn pods(name: &str, count: usize, gpus: u32) -> Vec<Value> {
    (0..count).map(|index| pod(&format!("{name}-{index}"), gpus)).collect()
}

pub fn member(gang: &str, index: usize, size: usize, gpus: u32) -> Value {
    pod(&format!("{gang}-{index}"), gpus).noted(json!({"stook/gang": gang, "stook/gang-size": size.to_string()}))
}

pub fn gang(name: &str, size: usize, gpus: u32) -> Vec<Value> {
    (0..size).map(|index| member(name, index, size, gpus)).collect()
}

pub fn each(objects: Vec<Value>, more: Value) -> Vec<Value> {
    objects.into_iter().map(|object| object.with(more.clone())).collect()
}

/// What makes a pod belong to a Job with this name and uid.
pub fn owned_by(job: &str) -> Value {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

pub fn pod_group(version: &str, name: &str, spec: Value) -> Value {
    named(name).with(json!({"apiVersion": version, "kind": "PodGroup"})).spec(spec)
}

/// Each letter makes a node in the zone of that name.
pub fn zoned(zones: &str) -> Vec<Value> {
    let node = |(at, zone): (usize, char)| node(&format!("{zone}{at}"), 8).labelled(json!({"zone": zone.to_string()}));
    zones.chars().enumerate().map(node).collect()
}

pub fn zones(mut hosts: Vec<String>) -> String {
    hosts.sort();
    hosts.iter().map(|host| &host[..1]).collect()
}

/// What spreads the pods of an app evenly over the zones.
pub fn even(app: &str) -> Value {
    let spread = json!({"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": app}}});
    json!({"metadata": {"labels": {"app": app}}, "spec": {"topologySpreadConstraints": [spread]}})
}

/// A gang of `jobs` Jobs with `size` pods of 8 GPUs, each Job alone in a zone, as JobSet's webhook writes that.
pub fn exclusive(name: &str, jobs: usize, size: usize) -> Vec<Value> {
    let terms =
        |rules: Value| json!({REQUIRED: [{"labelSelector": {"matchExpressions": rules}, "topologyKey": "zone"}]});
    let pod = |(index, pod): (usize, Value)| {
        let job = format!("{name}-{}", index / size);
        let own = json!([{"key": "job", "operator": "In", "values": [job]}]);
        let others =
            json!([{"key": "job", "operator": "Exists"}, {"key": "job", "operator": "NotIn", "values": [job]}]);
        pod.labelled(json!({"job": job}))
            .spec(json!({"affinity": {"podAffinity": terms(own), "podAntiAffinity": terms(others)}}))
    };
    gang(name, jobs * size, 8).into_iter().enumerate().map(pod).collect()
}

/// Of a pod affinity or anti-affinity.
pub fn term(app: &str, topology: &str) -> Value {
    json!({REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology}]})
}
