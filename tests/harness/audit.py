"""Running `vpnguard audit` in the lab."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .faults import cut
from .lab import Lab
from .machine import Machine
from .network import Tree

STATUS = {"noLeak": 0, "leak": 3, "inconclusive": 4}


@dataclass(frozen=True)
class Run:
    net: Lab
    capture: Path
    # What `analyse` needs beside it.
    given: str

    def command(self, options: str = "", capture: Path | None = None) -> str:
        return f"vpnguard audit analyse {capture or self.capture} {self.given} {options}"

    def report(self, options: str = "", capture: Path | None = None) -> Tree:
        """Held to site a's configuration."""
        status, text = self.net.gateway["a"].execute(self.command(f"--json {options} 2>&1", capture), timeout=1200)
        assert status in STATUS.values(), text
        report: Tree = json.loads(text[text.index("{") :])
        assert STATUS[report["verdict"]] == status
        return report

    def findings(self, options: str = "", capture: Path | None = None) -> dict[str, Tree]:
        return {finding["channel"]: finding for finding in self.report(options, capture)["channels"]}


@contextlib.contextmanager
def beside(machine: Machine, command: str, log: Path) -> Iterator[None]:
    """Runs one of the audit's helpers, from when it says that it is ready."""
    pid = machine.succeed(f"vpnguard audit {command} >{log} 2>&1 & echo $!").strip()
    machine.wait_until_succeeds(f"cat {log}; grep -E 'waiting|asking' {log}", timeout=10)
    yield
    machine.succeed(f"sleep 0.3; kill {pid} 2>/dev/null || true; while [ -e /proc/{pid}/fd/1 ]; do sleep 0.02; done")


def outbound(
    net: Lab,
    options: str,
    *,
    tcpdump: str = "to-a",
    prefix: str = "",
    buffer: int = 8,
    witness: bool = True,
    ask: bool = True,
) -> Run:
    """Site a's LAN host signals. `prefix` goes before its command."""
    site, scratch = net.sites["a"], net.scratch
    given = f"--record {scratch}/record.json --from {site.wan}"
    with net.tcpdump(net.wan, tcpdump, "-s 128 --nano", buffer) as file, contextlib.ExitStack() as helpers:
        if witness:
            command, given = f"witness --out {scratch}/witness.json", f"{given} --witness {scratch}/witness.json"
            helpers.enter_context(beside(net.gateway["a"], command, scratch / "witness.log"))
        if ask:
            command = f"ask --gateway {site.wan} --gateway {site.wan6} --peer {net.sites['b'].wan}"
            helpers.enter_context(beside(net.wan, command, scratch / "ask.log"))
        given += f" --from {site.wan6}" if ask else " --listen-only"
        net.lan["a"].succeed(f"{prefix} vpnguard audit send --record {scratch}/record.json {options}", timeout=4000)
    return Run(net, file, given)


def inbound(net: Lab, options: str) -> Run:
    """The WAN signals to site a's LAN. It takes gateways that are not started yet, and leaves a's cable cut."""
    (near, far), log = cut(net, "a"), net.scratch / "meddle.log"
    meddle = f"vpnguard audit meddle --near {near} --far {far} --gateway 192.0.2.1 --wait 5s {options}"
    net.wan.succeed(f"{meddle} --record {net.scratch}/record.json >{log} 2>&1 &")
    net.start()
    net.wait_for_traffic()
    net.lan["b"].succeed("vpnguard audit steady --to 10.1.0.10 >/dev/null 2>&1 &")
    with net.tcpdump(net.lan["a"], "eth0 -Q in") as file:
        net.wan.wait_until_succeeds(f"sleep 0.5; grep done {log}", timeout=120)
    return Run(net, file, f"--record {net.scratch}/record.json --from {net.sites['b'].host}")
