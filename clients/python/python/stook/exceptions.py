"""What stook raises. Each error is also the built-in exception that one would expect."""


class StookError(Exception):
    """A request failed."""

    reason: str = ""
    """Stable across releases, such as `NAME_TAKEN`."""


class InvalidRequest(StookError, ValueError):
    """The request is wrong. Nothing was changed."""


class NotFound(InvalidRequest, LookupError):
    """There is no such group, node or lease."""


class NameTaken(InvalidRequest):
    """Another group of the namespace has the name."""


class AccessDenied(StookError, PermissionError):
    """The token is missing or wrong, or does not allow the request."""


class Unreachable(StookError, ConnectionError):
    """No server answered. A change that was sent may still have been made."""


class NotPlaced(StookError):
    """A group that was waited for is not placed."""

    explanation: str = ""
    verdict: str | None = None


class PlacementTimeout(NotPlaced, TimeoutError):
    """The time is up, and the group still waits."""


class GroupRemoved(NotPlaced):
    """The group was removed."""


class JobTimeout(StookError, TimeoutError):
    """The time is up, and the job has not ended."""

    reason = "NOT_ENDED"


class JobFailed(StookError):
    """A job that was waited for with `check` did not succeed."""

    reason = "JOB_FAILED"
    exit_status: int = 1
    explanation: str = ""


GetTimeoutError = PlacementTimeout
"""Ray's name."""
