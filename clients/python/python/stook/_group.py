"""A handle on a placement group."""

import json
import logging
from collections.abc import Coroutine, Generator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from stook import _answers, _lease, _session, _spec
from stook._answers import GroupStatus
from stook._lease import Lease
from stook._spec import Changes, Resources, Seconds
from stook._steps import Json, Steps, ask, run, run_async
from stook.exceptions import GroupRemoved, NotPlaced, PlacementTimeout

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_log = logging.getLogger("stook")


class GroupId(str):
    """A group's id, which is never reused."""

    def hex(self) -> str:
        """The id itself, for code written for Ray."""
        return str(self)


class PlacementGroup:
    """Bundles of resources that are placed together or not at all.

    It can be pickled. As a context manager, with or without `async`, it removes the group at the end.
    """

    is_empty = False
    """Ray has a handle that stands for no group."""

    def __init__(self, group: Json) -> None:
        self.id = GroupId(group["id"])
        self.name: str = group.get("name", "")
        self.namespace: str = group["namespace"]
        self.owner: str = group.get("owner", "")
        self.labels: dict[str, str] = group["spec"].get("labels", {})
        self._bundles: list[Json] = group["spec"].get("bundles", [])
        self._logged: tuple[str, str | None] | None = None

    @property
    def bundle_specs(self) -> list[dict[str, float]]:
        return _answers.bundle_specs(self._bundles)

    @property
    def bundle_count(self) -> int:
        return sum(bundle.get("count", 1) for bundle in self._bundles)

    def wait(self, timeout_seconds: Seconds | None = 30) -> bool:
        """Whether the group is placed in time. If not, the explanation is logged, once for each verdict."""
        seconds = _spec.time_limit("timeout_seconds", timeout_seconds)
        try:
            run(until_placed(self, seconds))
        except NotPlaced as error:
            if seconds > 0 and self._logged != (error.reason, error.verdict):
                self._logged = (error.reason, error.verdict)
                _log.warning("%s", error)
            return False
        return True

    def ready(self, timeout: Seconds | None = None) -> "Ready":
        """Await this, or pass it to `stook.get`, to get the group once it is placed.

        Either raises `PlacementTimeout` or `GroupRemoved`, with the explanation.
        """
        return Ready(self, _spec.time_limit("timeout", timeout))

    def status(self) -> GroupStatus:
        """The group's state, and where its bundles are."""
        return run(status(self))

    def explain(self) -> str:
        """Why the group waits, was removed, or was placed as it is."""
        return self.status().explanation

    def update(self, **changes: "Unpack[Changes]") -> None:
        """Changes the `count` of the last bundle, `max_runtime`, `labels` or `priority`. Nothing moves.

        `None` lifts the time limit, or removes a label. `wait` and `ready` then wait for the bundles that were added.
        """
        run(update_placement_group(self, **changes))

    def set_priority(self, priority: int) -> None:
        self.update(priority=priority)

    def lease(self, bundle: int | None = None, resources: Resources | None = None, node: str | None = None) -> Lease:
        """Takes a lease on one of the group's bundles, as `stook.lease` does."""
        return run(_lease.lease(resources, group=self, bundle=bundle, node=node))

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        run(remove_placement_group(self))

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *_: object) -> None:
        await run_async(remove_placement_group(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlacementGroup) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"PlacementGroup(id={self.id!r}, name={self.name!r}, bundle_count={self.bundle_count})"


class Ready(Coroutine[Any, Any, PlacementGroup]):
    """A coroutine that is made only when first run, so that one given to `stook.get` is not "never awaited"."""

    def __init__(self, group: PlacementGroup, seconds: float) -> None:
        self.group, self.seconds = group, seconds

    @cached_property
    def _coroutine(self) -> Coroutine[Any, Any, PlacementGroup]:
        return run_async(until_placed(self.group, self.seconds))

    def __await__(self) -> Generator[Any, None, PlacementGroup]:
        return run_async(until_placed(self.group, self.seconds)).__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()


def id_of(group: object) -> str:
    if not isinstance(group, PlacementGroup):
        raise TypeError(f"expected a PlacementGroup, not {type(group).__name__}")
    return group.id


def until_placed(group: PlacementGroup, seconds: float) -> Steps[PlacementGroup]:
    session = _session.current()
    if (yield from session.placed.confirm(group.id)):
        return group
    answer = yield from ask(session.connection.wait(group.id, seconds))
    state, explanation = _answers.state(answer), answer.get("explanation", "")
    if state == "CREATED" and _answers.verdict(answer) is None:
        return group
    error: NotPlaced
    if state == "REMOVED":
        error = GroupRemoved(f"group {group.name or group.id} is removed. {explanation}")
        error.reason = "GROUP_REMOVED"
    else:
        error = PlacementTimeout(f"group {group.name or group.id} is not placed yet. {explanation}")
        error.reason = "NOT_PLACED"
    error.explanation, error.verdict = explanation, _answers.verdict(answer)
    raise error


def status(group: PlacementGroup) -> Steps[GroupStatus]:
    """The group's state, its explanation, and where its bundles are."""
    return _answers.status((yield from ask(_session.current().connection.explain(id_of(group)))))


def update_placement_group(placement_group: PlacementGroup, **changes: "Unpack[Changes]") -> Steps[None]:
    """As `PlacementGroup.update`."""
    request = json.dumps(_spec.update(changes))
    spec = (yield from ask(_session.current().connection.update(id_of(placement_group), request)))["spec"]
    placement_group.labels, placement_group._bundles = spec.get("labels", {}), spec["bundles"]


def remove_placement_group(placement_group: PlacementGroup) -> Steps[None]:
    """Frees the group's room. Removing it again does nothing."""
    yield from ask(_session.current().connection.remove([id_of(placement_group)]))
