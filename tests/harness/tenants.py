"""The container host that the tests share: two tenants, and a server.py wherever one could be reached."""

import contextlib
import json
from collections.abc import Callable, Iterator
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
    return printed(machine, f"print(json.dumps(outcome(lambda: {expression})))", container)


def printed(machine: Machine, lines: str, container: str = "") -> Any:
    script = python(lines)
    return json.loads(machine.succeed(f"crun exec {container} {script}" if container else script, timeout=180))


def wait_for(machine: Machine, expression: str, container: str = "") -> None:
    script = python(expression)
    machine.wait_until_succeeds(f"crun exec {container} {script}" if container else script, timeout=120)


NAME_SERVER = """
server = new('', 2, patience=None); server.bind(('', 53))
while True:
    query, sender = server.recvfrom(512)
    answer = bytes.fromhex('c00c 0001 0001 00000005 0004 c6336407')
    server.sendto(query[:2] + bytes.fromhex('8180 0001 0001 0000 0000') + query[12:] + answer, sender)
"""


def serve_names() -> None:
    """Outside. Every name has the address 198.51.100.7."""
    OUTSIDE.succeed(python(NAME_SERVER).replace("<<'END'", "<<'END' &>/dev/null &"))


# It asks once for each file that appears, over the same sockets.
HOLDER = """
import os, time
sockets = [new('', kind) for kind in (1, 2)]
for each in sockets: each.connect(('{}', 7))
for turn in range(9):
    while not os.path.exists(f'/tmp/ask{{turn}}'): time.sleep(0.2)
    answers = [outcome(lambda: each.send(b'?') and each.recv(99).decode()) for each in sockets]
    Path('/tmp/draft').write_text(json.dumps(answers)); os.rename('/tmp/draft', f'/tmp/answer{{turn}}')
"""


def hold(host: CrunHost, address: str) -> Callable[[], Any]:
    """Starts red/holder, and returns a function that makes it ask."""
    config, turns = host.isolated("red/holder"), iter(range(9))
    config["process"]["args"] = ["sh", "-c", python(HOLDER.format(address))]
    host.launch("red-holder", config)
    folder = f"/proc/{host.inspect('red/holder')['pid']}/root/tmp"

    def ask() -> Any:
        turn = next(turns)
        return json.loads(
            host.machine.wait_until_succeeds(f"touch {folder}/ask{turn}; sleep 0.5; cat {folder}/answer{turn}")
        )

    return ask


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
