"""The filter beside nftables, xdp-filter and empty XDP programs, in one run."""

import json
import time
from collections.abc import Callable
from statistics import median

from harness import lab
from harness.lab import Lab
from harness.network import Tree
from harness.sieve import Sieve

from . import flood

RUNS, FLOOD_RATE = 5, 1_000_000
OURS, NFTABLES, XDP_FILTER, PASS = "vpnguard", "nftables", "xdp-filter", "empty XDP_PASS"
RULES = """table netdev limits {
    set sources { type ipv4_addr; flags dynamic, timeout; timeout 1m; }
    chain in {
        type filter hook ingress device wan0 priority 0
        update @sources { ip saddr limit rate over 15000/second } drop
    }
}"""


def machine(**options: object) -> Lab:
    """Site a alone, with the filter configured but not started."""
    return Lab(
        lab.prepare(1, {"gateway": {"enable": False}, "filter": {"enable": True, "interfaces": ["wan0"], **options}})
    )


def ours(net: Lab) -> None:
    net.gateway["a"].start("filter")
    Sieve(net).status()


def banned(net: Lab) -> None:
    ours(net)
    net.gateway["a"].succeed(f"vpnguard filter ban {flood.SOURCE}")


def nftables(net: Lab) -> None:
    net.gateway["a"].succeed(f"nft '{RULES}'")


def xdp_filter(net: Lab) -> None:
    load = f"xdp-filter load wan0 && xdp-filter ip {flood.SOURCE} --mode src"
    net.gateway["a"].succeed(f"mount -t bpf bpf /sys/fs/bpf; export LIBXDP_SKIP_DISPATCHER=1; {load}")


def empty(name: str) -> Callable[[Lab], object]:
    return lambda net: net.gateway["a"].succeed(f"ip link set wan0 xdpdrv object {flood.build('empty')} program {name}")


def dropping(prepare: Callable[[Lab], object], sources: int = 1) -> tuple[float, float]:
    """Millions of packets a second: taken by the port, and offered to it."""
    prepare(net := machine())
    flood.receive_on_core_one(net)
    net.wan.succeed(f"{flood.command(net, 2, sources)} &>/dev/null & sleep 0.5")
    (taken, refused), start = flood.counts(net), time.monotonic()
    time.sleep(1)
    (more, left), elapsed = flood.counts(net), time.monotonic() - start
    return (more - taken) / elapsed / 1e6, (more + left - taken - refused) / elapsed / 1e6


def drop_rates() -> dict[str, bool]:
    print(f"\nDropping 64-byte packets on one core, with the generator on the other; median of {RUNS} runs")
    print(f"{'':28}{'Mpps':>7}{'range':>14}{'offered':>9}")
    contenders: dict[str, tuple[Callable[[Lab], object], int]] = {
        "empty XDP_DROP": (empty("drop"), 1),
        NFTABLES: (nftables, 1),
        XDP_FILTER: (xdp_filter, 1),
        OURS: (banned, 1),
        "vpnguard, random sources": (ours, flood.RANDOM),
    }
    # By turns, so that a slow minute costs each the same.
    rounds = [{name: dropping(*how) for name, how in contenders.items()} for _ in range(RUNS)]
    rates = {}
    for name in contenders:
        taken, offered = (sorted(each[name][which] for each in rounds) for which in (0, 1))
        rates[name] = median(taken)
        print(f"{name:28}{rates[name]:7.2f}{f'{taken[0]:.2f}-{taken[-1]:.2f}':>14}{median(offered):9.2f}")
    return {
        "a banned source is dropped at 3 times nftables' rate": rates[OURS] >= 3 * rates[NFTABLES],
        "and no slower than by xdp-filter": rates[OURS] >= rates[XDP_FILTER],
    }


