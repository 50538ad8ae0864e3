"""The limits of namespaces, how they stand, and what they have had."""

from __future__ import annotations

import json
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any, TypedDict

from stook import _session, _spec
from stook._answers import amounts
from stook._spec import Amount, Seconds, Selector
from stook._steps import Json, Steps, ask

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Limits(TypedDict, total=False):
    """None clears a limit, or one resource of it."""

    quota: Mapping[str, Amount | None] | None
    guarantee: Mapping[str, Amount | None] | None
    weight: float | None
    min_runtime: Seconds | None
    max_priority: int | None


@dataclass(frozen=True)
class Namespace:
    """A namespace's limits."""

    name: str
    quota: dict[str, float]
    guarantee: dict[str, float]
    guaranteed: dict[str, float]
    """The guarantee in force, which is less while the guarantees add up to more than the cluster."""
    weight: float
    min_runtime: timedelta
    max_priority: int | None


@dataclass(frozen=True)
class Share:
    """How a namespace stands."""

    namespace: str
    weight: float
    share: float
    """Its part of the weights of the namespaces that compete, from 0 to 1."""
    had: float
    """Its part of their recent use."""
    guaranteed: dict[str, float]
    held: dict[str, float]
    borrowed: dict[str, float]
    waiting: dict[str, float]
    waiting_groups: int


def set_namespace(name: str, **limits: Unpack[Limits]) -> Steps[Namespace]:
    """Changes the limits that are given, and leaves the others. For admins."""
    if unknown := limits.keys() - Limits.__annotations__.keys():
        raise TypeError(f"{min(unknown)} is not one of {', '.join(Limits.__annotations__)}")
    request = {key: _limit(key, value) for key, value in limits.items() if value is not None}
    request |= {"name": _spec.text("the name", name), "clear": [key for key in limits if key not in request]}
    return _namespace(
        (yield from ask(_session.current().connection.update_namespace(json.dumps(request))))["namespace"]
    )


def _limit(key: str, value: Any) -> Any:
    match key:
        case "weight":
            if isinstance(value, bool) or not isinstance(value, numbers.Real):
                raise TypeError(f"weight must be a number, not {type(value).__name__}")
            return str(float(value))
        case "min_runtime":
            return _spec.duration(key, value)
        case "max_priority":
            return _spec.integer(key, value, lowest=-(2**31))
        case _ if isinstance(value, Mapping):
            return _spec.resources(key, {name: "none" if amount is None else amount for name, amount in value.items()})
        case _:
            return _spec.resources(key, value)


def _namespace(limits: Json) -> Namespace:
    return Namespace(
        name=limits["name"],
        quota=amounts(limits.get("quota", {})),
        guarantee=amounts(limits.get("guarantee", {})),
        guaranteed=amounts(limits.get("guaranteed", {})),
        weight=limits["weight"],
        min_runtime=timedelta(seconds=float(limits.get("min_runtime", "0s").removesuffix("s"))),
        max_priority=limits.get("max_priority"),
    )


def list_namespaces() -> Steps[list[Namespace]]:
    """Those that have limits, by name."""
    return [_namespace(limits) for limits in (yield from ask(_session.current().connection.list_namespaces()))]


def delete_namespace(name: str) -> Steps[None]:
    """Drops the namespace's limits. Its groups stay."""
    yield from ask(_session.current().connection.delete_namespace(_spec.text("the name", name)))


def shares() -> Steps[dict[str, Share]]:
    """By name, the namespaces that have limits, hold room, wait, or have had a part of the cluster lately."""
    return {
        share["namespace"]: Share(
            namespace=share["namespace"],
            weight=share["weight"],
            share=share.get("share", 0.0),
            had=share.get("had", 0.0),
            waiting_groups=share.get("waiting_groups", 0),
            **{kind: amounts(share.get(kind, {})) for kind in ("guaranteed", "held", "borrowed", "waiting")},
        )
        for share in (yield from ask(_session.current().connection.shares())).get("namespaces", [])
    }


def usage(
    by: str | Sequence[str] = "namespace",
    *,
    since: datetime | timedelta = timedelta(days=30),
    until: datetime | timedelta = timedelta(0),
    namespace: str = "",
    owner: str = "",
    selector: Selector | None = None,
) -> Steps[list[dict[str, Any]]]:
    """The rows of `stook usage`, with the keys of `by`. A timedelta counts back from now."""
    columns = [_spec.text("by", column) for column in (by.split(",") if isinstance(by, str) else by)]
    request = {
        "by": columns,
        "since": _moment("since", since),
        "namespace": _spec.text("namespace", namespace),
        "owner": _spec.text("owner", owner),
        "selector": _spec.by_label("selector", {} if selector is None else selector),
    }
    if until != timedelta(0):
        request["until"] = _moment("until", until)
    return [
        dict(zip(columns, row.get("keys", []), strict=True))
        | {kind: amounts(row.get(kind, {})) for kind in ("reserved_seconds", "used_seconds")}
        | {kind: row.get(kind, 0) for kind in ("started", "evicted", "succeeded", "failed")}
        for row in (yield from ask(_session.current().connection.usage(json.dumps(request)))).get("rows", [])
    ]


def _moment(place: str, value: object) -> str:
    if isinstance(value, timedelta):
        value = datetime.now(timezone.utc) - value
    if not isinstance(value, datetime):
        raise TypeError(f"{place} must be a datetime or a timedelta, not {type(value).__name__}")
    return value.astimezone(timezone.utc).isoformat()
