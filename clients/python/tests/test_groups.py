import getpass
import pickle
import re
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import pytest
import stook
from conftest import ROOT, STOOK, eventually

CPU = [{"CPU": 1}]
ALL_GPUS = [{"GPU": 4}] * 4


def test_the_table_has_rays_shape(cluster):
    stook.init(cluster.address)
    selectors = [{"rack": "r2"}, {"rack": "r2"}, {"zone": "!b", "rack": "in(r1,r3)"}]
    group = stook.placement_group([{"CPU": 1}, {"CPU": 1}, {"GPU": 0.5}], "SPREAD", "g", None, selectors)
    assert group.wait(timeout_seconds=30)
    assert (group.bundle_count, group.bundle_specs) == (3, [{"CPU": 1.0}, {"CPU": 1.0}, {"GPU": 0.5}])

    row = stook.placement_group_table(group)
    assert (row["placement_group_id"], row["name"], row["strategy"]) == (group.id.hex(), "g", "SPREAD")
    assert (row["state"], row["stats"]["scheduling_state"]) == ("CREATED", "FINISHED")
    assert row["bundles"] == dict(enumerate(group.bundle_specs))
    assert row["bundles_to_node_id"] == {0: "gpu-2", 1: "gpu-2", 2: "gpu-1"}
    assert stook.get_placement_group("g") == group == pickle.loads(pickle.dumps(group))

    stook.remove_placement_group(group)
    stook.remove_placement_group(group)
    row = stook.placement_group_table()[group.id]
    assert (row["state"], row["bundles_to_node_id"]) == ("REMOVED", {0: "", 1: "", 2: ""})
    for name in ("g", "unknown"):
        with pytest.raises(ValueError, match=name):
            stook.get_placement_group(name)


def test_every_field_of_the_api_is_an_argument():
    message = (ROOT / "proto/stook/v1/group.proto").read_text().split("message GroupSpec {")[1].split("\n}")[0]
    arguments = {"command", *stook.GroupSpec.__annotations__, *stook.JobRules.__annotations__}
    assert arguments - {"lifetime", "bundle_label_selector"} == set(re.findall(r"(\w+) = \d+;", message))


def test_groups_are_found_by_name_id_and_labels(cluster):
    stook.init(namespace="red")
    group = stook.placement_group(CPU, name="g", namespace="blue", labels={"sweep": "lr"})
    other = stook.placement_group(CPU, name="g")
    assert (group.owner, group.labels, other.labels) == (getpass.getuser(), {"sweep": "lr"}, {})
    assert [stook.get_placement_group(name) for name in ("blue/g", group.id, "g")] == [group, group, other]
    rows = stook.placement_group_table(selector={"sweep": "in(lr,wd)"}, mine=True)
    assert [(key, row["owner"], row["labels"]) for key, row in rows.items()] == [(group.id, group.owner, group.labels)]
    with pytest.raises(ValueError, match="looks like a group's id"):
        stook.placement_group(CPU, name=group.id)


def test_amounts_are_exact(cluster):
    group = stook.placement_group([{"cpu": 0.57, "memory": "2KiB"}, {"CPU": Decimal("1.5"), "GPU": Fraction(1, 3)}])
    assert group.bundle_specs == [{"CPU": 0.57, "memory": 2048}, {"CPU": 1.5, "GPU": 0.3333}]


