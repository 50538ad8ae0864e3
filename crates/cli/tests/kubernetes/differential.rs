//! On random nodes and rules, stook binds a lone pod if and only if kube-scheduler does.
//!
//! `STOOK_TEST_SEEDS=20` tries more clusters.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    objects::*,
    plane::{Plane, pause, plane, told},
};

const NODE_COUNT: usize = 5;
const PODS_PER_SEED: usize = 60;

struct Dice(Rng);

impl Dice {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    /// One time in `rarity`.
    fn maybe(&mut self, rarity: u32, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.0.u32(..rarity) == 0 { make(self) } else { Value::Null }
    }

    fn some(&mut self, most: usize, make: impl Fn(&mut Self) -> Value) -> Value {
        (0..self.0.usize(1..=most)).map(|_| make(self)).collect()
    }

    fn node_name(&mut self) -> String {
        format!("n{}", self.0.usize(..NODE_COUNT))
    }

    fn node(&mut self, index: usize) -> Value {
        let mut node = node(&format!("n{index}"), self.pick(&[0, 2, 4]));
        for (key, values) in
            [("zone", ["a", "b", "c"]), ("size", ["1", "5", "x"]), ("gpu", ["A100", "NVIDIA-A100", ""])]
        {
            if self.0.u32(..5) > 0 {
                node = node.labelled(json!({key: self.pick(&values)}));
            }
        }
        let room = json!({"cpu": self.pick(&["4", "9200m", "12"]), "pods": self.pick(&["2", "110", "110"]), "example.com/rdma": self.pick(&["0", "1k"])});
        let taint = |dice: &mut Self| {
            let effect = dice.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]);
            json!([{"key": dice.pick(&["pool", "spot"]), "value": dice.pick(&["", "ml"]), "effect": effect}])
        };
        let spec = json!({"taints": self.maybe(3, taint), "unschedulable": self.0.u32(..8) == 0});
        node.with(json!({"status": {"allocatable": room, "capacity": room}})).spec(spec)
    }

    fn requirement(&mut self) -> Value {
        let (key, values) = self.pick(&[("zone", ["a", "b"]), ("size", ["1", "5"]), ("gpu", ["A100", ""])]);
        match self.pick(&["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]) {
            operator @ ("In" | "NotIn") => {
                json!({"key": key, "operator": operator, "values": values[..self.0.usize(1..=2)]})
            }
            operator @ ("Gt" | "Lt") => {
                json!({"key": "size", "operator": operator, "values": [self.pick(&["1", "3", "5"])]})
            }
            operator => json!({"key": key, "operator": operator}),
        }
    }

    fn node_term(&mut self) -> Value {
        let field = |dice: &mut Self| json!([{"key": "metadata.name", "operator": dice.pick(&["In", "NotIn"]), "values": [dice.node_name()]}]);
        json!({"matchExpressions": self.some(2, Self::requirement), "matchFields": self.maybe(5, field)})
    }

    fn pod_selector(&mut self) -> Value {
        let app = self.pick(&["x", "y", "z"]);
        let others = json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [app]}]});
        let same = json!({"matchLabels": {"app": app}});
        self.pick(&[same.clone(), same.clone(), same, others, json!({}), Value::Null])
    }

    fn pod_terms(&mut self) -> Value {
        let term = |dice: &mut Self| {
            let spaces = [
                json!({}),
                json!({}),
                json!({"namespaces": ["other"]}),
                json!({"namespaceSelector": {}}),
                json!({"namespaceSelector": {"matchLabels": {"team": "ml"}}}),
            ];
            json!({"labelSelector": dice.pod_selector(), "topologyKey": dice.pick(&["zone", HOST])})
                .with(dice.pick(&spaces))
        };
        json!({REQUIRED: self.some(2, term)})
    }

    fn spread(&mut self) -> Value {
        let keys = self.pick(&[&["zone"][..], &[HOST], &["zone", HOST]]);
        let constraint = |key: &&str| {
            json!({
                "topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": self.pod_selector(),
                "minDomains": self.maybe(4, |_| 4.into()), "nodeAffinityPolicy": self.pick(&["Honor", "Ignore"]),
                "nodeTaintsPolicy": self.pick(&["Honor", "Ignore"]),
            })
        };
        keys.iter().map(constraint).collect()
    }

    fn container(&mut self, name: &str) -> Value {
        let mut amounts =
            json!({"cpu": self.pick(&["0", "500m", "1", "3"]), "nvidia.com/gpu": self.pick(&["0", "0", "1", "2"])});
        amounts["example.com/rdma"] = self.pick(&["0", "0", "0", "0", "600"]).into();
        container(name, amounts)
    }

    /// What a pod that is already bound has too.
    fn resident(&mut self, name: &str) -> Value {
        let port = |dice: &mut Self| {
            let (address, protocol) = (dice.pick(&["", "127.0.0.1", "127.0.0.2"]), dice.pick(&["TCP", "TCP", "UDP"]));
            json!([{"containerPort": 80, "hostPort": 80, "hostIP": address, "protocol": protocol}])
        };
        let main = self.container("main").with(json!({"ports": self.maybe(2, port)}));
        let spec = json!({"containers": [main], "affinity": {"podAntiAffinity": self.maybe(5, Self::pod_terms)}});
        named(name).labelled(json!({"app": self.pick(&["x", "y", "z"])})).spec(spec)
    }

    fn pod(&mut self) -> Value {
        let toleration = |dice: &mut Self| {
            let kinds = [
                json!({"operator": "Exists"}),
                json!({"key": "pool", "value": "ml"}),
                json!({"key": "spot", "operator": "Exists"}),
            ];
            dice.pick(&kinds).with(json!({"effect": dice.pick(&["", "", "NoSchedule"])}))
        };
        let inits = |dice: &mut Self| {
            let init = |name| dice.container(name).with(json!({"restartPolicy": dice.maybe(2, |_| "Always".into())}));
            ["one", "two"].map(init).into_iter().collect()
        };
        let node_affinity = |dice: &mut Self| json!({REQUIRED: {"nodeSelectorTerms": dice.some(2, Self::node_term)}});
        // A pod that has one node to go to tells the most.
        let selector = self.maybe(2, |dice| json!({HOST: dice.node_name()}));
        let whole = self.maybe(8, |dice| json!({"requests": {"cpu": dice.pick(&["9", "9500m"])}}));
        self.resident("").spec(json!({
            "resources": whole, "runtimeClassName": self.maybe(6, |_| "heavy".into()),
            "nodeSelector": selector, "tolerations": self.maybe(2, |dice| dice.some(2, toleration)),
            "initContainers": self.maybe(5, inits), "topologySpreadConstraints": self.maybe(3, Self::spread),
            "affinity": {"nodeAffinity": self.maybe(3, node_affinity), "podAffinity": self.maybe(4, Self::pod_terms)},
        }))
    }
}

