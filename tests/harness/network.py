"""What scenarios do to a set of sites. It uses only the test driver's machine interface."""

import contextlib
import itertools
import json
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .machine import Machine
from .shell import eventually
from .topology import Site

Tree = dict[str, Any]
Packet = dict[str, Any]


def status_of(machine: Machine, part: str) -> Tree:
    """Waits for the part's daemon, since another part may answer first."""
    ask = f's=$(vpnguard status --json) && ! grep -qE \'"{part}": ?null\' <<<"$s" && echo "$s"'
    return dict(json.loads(machine.wait_until_succeeds(ask, timeout=60))[part])


class Network:
    def __init__(self, gateway: Mapping[str, Machine], lan: Mapping[str, Machine], wan: Machine, scratch: Path) -> None:
        self.gateway, self.lan, self.wan = gateway, lan, wan
        self.sites = {site.name: site for site in map(Site, range(1, len(gateway) + 1))}
        # A folder that exists on each machine.
        self.scratch = scratch
        self._captures = itertools.count()

    def status(self, name: str) -> Tree:
        return status_of(self.gateway[name], "gateway")

    def peer(self, name: str, other: str) -> Tree:
        return dict(self.status(name)["peers"][other])

    def wait_for(self, name: str, other: str, condition: Callable[[Tree], object], timeout: float = 40) -> None:
        if not eventually(lambda: condition(self.peer(name, other)), timeout):
            raise AssertionError(f"{name} still says of {other}: {self.peer(name, other)}")

    def wait_for_traffic(self, one: str = "a", other: str = "b") -> None:
        for name, far in (one, other), (other, one):
            self.wait_for(name, far, lambda peer: peer["state"] == "up" and peer["ike"])
        self.lan[one].wait_until_succeeds(f"ping -c1 -w1 -i0.2 {self.sites[other].host}", timeout=40)

    def write(self, machine: Machine, path: str, text: str) -> None:
        machine.succeed(f"printf %s {shlex.quote(text)} >{path}")

    def inject(
        self, machine: Machine, port: str, frames: Iterable[bytes], rate: int, seconds: float = 0, wait: bool = True
    ) -> None:
        """Sends the frames once, or over and over for `seconds`."""
        file = machine.succeed(f"mktemp -p {self.scratch}").strip()
        with open(file, "w") as lines:
            lines.writelines(f"{frame.hex()}\n" for frame in frames)
        machine.succeed(f"vg-inject {port} {file} {rate} {seconds}" + ("" if wait else " &>/dev/null &"))

    def copy_file(self, source: str, destination: str, size: int, ipv6: bool = False) -> str:
        """Copies random bytes between two LANs over TCP, and returns their digest if it matches."""
        original, copy, site = self.scratch / "original", self.scratch / "copy", self.sites[source]
        digest = self.lan[source].succeed(f"head -c {size} /dev/urandom | tee {original} | sha256sum")
        self.lan[source].succeed(f"vg-traffic serve {original} >/dev/null 2>&1 &")
        self.lan[source].wait_until_succeeds("ss -Htln sport 9000 | grep .")
        fetch = f"vg-traffic fetch {site.host6 if ipv6 else site.host} {copy}; sha256sum <{copy}"
        if self.lan[destination].succeed(fetch) != digest:
            raise AssertionError(f"the copy at {destination} differs from the file at {source}")
        return digest.split()[0]

    @contextlib.contextmanager
    def numbered(self, source: str, destination: str, packets: int, rate: int) -> Iterator[list[int]]:
        """Sends numbered packets while the block runs. Afterwards the list holds those that arrived."""
        numbers: list[int] = []
        result = self.scratch / f"tally-{destination}"
        self.lan[destination].succeed(f"rm -f {result}; vg-traffic tally {packets} >{result} 2>&1 &")
        self.lan[destination].wait_until_succeeds("ss -Huln sport 9001 | grep .")
        host = self.sites[destination].host
        count = f"vg-traffic count {host} {packets} {rate} >{self.scratch}/sent-{source} 2>&1 & echo $!"
        self._sender = self.lan[source].succeed(count).strip()
        yield numbers
        numbers += json.loads(self.lan[destination].wait_until_succeeds(f"grep ']' {result}"))

    @contextlib.contextmanager
    def unbroken(self, source: str, destination: str, rate: int = 10) -> Iterator[None]:
        """Fails unless every packet sent while the block runs arrives, however long that is."""
        with self.numbered(source, destination, 100_000, rate) as numbers:
            yield
            self.lan[source].succeed(f"sleep 1; kill {self._sender}")
            sent = int(self.lan[source].wait_until_succeeds(f"grep . {self.scratch}/sent-{source}"))
        lost = sorted(set(range(sent)) - set(numbers))
        assert numbers[:sent] == list(range(sent)) and sent > 0, f"of {sent}, these are lost: {lost}"

    @contextlib.contextmanager
    def tcpdump(self, machine: Machine, interface: str, options: str = "-s 128", buffer: int = 8) -> Iterator[Path]:
        """Afterwards the file holds a whole capture. `buffer` is in MiB."""
        file = self.scratch / f"capture-{next(self._captures)}"
        tcpdump = f"tcpdump -i {interface} -B {buffer * 1024} -Z root -w {file} {options}"
        pid = machine.succeed(f"{tcpdump} --immediate-mode >{file}.log 2>&1 & echo $!").strip()
        machine.wait_until_succeeds(f"grep listening {file}.log")
        yield file
        machine.succeed(f"sleep 0.1; kill {pid}; while [ -e /proc/{pid}/fd/1 ]; do sleep 0.02; done")
        # A gap in the capture would look like a gap on the wire.
        machine.wait_until_succeeds(f"grep '^0 packets dropped by kernel' {file}.log", timeout=10)

    @contextlib.contextmanager
    def capture(self, name: str, lan: bool = False) -> Iterator[list[Packet]]:
        """Afterwards the list holds what a gateway put on the WAN, or what its LAN host sent. br0 has all."""
        packets: list[Packet] = []
        machine, where = (self.lan[name], "eth0 -Q out") if lan else (self.wan, f"to-{name} -Q in")
        where = "br0" if name == "br0" else where
        with self.tcpdump(machine, where) as file:
            # tcpdump discards a few packets while it starts, which would look like a gap.
            start = float(machine.succeed("date +%s.%N"))
            yield packets
        captured = json.loads(machine.succeed(f"vg-packets {file}; rm {file} {file}.log"))
        packets += [packet for packet in captured if packet["time"] >= start]


def cells(packets: list[Packet]) -> list[Packet]:
    return [packet for packet in packets if packet["kind"] == "cell"]
