"""Turns Python values into requests. It checks their types; the server checks their values."""

import math
import numbers
import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal, Protocol, TypedDict, runtime_checkable

from stook._steps import Json

Amount = float | str | Decimal
Resources = Mapping[str, Amount]
Selector = Mapping[str, str]
Seconds = float | timedelta

_DEFAULT_KEEP_ALIVE = "30s"
_STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
_RAY_NODE_LABEL = "ray.io/node-id"
_LOSS_POLICIES = ("REPAIR", "RESTART", "REMOVE")


class Rules(TypedDict, total=False):
    """A group's rules beyond Ray's."""

    namespace: str | None
    labels: Mapping[str, str] | None
    min_bundles: int | None
    priority: int
    preemptible: bool
    within: str | None
    prefer_within: str | Sequence[str] | None
    across: str | None
    on_node_loss: str | None
    timeout: Seconds | None
    max_runtime: Seconds | None
    keep_alive: Seconds | None


@runtime_checkable
class Identified(Protocol):
    """A group or a job, whose own modules build on this one."""

    @property
    def id(self) -> str: ...


class JobRules(Rules, total=False):
    workdir: str | os.PathLike[str] | None
    env: Mapping[str, str] | None
    retries: int
    array: str | Iterable[int] | None
    after: Identified | str | Sequence[Identified | str] | None
    warn_signal: tuple[str | signal.Signals, Seconds] | None
    in_group: Identified | str | None
    in_bundles: int | str | Iterable[int] | None


class _Bundles(TypedDict):
    bundles: Sequence[Resources]


class GroupSpec(_Bundles, Rules, total=False):
    """The arguments of one `placement_group` call, for a batch."""

    strategy: str | None
    name: str | None
    lifetime: Literal["detached"] | None
    bundle_label_selector: Sequence[Selector] | None


class Changes(TypedDict, total=False):
    """What an update may change."""

    count: int
    max_runtime: Seconds | None
    labels: Mapping[str, str | None]
    priority: int


def update(changes: Mapping[str, Any]) -> Json:
    request: Json = {}
    for key, value in changes.items():
        if key not in Changes.__annotations__:
            raise TypeError(f"an update has no {key!r}; it takes {', '.join(sorted(Changes.__annotations__))}")
        if key == "max_runtime" and value is None:
            request["clear_max_runtime"] = True
        elif key == "labels" and isinstance(value, Mapping):
            request["remove_labels"] = [text("a label", label) for label, new in value.items() if new is None]
            request[key] = by_label(key, {label: new for label, new in value.items() if new is not None})
        else:
            request[key] = _rule(key, value)
    return request


def group(arguments: Mapping[str, Any], namespace: str) -> Json:
    if not isinstance(arguments, Mapping):
        raise _wrong_type("a group", "a dict of placement_group's arguments", arguments)
    spec = {"namespace": namespace} | _rules("a group", arguments, set(GroupSpec.__annotations__))
    spec["bundles"] = bundles(arguments.get("bundles"), arguments.get("bundle_label_selector"))
    if not is_detached(arguments):
        spec.setdefault("keep_alive", _DEFAULT_KEEP_ALIVE)
    return spec


def job(command: object, arguments: Mapping[str, Any], namespace: str) -> Json:
    known = (set(GroupSpec.__annotations__) | set(JobRules.__annotations__)) - {"lifetime"}
    spec: Json = {"namespace": namespace, "workdir": os.getcwd()} | _rules("a job", arguments, known)
    spec["command"] = [_path(f"command[{index}]", word) for index, word in enumerate(_list("command", command))]
    if not spec["command"]:
        raise ValueError("command must have at least the program")
    spec["env"] = {name: os.environ[name] for name in ["PATH"] if name in os.environ} | spec.get("env", {})
    amounts = arguments.get("bundles")
    if amounts is None:
        amounts = [] if "in_group" in spec else [{"CPU": 1}]
    spec["bundles"] = bundles(amounts, arguments.get("bundle_label_selector"))
    return spec


def _rules(what: str, arguments: Mapping[str, Any], known: set[str]) -> Json:
    if unknown := [key for key in arguments if key not in known]:
        raise TypeError(f"{what} has no {unknown[0]!r}; it takes {', '.join(sorted(known))}")
    others = ("bundles", "bundle_label_selector", "lifetime")
    return {key: _rule(key, value) for key, value in arguments.items() if value is not None and key not in others}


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
            return duration(key, value)
        case "priority":
            return integer(key, value, lowest=-(2**31))
        case "min_bundles" | "count":
            return integer(key, value)
        case "preemptible":
            if not isinstance(value, bool):
                raise _wrong_type(key, "a bool", value)
            return value
        case "labels":
            return by_label(key, value)
        case "prefer_within":
            return [text(key, label) for label in ([value] if isinstance(value, str) else _list(key, value))]
        case "workdir":
            return os.path.abspath(_path(key, value))
        case "env":
            if not isinstance(value, Mapping):
                raise _wrong_type(key, "a dict such as {'SEED': '1'}", value)
            return {text("a name in env", name): _path(f"env[{name!r}]", word) for name, word in value.items()}
        case "retries":
            return integer(key, value)
        case "array" | "in_bundles":
            return _indexes(key, [value] if key == "in_bundles" and isinstance(value, numbers.Integral) else value)
        case "after":
            return [_reference(key, job) for job in (value if isinstance(value, (list, tuple)) else [value])]
        case "in_group":
            return _reference(key, value)
        case "warn_signal":
            if not isinstance(value, tuple) or len(value) != 2:
                raise _wrong_type(key, "a signal and a time, such as ('USR1', 60)", value)
            name = value[0].name if isinstance(value[0], signal.Signals) else text("warn_signal[0]", value[0])
            return {"signal": name.upper().removeprefix("SIG"), "before": duration("warn_signal[1]", value[1])}
        case _:
            return text(key, value)


def _path(place: str, value: object) -> str:
    return text(place, os.fspath(value) if isinstance(value, os.PathLike) else value)


def _reference(place: str, value: object) -> str:
    return text(place, value.id if isinstance(value, Identified) else value)


def _indexes(place: str, value: object) -> str:
    if isinstance(value, range) and value and value.step > 0:
        return f"{integer(place, value[0])}-{integer(place, value[-1])}:{value.step}"
    if not isinstance(value, Iterable):
        raise _wrong_type(place, "a range, a list of ints, or text such as '1-200%32'", value)
    # To the server an empty text would be no array at all.
    if not (indexes := value if isinstance(value, str) else ",".join(str(integer(place, index)) for index in value)):
        raise ValueError(f"{place} has no index")
    return indexes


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
        entry | {"selector": _node_selector(f"bundle_label_selector[{index}]", selectors[index])}
        for index, entry in enumerate(converted)
    ]


def _node_selector(place: str, rules: object) -> dict[str, str]:
    """A node's id is its name."""
    return {"stook/node" if label == _RAY_NODE_LABEL else label: rule for label, rule in by_label(place, rules).items()}


def topology(strategies: object) -> tuple[str | None, str | None]:
    """Ray's `topology_strategy` as a strategy, and the label to stay `within`."""
    labels = by_label("topology_strategy", strategies)
    strategy = labels.pop(_RAY_NODE_LABEL, None)
    if list(labels.values()) not in ([], ["STRICT_PACK"]):
        raise ValueError(f"beside {_RAY_NODE_LABEL}, topology_strategy takes one label, with STRICT_PACK")
    return strategy, next(iter(labels), None)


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


def duration(place: str, value: object) -> str:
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
