"""Running `vpnguard audit` in the lab."""

import json
from dataclasses import dataclass
from pathlib import Path

from .faults import cut
from .lab import Lab
from .network import Tree

OVER_BUDGET = 3


@dataclass(frozen=True)
class Run:
    net: Lab
    capture: Path
    source: str

    def command(self, options: str = "", capture: Path | None = None) -> str:
        record = self.net.scratch / "record.json"
        return f"vpnguard audit analyse {capture or self.capture} --record {record} --from {self.source} {options}"

    def findings(self, options: str = "", capture: Path | None = None) -> dict[str, Tree]:
        """By channel, held to site a's configuration."""
        status, text = self.net.gateway["a"].execute(self.command(f"--json {options} 2>&1", capture))
        assert status in (0, OVER_BUDGET), text
        report = json.loads(text[text.index("{") :])
        assert report["overBudget"] == (status == OVER_BUDGET)
        return {finding["channel"]: finding for finding in report["channels"]}


def outbound(net: Lab, options: str, tcpdump: str = "to-a -Q in", prefix: str = "", buffer: int = 8) -> Run:
    """Site a's LAN host signals. `prefix` goes before its command."""
    with net.tcpdump(net.wan, tcpdump, "-s 128 --nano", buffer) as file:
        send = f"{prefix} vpnguard audit send --record {net.scratch}/record.json {options}"
        net.lan["a"].succeed(send, timeout=600)
    return Run(net, file, net.sites["a"].wan)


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
    return Run(net, file, net.sites["b"].host)
