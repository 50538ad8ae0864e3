#!/usr/bin/env python3
"""Replays real job logs in `stook simulate`, beside simple models of other queues. Prints a Markdown table.

usage: waiting.py STOOK FOLDER

FOLDER has `kth-sp2.swf.gz`, and GPU logs `*.csv` with the columns submission_time, duration and num_gpu.
"""

import csv
import heapq
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, geometric_mean

STOOK, FOLDER = sys.argv[1], Path(sys.argv[2])
KTH_NODES, GPUS_PER_NODE = 100, 8


@dataclass(frozen=True)
class Job:
    arrival: int
    duration: int
    size: int
    limit: float | None = None


class Cluster:
    """Equal nodes. A job takes whole ones, or else a part of the fullest that has room."""

    def __init__(self, nodes: int, each: int) -> None:
        self.free, self.each, self.now = [each] * nodes, each, 0
        self.running: list[tuple[int, int, Job, list[int]]] = []
        self.waits: dict[int, float] = {}

    def start(self, number: int, job: Job) -> bool:
        part, count = min(job.size, self.each), math.ceil(job.size / self.each)
        roomy = [node for node, free in enumerate(self.free) if free >= part]
        if len(roomy) < count:
            return False
        nodes = heapq.nsmallest(count, roomy, key=self.free.__getitem__)
        for node in nodes:
            self.free[node] -= part
        heapq.heappush(self.running, (self.now + job.duration, number, job, nodes))
        self.waits[number] = self.now - job.arrival
        return True

    def end_due(self) -> None:
        while self.running and self.running[0][0] <= self.now:
            *_, job, nodes = heapq.heappop(self.running)
            for node in nodes:
                self.free[node] += min(job.size, self.each)


Queue = dict[int, Job]
# Starts some of the queue, and yields their numbers.
Policy = Callable[[Cluster, Queue], Iterator[int]]


def strict(cluster: Cluster, queue: Queue) -> Iterator[int]:
    for number, job in queue.items():
        if not cluster.start(number, job):
            return
        yield number


def whatever_fits(cluster: Cluster, queue: Queue) -> Iterator[int]:
    too_large = math.inf
    for number, job in queue.items():
        if job.size < too_large and cluster.start(number, job):
            yield number
        else:
            too_large = min(too_large, job.size)


def easy_backfilling(cluster: Cluster, queue: Queue) -> Iterator[int]:
    """Later jobs may pass the first that does not fit, unless by the time limits they would delay it."""
    yield from strict(cluster, queue)
    waiting = [(number, job) for number, job in queue.items() if number not in cluster.waits]
    if not waiting:
        return
    spare, reserved_from = sum(cluster.free) - waiting[0][1].size, 0.0
    for limit, size in sorted((end - job.duration + (job.limit or 0), job.size) for end, _, job, _ in cluster.running):
        if spare >= 0 and limit > reserved_from:
            break
        spare, reserved_from = spare + size, limit
    for number, job in waiting[1:]:
        outlasts = cluster.now + (job.limit or 0) > reserved_from
        if (not outlasts or job.size <= spare) and job.size <= sum(cluster.free) and cluster.start(number, job):
            spare -= outlasts * job.size
            yield number


def model(jobs: list[Job], nodes: int, each: int, policy: Policy) -> list[float]:
    cluster, queue, arrived = Cluster(nodes, each), Queue(), 0
    while arrived < len(jobs) or queue:
        next_end = [end for end, *_ in cluster.running[:1]]
        cluster.now = min(next_end + [job.arrival for job in jobs[arrived : arrived + 1]])
        cluster.end_due()
        while arrived < len(jobs) and jobs[arrived].arrival <= cluster.now:
            queue[arrived] = jobs[arrived]
            arrived += 1
        for number in list(policy(cluster, queue)):
            del queue[number]
    return [cluster.waits[number] for number in range(len(jobs))]


