"""The names that Ray keeps in `ray.util`, so that `import stook as ray` finds them."""

from stook import _cluster
from stook._steps import blocking as _blocking

# As in Ray, the function hides the module of its name, from which one can still import.
from stook.util.placement_group import (
    get_current_placement_group,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

get_node_ip_address = _blocking(_cluster.get_node_ip_address)

__all__ = [
    "get_current_placement_group",
    "get_node_ip_address",
    "get_placement_group",
    "placement_group",
    "placement_group_table",
    "remove_placement_group",
]
