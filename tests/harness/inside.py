"""More to a site's inside than one flat LAN."""

from . import topology
from .lab import Lab
from .machine import Machine
from .topology import addressed, default_routes, ip


def widen(net: Lab) -> None:
    """Gives each site 10.N.0.0/16 and fd00:N::/48."""
    wide = {name: [f"10.{site.number}.0.0/16", f"fd00:{site.number}::/48"] for name, site in net.sites.items()}
    for name in net.sites:
        peers = {other: {"subnets": subnets} for other, subnets in wide.items() if other != name}
        net.configure(name, lan={"subnets": wide[name]}, peers=peers)


def add_host(net: Lab, name: str, number: int, behind: Machine | None = None) -> Machine:
    """10.N.number.10, on a new link of the gateway called lan<number>, or of a host that is then its router."""
    site, link = net.sites[name], f"lan{number}"
    host, router = site.namespace(f"host{number}"), (behind or net.gateway[name]).namespace
    ipv4, ipv6 = f"10.{site.number}.{number}.", f"fd00:{site.number}:0:{number}::"
    topology.add_namespace(host)
    ip(router, f"link add {link} type veth peer name eth0 netns {host}\n" + addressed(link, f"{ipv4}1", f"{ipv6}1"))
    ip(host, addressed("eth0", f"{ipv4}10", f"{ipv6}10") + default_routes(f"{ipv4}1", f"{ipv6}1"))
    if behind:
        behind.succeed("sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
    else:
        net.configure(name, lan={"links": {link: {"subnets": [f"{ipv4}0/24", f"{ipv6}/64"]}}})
    return Machine(host)


def serve(machine: Machine, *ports: int) -> None:
    machine.succeed(f"vg-echo serve {' '.join(map(str, ports))} &>/dev/null &")
    machine.wait_until_succeeds(" && ".join(f"[ $(ss -Htuln sport {port} | wc -l) -ge 2 ]" for port in ports))


def answering(machine: Machine, address: str, services: str) -> str:
    return machine.succeed(f"vg-echo ask {address} {services}").strip()


def lease(machine: Machine, port: str = "eth0", tries: int = 10) -> dict[str, str]:
    """What a DHCP client is given, which is nothing if no server answers. It configures nothing."""
    script = machine.succeed("mktemp").strip()
    machine.succeed(f"printf '#!/bin/sh\\n[ $1 != bound ] || env' >{script}; chmod +x {script}")
    said = machine.execute(f"busybox udhcpc -i {port} -fqn -t {tries} -T 1 -O ntpsrv -s {script} || true; rm {script}")[
        1
    ]
    given = dict(line.partition("=")[::2] for line in said.splitlines())
    return {key: given[key] for key in ("ip", "router", "mask", "dns", "ntpsrv", "domain", "lease") if key in given}
