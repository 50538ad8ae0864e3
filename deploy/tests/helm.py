"""The Helm chart."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from .stage import DEPLOY, Container, Stage, await_ready, eventually, get

CHART = DEPLOY / "helm/stook"
PLAIN = {"image": {"repository": "stook"}}
FULL = {
    "image": {"repository": "stook", "pullSecrets": [{"name": "pull"}]},
    "server": {
        "replicas": 2,
        "settings": {"max_leases": 5_000_000, "warn_after": "1m"},
        "podAnnotations": {"team": "ml"},
        "tolerations": [{"operator": "Exists"}],
    },
    "etcd": {"endpoints": ["localhost:2379"], "prefix": "lab", "secret": "etcd"},
    "agents": [
        {
            "name": "gpu",
            "type": "a100",
            "gpus": True,
            "runtimeClassName": "nvidia",
            "nodeSelector": {"pool": "gpu"},
            "labels": {"zone": "a"},
            "report": {"rdma": 4_000_000, "memory": "1GiB"},
        },
        {"name": "cpu", "nodeSelector": {"pool": "cpu"}},
    ],
}
SCHEDULER = {**PLAIN, "scheduler": {"enabled": True}, "server": {"replicas": 2}}
EXPOSED = {**PLAIN, "scheduler": {"enabled": True, "expose": True, "names": ["volcano", "stook"]}}
# What the chart's notes give to `stook access init`.
HOSTS = "stook.lab.svc,*.stook-peers.lab.svc"


def helm(stage: Stage, verb: str, values: dict[str, Any], fails: bool = False) -> str:
    return stage.run("helm", *verb.split(), CHART, "-n", "lab", "-f", "-", stdin=json.dumps(values), fails=fails)


def render(stage: Stage, values: dict[str, Any]) -> dict[str, Any]:
    """Each object by `Kind/name`."""
    objects = yaml.safe_load_all(helm(stage, "template stook", values))
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in objects if item}


def lint(stage: Stage) -> None:
    for values in [PLAIN, FULL, SCHEDULER, EXPOSED]:
        helm(stage, "lint --strict", values)
    for values, cause in [
        ({}, "set image.repository"),
        ({**PLAIN, "server": {"replicas": 2}}, "needs etcd.endpoints"),
        ({**PLAIN, "etcd": {"endpoints": ["etcd:2379"]}}, "set etcd.secret"),
        ({**PLAIN, "agents": [{"name": "a"}, {"name": "a"}]}, "is taken"),
        ({**PLAIN, "agents": [{"name": "a", "gpu": True}]}, "gpu"),
    ]:
        assert cause in helm(stage, "template stook", values, fails=True), values


def pod(stage: Stage, objects: dict[str, Any], workload: str, name: str, secrets: dict[str, Path]) -> Container:
    """Does what a kubelet would with the workload's template."""
    spec = objects[workload]["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    fields = {"metadata.name": name, "spec.nodeName": "node-7", "status.hostIP": "127.0.0.7"}
    env = {e["name"]: e.get("value") or fields[e["valueFrom"]["fieldRef"]["fieldPath"]] for e in container["env"]}
    args = [re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], arg) for arg in container["args"]]
    for volume in spec["volumes"]:
        if secret := volume.get("secret"):
            source = secrets[secret["secretName"]]
            files = [source / item["key"] for item in secret["items"]] if "items" in secret else source.iterdir()
            stage.volume(f"{name}-{volume['name']}", files)
        else:
            for file, text in objects[f"ConfigMap/{volume['configMap']['name']}"]["data"].items():
                (stage.volume(f"{name}-{volume['name']}") / file).write_text(text)
    mounts = {
        mount["mountPath"]: (stage.volume(f"{name}-{mount['name']}"), not mount.get("readOnly"))
        for mount in container["volumeMounts"]
    }
    hosts = {"stook.lab.svc": "127.0.0.1"} if "Service/stook" in objects else {}
    peers = objects["StatefulSet/stook"]["spec"]["serviceName"]
    assert objects[f"Service/{peers}"]["spec"]["clusterIP"] == "None"
    hosts |= {f"stook-{index}.{peers}.lab.svc": f"127.0.0.{index + 1}" for index in range(2)}
    return Container(["stook", *args], env, mounts, hosts)