def stook(jobs: list[Job], nodes: int, each: int, resource: str) -> list[float]:
    def line(job: Job) -> str:
        bundle = {"resources": {resource: min(job.size, each)}, "count": math.ceil(job.size / each)}
        group = {"bundles": [bundle]} | ({"max_runtime": job.limit} if job.limit else {})
        return json.dumps({"at": job.arrival, "create": group, "duration": job.duration}) + "\n"

    with tempfile.TemporaryDirectory() as folder:
        cluster, workload = Path(folder, "cluster.json"), Path(folder, "workload.jsonl")
        cluster.write_text(json.dumps({"nodes": [{"name": "n", "count": nodes, "resources": {resource: each}}]}))
        workload.write_text("".join(map(line, jobs)))
        command = [STOOK, "simulate", "--cluster", cluster, "--workload", workload, "--output", "json"]
        groups = json.loads(subprocess.check_output(command))["groups"]
    return [group["started"] - job.arrival for group, job in zip(groups, jobs, strict=True)]


def kth_log() -> list[Job]:
    """All of one namespace, and each cut off at its limit."""
    lines = subprocess.run([STOOK, "import", FOLDER / "kth-sp2.swf.gz"], check=True, capture_output=True).stdout
    jobs = []
    for step in map(json.loads, lines.splitlines()):
        size, limit = step["create"]["bundles"][0].get("count", 1), step["create"]["max_runtime"]
        jobs.append(Job(step["at"], int(min(step["duration"], limit)), size, limit))
    return [job for job in jobs if job.duration > 0]


def gpu_log(path: Path) -> list[Job]:
    with path.open() as file:
        rows = [[int(row[key]) for key in ("submission_time", "duration", "num_gpu")] for row in csv.DictReader(file)]
    return [Job(*row) for row in sorted(rows) if row[1] > 0]


def beside_easy(jobs: list[Job], closer: float) -> tuple[float, float]:
    def slowdown(waits: list[float]) -> float:
        stretches = ((wait + job.duration) / max(job.duration, 10) for wait, job in zip(waits, jobs, strict=True))
        return fmean(max(stretch, 1) for stretch in stretches)

    jobs = [replace(job, arrival=int(job.arrival * closer)) for job in jobs]
    # One pool of processors is quicker to model, and the same.
    ours, theirs = stook(jobs, KTH_NODES, 1, "CPU"), model(jobs, 1, KTH_NODES, easy_backfilling)
    return slowdown(ours) / slowdown(theirs), max(ours) / max(theirs)


def beside_plain_queues(jobs: list[Job], load: float) -> tuple[float, float]:
    def longest_of_a_gang(waits: list[float]) -> float:
        return max(wait for wait, job in zip(waits, jobs, strict=True) if job.size > GPUS_PER_NODE)

    busy = sum(job.size * job.duration for job in jobs) / (jobs[-1].arrival - jobs[0].arrival)
    cluster = math.ceil(max(busy / load, max(job.size for job in jobs)) / GPUS_PER_NODE), GPUS_PER_NODE
    ours = stook(jobs, *cluster, "GPU")
    return (
        fmean(ours) / fmean(model(jobs, *cluster, whatever_fits)),
        longest_of_a_gang(ours) / longest_of_a_gang(model(jobs, *cluster, strict)),
    )


def over_gpu_logs(loads: list[float]) -> list[float]:
    runs = [beside_plain_queues(gpu_log(path), load) for path in sorted(FOLDER.glob("*.csv")) for load in loads]
    return [geometric_mean(ratios) for ratios in zip(*runs, strict=True)]


kth = kth_log()
usual, other = [
    (*beside_easy(kth, closer), *over_gpu_logs(loads)) for closer, loads in [(1, [0.5, 0.7]), (0.9, [0.4, 0.6, 0.8])]
]
rows = [
    "KTH SP2, with users' time limits | Mean bounded slowdown | EASY backfilling",
    "| Longest wait | EASY backfilling",
    "GPU clusters, with no limits | Mean wait | Whatever fits goes",
    "| Longest wait of a gang | A strict queue",
]
print("| Log | Measure | Baseline | Ratio | Under other loads |\n|---|---|---|--:|--:|")
for row, first, second in zip(rows, usual, other, strict=True):
    print(f"| {row} | {first:.2f} | {second:.2f} |")
