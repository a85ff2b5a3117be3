"""The tap on site a's machine, as a plain router, and the monitor at the far end of its mon0."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator

from . import frames
from .lab import Lab
from .network import Tree, status_of

LOCAL = {"interface": "mon0"}
VXLAN = {"vxlan": {"remote": "172.16.0.9", "vni": 101}}
# The router takes no notice of frames for this address.
MACS = "020000000008020000000009"


def frame(
    inner: tuple[int, bytes], source: str = "10.1.0.10", to: str = "10.9.0.1", tags: tuple[int, ...] = (), vlan: int = 7
) -> bytes:
    return frames.frame(source, inner, tags, to=to, macs=MACS, vlan=vlan)


def numbered(count: int, size: int = 20) -> list[bytes]:
    return [frame(frames.udp(9, number.to_bytes(size, "big"))) for number in range(count)]


class Mirror:
    def __init__(self, net: Lab) -> None:
        self.net, self.machine, self.lan, self.monitor = net, net.gateway["a"], net.lan["a"], net.monitor["a"]

    def route(self) -> None:
        self.machine.succeed("sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
        self.net.wan.succeed("ip route add 10.1.0.0/24 via 192.0.2.1", "ip route add fd00:1::/64 via 2001:db8::1")

    def hush(self) -> None:
        """Leaves no neighbour discovery to count."""
        for machine in self.machine, self.lan, self.monitor, self.net.wan:
            machine.succeed("sysctl -qw net.ipv6.conf.{all,default}.disable_ipv6=1")

    def address_link(self, ipv6: bool = False) -> None:
        for machine, link, host in (self.machine, "mon0", 1), (self.monitor, "eth0", 9):
            machine.succeed(f"ip address add {f'fd00:ff::{host}/64' if ipv6 else f'172.16.0.{host}/24'} dev {link}")
        self.machine.wait_until_succeeds(f"ping -c1 -w1 {'fd00:ff::9' if ipv6 else '172.16.0.9'}")

    def status(self, session: str = "lan") -> Tree:
        return dict(status_of(self.machine, "tap")["sessions"][session])

    def counts(self, session: str) -> Counter[str]:
        status = self.status(session)
        return Counter(
            status["skipped"] | {name: status[name] for name in ("copied", "truncated", "oversize", "lost", "strayed")}
        )

    @contextlib.contextmanager
    def counted(self, session: str = "lan") -> Iterator[Counter[str]]:
        before, counted = self.counts(session), Counter[str]()
        yield counted
        counted.update(self.counts(session) - before)

    def configure(self, session: str = "lan", **options: object) -> None:
        self.machine.configure({"tap": {"sessions": {session: options}}})

    def reload(self, session: str = "lan", **options: object) -> None:
        self.configure(session, **options)
        self.machine.succeed("vpnguard tap reload")

    def inject(self, sent: Iterable[bytes], rate: int = 10_000, seconds: float = 0, wait: bool = True) -> None:
        self.net.inject(self.lan, "eth0", sent, rate, seconds, wait)

    @contextlib.contextmanager
    def copies(self, link: str = "eth0", options: str = "-Q in -s 1600") -> Iterator[list[bytes]]:
        """Afterwards it holds the frames that reached the monitor."""
        seen: list[bytes] = []
        with self.net.tcpdump(self.monitor, link, options) as file:
            yield seen
        seen += frames.read_pcap(file)

    def copied(self, sent: Iterable[bytes]) -> list[bytes]:
        with self.copies() as seen:
            self.inject(sent)
        return seen
