"""The systemd units."""

import re

from .stage import DEPLOY, STOOK, Container, Stage, await_ready

UNITS = DEPLOY / "systemd"
# These are root and have no sandbox, which jobs would inherit.
RUN_JOBS = ["stook-keeper.service", "stook-job-agent.service"]


def verify(stage: Stage) -> None:
    for unit in UNITS.glob("*.service"):
        (stage.folder / unit.name).write_text(unit.read_text().replace("/usr/local/bin/stook", str(STOOK)))
    for unit in UNITS.glob("*.service"):
        copy = stage.folder / unit.name
        # It only warns of a key that it does not know.
        complaints = stage.run("sh", "-c", 'systemd-analyze verify "$0" 2>&1', copy)
        assert unit.name not in complaints, complaints
        if unit.name not in RUN_JOBS:
            stage.run("systemd-analyze", "security", "--offline=true", "--threshold=30", copy)


def command(unit: str) -> list[str]:
    return re.findall(r"^ExecStart=(.*)", (UNITS / unit).read_text(), re.MULTILINE)[0].split()


def rehearse(stage: Stage) -> None:
    access = stage.make_access("sched.example.com")
    mounts = {
        "/etc/stook/server.yaml": (UNITS / "server.yaml", False),
        "/var/lib/stook": (stage.volume("state"), True),
    }
    server = Container(command("stook-server.service"), mounts=mounts)
    assert "/etc/stook/access" in stage.run(*stage.contained(server), fails=True)
    mounts["/etc/stook/access"] = (access, False)
    stage.start(*stage.contained(server))
    files = stage.volume("agent", [access / "ca.pem", access / "agent.token"])
    env = dict(re.findall(r"^(\w+)=(.*)", (UNITS / "agent.env").read_text(), re.MULTILINE))
    agent = Container(command("stook-agent.service"), env, {"/etc/stook-agent": (files, False)})
    agent.hosts["sched.example.com"] = "127.0.0.1"
    stage.start(*stage.contained(agent))
    await_ready(access)
    stage.place_a_group(access)
