//! `stook import`, on what the real tools printed.

use serde_json::{Value, json};

use crate::support::{Done, Site};

fn import(flags: &str, text: &str) -> Done {
    Done::of(&mut Site::new().command(&format!("import - {flags}")), text)
}

/// The file and the notes, once a group is shown to fit the file.
fn usable(flags: &str, text: &str, group: &str) -> String {
    let done = import(flags, text).expect(0);
    Done::of(&mut Site::new().command(&format!("plan --cluster - {group}")), &done.stdout).expect(0);
    format!("{}\n{}", done.stdout, done.stderr)
}

#[test]
fn kubernetes() {
    let group = "--bundle CPU=95.69,GPU=8,memory=1156933196Ki --selector nvidia.com/gpu.present=true";
    insta::assert_snapshot!(usable("", include_str!("samples/kubectl.json"), group));
}

#[test]
fn ray() {
    insta::assert_snapshot!(usable("", include_str!("samples/ray.json"), "--bundle GPU=4,accelerator_type:A100=1"));
}

#[test]
fn slurm() {
    let group = "--bundle CPU=92,GPU=8,nic=2,count=2 --selector gpu-model=a100,partition/gpu=true";
    let imported = usable("--all", include_str!("samples/scontrol.txt"), group);
    assert_eq!(usable("--all", include_str!("samples/scontrol-oneline.txt"), group), imported);
    insta::assert_snapshot!(imported);
}

#[test]
fn slurm_sockets_suffixes_and_shares() {
    let node = "NodeName=a CPUTot=4 RealMemory=1024 Gres=gpu:h100:4(S:0,1),gpu:h100:2(S:2),shard:24,bw:2K,fpga Comment=x CPUTot=1";
    let done = import("--output json", node).expect(0);
    let expected = json!({"CPU": "4", "GPU": "6", "bw": "2048", "fpga": "1", "memory": "1073741824"});
    assert_eq!(done.json()["nodes"][0]["resources"], expected);
    assert!(done.stderr.contains("Gres: shard"), "{}", done.stderr);
}

#[test]
fn unavailable_nodes_are_kept_on_request() {
    let nodes = &import("--all --output json", include_str!("samples/kubectl.json")).expect(0).json()["nodes"];
    assert_eq!([&nodes[0]["name"], &nodes[0]["resources"]["GPU"], &nodes[2]["name"]], ["cordoned", "2", "down"]);
}

#[test]
fn other_input_is_refused() {
    for text in ["", "NAME STATUS", "[1]", "[]", r#"{"items": [{"kind": "Pod", "metadata": {"name": "a"}}]}"#, "{"] {
        assert!(import("", text).expect(2).stderr.starts_with("error: standard input: "), "{text}");
    }
}

/// The nodes, and the notes.
fn nodes(text: &str) -> (Value, String) {
    let done = import("--output json", text).expect(0);
    (done.json()["nodes"].clone(), done.stderr)
}

fn names(nodes: &Value) -> Vec<&str> {
    nodes.as_array().unwrap().iter().map(|node| node["name"].as_str().unwrap()).collect()
}

