"""A second line and a second gateway for a site in the lab, and ways to break them.

vg-lan-a --- lan0 10.1.0.2   vg-gw-a    wan0 192.0.2.1    --- to-a    br0   vg-wan
          |                    | hb0    wan1 198.51.100.1 --- to-a-1  br1
          +- lan0 10.1.0.3   vg-pair-a  wan0 192.0.2.101  --- to-a-2  br0
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import time
from collections.abc import Iterator

from . import topology
from .lab import Gateway, Lab
from .network import Tree, status_of
from .shell import eventually, run
from .topology import ROUTER, ROUTER6, WAN, addressed, default_routes, ip

BACKUP_ROUTER = "198.51.100.254"


def add_backup(net: Lab, name: str, **options: object) -> str:
    """Returns the line's address."""
    gateway, address, port = net.gateway[name], f"198.51.100.{net.sites[name].number}", f"to-{name}-1"
    if net.wan.execute("ip link show br1 2>&1")[0] != 0:
        ip(WAN, f"link add br1 up type bridge\naddress add {BACKUP_ROUTER}/24 dev br1")
        net.wan.succeed("sysctl -qw net.ipv4.ip_forward=1")
    ip(gateway.namespace, f"link add wan1 up type veth peer name {port} netns {WAN}")
    ip(WAN, f"link set {port} addrgenmode none\nlink set {port} master br1 up")
    ip(gateway.namespace, f"address add {address}/24 dev wan1\nroute add default via {BACKUP_ROUTER} metric 2000")
    gateway.succeed("ethtool -K wan1 tx-udp-segmentation off")
    net.configure(name, wan={"backup": {"interface": "wan1", **options}})
    return address


def add_partner(net: Lab, name: str) -> tuple[Gateway, Gateway]:
    """Makes the site a pair, which the other sites know by both addresses. Call it last, and before the start."""
    site, first = net.sites[name], net.gateway[name]
    second, number, lan, port = Gateway(site, "pair"), site.number, site.namespace("lan"), f"to-{name}-2"
    shared = [f"10.{number}.0.1", f"fd00:{number}::1"]
    topology.add_namespace(second.namespace)
    ip(lan, "link set eth0 down\naddress flush dev eth0\nlink set eth0 name first\nlink add eth0 type bridge")
    ip(lan, f"link add second type veth peer name lan0 netns {second.namespace}")
    ip(lan, "link set first master eth0 up\nlink set second master eth0 up")
    ip(lan, addressed("eth0", site.host, site.host6) + default_routes(*shared))
    ip(second.namespace, f"link add wan0 type veth peer name {port} netns {WAN}")
    ip(second.namespace, f"link add hb0 type veth peer name hb0 netns {first.namespace}")
    ip(WAN, f"link set {port} addrgenmode none\nlink set {port} master br0 up")
    outside = addressed("wan0", f"192.0.2.{100 + number}", f"2001:db8::{100 + number}")
    ip(second.namespace, outside + default_routes(ROUTER, ROUTER6))
    second.succeed("ethtool -K wan0 tx-udp-segmentation off")
    shutil.copytree(first.home, second.home)
    second.configure({"gateway": {"wan": {"backup": None}}})
    for own, gateway in enumerate((first, second), 1):
        inside = addressed("lan0", f"10.{number}.0.{own + 1}", f"fd00:{number}::{own + 1}")
        ip(gateway.namespace, f"address flush dev lan0 scope global\n{inside}")
        ip(gateway.namespace, f"address add 172.31.0.{own}/30 dev hb0\nlink set hb0 up")
        link = {"interface": "hb0", "address": f"172.31.0.{own}", "partner": f"172.31.0.{3 - own}"}
        gateway.configure({"gateway": {"standby": link | {"shared": {"lan0": shared}}}})
    others = (Gateway(other, role) for other in net.sites.values() if other != site for role in ("gw", "pair"))
    for other in (other for other in others if other.config.exists()):
        other.configure({"gateway": {"peers": {name: {"moreEndpoints": [f"192.0.2.{100 + number}"]}}}})
    return first, second


def status(gateway: Gateway) -> Tree:
    return status_of(gateway, "gateway")


def leader(pair: tuple[Gateway, Gateway]) -> tuple[Gateway, Gateway]:
    """Waits until one leads, and the other has been ready to for a moment. Returns them in that order."""

    def roles() -> list[str | None]:
        return [one["role"] if one["healthy"] else None for one in map(status, pair)]

    def is_settled() -> bool:
        before = roles()
        time.sleep(2 * (is_ready := set(before) == {"leader", "standby"}))
        return is_ready and roles() == before

    assert eventually(is_settled, 60), [one.execute("vpnguard status")[1] for one in pair]
    return pair if roles()[0] == "leader" else (pair[1], pair[0])


def port_of(gateway: Gateway) -> str:
    return f"to-{gateway.name[-1]}" + ("-2" if gateway.name.startswith("pair") else "")


@contextlib.contextmanager
def silenced(net: Lab, port: str) -> Iterator[None]:
    """The line keeps its carrier, as when the fault is at the provider."""
    net.wan.succeed(f"ip link set {port} nomaster arp off")
    yield
    net.wan.succeed(f"ip link set {port} master {'br1' if port.endswith('-1') else 'br0'} arp on")


def kill(gateway: Gateway) -> None:
    """As a power cut would: nothing says goodbye, and no address stays. `start` brings it back."""
    for pid in run("ip", "netns", "pids", gateway.namespace).split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    (gateway.home / "gateway.supervisor").unlink()
    shared = json.loads(gateway.config.read_text())["gateway"]["standby"]["shared"]["lan0"]
    gateway.execute("; ".join(f"ip address flush dev lan0 to {address}" for address in shared))


@contextlib.contextmanager
def longest_gap(net: Lab, source: str = "a", far: str = "b") -> Iterator[list[float]]:
    """Afterwards the list holds the most seconds between two answers to pings. It waits for them to come again."""
    file = net.scratch / f"pings-{source}"
    gap: list[float] = []
    pid = net.lan[source].succeed(f"ping -D -i0.02 -w600 {net.sites[far].host} >{file} 2>&1 & echo $!").strip()
    net.lan[source].wait_until_succeeds(f"grep -q ttl {file}")
    yield gap
    net.lan[source].wait_until_succeeds(f"ping -c1 -w1 -i0.1 {net.sites[far].host}", timeout=40)
    net.lan[source].succeed(f"sleep 0.3; kill -INT {pid}; sleep 0.1")
    times = [float(line[1 : line.index("]")]) for line in file.read_text().splitlines() if "ttl" in line]
    gap.append(max(later - earlier for earlier, later in itertools.pairwise(times)))


def redial(net: Lab, address: str, pause: int) -> None:
    """Site a loses its address, and gets this one."""
    gateway = net.gateway["a"]
    gateway.succeed(f"ip -4 address flush dev wan0; sleep {pause}", timeout=pause + 10)
    gateway.succeed(f"ip address add {address}/24 dev wan0; ip route add default via {ROUTER}")
