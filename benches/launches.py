"""Times jobs on this machine, and weighs an agent that has many. Usage: launches.py STOOK"""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

STOOK = os.path.abspath(sys.argv[1])
TASKS, SLEEPERS, LOG_MIB = 2000, 1000, 48


def stook(line: str) -> str:
    return subprocess.run([STOOK, *line.split()], check=True, capture_output=True, text=True).stdout


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        time.sleep(0.05)
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


@contextmanager
def cluster(nodes: int, cpus: int) -> Iterator[list[int]]:
    """Gives the agents' process ids."""
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = os.environ["STOOK_SERVER"] = f"127.0.0.1:{probe.getsockname()[1]}"
        probe.close()
        agents = [f"agent --run-jobs --resources CPU={cpus} --name n{n} --work-dir n{n}" for n in range(nodes)]
        start = partial(subprocess.Popen, cwd=folder, stderr=subprocess.DEVNULL)
        processes = [start([STOOK, *line.split()]) for line in [f"serve --listen {address} --http off", *agents]]
        try:
            stook(f"run --count {nodes} --strategy STRICT_SPREAD -- true")
            yield [agent.pid for agent in processes[1:]]
        finally:
            for process in processes:
                process.terminate()
                process.wait()


def children(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def resident_mib(pids: list[int]) -> float:
    return (
        sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids) * os.sysconf("SC_PAGE_SIZE") / 2**20
    )


def row(what: str, figure: str) -> None:
    print(f"| {what} | {figure} |", flush=True)


print("| Jobs | |\n|---|--:|")
with cluster(8, 4):
    row("One command", f"{milliseconds(partial(stook, 'run -- true'), 20):.1f} ms")
    row("`stook --version`", f"{milliseconds(partial(stook, '--version'), 20):.1f} ms")
    row("A gang of 8", f"{milliseconds(partial(stook, 'run --count 8 --strategy STRICT_SPREAD -- true'), 20):.1f} ms")
    for tasks in (TASKS, 10 * TASKS):
        row(
            f"An array of {tasks:,}",
            f"{1000 * tasks / milliseconds(partial(stook, f'run --array 1-{tasks} -- true'), 1):,.0f}/s",
        )
    xargs = partial(subprocess.run, ["xargs", "-P4", "-n1", "true"], input=b"x\n" * TASKS, check=True)
    row("`xargs -P4`", f"{1000 * TASKS / milliseconds(xargs, 3):,.0f}/s")
    flood = [STOOK, "run", "--", "head", f"-c{LOG_MIB}M", "/dev/zero"]
    took = milliseconds(partial(subprocess.run, flood, stdout=subprocess.DEVNULL, check=True), 5)
    row("Output, from a job to `stook run`", f"{1000 * LOG_MIB / took:,.0f} MiB/s")
    for size in (10, 1_000_000):
        submit = partial(stook, f"run --detach --bundle GPU=1 --array 1-{size} -- true")
        row(f"Submitting an array of {size:,} that must wait", f"{milliseconds(submit, 10):.1f} ms")

with cluster(1, SLEEPERS) as [agent]:
    [keeper] = children(agent)
    idle = resident_mib([agent, keeper])
    sleepers = stook(f"run --detach --array 1-{SLEEPERS} -- sleep 600").strip()
    while len(children(keeper)) < SLEEPERS:
        time.sleep(0.1)
    time.sleep(7)
    row("An agent and its keeper, idle", f"{idle:.0f} MiB")
    row(f"With {SLEEPERS:,} running jobs", f"{resident_mib([agent, keeper]):.0f} MiB")
    stook(f"group remove {sleepers}")
    while children(keeper):
        time.sleep(0.1)
