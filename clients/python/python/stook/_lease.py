"""Real use of a bundle, or of a node's unreserved room."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from stook import _answers, _session, _spec
from stook._native import LeaseHandle
from stook._spec import Identified, Resources, Seconds
from stook._steps import Json, Steps, ask, run, run_async

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True)
class Revocation:
    message: str
    seconds_left: float
    """The work must have ended in this time."""


@dataclass(frozen=True)
class LeaseStatus:
    """Anybody's lease at one moment."""

    id: str
    owner: str
    """Empty if unknown."""
    namespace: str
    node: str
    resources: dict[str, float]
    gpus: list[int]
    group_id: str | None
    rank: int | None
    started_at: datetime | None
    revocation: Revocation | None


def _rank(lease: Json) -> int | None:
    return int(lease["bundle"].get("index", 0)) if "bundle" in lease else None


def _status(lease: Json) -> LeaseStatus:
    revoked = lease.get("revocation")
    return LeaseStatus(
        id=lease["id"],
        owner=lease.get("owner", ""),
        namespace=lease["namespace"],
        node=lease["node"],
        resources=_answers.amounts(lease["resources"]),
        gpus=lease.get("gpus", []),
        group_id=lease.get("bundle", {}).get("group_id"),
        rank=_rank(lease),
        started_at=_answers.time(lease["started_at"]) if "started_at" in lease else None,
        revocation=Revocation(revoked["message"], float(revoked["grace"].removesuffix("s"))) if revoked else None,
    )


class Lease:
    """Renewed in the background until it is released or this process ends.

    As a context manager, with or without `async`, it is released at the end.
    """

    def __init__(self, granted: Json, handle: LeaseHandle, session: _session.Session) -> None:
        self._handle, self._session = handle, session
        self.id: str = granted["id"]
        self.node: str = granted["node"]
        self.resources = _answers.amounts(granted["resources"])
        self.gpus: list[int] = granted.get("gpus", [])
        self.rank = _rank(granted)

    @cached_property
    def env(self) -> dict[str, str]:
        """The variables that `stook exec` would set. For a lease with GPUs, the first reading asks their driver."""
        return self._handle.environment()

    @property
    def revocation(self) -> Revocation | None:
        """Set once the room is taken back, or the lease has ended. Reading it asks no server."""
        revocation = self._handle.revocation()
        return Revocation(*revocation) if revocation else None

    def wait_revoked(self, timeout: Seconds | None = None) -> Revocation | None:
        """Blocks until `revocation` is set or the time is up, and returns it."""
        return run(wait_revoked(self, timeout))

    def release(self) -> None:
        """Gives the room back. Releasing again does nothing."""
        run(release(self))

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *_: object) -> None:
        await run_async(release(self))

    def __repr__(self) -> str:
        return f"Lease(id={self.id!r}, node={self.node!r}, resources={self.resources}, gpus={self.gpus})"


def lease(
    resources: Resources | None = None,
    *,
    group: Identified | None = None,
    bundle: int | None = None,
    node: str | None = None,
) -> Steps[Lease]:
    """Records real use: of a group's bundle, or without a group of the node's unreserved room.

    `resources` defaults to the whole bundle, `bundle` to a free one on the node, and `node` to STOOK_NODE or the host
    name.
    """
    session = _session.current()
    request = {
        "node": _spec.text("node", node or _session.own_node()),
        "resources": {} if resources is None else _spec.resources("resources", resources),
        "bundle": None if bundle is None else _spec.integer("bundle", bundle),
        "group": None if group is None else {"id": group.id},
        "namespace": session.namespace if group is None else "",
    }
    call, handle = session.connection.lease(json.dumps(request))
    granted = yield from ask(call)
    session.leases.add(handle)
    return Lease(granted, handle, session)


def wait_revoked(lease: Lease, timeout: Seconds | None = None) -> Steps[Revocation | None]:
    """Waits until the lease's `revocation` is set or the time is up, and returns it."""
    yield from ask(lease._handle.wait(_spec.time_limit("timeout", timeout)))
    return lease.revocation


def release(lease: Lease) -> Steps[None]:
    """Gives the lease's room back."""
    lease._session.leases.discard(lease._handle)
    yield from ask(lease._handle.release())


def list_leases(
    *,
    namespace: str | None = None,
    node: str | None = None,
    group: Identified | None = None,
    mine: bool = False,
) -> Steps[list[LeaseStatus]]:
    """The leases that match, oldest first. By default, all that the caller may see."""
    request = {
        "namespace": "" if namespace is None else _spec.text("namespace", namespace),
        "node": "" if node is None else _spec.text("node", node),
        "group": None if group is None else {"id": group.id},
        "mine": bool(mine),
    }
    leases = yield from ask(_session.current().connection.list_leases(json.dumps(request)))
    return [_status(lease) for lease in leases]


def revoke_lease(lease: Lease | LeaseStatus | str) -> Steps[LeaseStatus]:
    """Tells the holder of a lease, or of the one with this id, to stop. Only its owner and admins may."""
    lease_id = lease.id if isinstance(lease, Lease | LeaseStatus) else _spec.text("the lease", lease)
    return _status((yield from ask(_session.current().connection.revoke_lease(lease_id))))
