"""Scenarios that run alike in the lab, under systemd in Debian VMs, and on NixOS VMs."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator

from .network import Network, Packet, cells
from .shell import eventually
from .sieve import Sieve

FIXED = ("size", "tos", "ttl", "flags", "source", "destination", "sport", "dport")


def files_cross(net: Network) -> None:
    for source, destination, ipv6 in ("a", "b", False), ("b", "c", True), ("c", "a", False):
        net.wait_for_traffic(source, destination)
        net.copy_file(source, destination, 200_000, ipv6)
    status = net.status("a")
    assert status["healthy"] and status["confined"] and status["pacer"]["realtime"], status
    for peer in status["peers"].values():
        assert peer["ike"]["keyExchange"] == "CURVE_25519 + ML_KEM_768"
        assert peer["ike"]["cipher"] == "AES_GCM_16-256 with ESN"


def assert_sealed(packets: list[Packet]) -> None:
    """One cell size, fixed headers and no gap for each peer, and nothing else but IKE and discovery."""
    assert {packet["kind"] for packet in packets} <= {"cell", "ike", "discovery"}
    assert cells(packets)
    for peer in {cell["destination"] for cell in cells(packets)}:
        stream = [cell for cell in cells(packets) if cell["destination"] == peer]
        # A few smaller cells may be MTU probes, which a stall of a second sets off.
        headers = Counter(tuple(cell[field] for field in FIXED) for cell in stream)
        assert len(headers) == 1, f"header fields vary: {FIXED} are {headers.most_common(9)}"
        for spi in {cell["spi"] for cell in stream}:
            numbers = [cell["sequence"] for cell in stream if cell["spi"] == spi]
            jumps = [(at, *pair) for at, pair in enumerate(itertools.pairwise(numbers)) if pair[1] != pair[0] + 1]
            assert not jumps, f"the sequence of {len(numbers)} jumps: {jumps[:9]}"
        for before, after in itertools.pairwise(stream):
            # The kernel numbers the cells within a burst.
            assert after["id"] in (0, before["id"] + 1)


@contextlib.contextmanager
def nothing_in_clear(net: Network) -> Iterator[list[Packet]]:
    """Watches site a's WAN while the block runs and its LAN host keeps sending."""
    pinger = net.lan["a"].succeed("ping -i0.1 -w300 10.2.0.10 >/dev/null 2>&1 & echo $!")
    with net.capture("a") as packets:
        yield packets
    net.lan["a"].succeed(f"kill {pinger}")
    assert cells(packets) and [packet for packet in packets if packet["kind"] == "other"] == []


def capture_noise(net: Network) -> list[Packet]:
    """What site a puts on the WAN while its LAN host tries everything."""
    with net.capture("a") as packets:
        net.lan["a"].succeed("vg-traffic noise 10.2.0.10 1", "vg-traffic noise fd00:2::10 1")
        net.lan["a"].succeed("vg-traffic flood 10.2.0.10 0.5 1400 4", "vg-provoke")
        net.copy_file("a", "b", 200_000)
    return packets


def strays(net: Network, packets: list[Packet]) -> list[Packet]:
    """Those that are no part of a tunnel with another site."""
    peers = [site.wan for site in net.sites.values()]
    tunnel = [p for p in packets if p["kind"] in ("cell", "ike") and p["destination"] in peers]
    routine = [p for p in packets if p["kind"] == "discovery" and p["target"] in (None, *peers)]
    expected = set(map(id, tunnel + routine))
    return [packet for packet in packets if id(packet) not in expected]


def provoke(net: Network) -> list[Packet]:
    """What site a's LAN host can get onto the WAN."""
    # Without this, a provoked lookup of the router would pass for the gateway's own.
    net.gateway["a"].succeed("ip neighbour flush to 192.0.2.254", "ip neighbour flush to 2001:db8::254")
    with net.capture("a") as packets:
        assert int(net.lan["a"].succeed("vg-provoke; sleep 0.3")) > 500
    return strays(net, packets)


def a_scanner_stays_banned(net: Network, restart: Callable[[], object]) -> None:
    """And the tunnels lose nothing meanwhile. `restart` kills site a's filter daemon and has it started again."""
    sieve, scanner = Sieve(net), "192.0.2.99"
    assert sieve.status()["healthy"] and sieve.status()["warnings"] == []
    with sieve.verdicts() as given, net.unbroken("b", "a"):
        sieve.scan(scanner, "-sS -p 1-60")
        ban = sieve.bans()[scanner]
        pid = sieve.status()["pid"]
        restart()
        assert eventually(lambda: sieve.status()["pid"] != pid, 30)
        sieve.scan(scanner, "-sU -p 1-30")
    assert (ban["reason"], sieve.bans()[scanner]["offences"]) == ("SYN scan", 1)
    assert given["tunnel"] > 100 and given["banned"] >= 60
    sieve.machine.succeed(f"vpnguard filter unban {scanner}")
    assert sieve.bans() == {}
