"""The functions of `stook` as coroutines for asyncio. They share its connection, groups and leases."""

from stook import _cluster, _group, _job, _lease, _operations, _session, _shares
from stook._steps import awaitable as _awaitable
from stook._steps import then as _then

init = _awaitable(_session.init)
placement_group = _awaitable(_operations.placement_group)
placement_groups = _awaitable(_operations.placement_groups)
update_placement_group = _awaitable(_group.update_placement_group)
remove_placement_group = _awaitable(_group.remove_placement_group)
remove_placement_groups = _awaitable(_operations.remove_placement_groups)
get_placement_group = _awaitable(_operations.get_placement_group)
get_current_placement_group = _awaitable(_operations.get_current_placement_group)
placement_group_table = _awaitable(_operations.placement_group_table)
status = _awaitable(_group.status)
plan = _awaitable(_operations.plan)
request_resources = _awaitable(_operations.request_resources)
nodes = _awaitable(_cluster.nodes)
cluster_resources = _awaitable(_cluster.cluster_resources)
available_resources = _awaitable(_cluster.available_resources)
available_resources_per_node = _awaitable(_cluster.available_resources_per_node)
run = _awaitable(_then(_job.submit, _job.AsyncJob))
get_job = _awaitable(_then(_job.find, _job.AsyncJob))
set_namespace = _awaitable(_shares.set_namespace)
list_namespaces = _awaitable(_shares.list_namespaces)
delete_namespace = _awaitable(_shares.delete_namespace)
shares = _awaitable(_shares.shares)
usage = _awaitable(_shares.usage)
lease = _awaitable(_lease.lease)
list_leases = _awaitable(_lease.list_leases)
revoke_lease = _awaitable(_lease.revoke_lease)
wait_revoked = _awaitable(_lease.wait_revoked)
release = _awaitable(_lease.release)
