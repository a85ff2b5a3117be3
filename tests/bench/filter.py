"""The filter beside nftables, xdp-filter and empty XDP programs, in one run."""

import json
import math
import time
from collections.abc import Callable
from statistics import median

from harness import lab
from harness.lab import Lab
from harness.network import Tree
from harness.shell import run
from harness.sieve import Sieve

from . import flood

RUNS, PAIRS, LOOPS = 3, 61, 30_000_000
OURS, NFTABLES, XDP_FILTER, PASS, DROP = "vpnguard", "nftables", "xdp-filter", "empty XDP_PASS", "empty XDP_DROP"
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


def alone(net: Lab) -> float:
    """The program's own nanoseconds for a packet, in a loop with no driver."""
    (link,) = json.loads(net.gateway["a"].succeed("ip -json link show wan0"))
    if "xdp" not in link:
        return math.nan
    (file := lab.HOME / "frame").write_bytes(flood.frame(net))
    start = time.monotonic()
    run(
        "taskset",
        "-c",
        "1",
        "bpftool",
        "prog",
        "run",
        "id",
        str(link["xdp"]["prog"]["id"]),
        "data_in",
        file,
        "repeat",
        str(LOOPS),
    )
    return (time.monotonic() - start) / LOOPS * 1e9


def dropping(prepare: Callable[[Lab], object], sources: int) -> tuple[float, float, float]:
    """Millions of packets for each second of the receiving core's time, those offered each second, and `alone`."""
    prepare(net := machine())
    busy = flood.receive_on_core_one(net)
    net.wan.succeed(f"({flood.command(net, 1.8, sources)}) &>/dev/null & sleep 0.7")
    (taken, refused), start, worked = flood.counts(net.wan), time.monotonic(), busy()
    time.sleep(1)
    (more, left), elapsed, worked = flood.counts(net.wan), time.monotonic() - start, busy() - worked
    time.sleep(0.2)
    own = alone(net) if sources == 1 else math.nan
    return (more - taken) / worked / 1e6, (more + left - taken - refused) / elapsed / 1e6, own


def drop_rates() -> dict[str, bool]:
    print(f"\nDropping 64-byte packets on one core, with the generator on the other; median of {RUNS} runs")
    print(f"{'':28}{'Mpps a core':>12}{'range':>14}{'offered':>9}{'ns alone':>10}")
    contenders: dict[str, tuple[Callable[[Lab], object], int]] = {
        DROP: (empty("drop"), 1),
        NFTABLES: (nftables, 1),
        XDP_FILTER: (xdp_filter, 1),
        OURS: (banned, 1),
        "vpnguard, random sources": (ours, flood.RANDOM),
    }
    # By turns, so that a slow minute costs each the same.
    rounds = [{name: dropping(*how) for name, how in contenders.items()} for _ in range(RUNS)]
    rates, costs = {}, {}
    for name in contenders:
        taken, offered, own = (sorted(each[name][which] for each in rounds) for which in range(3))
        rates[name], costs[name], spread = median(taken), median(own), f"{taken[0]:.2f}-{taken[-1]:.2f}"
        print(f"{name:28}{rates[name]:12.2f}{spread:>14}{median(offered):9.2f}{costs[name]:10.1f}")
    return {
        "a banned source is dropped at 3 times nftables' rate": rates[OURS] >= 3 * rates[NFTABLES] > 0,
        "random sources are dropped at twice nftables' rate": rates["vpnguard, random sources"] >= 2 * rates[NFTABLES],
        # Through the driver, the two differ by less than runs do.
        "its program is no slower than xdp-filter's": costs[OURS] <= costs[XDP_FILTER],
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
    print(f"\nOne honest TCP stream; median of {PAIRS} runs of 1 s, by turns")
    contenders: dict[str, Callable[[Lab], object]] = {PASS: empty("pass"), OURS: ours}
    runs: dict[str, list[float]] = {name: [] for name in contenders}
    for name, prepare in list(contenders.items()) * PAIRS:
        prepare(net := machine())
        runs[name].append(stream(net, "-t 1 --affinity 0,1"))
    for name, rates in runs.items():
        print(f"{name:28}{median(rates):7.0f} Mbit/s, {min(rates):.0f}-{max(rates):.0f}")
    # The machine's speed drifts, so each run is held against its neighbour.
    share = median(a / b for a, b in zip(runs[OURS], runs[PASS], strict=True))
    print(f"that is {share:.1%}")
    return {"honest TCP keeps 98% of the empty XDP_PASS": share >= 0.98}


def under_flood() -> dict[str, bool]:
    print("\n100 Mbit/s of TCP for 8 s, into which a flood breaks")
    goals = {}
    # The generator shares the filter's core, and so do two gateways. More would overflow the veth's ring.
    for name, tunnel, rate in ("a flow", False, 500_000), ("a tunnel", True, 300_000):
        rates, came = {}, []
        for kind, sources in ("no", 0), ("a single-source", 1), ("a random-source", flood.RANDOM):
            gateway = {"enable": tunnel, "leakage": {"policy": "constant", "maxRate": "120Mbit"}}
            net = Lab(lab.up(1 + tunnel, {"gateway": gateway, "filter": {"enable": True, "interfaces": ["wan0"]}}))
            if sources:
                net.wan.succeed(f"(sleep 1; {flood.command(net, 7, sources, rate)}) &>/dev/null &")
            rates[kind] = stream(net, "-t 8 -b 100M", tunnel)
            lost = f", {net.peer('a', 'b')['received']['lost']} cells lost" if tunnel else ""
            share, flooded = rates[kind] / rates["no"], flood.counts(net.wan)[0] / 7e6
            came += [flooded * 1e6 > 0.9 * rate] if sources else []
            label = f"{name}, {kind} flood"
            print(f"{label:36}{rates[kind]:6.1f} Mbit/s, {share:6.1%}; {flooded:.2f} Mpps came{lost}", flush=True)
        goals[f"{name} keeps 99% during floods"] = all(came) and min(rates.values()) >= 0.99 * rates["no"]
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
    net.wan.succeed(flood.command(net, 8, flood.RANDOM, 200_000))
    after, seen = sieve.status(), sieve.counts()["unknown"]
    daemon = int(net.gateway["a"].succeed(f"grep VmHWM /proc/{after['pid']}/status").split()[1]) / 1024
    sizes = [status["memoryBytes"] / 2**20 for status in (before, after)]
    print(f"{seen:,} sources: tables {sizes[0]:.1f} MiB before and {sizes[1]:.1f} MiB after; daemon {daemon:.1f} MiB")
    kept = [after[table]["entries"] for table in ("bans", "clients")] == [1, 1]
    return {
        "a million sources take no more memory, and evict no ban or client": seen >= 10**6
        and sizes[0] == sizes[1]
        and kept
    }
