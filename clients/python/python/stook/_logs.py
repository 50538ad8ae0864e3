"""A job's output as lines. It arrives in chunks, which end anywhere and come from many ranks in turn."""

import base64
import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from stook import _session, _spec
from stook._steps import Steps, ask

# A longer line is given in parts, so that output without line ends cannot fill the memory.
_LONGEST_LINE = 1 << 20

_Source = tuple[int, int, int | None, bool]
_log = logging.getLogger("stook")


class Line(NamedTuple):
    text: str
    """Without its line end. Bytes that are not UTF-8 are replaced."""
    rank: int
    attempt: int
    array_index: int | None
    stderr: bool


class Passage(NamedTuple):
    """Whole lines from one source, without the last one's end."""

    text: str
    source: _Source

    def lines(self) -> Iterator[Line]:
        return (Line(text, *self.source) for text in self.text.split("\n"))


class LogReader:
    def __init__(self, job: str, rank: int | None, attempt: int | None, array_index: int | None, follow: bool) -> None:
        wanted = {"rank": rank, "attempt": attempt, "array_index": array_index}
        only = {key: _spec.integer(key, value) for key, value in wanted.items() if value is not None}
        request = {"group": {"id": job}, "filter": only, "follow": follow}
        self._stream = _session.current().connection.read_logs(json.dumps(request))
        self._unfinished: defaultdict[_Source, bytearray] = defaultdict(bytearray)
        self._ended = False

    def next_passages(self) -> Steps[list[Passage] | None]:
        """None at the end."""
        if self._ended:
            return None
        response = yield from ask(self._stream.next())
        if response is None:
            self._ended = True
            return [_passage(rest, source) for source, rest in self._unfinished.items()]
        if problem := response.get("problem"):
            _log.warning("output from %s is missing: %s", response.get("node"), problem)
        if dropped := int(response.get("dropped", 0)):
            _log.warning("%d bytes of output from %s are no longer kept", dropped, response.get("node"))
        passages = []
        for chunk in response.get("chunks", []):
            source = chunk.get("rank", 0), chunk.get("attempt", 0), chunk.get("array_index"), chunk.get("stderr", False)
            whole, line_end, rest = base64.b64decode(chunk.get("data", "")).rpartition(b"\n")
            if line_end:
                passages.append(_passage(self._unfinished.pop(source, bytearray()) + whole, source))
            if rest:
                self._unfinished[source] += rest
                if len(self._unfinished[source]) > _LONGEST_LINE:
                    passages.append(_passage(self._unfinished.pop(source), source))
        return passages


def _passage(data: bytearray, source: _Source) -> Passage:
    return Passage(data.decode(errors="replace"), source)
