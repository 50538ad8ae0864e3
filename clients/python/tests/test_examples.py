"""`examples/jobs`. STOOK_TEST_TORCH names a folder with `python` and `torchrun`, which need no GPU."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
import stook
from conftest import ROOT, STOOK

EXAMPLES = ROOT / "examples/jobs"
TORCH = os.environ.get("STOOK_TEST_TORCH")


@pytest.fixture
def torch(bare, monkeypatch):
    if not TORCH:
        pytest.skip("STOOK_TEST_TORCH is not set")
    monkeypatch.setenv("PATH", f"{TORCH}:{os.environ['PATH']}")
    monkeypatch.chdir(bare.folder)
    shutil.copy(EXAMPLES / "train.py", bare.folder)


def commands(example):
    """Those that its first comment gives."""
    return [
        shlex.split(line)[1:] for line in re.findall(r"^stook run .*", (EXAMPLES / example).read_text(), re.MULTILINE)
    ]


def test_a_sweep_finds_its_best_trial(workers):
    printed = subprocess.check_output([sys.executable, EXAMPLES / "sweep.py"], text=True, timeout=60)
    assert printed == "trial 15 of 20 is the best, with the rate 0.5119\n"
    printed = subprocess.check_output([STOOK, *commands("trial.py")[0]], cwd=EXAMPLES, text=True, timeout=60)
    assert printed.count("loss") == 20


def test_ray_is_started_on_every_node_before_the_command_and_ends_with_it(workers, monkeypatch):
    stand_in = workers.folder / "ray"
    stand_in.write_text('#!/bin/sh\necho "$RANK $RAY_AUTH_TOKEN $*" >> started; setsid sleep 60 & echo $! >> daemons\n')
    stand_in.chmod(0o755)
    shutil.copy(EXAMPLES / "in_ray.py", workers.folder)
    monkeypatch.setenv("PATH", f"{workers.folder}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "token")
    command = [STOOK, *commands("in_ray.py")[0][:-1], "sh", "-c", "echo $RAY_ADDRESS; cat started"]
    address, head, worker = subprocess.check_output(command, text=True, timeout=60).splitlines()
    port = address.removeprefix("0: 127.0.0.1:")
    assert head.startswith("0: 0 token start") and f"--num-cpus=4 --num-gpus=2 --head --port={port}" in head
    assert worker.startswith("0: 1 token start") and worker.endswith(f"--address=127.0.0.1:{port}")
    assert not any(os.path.exists(f"/proc/{pid}") for pid in (workers.folder / "daemons").read_text().split())


def test_plain_ddp_and_torchrun_train_the_same_model(torch, workers):
    results = []
    for command in commands("train.py"):
        printed = subprocess.check_output([STOOK, *command], text=True, timeout=300)
        assert all(f"rank {rank} of 4 starts at step 0" in printed for rank in range(4)), printed
        results += re.findall(r"add up to (\S+)", printed)
        os.remove("checkpoint.pt")
    assert len(results) == 2 and results[0] == results[1] and 7 < float(results[0]) < 8


def test_training_survives_an_eviction_and_a_lost_node(torch, bare):
    bare.serve("--node-timeout", "5s", "--lease-ttl", "5s", "--grace", "2s")
    for name in ("n0", "n1", "n2"):
        bare.worker(name, "CPU=4,GPU=1")
    gang = [{"GPU": 1}] * 2
    undisturbed = stook.run(["python", "train.py", "--checkpoint", "other.pt"], gang)
    undisturbed.wait(check=True)

    job = stook.run(["python", "train.py", "--pause", "0.1"], gang, preemptible=True)
    lines = job.follow(rank=0)
    next(line for line in lines if line.text.startswith("step"))
    stook.run(["true"], [{"GPU": 1}] * 3, priority=1).wait(check=True)
    next(line for line in lines if line.attempt == 2 and line.text.startswith("step"))

    # The machine goes: its agent, and then its keeper, which takes the rank with it.
    lost = bare.workers[job.status().ranks[1].node]
    with open(f"/proc/{lost.pid}/task/{lost.pid}/children") as children:
        keeper = int(children.read())
    lost.kill()
    os.kill(keeper, signal.SIGKILL)

    job.wait(timeout=300, check=True)
    assert job.status().attempt == 3
    last = job.logs(rank=0, attempt=3).splitlines()
    assert int(re.search(r"starts at step (\d+)", "\n".join(last))[1]) >= 20
    assert last[-1].startswith("done") and last[-1] in undisturbed.logs(rank=0)
