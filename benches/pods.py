"""Times a Kubernetes scheduler against the API server that kubectl would use, which must have no nodes.

    pods.py backlog stook -- stook serve --kubernetes --data-dir data
    pods.py backlog default-scheduler -- kube-scheduler --kubeconfig=FILE --leader-elect=false --secure-port=0

It makes nodes without kubelets, and pods in the namespace `default`, runs the command, and removes both again.
The API server needs `--disable-admission-plugins=ServiceAccount,TaintNodesByCondition`.
"""

import argparse
import base64
import json
import os
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

NODES, PODS = "/api/v1/nodes", "/api/v1/namespaces/default/pods"
MARK = "stook-bench"
PATIENCE = 300
Object = dict[str, Any]


class Api:
    def __init__(self) -> None:
        view = ["kubectl", "config", "view", "--raw", "--minify", "--flatten", "--output=json"]
        config = json.loads(subprocess.check_output(view))
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self.host = urlsplit(cluster["server"]).netloc
        self.tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        self.headers = {"Content-Type": "application/json"}
        if "token" in user:
            self.headers["Authorization"] = f"Bearer {user['token']}"
        else:
            with tempfile.NamedTemporaryFile(buffering=0) as pem:
                pem.write(base64.b64decode(user["client-certificate-data"]) + base64.b64decode(user["client-key-data"]))
                self.tls.load_cert_chain(pem.name)

    def connect(self) -> HTTPSConnection:
        return HTTPSConnection(self.host, context=self.tls, timeout=PATIENCE)

    def call(self, method: str, path: str, body: Object | None = None, over: HTTPSConnection | None = None) -> Object:
        connection = over or self.connect()
        connection.request(method, path, body and json.dumps(body), self.headers)
        answer = connection.getresponse()
        text = answer.read()
        if answer.status >= 300:
            sys.exit(f"{method} {path}: {text.decode()}")
        return json.loads(text)

    def make(self, path: str, objects: Iterable[Object]) -> None:
        def post(part: list[Object]) -> None:
            connection = self.connect()
            for one in part:
                self.call("POST", path, one, connection)

        everything = list(objects)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(post, (everything[first::8] for first in range(8))))


class Bindings:
    """When each pod that waits is first seen to be bound: it then leaves a watch on those without a node."""

    def __init__(self, api: Api) -> None:
        self.times: list[float] = []
        self.news = threading.Semaphore(0)
        threading.Thread(target=self.follow, args=[api], daemon=True).start()

    def follow(self, api: Api) -> None:
        waiting = f"{PODS}?fieldSelector=spec.nodeName%3D"
        version = api.call("GET", f"{waiting}&resourceVersion=0")["metadata"]["resourceVersion"]
        self.news.release()
        while True:
            connection = api.connect()
            connection.request("GET", f"{waiting}&watch=1&resourceVersion={version}", headers=api.headers)
            for event in map(json.loads, connection.getresponse()):
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] == "DELETED":
                    self.times.append(time.perf_counter())
                    self.news.release()

    def wait(self, count: int) -> float:
        """For so many more. Returns the time of the last."""
        if not all(self.news.acquire(timeout=PATIENCE) for _ in range(count)):
            sys.exit(f"no pod was bound for {PATIENCE} s")
        return self.times[-1] if self.times else 0


def node(index: int, gpus: int) -> Object:
    room = {"cpu": "128", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": str(gpus)}
    labels = {MARK: "", "kubernetes.io/hostname": f"node-{index}"}
    return {"metadata": {"name": f"node-{index}", "labels": labels}, "status": {"allocatable": room, "capacity": room}}


def pod(name: str, scheduler: str, notes: dict[str, str] | None = None, **spec: str) -> Object:
    limits = {"cpu": "4", "memory": "32Gi", "nvidia.com/gpu": "1"}
    containers = [{"name": "work", "image": "none", "resources": {"limits": limits}}]
    metadata = {"name": name, "labels": {MARK: ""}, "annotations": notes}
    return {"metadata": metadata, "spec": {"schedulerName": scheduler, "containers": containers, **spec}}


@contextmanager
def running(command: list[str]) -> Iterator[int]:
    """Gives its process id, and ends it as a crash would."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid
        finally:
            process.kill()


def cost(pid: int) -> tuple[float, float]:
    """CPU seconds, and peak MiB."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), int(status["VmHWM"].split()[0]) / 1024


def backlog(api: Api, options: argparse.Namespace) -> None:
    def gang(index: int) -> dict[str, str] | None:
        size = options.gang
        return {"stook/gang": f"gang-{index // size}", "stook/gang-size": str(size)} if size > 1 else None

    count = (options.pods or 3000) // options.gang * options.gang
    api.make(NODES, (node(index, 8) for index in range(options.nodes or 1000)))
    api.make(PODS, (pod(f"pod-{index}", options.scheduler, gang(index)) for index in range(count)))
    bindings, waits = Bindings(api), []
    bindings.wait(1)
    with running(options.command) as pid:
        rate = (count - 1) / (bindings.wait(count) - bindings.times[0])
        seconds, mib = cost(pid)
        connection = api.connect()
        for index in range(50):
            time.sleep(0.03)
            sent = time.perf_counter()
            api.call("POST", PODS, pod(f"late-{index}", options.scheduler), connection)
            waits.append(1000 * (bindings.wait(1) - sent))
    print(f"{rate:,.0f} pods/s, {1000 * seconds / count:.2f} CPU s for 1,000, {mib:.0f} MiB, ", end="")
    print(f"one pod in {statistics.median(waits):.1f} ms")


def start(api: Api, options: argparse.Namespace) -> None:
    nodes, pods = options.nodes or 5000, options.pods or 50_000
    api.make(NODES, (node(index, pods // nodes + 2) for index in range(nodes)))
    api.make(PODS, (pod(f"pod-{index}", options.scheduler, nodeName=f"node-{index % nodes}") for index in range(pods)))
    bindings = Bindings(api)
    bindings.wait(1)
    for which in ("first", "second"):
        api.call("POST", PODS, pod(which, options.scheduler))
        began = time.perf_counter()
        with running(options.command) as pid:
            took, (seconds, mib) = bindings.wait(1) - began, cost(pid)
        print(f"{which} start: {took:.1f} s to a binding, {seconds:.1f} CPU s, {mib:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, help="1,000 for a backlog, and 5,000 for a start")
    parser.add_argument("--pods", type=int, help="3,000 that wait for a backlog, and 50,000 bound for a start")
    parser.add_argument("--gang", type=int, default=1, help="the size of the backlog's gangs")
    parser.add_argument("part", choices=["backlog", "start"])
    parser.add_argument("scheduler", help="the pods' schedulerName")
    parser.add_argument("command", nargs="+")
    options, api = parser.parse_args(), Api()
    if api.call("GET", f"{NODES}?limit=1")["items"]:
        sys.exit(f"{api.host} has nodes; use an API server that is only for tests")
    try:
        {"backlog": backlog, "start": start}[options.part](api, options)
    finally:
        for kind in (PODS, NODES):
            # The API server ends each request after a minute.
            some = f"{kind}?labelSelector={MARK}&limit=2000&gracePeriodSeconds=0"
            while api.call("DELETE", some)["items"]:
                pass


if __name__ == "__main__":
    main()
