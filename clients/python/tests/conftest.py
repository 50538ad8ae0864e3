import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import stook

ROOT = Path(__file__).resolve().parents[3]
STOOK = os.path.abspath(os.environ.get("STOOK") or ROOT / "target/debug/stook")
MODELS = {"a": "NVIDIA-A100-SXM4-80GB", "b": "NVIDIA-H100-80GB-HBM3"}
NODES = [
    {
        "name": f"gpu-{n}",
        "address": f"10.0.0.{n + 1}",
        "resources": {"CPU": 64, "GPU": 4, "memory": "512GiB"},
        "labels": {"zone": zone, "rack": f"r{n}", "gpu-model": MODELS[zone]},
    }
    for n, zone in enumerate("aabb")
]


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


class Cluster:
    """The real server and agent, on loopback."""

    def __init__(self, folder):
        self.folder, self.processes, self.workers = folder, [], {}
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"

    def start(self, *command, **options):
        self.processes.append(subprocess.Popen(command, cwd=self.folder, text=True, **options))
        return self.processes[-1]

    def serve(self, *flags):
        places = ("--listen", self.address, "--http", "127.0.0.1:0", "--data-dir", "data")
        self.server = self.start(STOOK, "serve", *places, *flags)

    def worker(self, name, resources="CPU=4,GPU=2"):
        """An agent that runs jobs. Its keeper leaves with it, once they have ended."""
        place = ("--name", name, "--address", "127.0.0.1", "--work-dir", name)
        self.workers[name] = self.start(STOOK, "agent", "--run-jobs", "--resources", resources, *place)
        eventually(lambda: name in [node["NodeID"] for node in stook.nodes()])

    def json(self, *arguments):
        return json.loads(subprocess.check_output([STOOK, "--output", "json", *arguments]))

    def script(self, source):
        """Starts another Python process, which has imported stook."""
        source = "import stook\n" + textwrap.dedent(source)
        return self.start(sys.executable, "-u", "-c", source, stdout=subprocess.PIPE)

    def states(self):
        return {row["name"]: row["state"] for row in stook.placement_group_table().values()}


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """An address at which nothing runs yet."""
    cluster = Cluster(tmp_path)
    for name in [name for name in os.environ if name.startswith("STOOK_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("STOOK_SERVER", cluster.address)
    monkeypatch.setenv("STOOK_NODE", "gpu-0")
    yield cluster
    stook.shutdown()
    for process in cluster.processes:
        process.kill()
        process.communicate()
    # A keeper ends its jobs when its folder goes.
    for name in cluster.workers:
        shutil.rmtree(tmp_path / name)


@pytest.fixture
def cluster(bare):
    bare.serve()
    (bare.folder / "cluster.json").write_text(json.dumps({"nodes": NODES}))
    bare.start(STOOK, "agent", "--cluster", "cluster.json")
    eventually(
        lambda: subprocess.run([STOOK, "node", "get", "gpu-3"], capture_output=True, check=False).returncode == 0
    )
    return bare


@pytest.fixture
def workers(bare, monkeypatch):
    """Two nodes that run jobs, which start in this test's folder."""
    monkeypatch.chdir(bare.folder)
    bare.serve()
    bare.worker("n0")
    bare.worker("n1")
    return bare