def probe(objects: dict[str, Any], access: Path, address: str) -> None:
    """Passes each of the server's probes which, like a kubelet's, carry no token."""
    (container,) = objects["StatefulSet/stook"]["spec"]["template"]["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for kind in ["startupProbe", "livenessProbe", "readinessProbe"]:
        how = container[kind]["httpGet"]
        eventually(lambda: get(f"{how['scheme']}://{address}:{ports[how['port']]}{how['path']}", access / "ca.pem"))


def rehearse_volume(stage: Stage) -> None:
    objects, access = render(stage, PLAIN), stage.make_access(HOSTS)
    secrets = {"stook-server": access, "stook-agent": access}
    server = stage.contained(pod(stage, objects, "StatefulSet/stook", "stook-0", secrets))
    first = stage.start(*server)
    stage.start(*stage.contained(pod(stage, objects, "DaemonSet/stook-agent", "agent", secrets)))
    probe(objects, access, "localhost")
    node = stage.place_a_group(access)
    assert (node["name"], node["address"]) == ("node-7", "127.0.0.7"), node
    stage.stop(first)
    stage.start(*server)
    await_ready(access)
    assert "CREATED" in stage.stook(access, "group get proof")["state"], "the volume keeps it"


def start_etcd(stage: Stage) -> Path:
    """An etcd that asks for a client certificate. Returns a folder that is laid out like the chart's Secret."""
    folder = stage.volume("etcd-secret")
    ca, certificate, key = (folder / file for file in ["ca.pem", "client.pem", "client.key"])
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1".split()
    stage.run(*request, "-subj", "/CN=authority", "-keyout", "etcd-ca.key", "-out", ca)
    leaf = "-subj /CN=stook -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE".split()
    stage.run(*request, *leaf, "-CA", ca, "-CAkey", "etcd-ca.key", "-keyout", key, "-out", certificate)
    urls = ["--listen-client-urls=https://localhost:2379", "--advertise-client-urls=https://localhost:2379"]
    tls = [f"--cert-file={certificate}", f"--key-file={key}", f"--trusted-ca-file={ca}", "--client-cert-auth"]
    stage.start("etcd", "--data-dir=etcd", *urls, *tls)
    return folder


def rehearse_etcd(stage: Stage) -> None:
    objects, access = render(stage, FULL), stage.make_access(f"{HOSTS},127.0.0.2")
    secrets = {"stook-server": access, "stook-agent": access, "etcd": start_etcd(stage)}
    servers = []
    for index in range(2):
        server, address = pod(stage, objects, "StatefulSet/stook", f"stook-{index}", secrets), f"127.0.0.{index + 1}"
        # The only change: these two pods share a network, so each binds its own address.
        server.command = [arg.replace("0.0.0.0", address) for arg in server.command]
        servers.append(stage.start(*stage.contained(server)))
        probe(objects, access, address)
        await_ready(access)
    stage.start(*stage.contained(pod(stage, objects, "DaemonSet/stook-gpu", "agent", secrets)))
    node = stage.place_a_group(access)
    totals = {usage["resource"]: usage["total"] for usage in node["usage"]}
    assert (node["type"], node["labels"]["zone"], totals["rdma"]) == ("a100", "a", "4000000"), node
    standby = get("https://127.0.0.2:7461/metrics", access / "ca.pem", access / "admin.token")
    assert "\nstook_leader 0\n" in standby and "stook_nodes" not in standby, standby

    # A new group needs the agent to have found the new leader.
    stage.stop(servers[0])
    eventually(lambda: get("https://127.0.0.2:7461/readyz", access / "ca.pem"))
    stage.stook(access, "--server 127.0.0.2:7460 group create --bundle CPU=0.1 --wait 60s")


def install(stage: Stage) -> None:
    """An API server alone: it validates and stores the objects, and runs nothing."""
    etcd = start_etcd(stage)
    (stage.folder / "tokens.csv").write_text("check,admin,1,system:masters\n")
    stage.start(
        "kube-apiserver",
        *"--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none".split(),
        *"--cert-dir=kube --token-auth-file=tokens.csv --service-cluster-ip-range=10.0.0.0/24".split(),
        *"--service-account-key-file=etcd-ca.key --service-account-signing-key-file=etcd-ca.key".split(),
        *"--service-account-issuer=check --etcd-servers=https://localhost:2379".split(),
        *[f"--etcd-cafile={etcd}/ca.pem", f"--etcd-certfile={etcd}/client.pem", f"--etcd-keyfile={etcd}/client.key"],
    )

    def kubectl(line: str, stdin: str = "", fails: bool = False) -> str:
        return stage.run("kubectl", "--namespace=lab", *line.split(), stdin=stdin, fails=fails)

    kubectl("config set-cluster here --server=https://127.0.0.1:6443 --insecure-skip-tls-verify")
    kubectl("config set-credentials admin --token=check")
    kubectl("config set-context here --cluster=here --user=admin")
    kubectl("config use-context here")
    eventually(lambda: kubectl("get --raw /readyz"))
    kubectl("create namespace lab")
    kubectl("label namespace lab pod-security.kubernetes.io/warn=restricted")
    strictly = "apply --dry-run=server --validate=strict -f -"
    for values in [PLAIN, SCHEDULER, EXPOSED]:
        kubectl(f"{strictly} --warnings-as-errors", helm(stage, "template stook", values))
    warnings = kubectl(f"{strictly} --warnings-as-errors", helm(stage, "template stook", FULL), fails=True)
    assert re.findall(r'"restricted:latest": (.*)', warnings) == ["host namespaces (hostPID=true)"], warnings
    for values, note in [(PLAIN, HOSTS), (FULL, HOSTS), (EXPOSED, HOSTS), (SCHEDULER, "`schedulerName: stook`")]:
        assert note in helm(stage, "install stook", values)
        helm(stage, "upgrade stook --set image.tag=next", values)
        stage.run("helm", "uninstall", "stook", "-n", "lab")
