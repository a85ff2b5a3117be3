"""The filter on one machine, and the WAN in front of it."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import cast

from .lab import Gateway
from .network import Network, Tree, status_of


class Sieve:
    def __init__(self, net: Network, name: str = "a") -> None:
        self.net, self.machine, self.wan = net, net.gateway[name], net.wan
        self.port, self.address = f"to-{name}", net.sites[name].wan

    def status(self) -> Tree:
        return status_of(self.machine, "filter")

    def bans(self) -> dict[str, Tree]:
        return {ban["source"]: ban for ban in json.loads(self.machine.succeed("vpnguard filter bans --json"))["bans"]}

    def counts(self) -> Counter[str]:
        """Packets by verdict. Neighbour discovery comes at times of its own, and is left out."""
        status = self.status()
        tallies = status["passed"] | status["dropped"]
        return Counter({name: tally["packets"] for name, tally in tallies.items() if name != "linkLayer"})

    @contextlib.contextmanager
    def verdicts(self) -> Iterator[Counter[str]]:
        """Afterwards it holds those given while the block ran."""
        before, given = self.counts(), Counter[str]()
        yield given
        given.update(self.counts() - before)

    def inject(self, frames: Iterable[bytes], rate: int = 20_000, seconds: float = 0, wait: bool = True) -> None:
        self.net.inject(self.wan, self.port, frames, rate, seconds, wait)

    def judge(self, *frames: bytes) -> Counter[str]:
        with self.verdicts() as given:
            self.inject(frames)
        return given

    def source(self, address: str) -> str:
        """Gives the WAN this address, from which to send and be answered."""
        self.wan.succeed(f"ip address replace {address} dev br0")
        return address

    def scan(self, source: str, options: str, targets: str = "") -> str:
        discovery = "" if "-sn" in options else "-Pn"
        nmap = f"nmap -n {discovery} --max-retries 0 --max-rtt-timeout 100ms --min-rate 300 -e br0"
        return self.wan.succeed(f"{nmap} -S {self.source(source)} {options} {targets or self.address}")

    def take_xdp_frames(self) -> None:
        """A veth drops what XDP sends back, unless its other end polls as a card does."""
        self.wan.succeed(f"ethtool -K {self.port} gro on")

    def reload(self, **options: object) -> None:
        self.configure(**options)
        self.machine.succeed("vpnguard filter reload")

    def configure(self, **options: object) -> None:
        """For the lab only."""
        cast(Gateway, self.machine).configure({"filter": options})

    def serve(self, *ports: int, on_wan: bool = False) -> None:
        machine = self.wan if on_wan else self.machine
        machine.succeed(f"vg-client serve {' '.join(map(str, ports))} &>/dev/null &")
        machine.wait_until_succeeds(f"ss -Htln sport {ports[-1]} | grep .")

    def talk(self, source: str, *ports: int, kind: str = "tcp", seconds: float = 0) -> str:
        """The command with which a client on the WAN uses these ports."""
        to = self.net.sites["a"].wan6 if ":" in source else self.address
        return f"vg-client talk {kind} {self.source(source)} {to} {seconds} {' '.join(map(str, ports))}"

    @contextlib.contextmanager
    def undisturbed(self, command: str) -> Iterator[None]:
        """Runs a command on the WAN while the block runs. It must succeed."""
        file = self.wan.succeed(f"mktemp -p {self.net.scratch}").strip()
        self.wan.succeed(f"({command} && echo ended well || echo ended badly) &>{file} & sleep 0.3")
        yield
        assert "ended well" in (said := self.wan.wait_until_succeeds(f"grep -q ended {file}; cat {file}")), said
