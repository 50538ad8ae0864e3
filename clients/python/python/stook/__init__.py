"""Client of stook, a placement-group scheduler for GPU clusters.

    with stook.placement_group([{"GPU": 1, "CPU": 8}] * 16, "PACK") as group:
        stook.get(group.ready(), timeout=60)
        print(group.status().bundles)

`stook.aio` has the same functions as coroutines.
"""

from stook import _cluster, _job, _lease, _operations, _session, _shares, aio, exceptions, util
from stook._answers import ArrayProgress, GroupStatus, JobStatus, Placement, Plan, Rank
from stook._cluster import get_gpu_ids, get_runtime_context
from stook._get import cancel, get, wait
from stook._group import PlacementGroup
from stook._job import AsyncJob, Job
from stook._lease import Lease, LeaseStatus, Revocation
from stook._logs import Line
from stook._private.state import available_resources_per_node, total_resources_per_node
from stook._session import is_initialized, shutdown
from stook._shares import Namespace, Share
from stook._spec import GroupSpec, JobRules, Rules
from stook._steps import blocking as _blocking
from stook._steps import then as _then
from stook.exceptions import (
    AccessDenied,
    GroupRemoved,
    InvalidRequest,
    JobFailed,
    JobTimeout,
    NameTaken,
    NotFound,
    NotPlaced,
    PlacementTimeout,
    StookError,
    Unreachable,
)
from stook.util import (
    get_current_placement_group,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

init = _blocking(_session.init)
placement_groups = _blocking(_operations.placement_groups)
remove_placement_groups = _blocking(_operations.remove_placement_groups)
plan = _blocking(_operations.plan)
request_resources = _blocking(_operations.request_resources)
nodes = _blocking(_cluster.nodes)
cluster_resources = _blocking(_cluster.cluster_resources)
available_resources = _blocking(_cluster.available_resources)
run = _blocking(_then(_job.submit, Job))
get_job = _blocking(_then(_job.find, Job))
set_namespace = _blocking(_shares.set_namespace)
list_namespaces = _blocking(_shares.list_namespaces)
delete_namespace = _blocking(_shares.delete_namespace)
shares = _blocking(_shares.shares)
usage = _blocking(_shares.usage)
lease = _blocking(_lease.lease)
list_leases = _blocking(_lease.list_leases)
revoke_lease = _blocking(_lease.revoke_lease)

__all__ = [
    "AccessDenied",
    "ArrayProgress",
    "AsyncJob",
    "GroupRemoved",
    "GroupSpec",
    "GroupStatus",
    "InvalidRequest",
    "Job",
    "JobFailed",
    "JobRules",
    "JobStatus",
    "JobTimeout",
    "Lease",
    "LeaseStatus",
    "Line",
    "NameTaken",
    "Namespace",
    "NotFound",
    "NotPlaced",
    "Placement",
    "PlacementGroup",
    "PlacementTimeout",
    "Plan",
    "Rank",
    "Revocation",
    "Rules",
    "Share",
    "StookError",
    "Unreachable",
    "aio",
    "available_resources",
    "available_resources_per_node",
    "cancel",
    "cluster_resources",
    "delete_namespace",
    "exceptions",
    "get",
    "get_current_placement_group",
    "get_gpu_ids",
    "get_job",
    "get_placement_group",
    "get_runtime_context",
    "init",
    "is_initialized",
    "lease",
    "list_leases",
    "list_namespaces",
    "nodes",
    "placement_group",
    "placement_group_table",
    "placement_groups",
    "plan",
    "remove_placement_group",
    "remove_placement_groups",
    "request_resources",
    "revoke_lease",
    "run",
    "set_namespace",
    "shares",
    "shutdown",
    "total_resources_per_node",
    "usage",
    "util",
    "wait",
]
