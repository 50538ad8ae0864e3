"""The ways in which programs written for Ray reserve room, with only the import changed."""

import ast
import graphlib
import sys
import threading
from pathlib import Path

import pytest
import stook as ray
from stook._private.state import available_resources_per_node, total_resources_per_node
from stook.util import placement_group_table
from stook.util.placement_group import PlacementGroup, get_current_placement_group, placement_group


def nodes_of(group):
    return list(placement_group_table(group)["bundles_to_node_id"].values())


def test_an_inference_server_keeps_its_first_worker_beside_the_driver(cluster, monkeypatch):
    """As vLLM does."""
    monkeypatch.setenv("STOOK_NODE", "gpu-2")
    ray.init(address=None, num_gpus=4, runtime_env={"env_vars": {"A": "b"}}, ignore_reinit_error=True)
    assert ray.util.get_current_placement_group() is None
    here, address = ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()
    assert (ray.cluster_resources()["GPU"], ray.available_resources_per_node()[here]["GPU"]) == (16, 4)

    bundles = [{"GPU": 1.0, f"node:{address}": 0.001}, *[{"GPU": 1.0}] * 5]
    group = ray.util.placement_group(bundles, strategy="PACK")
    placed = group.ready()
    assert ray.wait([placed], timeout=10) == ([placed], [])
    assert isinstance(ray.get(placed, timeout=0), PlacementGroup)
    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
    assert addresses[nodes_of(group)[0]] == "10.0.0.3" and len(set(nodes_of(group))) == 2
    assert "GPU" not in ray.available_resources_per_node()[here]

    too_large = ray.util.placement_group([{"GPU": 1.0}] * 17).ready()
    assert ray.wait([too_large], timeout=0.05) == ([], [too_large])
    with pytest.raises(ray.exceptions.GetTimeoutError):
        ray.get(too_large, timeout=0)