/// In `labels` and `allocatable`, a `~` stands for NVIDIA's prefix.
fn kubernetes_node(labels: &str, allocatable: &str) -> String {
    let map = |text: &str| {
        let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(key, value)| (key.replace('~', "nvidia.com/"), value)).collect::<Value>()
    };
    let status = json!({"allocatable": map(allocatable), "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"kind": "Node", "metadata": {"name": "k", "labels": map(labels)}, "status": status}).to_string()
}

#[test]
fn kubernetes_gpus_are_whole_cards() {
    for (labels, allocatable, expected, note) in [
        ("~gpu.count=1 ~gpu.replicas=12", "~gpu=12", json!({"GPU": "1"}), "12 became 1 GPU"),
        ("~gpu.count=8 ~gpu.replicas=48", "~gpu=336", json!({"GPU": "7"}), "48 replicas"),
        ("~gpu.count=2", "~gpu=8", json!({"GPU": "2"}), "gpu.count"),
        ("~gpu.replicas=4", "~gpu=2 ~gpu.shared=8", json!({"GPU": "4"}), "gpu.shared: 8 became 2 GPU"),
        ("cloud.google.com/gke-max-shared-clients-per-gpu=3", "~gpu=6", json!({"GPU": "2"}), "3 replicas"),
        ("", "~gpu=1k", json!({"nvidia.com/gpu.shared": "1000"}), "no label says"),
        ("~gpu.product=T4-SHARED", "~gpu=4", json!({"nvidia.com/gpu.shared": "4"}), "no label says"),
        ("~gpu.product=A100-MIG-1g.5gb ~gpu.count=56", "~gpu=56", json!({"nvidia.com/mig-1g.5gb": "56"}), "MIG"),
        (
            "~gpu.product=A100-MIG-3g.20gb-SHARED ~gpu.replicas=2",
            "~gpu=4",
            json!({"nvidia.com/mig-3g.20gb": "2"}),
            "2 replicas",
        ),
        ("cloud.google.com/gke-gpu-partition-size=1g.5gb", "~gpu=7", json!({"nvidia.com/mig-1g.5gb": "7"}), "MIG"),
        (
            "~mig-1g.5gb.replicas=4",
            "~gpu=1 ~mig-1g.5gb=28",
            json!({"GPU": "1", "nvidia.com/mig-1g.5gb": "7"}),
            "4 replicas",
        ),
        ("~gpu.sharing-strategy=time-slicing", "~gpu=10", json!({"nvidia.com/gpu.shared": "10"}), "no label says"),
        ("karpenter.k8s.aws/instance-gpu-count=1", "~gpu=10", json!({"GPU": "1"}), "instance-gpu-count says so"),
        (
            "karpenter.k8s.aws/instance-gpu-count=1 ~gpu.product=A100-MIG-1g.5gb",
            "~gpu=7",
            json!({"nvidia.com/mig-1g.5gb": "7"}),
            "MIG",
        ),
        (
            "amd.com/compute-memory-partition=cpx_nps4",
            "amd.com/gpu=64",
            json!({"amd.com/cpx_nps4": "64"}),
            "partitions",
        ),
        ("amd.com/compute-memory-partition=spx_nps1", "amd.com/gpu=8", json!({"GPU": "8"}), ""),
        ("~gpu.sharing-strategy=none ~gpu.product=NVIDIA-A10G-24GB", "~gpu=4", json!({"GPU": "4"}), ""),
        ("~mig.strategy=single ~gpu.product=A100 ~gpu.replicas=1", "~gpu=8 amd.com/gpu=0", json!({"GPU": "8"}), ""),
    ] {
        let (nodes, notes) = nodes(&kubernetes_node(labels, allocatable));
        assert_eq!(nodes[0]["resources"], expected, "{labels}");
        assert!(notes.contains(note) && notes.contains("Counted") != note.is_empty(), "{labels}: {notes}");
    }
}

#[test]
fn more_gpus_than_a_machine_holds_are_doubted() {
    let doubted = |count| nodes(&kubernetes_node("", &format!("~gpu={count}"))).1.contains("replicas or slices");
    assert_eq!([16, 80].map(doubted), [false, true]);
}

#[test]
fn kubernetes_nodes_that_are_unwell_or_about_to_go_are_left_out() {
    let node = |(key, effect)| {
        let mut node: Value = serde_json::from_str(&kubernetes_node("", "cpu=1")).unwrap();
        (node["metadata"]["name"], node["spec"]) = (json!(key), json!({"taints": [{"key": key, "effect": effect}]}));
        node
    };
    let taints = [
        ("dedicated", "NoSchedule"),
        ("node.kubernetes.io/disk-pressure", "NoSchedule"),
        ("ToBeDeletedByClusterAutoscaler", "NoSchedule"),
        ("soft-pressure", "PreferNoSchedule"),
    ];
    // A bare list, as `jq .items` leaves it.
    assert_eq!(names(&nodes(&json!(taints.map(node)).to_string()).0), ["dedicated", "soft-pressure"]);
}

#[test]
fn json_may_follow_a_command_or_a_warning() {
    for sample in [include_str!("samples/kubectl.json"), include_str!("samples/ray.json")] {
        assert_eq!(nodes(&format!("$ list nodes\n[INFO] connected\n{sample}")), nodes(sample));
    }
    let refusal = import("", "Warning: old\n{\n  nodes").expect(2).stderr;
    assert!(refusal.contains("not valid JSON") && refusal.contains("line 3"), "{refusal}");
}

#[test]
fn a_slurm_node_that_cannot_be_read_whole_stops_the_import() {
    for (fields, problem) in [
        ("a CPUTot=8 RealMemory=4096 MemSpecLimit=1G", "MemSpecLimit: `1G` is not"),
        ("a CPUTot=8 CoreSpecCount=two", "CoreSpecCount: `two` is not"),
        ("a CPUTot=8 CPUSpecList=0-", "CPUSpecList: `0-` is not"),
        ("a CPUTot=8 Gres=gpu:a100:x", "Gres: `x` is not"),
        ("a CPUs=8 RealMemory=4096", "slurm.conf"),
        ("gpu[01-04] Gres=gpu:8 State=UNKNOWN", "slurm.conf"),
    ] {
        let refusal = import("", &format!("NodeName={fields}")).expect(2).stderr;
        assert!(refusal.contains(problem), "{refusal}");
    }
}

#[test]
fn slurm_nodes_that_take_no_work_are_left_out() {
    let available = ["IDLE", "MIXED+PLANNED", "ALLOCATED+COMPLETING", "IDLE+CLOUD", "MIXED-", "IDLE+DYNAMIC_NORM"];
    let others =
        ["IDLE+POWERED_DOWN", "IDLE~", "IDLE+POWER", "IDLE+RESERVED", "MIXED+REBOOT_REQUESTED", "UNKNOWN", "IDLE*"];
    let text: String =
        available.iter().chain(&others).map(|state| format!("NodeName={state} CPUTot=1 State={state}\n")).collect();
    assert_eq!(names(&nodes(&text).0), available);
}

#[test]
fn slurm_system_cores_and_mig_slices_are_not_for_jobs_or_whole() {
    for (fields, expected) in [
        ("CPUTot=96 Sockets=2 CoresPerSocket=24 ThreadsPerCore=2 CoreSpecCount=2", json!({"CPU": "92"})),
        ("CPUTot=48 Sockets=2 CoresPerSocket=24 ThreadsPerCore=2 CoreSpecCount=2", json!({"CPU": "46"})),
        ("CPUTot=48 CPUSpecList=0-1,7", json!({"CPU": "45"})),
        ("Gres=gpu:a100:1(S:0),gpu:nvidia_a100_1g.10gb:7(S:1)", json!({"GPU": "1", "nvidia.com/mig-1g.10gb": "7"})),
        ("Gres=gpu:a100_1g_5gb:3,gpu:1g5gb:2,gpu:a10g_24gb:1", json!({"GPU": "1", "nvidia.com/mig-1g.5gb": "5"})),
        (
            "Gres=gpu:1g.10gb+me:1,gpu:1c.3g.20gb:2",
            json!({"nvidia.com/mig-1g.10gb.me": "1", "nvidia.com/mig-1c.3g.20gb": "2"}),
        ),
    ] {
        assert_eq!(nodes(&format!("NodeName=a {fields}")).0[0]["resources"], expected, "{fields}");
    }
}

#[test]
fn slurm_topology_becomes_labels() {
    let list = "NodeName=r1n09 CPUTot=1\nNodeName=r2n10 CPUTot=1 Topology=fabric:top:edge,ring:a:3\n";
    assert!(nodes("NodeName=a CPUTot=1\nNodeName=b CPUTot=1").1.contains("scontrol show topology"));
    let topology = "SwitchName=leaf1 Level=0 Nodes=x,r[1-2]n[08-09]\nSwitchName=leaf2 Level=0 Nodes=r2n10\n\
                    SwitchName=spine Level=1 Nodes=r1n09,r2n10 Switches=leaf[1-2]\nBlockName=b1 BlockIndex=0 Nodes=r1n09";
    let (nodes, _) = nodes(&format!("{list}{topology}"));
    assert_eq!(
        nodes[0]["labels"],
        json!({"topology/switch": "leaf1", "topology/switch-1": "spine", "topology/block": "b1"})
    );
    let own = json!({"topology/switch": "leaf2", "topology/switch-1": "spine", "topology/fabric": "edge", "topology/fabric-1": "top", "topology/ring": "a"});
    assert_eq!(nodes[1]["labels"], own);

    let site = Site::new();
    site.write("topology.conf", topology);
    let apart = Done::of(&mut site.command("import - --topology topology.conf --output json"), list).expect(0);
    assert_eq!(apart.json()["nodes"], nodes);
    for (names, problem) in [("n[2-1]", "is not a list"), ("n[0-99999]x[0-99999]", "has too many")] {
        let refusal = import("", &format!("{list}SwitchName=s Nodes={names}")).expect(2).stderr;
        assert!(refusal.contains(&format!("line 3: `{names}` {problem}")), "{refusal}");
    }
}

#[test]
fn slurm_json_reads_as_its_text_does() {
    let text = "NodeName=a NodeAddr=10.0.0.1 CPUTot=8 CPUEfctv=6 RealMemory=4096 MemSpecLimit=1024 Gres=gpu:h100:2(S:0) \
                ActiveFeatures=ib,x Partitions=p State=MIXED";
    let node = |name, state| {
        json!({"name": name, "address": "10.0.0.1", "cpus": 8, "effective_cpus": 6, "real_memory": 4096, "state": state,
               "specialized_memory": 1024, "gres": "gpu:h100:2(S:0)", "active_features": ["ib", "x"], "partitions": ["p"],
               "free_mem": {"set": false, "infinite": false, "number": 0}})
    };
    let list = [node("a", json!(["MIXED"])), node("b", json!(["IDLE", "RESERVED"])), node("c", json!("down"))];
    assert_eq!(nodes(&json!({"nodes": list, "errors": []}).to_string()).0, nodes(text).0);
}

#[test]
fn ray_list_reads_the_same_in_each_format() {
    let expected = json!([{"name": "10.0.0.1", "address": "10.0.0.1", "labels": {"zone": "1"},
                           "resources": {"GPU": "4", "memory": "1324997410", "node:10.0.0.1": "1"}}]);
    let as_json = r#"[{"node_id": "ab", "node_ip": "10.0.0.1", "state": "ALIVE", "node_name": "10.0.0.1", "labels": {"zone": "1"},
        "resources_total": {"GPU": 4.0, "memory": "1.234 GiB", "node:10.0.0.1": 1.0}},
        {"node_id": "cd", "node_ip": "10.0.0.2", "state": "DEAD", "node_name": "10.0.0.2", "resources_total": {"memory": "?"}}]"#;
    let as_yaml = "---\n-   node_id: ab\n    node_ip: 10.0.0.1\n    state: ALIVE\n    node_name: 10.0.0.1\n    resources_total:\n        \
                   GPU: 4.0\n        memory: 1.234 GiB\n        node:10.0.0.1: 1.0\n    labels:\n        zone: '1'\n...\n";
    let as_table = "
======== List: 2027-01-02 12:00:00.000000 ========
Table:
------------------------------
    NODE_ID    NODE_IP    STATE    STATE_MESSAGE    NODE_NAME    RESOURCES_TOTAL     LABELS
 0  ab         10.0.0.1   ALIVE                     10.0.0.1     GPU: 4.0            zone: '1'
                                                                 memory: 1.234 GiB
                                                                 node:10.0.0.1: 1.0
 1  cd         10.0.0.2   DEAD     missed beats     10.0.0.2     CPU: 1.0            {}
";
    for text in [as_json, as_yaml, as_table] {
        assert_eq!(nodes(text).0, expected, "{text}");
    }
    let refusal = import("--all", as_json).expect(2).stderr;
    assert!(refusal.contains("node `10.0.0.2`: Resources.memory: `?` is not"), "{refusal}");
}
