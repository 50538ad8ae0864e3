import time
from datetime import timedelta

import pytest
import stook


def test_limits_change_one_by_one(cluster):
    limits = stook.set_namespace("a", quota={"GPU": 64, "CPU": 8}, guarantee={"GPU": 32}, weight=0.5, min_runtime=60)
    assert limits == stook.Namespace(
        "a", {"CPU": 8, "GPU": 64}, {"GPU": 32}, {"GPU": 16}, 0.5, timedelta(minutes=1), None
    )
    for bad, said in [
        ({"weight": 0}, "weight"),
        ({"weight": float("nan")}, "weight"),
        ({"quota": {"GPU": 1}}, "guarantee"),
    ]:
        with pytest.raises(ValueError, match=said):
            stook.set_namespace("a", **bad)
    with pytest.raises(TypeError, match="wieght is not one of"):
        stook.set_namespace("a", wieght=2)
    assert stook.list_namespaces() == [limits]
    changed = stook.set_namespace("a", quota={"CPU": None}, weight=None)
    assert (changed.quota, changed.weight, changed.guarantee) == ({"GPU": 64}, 1, {"GPU": 32})
    stook.delete_namespace("a")
    assert stook.list_namespaces() == []


def test_shares_and_usage_follow_the_groups(cluster):
    stook.set_namespace("a", guarantee={"GPU": 1})
    with stook.placement_group([{"GPU": 4}], namespace="a", labels={"project": "p"}):
        time.sleep(0.25)
        share = stook.shares()["a"]
    assert (share.held, share.borrowed, share.had) == ({"GPU": 4}, {"GPU": 3}, 1)
    (row,) = stook.usage(["namespace", "label:project"])
    assert (row["namespace"], row["label:project"], row["started"], row["used_seconds"]) == ("a", "p", 1, {"GPU": 0})
    assert row["reserved_seconds"]["GPU"] >= 1
    assert stook.usage(until=timedelta(hours=1)) == []
