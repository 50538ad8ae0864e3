"""The names of `ray.util.placement_group`."""

from stook import _group, _operations
from stook._group import PlacementGroup
from stook._steps import blocking as _blocking

placement_group = _blocking(_operations.placement_group)
remove_placement_group = _blocking(_group.remove_placement_group)
get_placement_group = _blocking(_operations.get_placement_group)
get_current_placement_group = _blocking(_operations.get_current_placement_group)
placement_group_table = _blocking(_operations.placement_group_table)

__all__ = [
    "PlacementGroup",
    "get_current_placement_group",
    "get_placement_group",
    "placement_group",
    "placement_group_table",
    "remove_placement_group",
]