def test_every_rule_reaches_the_server(cluster):
    rules = {"priority": -3, "preemptible": True, "within": "zone", "across": "rack", "namespace": "team"}
    times = {"timeout": 90, "max_runtime": timedelta(hours=1), "keep_alive": 7.5}
    group = stook.placement_group(
        CPU, "strict_spread", "g", prefer_within="row", on_node_loss="restart", **rules, **times
    )
    group.set_priority(4)
    spec = cluster.json("group", "get", "g", "--namespace", "team")["spec"]
    assert spec.items() >= (rules | {"priority": 4, "prefer_within": ["row"]}).items()
    assert spec["strategy"].endswith("STRICT_SPREAD") and spec["on_node_loss"].endswith("RESTART")
    assert [float(spec[key].removesuffix("s")) for key in times] == [90, 3600, 7.5]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"bundles": [*CPU * 3, {"CPU": -4}]}, ValueError, r"bundles\[3\].*-4"),
        ({"bundles": [{"CPU": float("nan")}]}, ValueError, "nan"),
        ({"bundles": [{"CPU": 0.00001}]}, ValueError, "0.0001"),
        ({"bundles": [{"GPU": 1.5}]}, ValueError, "whole"),
        ({"bundles": []}, ValueError, "at least one"),
        ({"bundles": CPU * 100_001}, ValueError, "100000"),
        ({"bundles": {"CPU": 1}}, TypeError, "must be a list"),
        ({"bundles": [None]}, TypeError, r"bundles\[0\]"),
        ({"bundles": [{"CPU": True}]}, TypeError, "not bool"),
        ({"strategy": "PAK"}, ValueError, "STRICT_PACK"),
        ({"lifetime": "forever"}, ValueError, "detached"),
        ({"bundle_label_selector": [{}, {}]}, ValueError, "2 label selectors for 1"),
        ({"priority": 2**40}, ValueError, "priority"),
        ({"timeout": -1}, ValueError, "timeout"),
        ({"max_runtime": 1e12}, ValueError, "max_runtime"),
        ({"priorty": 1}, TypeError, "priorty"),
    ],
)
def test_bad_input_is_refused_with_its_reason(cluster, arguments, error, message):
    with pytest.raises(error, match=message):
        stook.placement_group(**{"bundles": CPU} | arguments)
    assert stook.placement_group_table() == {}


def test_a_timeout_carries_the_explanation(cluster, caplog):
    holder = stook.placement_group(ALL_GPUS, name="holder")
    with stook.placement_group([{"GPU": 1}]) as waiting:
        with pytest.raises(TimeoutError, match="holder") as raised:
            stook.get(waiting.ready(), timeout=0.1)
        assert raised.value.verdict == "NOT_NOW" and "holder" in pickle.loads(pickle.dumps(raised.value)).explanation
        assert not waiting.wait(0.01) and not waiting.wait(0.01)
        assert ["holder" in record.message for record in caplog.records] == [True]
        assert "holder" in waiting.explain()

        stook.remove_placement_group(holder)
        assert stook.get([waiting.ready()], timeout=30) == [waiting]
    with pytest.raises(stook.GroupRemoved):
        stook.get(waiting.ready())


def test_a_plan_reserves_nothing(cluster):
    plan = stook.plan([{"GPU": 4}] * 2, within="zone", bundle_label_selector=[{"zone": "b"}] * 2)
    assert plan.fits and {(bundle.node, *bundle.gpus) for bundle in plan.bundles} == {
        (f"gpu-{n}", 0, 1, 2, 3) for n in (2, 3)
    }
    never = stook.plan([{"GPU": 8}])
    assert never.verdict == "NEVER" and never.reasons[0]["subject"] == "GPU"
    assert stook.placement_group_table() == {}


def test_a_batch_keeps_its_order_across_calls(cluster):
    groups = stook.placement_groups(({"bundles": [{"CPU": 0.01}], "name": f"g{n}"} for n in range(2100)), wait=60)
    assert [group.name for group in groups] == [f"g{n}" for n in range(2100)]
    assert list(cluster.states().values()) == ["CREATED"] * 2100
    stook.remove_placement_groups(groups)
    assert set(cluster.states().values()) == {"REMOVED"}


def test_a_batch_that_fails_leaves_nothing(cluster):
    with pytest.raises(ValueError, match=r"group 1: .*exists") as raised:
        stook.placement_groups([{"bundles": CPU, "name": "a", "lifetime": "detached"}] * 2)
    assert raised.value.reason == "NAME_TAKEN"
    with pytest.raises(stook.PlacementTimeout):
        stook.placement_groups([{"bundles": ALL_GPUS, "name": name} for name in "bc"], wait=0.1)
    assert cluster.states() == dict.fromkeys("abc", "REMOVED")


def test_each_resource_request_replaces_the_last(cluster):
    stook.request_resources(num_cpus=100, bundles=[{"GPU": 2}] * 2)
    constraints = cluster.json("status")["constraints"]
    assert [(entry["resources"], entry["count"]) for entry in constraints] == [({"GPU": "2"}, 2), ({"CPU": "1"}, 100)]
    stook.request_resources()
    assert not cluster.json("status").get("constraints")


