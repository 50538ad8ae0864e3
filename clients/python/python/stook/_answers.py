"""The server's answers as Python values."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from stook._steps import Json

_RAY_SCHEDULING_STATES = {"CREATED": "FINISHED", "REMOVED": "REMOVED", "NEVER": "INFEASIBLE", "NOT_NOW": "NO_RESOURCES"}


@dataclass(frozen=True)
class Placement:
    """Where one bundle is."""

    node: str | None
    """None while the bundle is not placed."""
    gpus: list[int]
    address: str | None
    generation: int


@dataclass(frozen=True)
class Plan:
    """What creating a group would do now."""

    verdict: str
    """FITS, NOT_NOW, NEVER or UNDECIDED."""
    bundles: list[Placement]
    explanation: str
    reasons: list[dict[str, Any]]
    """The explanation for programs: `Reason` messages of the API, as JSON."""

    @property
    def fits(self) -> bool:
        return self.verdict == "FITS"


@dataclass(frozen=True)
class GroupStatus:
    """A group at one moment."""

    state: str
    """PENDING, CREATED, RESCHEDULING or REMOVED."""
    verdict: str | None
    """Set while the group waits."""
    bundles: list[Placement]
    explanation: str
    reasons: list[dict[str, Any]]
    expected_start: datetime | None = None
    """When a waiting group will start, going by time limits. None where that would be a guess."""
    ends_at: datetime | None = None
    """When it reaches its `max_runtime`."""


@dataclass(frozen=True)
class Rank:
    rank: int
    node: str
    exit_status: int | None
    """None while it runs."""
    last_lines: str
    """The end of its output, if it failed by itself."""


@dataclass(frozen=True)
class ArrayProgress:
    total: int
    running: int
    succeeded: int
    failed: int
    failed_indexes: str
    unfinished_indexes: str
    """Once it has ended: those that did not succeed. As `array`, it runs just those again."""


@dataclass(frozen=True)
class JobStatus:
    """A job at one moment."""

    state: str
    """WAITING, RUNNING, STOPPING, SUCCEEDED, FAILED, TIMED_OUT or CANCELLED."""
    exit_status: int | None
    """Set once it has ended."""
    attempt: int
    """0 before the first."""
    ranks: list[Rank]
    array: ArrayProgress | None
    explanation: str


def job_status(group: Json) -> JobStatus:
    job = group["job"]
    attempt = job.get("attempts", [{}])[-1]
    return JobStatus(
        state=job["state"].removeprefix("JOB_STATE_"),
        exit_status=job.get("exit_status"),
        attempt=attempt.get("number", 0),
        ranks=[_rank(rank) for rank in attempt.get("ranks", [])],
        array=_progress(job["array"]) if "array" in job else None,
        explanation=group.get("explanation", ""),
    )


def _rank(rank: Json) -> Rank:
    exit_status = rank["end"].get("status", 0) if "end" in rank else None
    return Rank(rank.get("rank", 0), rank.get("node", ""), exit_status, rank.get("end", {}).get("last_lines", ""))


def _progress(array: Json) -> ArrayProgress:
    total, running, succeeded, failed = (array.get(key, 0) for key in ("total", "running", "succeeded", "failed"))
    indexes = array.get("failed_indexes", ""), array.get("unfinished_indexes", "")
    return ArrayProgress(total, running, succeeded, failed, *indexes)


def state(group: Json) -> str:
    return str(group["state"]).removeprefix("GROUP_STATE_")


def verdict(answer: Json) -> str | None:
    return str(answer.get("verdict", "")).removeprefix("VERDICT_") or None


def plan(answer: Json) -> Plan:
    return Plan(verdict(answer) or "UNDECIDED", *_details(answer))


def status(group: Json) -> GroupStatus:
    start, end = (time(group[key]) if key in group else None for key in ("expected_start", "ends_at"))
    return GroupStatus(state(group), verdict(group), *_details(group), start, end)


def _details(answer: Json) -> tuple[list[Placement], str, list[Json]]:
    bundles = [
        Placement(bundle.get("node"), bundle.get("gpus", []), bundle.get("address"), bundle.get("generation", 0))
        for bundle in answer.get("bundles", [])
    ]
    return bundles, answer.get("explanation", ""), answer.get("reasons", [])


def amounts(resources: dict[str, str]) -> dict[str, float]:
    return {name: float(amount) for name, amount in resources.items()}


def bundle_specs(bundles: list[Json]) -> list[dict[str, float]]:
    specs = ((_bundle_spec(bundle), bundle.get("count", 1)) for bundle in bundles)
    return [spec.copy() for spec, count in specs for _ in range(count)]


def _bundle_spec(bundle: Json) -> dict[str, float]:
    """The server keeps `node:IP` as a rule, without its amount. Ray code looks for it to learn where a group is."""
    address = bundle.get("selector", {}).get("stook/address")
    is_one = address and not address.startswith(("!", "in("))
    return amounts(bundle["resources"]) | ({f"node:{address}": 0.001} if is_one else {})


def table_row(group: Json) -> dict[str, Any]:
    specs, now = bundle_specs(group["spec"].get("bundles", [])), status(group)
    nodes = [bundle.node or "" for bundle in now.bundles] or [""] * len(specs)
    waited = time(group.get("placed_at") or group["created_at"]) - time(group["created_at"])
    return {
        "placement_group_id": group["id"],
        "name": group.get("name", ""),
        "namespace": group["namespace"],
        "owner": group.get("owner", ""),
        "labels": group["spec"].get("labels", {}),
        "strategy": group["spec"]["strategy"].removeprefix("STRATEGY_"),
        "state": now.state,
        "bundles": dict(enumerate(specs)),
        "bundles_to_node_id": dict(enumerate(nodes)),
        "stats": {
            "scheduling_state": _RAY_SCHEDULING_STATES.get(now.verdict or now.state, "QUEUED"),
            "end_to_end_creation_latency_ms": 1000 * waited.total_seconds(),
        },
        "explanation": now.explanation,
    }


def time(stamp: str) -> datetime:
    # The server's clock counts microseconds, so the fraction has the 0, 3 or 6 digits that Python 3.10 can read.
    return datetime.fromisoformat(stamp.replace("Z", "+00:00"))
