"""The names of `ray._private.state`."""

from types import SimpleNamespace

from stook import _cluster, _operations
from stook._steps import blocking as _blocking

available_resources_per_node = _blocking(_cluster.available_resources_per_node)
total_resources_per_node = _blocking(_cluster.total_resources_per_node)
state = SimpleNamespace(placement_group_table=_blocking(_operations.placement_group_table))
