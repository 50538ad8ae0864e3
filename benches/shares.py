#!/usr/bin/env python3
"""Measures how fairly, how fully and how fast namespaces share a cluster. Prints Markdown tables.

usage: shares.py STOOK [fairness] [lending] [churn] [rate]
"""

import json
import math
import random
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

STOOK = sys.argv[1]
HOUR, DAY = 3600, 86400
NODES, GPUS = 64, 512
SEEDS = range(5)
# Each job is so many bundles of so many GPUs.
MIXES = {
    "small": [(1, 1)] * 6 + [(1, 2)] * 2 + [(1, 4)],
    "mixed": [(1, 1)] * 8 + [(1, 2)] * 3 + [(1, 4)] * 3 + [(1, 8)] * 3 + [(2, 8)] * 2 + [(4, 8)],
    "gangs": [(1, 8), (2, 8), (4, 8)],
}


def simulate(lines: list[Json], until: float, nodes: int = NODES) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        cluster, workload = Path(folder, "cluster.json"), Path(folder, "workload.jsonl")
        cluster.write_text(json.dumps({"nodes": [{"name": "n", "count": nodes, "resources": {"GPU": 8}}]}))
        workload.write_text("".join(json.dumps(line) + "\n" for line in sorted(lines, key=lambda line: line["at"])))
        flags = ["--cluster", str(cluster), "--workload", str(workload), "--until", str(until), "--output", "json"]
        summary: Json = json.loads(subprocess.check_output([STOOK, "simulate", *flags]))["summary"]
        return summary


def limits(team: str, **values: Any) -> Json:
    return {"at": 0, "namespace": {"name": team, **values}}


def jobs(dice: random.Random, team: str, mix: str, gpu_seconds: float, **rules: Any) -> Iterator[Json]:
    """Running times are log-normal around half an hour, up to eight hours, and the scheduler is not told them."""
    while gpu_seconds > 0:
        count, gpus = dice.choice(MIXES[mix])
        duration = round(min(dice.lognormvariate(math.log(HOUR / 2), 1), 8 * HOUR)) + 1
        gpu_seconds -= count * gpus * duration
        group = {"namespace": team, "bundles": [{"resources": {"GPU": gpus}, "count": count}], **rules}
        yield {"at": 0, "create": group, "duration": duration}


def fairness() -> None:
    print("| Weights | Jobs | Furthest from its share, mean of 5 runs | Worst | GPUs busy |\n|---|---|--:|--:|--:|")
    for weights, mixes in [
        ([1, 1, 1], ["mixed"] * 3),
        ([1, 2, 5], ["mixed"] * 3),
        ([1, 1, 1], ["small", "mixed", "gangs"]),
        ([3, 2, 1], ["small", "mixed", "gangs"]),
        ([1, 1], ["small", "gangs"]),
        ([1, 1, 1, 1, 2, 2, 4, 4], ["mixed"] * 8),
    ]:
        errors, busy = [], []
        for seed in SEEDS:
            dice, due = random.Random(seed), [weight / sum(weights) for weight in weights]
            lines = [limits(f"t{team}", weight=weight) for team, weight in enumerate(weights)]
            queued = [
                job for team, mix in enumerate(mixes) for job in jobs(dice, f"t{team}", mix, 3 * due[team] * GPUS * DAY)
            ]
            dice.shuffle(queued)
            summary = simulate(lines + queued, DAY)
            assert all(team["waiting"] for team in summary["namespaces"]), "a queue ran empty"
            had = [team["share_percent"] / 100 for team in summary["namespaces"]]
            errors.append(100 * max(abs(got / part - 1) for got, part in zip(had, due, strict=True)))
            busy.append(summary["utilisation"][0]["mean_percent"])
        names = ":".join(map(str, weights)), ", ".join(dict.fromkeys(mixes))
        print(
            f"| {' | '.join(names)} | {statistics.mean(errors):.1f}% | {max(errors):.1f}% | {statistics.mean(busy):.1f}% |"
        )


def lending() -> None:
    """Three teams take turns at wanting more than the whole cluster, eight hours each, for three days."""
    print("| Jobs | No limits | Guarantees | Least gained in 5 runs | Quotas |\n|---|--:|--:|--:|--:|")
    parts = {"a": 256, "b": 128, "c": 128}
    for mix in MIXES:
        runs = []
        for seed in SEEDS:
            dice, work = random.Random(seed), []
            for turn in range(9):
                for team, load in zip(list(parts)[turn % 3 :] + list(parts), [0.9, 0.05, 0.05], strict=False):
                    arriving = jobs(dice, team, mix, load * GPUS * 8 * HOUR, preemptible=True)
                    work += [
                        job | {"at": round((turn + dice.random() * min(1, 0.5 / load)) * 8 * HOUR)} for job in arriving
                    ]
            settings = [
                [],
                *(
                    [limits(team, **{kind: {"GPU": gpus}}) for team, gpus in parts.items()]
                    for kind in ("guarantee", "quota")
                ),
            ]
            runs.append([simulate(lines + work, 3 * DAY)["utilisation"][0]["mean_percent"] for lines in settings])
        free, lent, capped = (statistics.mean(column) for column in zip(*runs, strict=True))
        print(
            f"| {mix} | {free:.1f}% | {lent:.1f}% | {min(run[1] - run[0] for run in runs):.1f} points | {capped:.1f}% |"
        )


def churn() -> None:
    """A full cluster of 8,000 GPUs, where each end starts one of at least 100,000 waiting groups."""

    def cost(lines: list[Json], until: float) -> tuple[int, float]:
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        started = simulate(lines, until, nodes=1000)["started"]
        return started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before

    print("| Namespaces | Starts for each second of CPU | Beside one |\n|--:|--:|--:|")
    rates = []
    for teams in (1, 1000):
        dice = random.Random(0)
        lines = [limits(f"t{team}", weight=1 + team % 4) for team in range(teams)]
        for _ in range(200_000):
            group = {"namespace": f"t{dice.randrange(teams)}", "bundles": [{"GPU": dice.choice([1, 1, 2])}]}
            lines.append({"at": 0, "create": group, "duration": dice.randrange(1000, 3000)})
        (early, set_up), (late, whole) = cost(lines, 1), cost(lines, 30_000)
        rates.append((late - early) / (whole - set_up))
        print(f"| {teams:,} | {rates[-1]:,.0f} | {rates[-1] / rates[0]:.0%} |")


def rate() -> None:
    print("| Namespaces | Cycles/s | Beside one | Server CPU for a cycle |\n|--:|--:|--:|--:|")
    rates = []
    for teams in (1, 1000):
        flags = f"--nodes 100 --waiting 100000 --namespaces {teams} --seconds 4 --output json"
        report = json.loads(subprocess.check_output([STOOK, "bench", *flags.split()]))
        rates.append(report["cycles_per_s"])
        print(
            f"| {teams:,} | {rates[-1]:,.0f} | {rates[-1] / rates[0]:.0%} | {report['server_cpu_us_per_cycle']:.0f} µs |"
        )


for table in sys.argv[2:] or ["fairness", "lending", "churn", "rate"]:
    {"fairness": fairness, "lending": lending, "churn": churn, "rate": rate}[table]()
    print(flush=True)