def test_a_lease_shows_as_use_and_hears_of_its_revocation(cluster):
    group = stook.placement_group([{"GPU": 1}] * 2, bundle_label_selector=[{"rack": "r0"}] * 2)
    with group.lease(resources={"GPU": 0.5}) as first, group.lease(resources={"GPU": 0.5}) as second:
        assert (first.rank, second.rank, second.env["STOOK_MASTER_ADDR"]) == (0, 1, "10.0.0.1")
        assert first.env["CUDA_VISIBLE_DEVICES"] == str(first.gpus[0]) != second.env["CUDA_VISIBLE_DEVICES"]
        assert cluster.json("node", "get", "gpu-0")["lease_count"] == 2
        with pytest.raises(stook.StookError) as raised:
            group.lease(0, node="gpu-1")
        assert raised.value.reason == "WRONG_NODE"

        assert first.wait_revoked(0.05) is None
        stook.remove_placement_group(group)
        assert 0 < first.wait_revoked(30).seconds_left <= 30
    assert not cluster.json("node", "get", "gpu-0").get("lease_count")


def test_leases_are_listed_and_revoked(cluster):
    group = stook.placement_group([{"GPU": 1}], bundle_label_selector=[{"rack": "r0"}])
    with group.lease() as inside, stook.lease({"CPU": 2}) as outside:
        assert [lease.id for lease in stook.list_leases(mine=True)] == [inside.id, outside.id]
        (listed,) = stook.list_leases(group=group)
        assert (listed.group_id, listed.rank, listed.gpus, listed.revocation) == (group.id, 0, inside.gpus, None)
        assert listed.owner == group.owner
        assert stook.list_leases(node="gpu-1") == []
        assert (outside.env["CUDA_VISIBLE_DEVICES"], outside.env["STOOK_LEASE_ID"]) == ("", outside.id)

        assert stook.revoke_lease(outside.id).revocation.seconds_left == 30
        assert "asked for that" in outside.wait_revoked(30).message
        assert inside.revocation is None
    with pytest.raises(stook.StookError) as raised:
        stook.revoke_lease(outside)
    assert raised.value.reason == "NO_SUCH_LEASE"


def test_an_absent_server_is_a_connection_error(bare):
    with pytest.raises(ConnectionError, match=bare.address):
        stook.init()
    with pytest.raises(ValueError, match="HOST:PORT"):
        stook.init("ray://head:10001")
    assert not stook.is_initialized()


def test_tls_and_a_token(bare):
    assert bare.start(STOOK, "access", "init", "--access-dir", "access", "--host", "127.0.0.1").wait() == 0
    access = bare.folder / "access"
    bare.serve("--access-dir", "access")

    def is_denied():
        try:
            stook.init(ca_file=access / "ca.pem")
        except (stook.Unreachable, PermissionError) as error:
            return isinstance(error, PermissionError)
        pytest.fail("no token was needed")

    eventually(is_denied)
    stook.init(ca_file=access / "ca.pem", token_file=access / "admin.token")
    assert stook.plan(CPU).verdict == "NEVER"
    with pytest.raises(RuntimeError, match="already"):
        stook.init()


def test_a_first_wait_sees_what_happened_since_the_create(cluster):
    kept, gone, later = (stook.placement_group(CPU) for _ in range(3))
    cluster.json("group", "remove", gone.id)
    assert [group.wait(0) for group in (kept, gone, later)] == [True, False, True]

    alone = stook.placement_group(CPU)
    cluster.json("group", "remove", alone.id)
    assert not alone.wait(0)


def test_waits_for_new_groups_share_a_call_until_another_call_comes_between(cluster, monkeypatch):
    monkeypatch.setattr(stook._placed, "_FRESH_SECONDS", 600)
    groups = [stook.placement_group(CPU) for _ in range(10)]
    before = stook._steps.answer_count
    assert all(group.wait(0) for group in groups[:8])
    assert stook._steps.answer_count == before + 1

    stook.remove_placement_group(groups[8])
    assert [group.wait(0) for group in groups[8:]] == [False, True]
