"""The lab's namespaces and links.

 vg-lan-a          vg-gw-a                  vg-wan                 vg-gw-b          vg-lan-b
10.1.0.10 --- lan0 10.1.0.1         to-a  br0 192.0.2.254  to-b     10.2.0.1 lan0 --- 10.2.0.10
               192.0.2.1 wan0 -------+                      +------- wan0 192.0.2.2
 vg-mon-a --- mon0                                                            mon0 --- vg-mon-b
"""

import contextlib
import os
import re
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase

from .shell import eventually, run

WAN = "vg-wan"
ROUTER, ROUTER6 = "192.0.2.254", "2001:db8::254"
# `ip netns exec` mounts the files in here over those in /etc.
ETC = Path("/etc/netns")


@dataclass(frozen=True)
class Site:
    number: int

    @property
    def name(self) -> str:
        high, low = divmod(self.number - 1, 26)
        return (ascii_lowercase[high - 1] if high else "") + ascii_lowercase[low]

    @property
    def subnets(self) -> list[str]:
        return [f"10.{self.number}.0.0/24", f"fd00:{self.number}::/64"]

    @property
    def host(self) -> str:
        return f"10.{self.number}.0.10"

    @property
    def host6(self) -> str:
        return f"fd00:{self.number}::10"

    @property
    def wan(self) -> str:
        return f"192.0.2.{self.number}"

    @property
    def wan6(self) -> str:
        return f"2001:db8::{self.number}"

    def namespace(self, role: str) -> str:
        return f"vg-{role}-{self.name}"


def ip(namespace: str, commands: str) -> None:
    run("ip", "-n", namespace, "-batch", "-", stdin=commands)


def add_namespace(name: str) -> None:
    run("ip", "netns", "add", name)
    # A new namespace may inherit forwarding from the host, but a gateway must start without it.
    settings = ["net.ipv4.ip_forward=0", "net.ipv6.conf.all.forwarding=0", "net.ipv6.conf.default.accept_dad=0"]
    settings += ["net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf.default.rp_filter=0"]
    run("ip", "netns", "exec", name, "sysctl", "-qw", *settings)
    ip(name, "link set lo up")
    (ETC / name).mkdir(parents=True, exist_ok=True)
    (ETC / name / "hosts").write_text("127.0.0.1 localhost\n")
    (ETC / name / "resolv.conf").write_text("nameserver 127.0.0.1\n")


def addressed(link: str, ipv4: str, ipv6: str) -> str:
    return f"address add {ipv4}/24 dev {link}\naddress add {ipv6}/64 dev {link}\nlink set {link} up\n"


def default_routes(ipv4: str, ipv6: str) -> str:
    return f"route add default via {ipv4}\nroute add ::/0 via {ipv6}\n"


def build(sites: list[Site]) -> None:
    add_namespace(WAN)
    ip(WAN, "link add br0 type bridge mcast_snooping 0\n" + addressed("br0", ROUTER, ROUTER6))
    # With br_netfilter loaded, every frame would take a costly detour through the IP stack.
    run(
        "ip", "netns", "exec", WAN, "sysctl", "-qew", *(f"net.bridge.bridge-nf-call-{t}tables=0" for t in ("ip", "ip6"))
    )
    ip(WAN, "address add 198.18.0.1/15 dev lo")
    for site in sites:
        gateway, lan, monitor = (site.namespace(role) for role in ("gw", "lan", "mon"))
        for namespace in gateway, lan, monitor:
            add_namespace(namespace)
        port, inside, inside6 = f"to-{site.name}", f"10.{site.number}.0.1", f"fd00:{site.number}::1"
        for link, peer, namespace in ("lan0", "eth0", lan), ("wan0", port, WAN), ("mon0", "eth0", monitor):
            ip(gateway, f"link add {link} type veth peer name {peer} netns {namespace}")
        ip(WAN, f"link set {port} addrgenmode none\nlink set {port} master br0 up")
        ip(monitor, "link set eth0 up")
        ip(lan, addressed("eth0", site.host, site.host6) + default_routes(inside, inside6))
        links = addressed("lan0", inside, inside6) + addressed("wan0", site.wan, site.wan6) + "link set mon0 up\n"
        ip(gateway, links + default_routes(ROUTER, ROUTER6))
        # A veth would pass a whole burst as one packet; an observer must see what a cable carries.
        run(
            "ip",
            "netns",
            "exec",
            gateway,
            "ethtool",
            "-K",
            "wan0",
            "tx-udp-segmentation",
            "off",
            "gro",
            "on",
            "rx-udp-gro-forwarding",
            "on",
        )


def namespaces() -> list[str]:
    listed = (line.split()[0] for line in run("ip", "netns", "list").splitlines())
    return [name for name in listed if re.fullmatch(r"vg-wan|vg-(gw|lan|mon|pair|host\d+)-[a-z]{1,2}", name)]


def empty(namespace: str) -> None:
    """Ends every process in one of the lab's namespaces."""

    def none_left() -> bool:
        pids = run("ip", "netns", "pids", namespace).split()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        return not pids

    eventually(none_left, 5)


def remove() -> None:
    for namespace in namespaces():
        empty(namespace)
        run("ip", "netns", "delete", namespace)
        shutil.rmtree(ETC / namespace, ignore_errors=True)
    with contextlib.suppress(OSError):
        ETC.rmdir()