def stream(net: Lab, options: str, tunnel: bool = False) -> float:
    """TCP towards site a, in Mbit/s at the receiver."""
    server, client, to = (
        (net.lan["a"], net.lan["b"], "10.1.0.10") if tunnel else (net.gateway["a"], net.wan, "192.0.2.1")
    )
    server.succeed("iperf3 --server --daemon --one-off")
    server.wait_until_succeeds("ss -Htln sport 5201 | grep .")
    report: Tree = json.loads(client.succeed(f"iperf3 -c {to} {options} --json"))
    return float(report["end"]["sum_received"]["bits_per_second"]) / 1e6


def honest() -> dict[str, bool]:
    print(f"\nOne honest TCP stream; median of {3 * RUNS} runs of 1 s, by turns")
    contenders: dict[str, Callable[[Lab], object]] = {PASS: empty("pass"), OURS: ours}
    runs: dict[str, list[float]] = {name: [] for name in contenders}
    for name, prepare in list(contenders.items()) * 3 * RUNS:
        prepare(net := machine())
        runs[name].append(stream(net, "-t 1 --affinity 0,1"))
    for name, rates in runs.items():
        print(f"{name:28}{median(rates):7.0f} Mbit/s, {min(rates):.0f}-{max(rates):.0f}")
    share = median(runs[OURS]) / median(runs[PASS])
    print(f"that is {share:.1%}")
    return {"honest TCP keeps 95% of the empty XDP_PASS": share >= 0.95}


def under_flood() -> dict[str, bool]:
    print(f"\n100 Mbit/s of TCP for 8 s, into which a flood of {FLOOD_RATE:,} packets a second breaks")
    goals = {}
    for name, tunnel in ("a flow", False), ("a tunnel", True):
        rates = {}
        for kind, sources in ("no", 0), ("a single-source", 1), ("a random-source", flood.RANDOM):
            gateway = {"enable": tunnel, "leakage": {"policy": "constant", "maxRate": "120Mbit"}}
            net = Lab(lab.up(1 + tunnel, {"gateway": gateway, "filter": {"enable": True, "interfaces": ["wan0"]}}))
            if sources:
                net.wan.succeed(f"(sleep 1; {flood.command(net, 7, sources, FLOOD_RATE)}) &>/dev/null &")
            rates[kind] = stream(net, "-t 8 -b 100M", tunnel)
            lost = f", {net.peer('a', 'b')['received']['lost']} cells lost" if tunnel else ""
            share, flooded = rates[kind] / rates["no"], flood.counts(net)[0] / 7e6
            label = f"{name}, {kind} flood"
            print(f"{label:36}{rates[kind]:6.1f} Mbit/s, {share:6.1%}; {flooded:.2f} Mpps came{lost}", flush=True)
        goals[f"{name} keeps 99% during floods"] = min(rates.values()) >= 0.99 * rates["no"]
    return goals


def memory() -> dict[str, bool]:
    print("\nA million distinct sources, with the limits so wide that each gets an entry")
    wide = {"packetsPerSecond": 50_000_000, "rate": "400Gbit"}
    ours(net := machine(limits={"prefix": wide, "unknown": wide}))
    sieve = Sieve(net)
    sieve.serve(22)
    net.wan.succeed(sieve.talk("198.18.0.2", 22))
    net.gateway["a"].succeed("vpnguard filter ban 198.18.1.2")
    before = sieve.status()
    while sieve.counts()["unknown"] < 1_000_000:
        net.wan.succeed(flood.command(net, 1, flood.RANDOM, 400_000))
    after, seen = sieve.status(), sieve.counts()["unknown"]
    daemon = int(net.gateway["a"].succeed(f"grep VmHWM /proc/{after['pid']}/status").split()[1]) / 1024
    sizes = [status["memoryBytes"] / 2**20 for status in (before, after)]
    print(f"{seen:,} sources: tables {sizes[0]:.1f} MiB before and {sizes[1]:.1f} MiB after; daemon {daemon:.1f} MiB")
    kept = [after[table]["entries"] for table in ("bans", "clients")] == [1, 1]
    return {"a million sources take no more memory, and evict no ban or client": sizes[0] == sizes[1] and kept}
