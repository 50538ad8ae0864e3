import asyncio
from datetime import datetime, timedelta, timezone

import pytest
import stook
import stook.aio

NODE = [{"GPU": 4}]


def size(group):
    return sum(bundle.node is not None for bundle in group.status().bundles)


def test_an_elastic_group_gives_room_back(cluster):
    elastic = stook.placement_group(NODE * 6, min_bundles=1)
    assert elastic.wait(0) and size(elastic) == 4
    assert stook.placement_group(NODE * 3).wait(0) and size(elastic) == 1
    with pytest.raises(ValueError, match="min_bundles"):
        stook.placement_group(NODE, min_bundles=2)


def test_an_update_can_be_waited_for_and_says_when(cluster):
    other = stook.placement_group(NODE * 2, max_runtime=timedelta(hours=1))
    group = stook.placement_group(NODE, labels={"a": "1", "b": "2"}, max_runtime=60)
    group.update(count=3, labels={"a": None, "c": "3"}, max_runtime=None)
    assert (group.bundle_count, group.labels, group.wait(0)) == (3, {"b": "2", "c": "3"}, False)
    status = group.status()
    assert (status.state, status.ends_at, status.expected_start) == ("CREATED", None, other.status().ends_at)
    assert status.expected_start > datetime.now(timezone.utc) + timedelta(minutes=50)

    asyncio.run(stook.aio.update_placement_group(other, count=1))
    assert group.wait() and size(group) == 3
    with pytest.raises(TypeError, match="strategy"):
        group.update(strategy="SPREAD")
