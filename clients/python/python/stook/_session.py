"""This process's connection, and what it gives back when the process ends."""

import atexit
import logging
import os
import socket
import threading
import time
from dataclasses import dataclass

from stook._native import Connection, LeaseHandle
from stook._placed import Placed
from stook._steps import Steps, ask

# What cannot be given back in this time lapses by itself.
_CLOSE_SECONDS = 3.0
# Arguments of `ray.init` that size a cluster which Ray would start, and those that set up a runtime which stook lacks.
_RAY_SIZES = frozenset(["labels", "num_cpus", "num_gpus", "object_store_memory", "resources"])
_RAY_RUNTIME = frozenset(
    [
        *("cgroup_path", "enable_resource_isolation", "system_reserved_cpu", "system_reserved_memory"),
        *("configure_logging", "log_to_driver", "logging_config", "logging_format", "logging_level"),
        *("dashboard_host", "dashboard_port", "include_dashboard", "proxy_server_url"),
        *("job_config", "local_mode", "runtime_env", "storage"),
    ]
)


@dataclass(frozen=True)
class _Target:
    address: str | None = None
    namespace: str | None = None
    token_file: str | None = None
    ca_file: str | None = None


class Session:
    def __init__(self, target: _Target) -> None:
        self.connection = Connection(target.address, target.token_file, target.ca_file)
        self.namespace = target.namespace or os.environ.get("STOOK_NAMESPACE", "")
        self.placed = Placed(self.connection)
        self.leases: set[LeaseHandle] = set()

    def close(self) -> None:
        deadline = time.monotonic() + _CLOSE_SECONDS
        for call in [*(lease.release() for lease in self.leases.copy()), self.connection.remove_kept()]:
            call.take(deadline - time.monotonic())


_lock = threading.Lock()
_target: _Target | None = None
_session: Session | None = None


def current() -> Session:
    """Connects as `init` said, or else as the environment does."""
    global _session
    with _lock:
        _session = _session or Session(_target or _Target())
        return _session


def init(
    address: str | None = None,
    *,
    namespace: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    ignore_reinit_error: bool = False,
    **ray_arguments: object,
) -> Steps[None]:
    """Connects to `HOST:PORT`, or to the leader among several with commas between.

    What is not given comes from STOOK_SERVER, STOOK_NAMESPACE, STOOK_TOKEN_FILE or STOOK_TOKEN, and STOOK_CA_FILE.
    The other arguments of `ray.init` are taken, and do nothing.
    """
    global _session, _target
    for name, value in ray_arguments.items():
        if name in _RAY_SIZES and value is not None:
            logging.getLogger("stook").warning("init ignores `%s`: the agents say what the nodes have", name)
        elif name not in _RAY_SIZES | _RAY_RUNTIME and not name.startswith("_"):
            raise TypeError(f"init() got an unexpected keyword argument {name!r}")
    if _session is None:
        files = (os.path.abspath(path) if path else None for path in (token_file, ca_file))
        target = _Target(None if address in ("auto", "local") else address, namespace, *files)
        session = Session(target)
        yield from ask(session.connection.greet(session.namespace))
        with _lock:
            if _session is None:
                _session, _target = session, target
                return
    if not ignore_reinit_error:
        raise RuntimeError("stook is connected already; call stook.shutdown() first, or pass ignore_reinit_error=True")


def own_node() -> str:
    return os.environ.get("STOOK_NODE") or socket.gethostname()


def is_initialized() -> bool:
    return _session is not None or _target is not None


def shutdown() -> None:
    """Releases this process's leases, removes its groups that are not detached, and disconnects."""
    global _session, _target
    with _lock:
        session, _session, _target = _session, None, None
    if session:
        session.close()


def _forget_parent() -> None:
    """A forked child connects afresh to the same cluster, and owns nothing of its parent's."""
    global _lock, _session
    _lock, _session = threading.Lock(), None


atexit.register(shutdown)
os.register_at_fork(after_in_child=_forget_parent)
