"""A command that runs in the bundles of a group."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from stook import _answers, _session, _spec, _steps
from stook._answers import JobStatus
from stook._group import PlacementGroup, remove_placement_group
from stook._logs import Line, LogReader
from stook._spec import JobRules, Resources, Seconds, Selector
from stook._steps import Json, Steps, ask
from stook.exceptions import JobFailed, JobTimeout, NotFound

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class _Handle:
    def __init__(self, group: Json) -> None:
        self.group = PlacementGroup(group)
        """The job as the group that it is."""
        self.id: str = self.group.id
        self.name = self.group.name

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r}, name={self.name!r})"


def _wait(job: _Handle, timeout: Seconds | None = None, *, check: bool = False) -> Steps[int]:
    """Waits for the job's end, and returns the status that `stook run` would exit with.

    Raises `JobTimeout`, which leaves the job as it is. With `check`, raises `JobFailed` unless the job succeeded.
    """
    group = yield from ask(_session.current().connection.wait_ended(job.id, _spec.time_limit("timeout", timeout)))
    now = _answers.job_status(group)
    if now.exit_status is None:
        raise JobTimeout(f"job {job.name or job.id} has not ended. {now.explanation}")
    if check and now.exit_status:
        last_lines = next((f"\n{rank.last_lines}" for rank in now.ranks if rank.last_lines), "")
        error = JobFailed(
            f"job {job.name or job.id} ended with status {now.exit_status}. {now.explanation}{last_lines}"
        )
        error.exit_status, error.explanation = now.exit_status, now.explanation
        raise error
    return now.exit_status


def _status(job: _Handle) -> Steps[JobStatus]:
    """The job's state, and the ranks of its latest attempt."""
    return _answers.job_status((yield from ask(_session.current().connection.explain(job.id))))


def _logs(
    job: _Handle, *, rank: int | None = None, attempt: int | None = None, array_index: int | None = None
) -> Steps[str]:
    """The lines of both streams so far."""
    reader, text = LogReader(job.id, rank, attempt, array_index, follow=False), list[str]()
    while (passages := (yield from reader.next_passages())) is not None:
        text.extend(passage.text + "\n" for passage in passages)
    return "".join(text)


def _cancel(job: _Handle) -> Steps[None]:
    """Stops the job, and waits until its processes are gone. A job that has ended keeps its outcome."""
    yield from remove_placement_group(job.group)
    yield from _wait(job)


class Job(_Handle):
    """It outlives this process, and can be pickled. As a context manager, it is cancelled at the end."""

    wait = _steps.blocking(_wait)
    status = _steps.blocking(_status)
    logs = _steps.blocking(_logs)
    cancel = _steps.blocking(_cancel)

    def follow(
        self, *, rank: int | None = None, attempt: int | None = None, array_index: int | None = None
    ) -> Iterator[Line]:
        """The job's lines from its first, as they are written, until it has ended."""
        reader = LogReader(self.id, rank, attempt, array_index, follow=True)
        while (passages := _steps.run(reader.next_passages())) is not None:
            for passage in passages:
                yield from passage.lines()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


class AsyncJob(_Handle):
    """A `Job` whose methods are coroutines."""

    wait = _steps.awaitable(_wait)
    status = _steps.awaitable(_status)
    logs = _steps.awaitable(_logs)
    cancel = _steps.awaitable(_cancel)

    async def follow(
        self, *, rank: int | None = None, attempt: int | None = None, array_index: int | None = None
    ) -> AsyncIterator[Line]:
        """The job's lines from its first, as they are written, until it has ended."""
        reader = LogReader(self.id, rank, attempt, array_index, follow=True)
        while (passages := await _steps.run_async(reader.next_passages())) is not None:
            for passage in passages:
                for line in passage.lines():
                    yield line

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cancel()


def submit(
    command: Sequence[str | os.PathLike[str]],
    bundles: Sequence[Resources] | None = None,
    strategy: str | None = None,
    name: str = "",
    *,
    bundle_label_selector: Sequence[Selector] | None = None,
    **rules: Unpack[JobRules],
) -> Steps[Json]:
    """Queues a job that runs `command`, without a shell, once in each bundle. The default is one bundle of one CPU.

    It starts in this process's folder and with its PATH. `JobRules` lists the other arguments.
    """
    session = _session.current()
    arguments: dict[str, Any] = dict(
        rules, bundles=bundles, strategy=strategy, name=name, bundle_label_selector=bundle_label_selector
    )
    created: Json = yield from ask(
        session.connection.create(json.dumps(_spec.job(command, arguments, session.namespace)))
    )
    if keep_alive := created["spec"].get("keep_alive"):
        session.connection.keep_alive(created["id"], float(keep_alive.removesuffix("s")))
    return created


def find(name: str, *, namespace: str | None = None) -> Steps[Json]:
    """The job of this name, NAMESPACE/NAME or id, also if it has ended."""
    session = _session.current()
    found: Json = yield from ask(session.connection.find(namespace or session.namespace, _spec.text("the name", name)))
    if "job" not in found:
        error = NotFound(f"group {name} has no command, so it is no job")
        error.reason = "NO_SUCH_GROUP"
        raise error
    return found