def test_replicas_are_pinned_by_address_and_know_which_are_local(cluster):
    """As vLLM does for data parallelism."""
    placement_group([{"GPU": 3, "node:10.0.0.2": 0.001}])
    free, total = available_resources_per_node(), total_resources_per_node()
    assert total["gpu-1"]["GPU"] - free["gpu-1"]["GPU"] == 3
    replicas = []
    for amounts in free.values():
        (marker,) = [name for name in amounts if name.startswith("node:")]
        bundles = [{"GPU": 1.0, marker: 0.001}] * 2 + [{"CPU": 1.0}]
        replicas += [placement_group(bundles, "STRICT_PACK") for _ in range(int(amounts["GPU"]) // 2)]
    assert replicas[-1].bundle_specs == bundles
    ray.get([replica.ready() for replica in replicas], timeout=10)
    local = [replica for replica in replicas if any("node:10.0.0.3" in bundle for bundle in replica.bundle_specs)]
    assert [nodes_of(replica) for replica in local] == [["gpu-2"] * 3] * 2


def test_a_trainer_takes_one_group_on_each_machine(cluster):
    """As verl does."""
    ray.init(runtime_env={}, num_cpus=None, _temp_dir="/tmp/unused")
    bundle = {"CPU": 10, "GPU": 1, "accelerator_type:H100": 1e-4}
    pool = [placement_group(bundles=[bundle] * 4, strategy="STRICT_PACK", name=f"pool_4_4:{n}") for n in range(2)]
    ray.get([group.ready() for group in pool])
    assert sorted(nodes_of(group) for group in pool) == [["gpu-2"] * 4, ["gpu-3"] * 4]
    assert ray._private.state.state.placement_group_table(pool[0].id) == placement_group_table(pool[0])
    assert "GPU" not in ray._private.state.available_resources_per_node()["gpu-2"]
    with pytest.raises(ray.NameTaken):
        placement_group([bundle], name="pool_4_4:0")
    with pytest.raises(ray.NotFound):
        ray.util.get_placement_group("pool_4_4:2")


def test_models_share_one_group_and_sort_its_bundles_by_node(cluster, monkeypatch):
    """As OpenRLHF does."""
    shared = placement_group([{"GPU": 1, "CPU": 1} for _ in range(8)], strategy="PACK")
    ray.get(shared.ready())
    assert sorted(map(nodes_of(shared).count, set(nodes_of(shared)))) == [4, 4]
    monkeypatch.setenv("STOOK_GROUP_ID", shared.id)
    assert get_current_placement_group() == shared


def test_workers_wait_for_a_kind_of_gpu(cluster):
    """As Ray Train does."""
    selectors = [{"ray.io/accelerator-type": "!A100"}] * 2
    first = placement_group([{"GPU": 4}] * 2, strategy="SPREAD", bundle_label_selector=selectors)
    assert first.wait(10) and sorted(nodes_of(first)) == ["gpu-2", "gpu-3"]
    second = placement_group([{"CPU": 1}, {"GPU": 1, "accelerator_type:H100": 0.001}])
    assert not ray.wait([second.ready()], timeout=0.05)[0]
    assert ray.available_resources().items() >= {"GPU": 8, "CPU": 256, "node:10.0.0.1": 1}.items()
    ray.util.remove_placement_group(first)
    assert ray.wait([second.ready()], timeout=10)[0]


def test_a_tuner_stages_trials_and_gives_up_on_one(cluster):
    """As Ray Tune does."""
    staged = {group.ready(): group for group in (placement_group([{"GPU": 4}] * 3) for _ in range(2))}
    (placed,), (waiting,) = ray.wait(list(staged), num_returns=2, timeout=0)
    ray.cancel(waiting)
    ray.util.remove_placement_group(staged[waiting])
    assert not staged[placed].is_empty
    assert [placement_group_table(group)["state"] for group in staged.values()] == ["CREATED", "REMOVED"]


def test_rays_label_for_a_node_selects_it_and_spreads_over_it(cluster):
    for rule, node in [("gpu-3", "gpu-3"), ("!in(gpu-0,gpu-1,gpu-3)", "gpu-2")]:
        assert nodes_of(placement_group([{"GPU": 1}], bundle_label_selector=[{"ray.io/node-id": rule}])) == [node]
    layout = {"ray.io/node-id": "STRICT_SPREAD", "zone": "STRICT_PACK"}
    assert sorted(nodes_of(placement_group([{"GPU": 4}] * 2, topology_strategy=layout))) == ["gpu-0", "gpu-1"]
    assert placement_group([{"CPU": 1}] * 3, topology_strategy=layout).status().verdict == "NEVER"
    for wrong in [{"strategy": "PACK", "topology_strategy": layout}, {"topology_strategy": {"zone": "SPREAD"}}]:
        with pytest.raises(ValueError, match="topology_strategy"):
            placement_group([{"CPU": 1}], **wrong)


def test_only_a_process_that_was_given_gpus_has_ids(workers, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert ray.get_gpu_ids() == []
    home = {"PYTHONPATH": str(Path(ray.__file__).parents[1])}
    job = ray.run([sys.executable, "-c", "import stook; print(stook.get_gpu_ids())"], [{"GPU": 2}], env=home)
    assert (job.wait(), job.logs()) == (0, "['0', '1']\n")


def test_wait_returns_whichever_are_done_in_their_order(cluster):
    holder = placement_group([{"GPU": 4}] * 4)
    never, later, removed = (placement_group([{"GPU": count}]) for count in (8, 4, 5))
    refs = [never.ready(), later.ready(), removed.ready(), placement_group([{"CPU": 1}]).ready()]
    ray.remove_placement_group(removed)
    assert ray.wait(refs, num_returns=4, timeout=0) == (refs[2:], refs[:2])
    assert len(ray.wait(refs)[0]) == 1
    threading.Timer(0.1, ray.remove_placement_group, [holder]).start()
    assert ray.wait(refs, num_returns=3) == (refs[1:], refs[:1])
    with pytest.raises(ValueError, match="num_returns"):
        ray.wait(refs, num_returns=5)
    with pytest.raises(TypeError, match="list"):
        ray.wait(refs[0])


def test_wait_takes_a_whole_sweep(cluster):
    refs = [group.ready() for group in ray.placement_groups([{"bundles": [{"GPU": 1}]}] * 3000)]
    assert ray.wait(refs, num_returns=17, timeout=1)[0] == refs[:16]
    assert ray.get(refs[:16]) == [ref.group for ref in refs[:16]]
    ray.remove_placement_group(refs[0].group)
    with pytest.raises(ray.GroupRemoved):
        ray.get(refs)


def test_init_refuses_an_argument_that_ray_does_not_have_either(cluster):
    with pytest.raises(TypeError, match="adress"):
        ray.init(adress=cluster.address)


def test_no_modules_import_each_other():
    imports = {}
    for path in Path(ray.__file__).parent.glob("_[a-z]*.py"):
        lines = [line for line in ast.walk(ast.parse(path.read_text())) if isinstance(line, ast.ImportFrom)]
        names = {f"{line.module}.{name.name}" for line in lines for name in line.names}
        imports[path.stem] = {name.split(".")[1] for name in names if name.startswith("stook.")}
    assert "_lease" in imports["_group"]
    graphlib.TopologicalSorter(imports).prepare()
