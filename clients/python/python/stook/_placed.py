"""Spares the first wait for a new group its round trip, where the server has only just said that it is placed."""

import time

from stook import _steps
from stook._native import Connection
from stook._steps import Steps, ask

# An answer that was asked for this recently is about as fresh as a new one would be on arrival.
_FRESH_SECONDS = 0.001
_CHECKED_AT_ONCE = 128
_MOST_KEPT = 10_000

# When a call began: the time, and the number of answers before it.
Moment = tuple[float, int]


def now() -> Moment:
    return time.monotonic(), _steps.answer_count


class Placed:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Placed at their creation, and not asked about since. The oldest are first.
        self._unchecked: dict[str, None] = {}
        self._latest: tuple[set[str], Moment] = (set(), now())

    def note_created(self, group_id: str, asked: Moment) -> None:
        if len(self._unchecked) > _MOST_KEPT:
            self._unchecked.clear()
        self._unchecked[group_id] = None
        self._latest = ({group_id}, asked)

    def confirm(self, group_id: str) -> Steps[bool]:
        """True if the group is placed. False says nothing. One call asks about the other new groups too."""
        is_new = self._unchecked.pop(group_id, True) is None
        if self._take(group_id):
            return True
        if not is_new or not self._unchecked:
            return False
        others = list(self._unchecked)[:_CHECKED_AT_ONCE]
        for other in others:
            self._unchecked.pop(other, None)
        asked = now()
        placed = set((yield from ask(self._connection.check([group_id, *others]))))
        self._latest = (placed - {group_id}, asked)
        return group_id in placed

    def _take(self, group_id: str) -> bool:
        ids, (began, answer_count) = self._latest
        is_known = group_id in ids
        ids.discard(group_id)
        # Any other call may have removed or evicted it.
        return is_known and _steps.answer_count == answer_count + 1 and time.monotonic() - began < _FRESH_SECONDS