/// Whether the scheduler binds the pod, or else why not. It is then removed.
fn fate(plane: &Plane, pod: &Value, scheduler: &str, name: &str) -> Result<String, String> {
    plane.add([pod.clone().with(named(name)).spec(json!({"schedulerName": scheduler}))]);
    let began = std::time::Instant::now();
    let fate = loop {
        let pod = plane.get(&format!("{PODS}/{name}"));
        match (pod["spec"]["nodeName"].as_str(), told(&pod)) {
            (Some(node), _) => break Ok(node.into()),
            (_, Some(why)) => break Err(why.into()),
            _ => assert!(began.elapsed().as_secs() < 60, "{scheduler} says nothing of {pod}"),
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    };
    plane.remove(name);
    fate
}

/// kube-scheduler may still count the pod that was just removed, so it gets a second try where it disagrees.
fn their_fate(plane: &Plane, pod: &Value, name: &str, is_bound: bool) -> Result<String, String> {
    let first = fate(plane, pod, "default-scheduler", name);
    if first.is_ok() == is_bound {
        return first;
    }
    pause();
    fate(plane, pod, "default-scheduler", &format!("{name}-again"))
}

#[test]
fn stook_binds_a_pod_if_and_only_if_kube_scheduler_does() {
    let mut plane = plane!();
    plane.start_kube_scheduler();
    plane.create("/api/v1/namespaces", named("other").labelled(json!({"team": "ml"})));
    let overhead = json!({"handler": "heavy", "overhead": {"podFixed": {"cpu": "2500m"}}});
    plane.create("/apis/node.k8s.io/v1/runtimeclasses", named("heavy").with(overhead));
    let _stook = plane.serve(Vec::new());
    let (seeds, mut bound) = (std::env::var("STOOK_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap()), 0);
    for seed in 0..seeds {
        let mut dice = Dice(Rng::with_seed(seed as u64));
        let nodes: Vec<Value> = (0..NODE_COUNT).map(|index| dice.node(index)).collect();
        plane.create_all(NODES, nodes.clone());
        let mut residents = Vec::new();
        for index in 0..6 {
            let (name, space) = (format!("resident-{index}"), dice.pick(&["default", "default", "other"]));
            let place = json!({"nodeName": dice.node_name(), "schedulerName": dice.pick(&["stook", "nobody"])});
            let (path, resident) = (format!("/api/v1/namespaces/{space}/pods"), dice.resident(&name).spec(place));
            plane.create(&path, resident.clone());
            let leaves = dice.0.u32(..6) == 0;
            if leaves {
                plane.call("DELETE", &format!("{path}/{name}"), Value::Null);
            }
            residents.push(json!([space, leaves, resident]));
        }
        pause();
        for index in 0..PODS_PER_SEED {
            let pod = dice.pod();
            let ours = fate(&plane, &pod, "stook", &format!("ours-{seed}-{index}"));
            let theirs = their_fate(&plane, &pod, &format!("theirs-{seed}-{index}"), ours.is_ok());
            let scene = json!({"pod": pod, "nodes": nodes, "residents": residents});
            assert_eq!(
                theirs.is_ok(),
                ours.is_ok(),
                "seed {seed}, pod {index}: {theirs:?} against {ours:?} in {scene}"
            );
            if let Ok(node) = ours {
                bound += 1;
                // kube-scheduler must also accept stook's node. A further selector would change what spread counts.
                if pod["spec"]["topologySpreadConstraints"].is_null() {
                    let there = pod.spec(json!({"nodeSelector": {HOST: node}}));
                    let agreed = their_fate(&plane, &there, &format!("there-{seed}-{index}"), true);
                    assert!(agreed.is_ok(), "seed {seed}, pod {index} on {node}: {agreed:?} in {scene}");
                }
            }
        }
        for space in ["default", "other"] {
            plane.call("DELETE", &format!("/api/v1/namespaces/{space}/pods?gracePeriodSeconds=0"), Value::Null);
        }
        plane.call("DELETE", NODES, Value::Null);
    }
    let tried = seeds * PODS_PER_SEED;
    eprintln!("{bound} of {tried} pods were bound");
    assert!(bound > tried / 8 && bound < tried * 7 / 8, "the cases are too one-sided: {bound} of {tried}");
}
