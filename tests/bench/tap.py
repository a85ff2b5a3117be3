"""The tap beside tc mirred and no tap, in the paper's first two testbeds."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from statistics import median

from harness import lab
from harness.lab import Lab
from harness.network import Tree
from harness.shell import BUILD, run

SENDER = BUILD / "sender"
SIZES = 64, 128, 256, 512, 1024, 1280, 1518
ROUNDS, MILLISECONDS = 61, 15
SINK = """
import socket, time
sinks = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(256)]
for number, sink in enumerate(sinks):
    sink.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    sink.bind(("", 20000 + 8 * number))
time.sleep(600)
"""
MIRRED = "tc filter add dev lan0 ingress protocol ip u32 match u32 0 0 action mirred egress mirror dev mon0"


def rule(number: int) -> Tree:
    """None of these matches the traffic, whose ports and addresses lie among theirs."""
    return {
        "networks": [f"10.{1 + number % 8}.{number // 8}.{128 + number % 100}"],
        "ports": [19_000 + 4 * number + 1],
        "protocols": ["udp"],
    }


MATCH = {"networks": ["10.0.0.0/8"], "ports": ["20000-29999"], "protocols": ["udp"]}
# Each has a site to itself, so that they can take turns within milliseconds.
CONTENDERS: dict[str, list[Tree] | None] = {
    "no tap": None,
    "mirred": None,
    "no rule": [],
    "1 rule": [MATCH],
    "1000 rules": [*map(rule, range(999)), MATCH],
    "unmatched": [rule(0)],
    "unmatched of 1000": [*map(rule, range(1000))],
}
RATIOS = {
    "1 rule/mirred": ("1 rule", "mirred", 0.95),
    "no rule/mirred": ("no rule", "mirred", 0.95),
    "unmatched/no tap": ("unmatched", "no tap", 0.95),
    "1000/1, copied": ("1000 rules", "1 rule", 0.9),
    "1000/1, unmatched": ("unmatched of 1000", "unmatched", 0.9),
}


def prepare() -> tuple[Lab, dict[str, str]]:
    net = Lab(lab.prepare(len(CONTENDERS), {"gateway": {"enable": False}}))
    sites = dict(zip(CONTENDERS, net.sites, strict=True))
    for machine in net.wan, *net.gateway.values():
        machine.succeed(f"python3 -c '{SINK}' &>/dev/null &")
        machine.wait_until_succeeds("ss -Huln sport 22040 | grep .")
    for name, site in sites.items():
        machine = net.gateway[site]
        machine.succeed("sysctl -qw net.ipv4.ip_forward=1; ethtool -K wan0 gro off")
        net.wan.succeed(f"ip route add {net.sites[site].subnets[0]} via {net.sites[site].wan}")
        net.lan[site].succeed("ping -c1 192.0.2.254")
        if name == "mirred":
            machine.succeed("tc qdisc add dev lan0 clsact", MIRRED)
        elif (rules := CONTENDERS[name]) is not None:
            session = {"sources": ["lan0"], "direction": "ingress", "rules": rules, "to": {"interface": "mon0"}}
            machine.configure({"tap": {"enable": True, "sessions": {"lan": session}}})
            machine.start("tap")
            machine.wait_until_succeeds("vpnguard status")
    return net, sites


def received(net: Lab, site: str) -> int:
    (link,) = json.loads(run("ip", "-n", net.monitor[site].namespace, "-json", "-s", "link", "show", "eth0"))
    return int(link["stats64"]["rx"]["packets"])


def measure(net: Lab, sites: dict[str, str], to: Callable[[str], str], size: int) -> dict[str, list[float]]:
    """Packets a second in each round. Where copies are due, as many must reach the monitor."""
    rates: dict[str, list[float]] = {name: [] for name in sites}
    due = {name: received(net, site) for name, site in sites.items()}
    for name, site in list(sites.items()) * ROUNDS:
        enter = ["taskset", "-c", "1", "nsenter", f"--net=/run/netns/{net.lan[site].namespace}"]
        sent, seconds = subprocess.check_output([*enter, SENDER, to(site), str(size), str(MILLISECONDS)]).split()
        rates[name].append(int(sent) / float(seconds))
        due[name] += int(sent) if name in ("mirred", "no rule", "1 rule", "1000 rules") else 0
    assert all(0 <= received(net, site) - due[name] < 20 for name, site in sites.items()), "copies went astray"
    return rates


def goals() -> dict[str, bool]:
    net, sites = prepare()
    run("cc", "-O2", "-Wall", Path(__file__).with_name("sender.c"), "-o", SENDER)
    testbeds: dict[str, Callable[[str], str]] = {
        "on the receiver": lambda site: f"10.{net.sites[site].number}.0.1",
        "on a router": lambda _: "192.0.2.254",
    }
    met: dict[str, bool] = {}
    for testbed, to in testbeds.items():
        print(f"\nThe tap {testbed}: kpps on one core, and the median ratio of {ROUNDS} rounds")
        print(f"{'bytes':>6}{'no tap':>8}{'mirred':>8}{'1 rule':>8}", *(f"{name:>18}" for name in RATIOS))
        least = dict.fromkeys(RATIOS, 9.0)
        for size in SIZES:
            rates = measure(net, sites, to, size)
            ratios = {
                name: median(a / b for a, b in zip(rates[ours], rates[peer], strict=True))
                for name, (ours, peer, _) in RATIOS.items()
            }
            least = {name: min(least[name], ratio) for name, ratio in ratios.items()}
            shown = "".join(f"{median(rates[name]) / 1e3:8.0f}" for name in ("no tap", "mirred", "1 rule"))
            print(f"{size:6}{shown}", *(f"{ratio:18.1%}" for ratio in ratios.values()), flush=True)
        met |= {
            f"{testbed}, {name} is {goal:.0%} or more": least[name] >= goal for name, (_, _, goal) in RATIOS.items()
        }
    return met
