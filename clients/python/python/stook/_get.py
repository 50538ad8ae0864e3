"""`ray.get`, `ray.wait` and `ray.cancel`, for the one kind of thing that stook makes to wait for."""

import time
from typing import overload

from stook import _session, _spec
from stook._group import PlacementGroup, Ready, until_placed
from stook._spec import Seconds
from stook._steps import ask, run


@overload
def get(ready: Ready, *, timeout: Seconds | None = None) -> PlacementGroup: ...
@overload
def get(ready: list[Ready], *, timeout: Seconds | None = None) -> list[PlacementGroup]: ...
def get(ready: Ready | list[Ready], *, timeout: Seconds | None = None) -> PlacementGroup | list[PlacementGroup]:
    """Blocks on one `group.ready()` or a list of them. Raises `PlacementTimeout` or `GroupRemoved`."""
    start, limit = time.monotonic(), _spec.time_limit("timeout", timeout)

    def placed(item: object) -> PlacementGroup:
        item = _checked("get", item)
        return run(until_placed(item.group, start + min(limit, item.seconds) - time.monotonic()))

    return [placed(item) for item in ready] if isinstance(ready, list) else placed(ready)


def wait(
    ray_waitables: list[Ready], *, num_returns: int = 1, timeout: Seconds | None = None, fetch_local: bool = True
) -> tuple[list[Ready], list[Ready]]:
    """Blocks until `num_returns` of the groups are placed or removed, or the time is up. Returns those, and the rest."""
    if not isinstance(ray_waitables, list):
        raise TypeError(f"stook.wait takes a list, not {type(ray_waitables).__name__}")
    ids = [_checked("wait", item).group.id for item in ray_waitables]
    if not ids:
        return [], []
    if not 1 <= _spec.integer("num_returns", num_returns) <= len(ids):
        raise ValueError(f"num_returns must be from 1 to {len(ids)}, not {num_returns}")
    call = _session.current().connection.wait_some(list(ids), num_returns, _spec.time_limit("timeout", timeout))
    done = set(run(ask(call)))
    places = list(enumerate(ray_waitables))
    return [item for place, item in places if place in done], [item for place, item in places if place not in done]


def cancel(ready: Ready, *, force: bool = False, recursive: bool = True) -> None:
    """Does nothing, as nothing runs on behalf of a `group.ready()` that is not waited for. The group stays."""
    _checked("cancel", ready)


def _checked(function: str, item: object) -> Ready:
    if not isinstance(item, Ready):
        raise TypeError(f"stook.{function} takes what group.ready() returns, not {type(item).__name__}")
    return item
