//! Volumes: where they are, late binding, and how many a node can attach.

use serde_json::{Value, json};

use crate::{
    objects::*,
    plane::{Plane, plane},
    support::eventually,
};

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const VOLUMES: &str = "/api/v1/persistentvolumes";

fn class(plane: &Plane, name: &str, more: Value) {
    let class = named(name).with(json!({"volumeBindingMode": "WaitForFirstConsumer"})).with(more);
    plane.create("/apis/storage.k8s.io/v1/storageclasses", class);
}

fn claim(plane: &Plane, name: &str, class: &str) {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": "5Gi"}}});
    plane.create(CLAIMS, named(name).spec(spec));
}

fn volume(name: &str, class: &str, size: &str, node: &str) -> Value {
    let there = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]});
    named(name).spec(json!({
        "accessModes": ["ReadWriteOnce"], "storageClassName": class, "capacity": {"storage": size},
        "csi": {"driver": "disk.example.com", "volumeHandle": name}, "nodeAffinity": {"required": {"nodeSelectorTerms": [there]}},
    }))
}

fn mounting(pod: Value, claim: &str) -> Value {
    pod.spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
}

#[test]
fn a_pod_goes_where_its_volume_is_or_can_be() {
    let mut plane = plane!();
    plane.start_controllers("persistentvolume-binder");
    let _stook = plane.serve(nodes(4));
    plane.add([mounting(pod("early", 1), "early")]);
    plane.await_told("early", "its claim `early` does not exist");
    plane.create(VOLUMES, volume("fixed", "", "5Gi", "n2"));
    claim(&plane, "early", "");
    assert_eq!(plane.await_bound("early", 1), ["n2"]);

    class(&plane, "local", json!({"provisioner": "kubernetes.io/no-provisioner"}));
    let local = [("small", "1Gi", "n0"), ("one", "9Gi", "n1"), ("three", "9Gi", "n3")];
    plane.create_all(VOLUMES, local.map(|(name, size, node)| volume(name, "local", size, node)).into());
    (0..3).for_each(|index| claim(&plane, &format!("local-{index}"), "local"));
    plane.add((0..2).map(|index| mounting(member("local", index, 2, 1), &format!("local-{index}"))));
    let hosts = plane.await_bound("local", 2);
    for (index, host) in hosts.iter().enumerate() {
        let volume = if host == "n1" { "one" } else { "three" };
        assert_eq!(plane.get(&format!("{CLAIMS}/local-{index}"))["spec"]["volumeName"], volume, "{hosts:?}");
    }
    plane.add([mounting(pod("third", 1), "local-2")]);
    plane.await_told("third", "4 are ruled out by where its volumes can be");
}

#[test]
fn a_gang_is_bound_once_its_volumes_are_made_and_within_the_attach_limit() {
    let mut plane = plane!();
    plane.start_controllers("persistentvolume-binder");
    let driver = json!({"name": "disk.example.com", "nodeID": "n1", "allocatable": {"count": 1}});
    plane.create("/apis/storage.k8s.io/v1/csinodes", named("n1").spec(json!({"drivers": [driver]})));
    let _stook = plane.serve(nodes(3));
    let there = json!({"matchLabelExpressions": [{"key": HOST, "values": ["n1"]}]});
    class(&plane, "made", json!({"provisioner": "disk.example.com", "allowedTopologies": [there]}));
    ["first", "second"].iter().for_each(|name| claim(&plane, name, "made"));
    plane.add([member("g", 0, 2, 1), mounting(member("g", 1, 2, 1), "first")]);
    plane.await_told("g-1", "being made ready on `n1`");
    let selected = || {
        plane.get(&format!("{CLAIMS}/first"))["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].clone()
    };
    eventually("the claim names the node", || selected() == "n1");
    assert_eq!(plane.hosts("g").len(), 0);
    let reference = json!({"claimRef": {"namespace": "default", "name": "first"}});
    plane.create(VOLUMES, volume("made", "made", "5Gi", "n1").spec(reference));
    assert_eq!(plane.await_bound("g", 2)[1], "n1");
    plane.add([mounting(pod("second", 1), "second")]);
    plane.await_told("second", "the limit on attached volumes");
}
