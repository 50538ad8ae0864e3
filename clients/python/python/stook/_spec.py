"""Turns Python values into requests. It checks their types; the server checks their values."""

import math
import numbers
from collections.abc import Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal, TypedDict

from stook._steps import Json

Amount = float | str | Decimal
Resources = Mapping[str, Amount]
Selector = Mapping[str, str]
Seconds = float | timedelta

_DEFAULT_KEEP_ALIVE = "30s"
_STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
_LOSS_POLICIES = ("REPAIR", "RESTART", "REMOVE")


class Rules(TypedDict, total=False):
    """A group's rules beyond Ray's."""

    namespace: str | None
    labels: Mapping[str, str] | None
    priority: int
    preemptible: bool
    within: str | None
    prefer_within: str | Sequence[str] | None
    across: str | None
    on_node_loss: str | None
    timeout: Seconds | None
    max_runtime: Seconds | None
    keep_alive: Seconds | None


class _Bundles(TypedDict):
    bundles: Sequence[Resources]


class GroupSpec(_Bundles, Rules, total=False):
    """The arguments of one `placement_group` call, for a batch."""

    strategy: str | None
    name: str | None
    lifetime: Literal["detached"] | None
    bundle_label_selector: Sequence[Selector] | None


def group(arguments: Mapping[str, Any], namespace: str) -> Json:
    if not isinstance(arguments, Mapping):
        raise _wrong_type("a group", "a dict of placement_group's arguments", arguments)
    spec: Json = {"namespace": namespace}
    for key, value in arguments.items():
        if key not in GroupSpec.__annotations__:
            raise TypeError(f"a group has no {key!r}; it takes {', '.join(sorted(GroupSpec.__annotations__))}")
        if value is not None and key not in ("bundles", "bundle_label_selector", "lifetime"):
            spec[key] = _rule(key, value)
    spec["bundles"] = bundles(arguments.get("bundles"), arguments.get("bundle_label_selector"))
    if not is_detached(arguments):
        spec.setdefault("keep_alive", _DEFAULT_KEEP_ALIVE)
    return spec


def is_detached(arguments: Mapping[str, Any]) -> bool:
    if (lifetime := arguments.get("lifetime")) not in (None, "detached"):
        raise ValueError(f"lifetime must be None or 'detached', not {lifetime!r}")
    return lifetime is not None


def _rule(key: str, value: Any) -> Any:
    match key:
        case "strategy":
            return "STRATEGY_" + _keyword(key, value, _STRATEGIES)
        case "on_node_loss":
            return "LOSS_POLICY_" + _keyword(key, value, _LOSS_POLICIES)
        case "timeout" | "max_runtime" | "keep_alive":
            return _duration(key, value)
        case "priority":
            return integer(key, value, lowest=-(2**31))
        case "preemptible":
            if not isinstance(value, bool):
                raise _wrong_type(key, "a bool", value)
            return value
        case "labels":
            return by_label(key, value)
        case "prefer_within":
            return [text(key, label) for label in ([value] if isinstance(value, str) else _list(key, value))]
        case _:
            return text(key, value)


def bundles(amounts: object, selectors: object) -> list[Json]:
    converted: list[Json] = []
    previous = None
    for index, bundle in enumerate(_list("bundles", amounts)):
        if index == 0 or bundle is not previous:
            previous, entry = bundle, {"resources": resources(f"bundles[{index}]", bundle)}
        converted.append(entry)
    if selectors is None or not (selectors := _list("bundle_label_selector", selectors)):
        return converted
    if len(selectors) != len(converted):
        raise ValueError(f"there are {len(selectors)} label selectors for {len(converted)} bundles; give one for each")
    return [
        entry | {"selector": by_label(f"bundle_label_selector[{index}]", selectors[index])}
        for index, entry in enumerate(converted)
    ]


def resources(place: str, amounts: object) -> dict[str, str]:
    if not isinstance(amounts, Mapping):
        raise _wrong_type(place, "a dict such as {'CPU': 1}", amounts)
    return {text(f"a resource name in {place}", name): _amount(place, name, amount) for name, amount in amounts.items()}


def _amount(place: str, name: str, amount: object) -> str:
    """Amounts travel as decimal text, so 0.57 stays 0.57."""
    if isinstance(amount, bool) or not isinstance(amount, (int, float, str, Decimal, numbers.Real)):
        raise _wrong_type(f"{place}[{name!r}]", "a number, or text such as '16GiB'", amount)
    if isinstance(amount, numbers.Rational) and amount.denominator != 1:
        return str(float(amount))
    return str(amount)


def by_label(place: str, rules: object) -> dict[str, str]:
    """Labels, or the rules of a selector."""
    if not isinstance(rules, Mapping):
        raise _wrong_type(place, "a dict such as {'zone': 'a'}", rules)
    return {text(f"a label in {place}", label): text(f"{place}[{label!r}]", rule) for label, rule in rules.items()}


def seconds(place: str, value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, (int, float, numbers.Real)):
        raise _wrong_type(place, "seconds or a timedelta", value)
    if not float(value) >= 0:
        raise ValueError(f"{place} must be 0 seconds or more, not {value}")
    return float(value)


def time_limit(place: str, value: object) -> float:
    """None is no limit."""
    return math.inf if value is None else seconds(place, value)


def _duration(place: str, value: object) -> str:
    if (amount := seconds(place, value)) >= 2**63:
        raise ValueError(f"{place} is too long: {amount} seconds; pass None for no limit")
    return f"{amount:.6f}s"


def integer(place: str, value: object, lowest: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise _wrong_type(place, "an int", value)
    if not lowest <= int(value) < 2**31:
        raise ValueError(f"{place} must be from {lowest} to {2**31 - 1}, not {value}")
    return int(value)


def text(place: str, value: object) -> str:
    if not isinstance(value, str):
        raise _wrong_type(place, "a str", value)
    return value


def _keyword(place: str, value: object, known: Sequence[str]) -> str:
    if (word := text(place, value).upper()) not in known:
        raise ValueError(f"{place} must be one of {', '.join(known)}, not {value!r}")
    return word


def _list(place: str, value: object) -> Sequence[object]:
    if isinstance(value, (str, bytes)) or not isinstance(value, (list, Sequence)):
        raise _wrong_type(place, "a list", value)
    return value


def _wrong_type(place: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{place} must be {expected}, not {type(value).__name__}")
