"""The container host that the tests share: two tenants, and a server.py wherever one could be reached."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from . import containers, crun, lab, probes, topology
from .crun import CrunHost
from .machine import Machine

OUTSIDE = Machine(topology.WAN)
RED = {
    "a": {"address": "10.88.0.20"},
    "b": {"address": "10.88.0.21", "publish": [{"port": 7007, "to": 7, "protocol": kind} for kind in ("tcp", "udp")]},
}
TENANTS = lab.merge(
    containers.TENANTS, {"red": {"containers": RED}, "blue": {"containers": {"victim": {"address": "10.88.0.30"}}}}
)


def python(text: str) -> str:
    """The command that runs some lines with tests/probes/probing.py at hand."""
    return (
        f"python3 -S - <<'END'\nimport sys; sys.path.insert(0, '{probes.FOLDER}')\nfrom probing import *\n{text}\nEND"
    )


def evaluate(machine: Machine, expression: str, container: str = "") -> Any:
    """On the machine itself, or in the container that crun knows by this name."""
    script = python(f"print(json.dumps(outcome(lambda: {expression})))")
    return json.loads(machine.succeed(f"crun exec {container} {script}" if container else script, timeout=180))


def wait_for(machine: Machine, expression: str, container: str = "") -> None:
    script = python(expression)
    machine.wait_until_succeeds(f"crun exec {container} {script}" if container else script, timeout=120)


@contextlib.contextmanager
def running() -> Iterator[CrunHost]:
    probes.build()
    with crun.booted({"tenants": TENANTS, "quarantine": "1s"}, [probes.FOLDER]) as host:
        host.machine.succeed("sysctl -qw net.ipv4.tcp_fastopen=3")
        for machine, name in (host.machine, "host"), (OUTSIDE, "outside"):
            machine.succeed(f"setsid --fork {probes.command('server', name)} &>/dev/null")
        host.start("red/a")
        host.start("red/b", probes.command("server", "b"))
        host.start("blue/victim", probes.command("server", "victim"))
        for container in "red-b", "blue-victim", "":
            wait_for(host.machine, "ask('::1')", container)
        yield host
