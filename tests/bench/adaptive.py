"""`adaptive` beside `unshaped` and the paper's algorithm, at 200Mbit.

The bucket takes many minutes to settle, so the long runs are simulated: pkgs/audit/examples/workloads has the
real manager and queue under a model of TCP. Shorter runs in the lab have the real gateway and Linux's TCP.
"""

import contextlib
import functools
import json
import os
import random
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, median, quantiles

from harness import lab
from harness.lab import Lab
from harness.network import Tree
from harness.shell import BUILD, ROOT, run

from . import figures, rig
from .rig import spread

BUDGET, BUDGETS = 0.5, [0.1, 0.25, 0.5, 1.0, 2.0]
SEEDS, SECONDS, SHOWN = range(1, 6), 1200, 400
WORKLOADS = {"loads": "Repeated TCP loads", "web": "Web users"}
ALGORITHMS = ("unshaped", "paper", "adaptive")
LOADS, VISITS, VISIT_SECONDS = 5, 3, 120


@functools.cache
def program() -> str:
    manifest = ROOT / "pkgs/audit/Cargo.toml"
    run("cargo", "build", "--release", "--locked", "--example", "workloads", "--manifest-path", manifest)
    return f"{os.environ['CARGO_TARGET_DIR']}/release/examples/workloads"


@functools.cache
def simulated(workload: str, algorithm: str, budget: float, seed: int) -> Tree:
    found: Tree = json.loads(run(program(), workload, algorithm, str(budget), str(seed), str(SECONDS)))
    (lan, wan), times = found["series"][-1], found["requests"] or [0, 0]
    return found | {
        "Mbit/s": 8e-6 * found["payload"] / SECONDS,
        "padding": 8e-6 * (wan - lan) / SECONDS,
        "mean ms": 1e3 * mean(times),
        "99% ms": 1e3 * quantiles(times, n=100)[-1],
        "download s": mean(found["downloads"] or [0]),
    }


def each_seed(workload: str, algorithm: str, figure: str, budget: float = BUDGET) -> list[float]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda seed: float(simulated(workload, algorithm, budget, seed)[figure]), SEEDS))


def draw() -> None:
    def rates(workload: str, algorithm: str) -> str:
        totals = simulated(workload, algorithm, BUDGET, SEEDS[0])["series"][-SHOWN - 1 :]
        return figures.rates(f"{WORKLOADS[workload]}, {algorithm}: Mbit/s", algorithm, totals)

    def trade(workload: str, figure: str, title: str) -> str:
        curves = {
            name: [median(each_seed(workload, name, figure, BUDGET if name == "unshaped" else one)) for one in BUDGETS]
            for name in ALGORITHMS
        }
        return figures.trade(f"{WORKLOADS[workload]}: {title}", BUDGETS, curves)

    rows = [[rates(workload, algorithm) for workload in WORKLOADS] for algorithm in ("adaptive", "paper")]
    rows.append([trade(workload, "padding", "padding in Mbit/s") for workload in WORKLOADS])
    rows.append(
        [trade("loads", "Mbit/s", "mean throughput in Mbit/s"), trade("web", "99% ms", "99% of requests, in ms")]
    )
    key = "Blue is adaptive, red the paper's algorithm, and grey unshaped."
    key += f" Above, the LAN is filled and the WAN a line, at {BUDGET} bit/s."
    (BUILD / "adaptive.svg").write_text(figures.svg(key, rows))


def in_simulation() -> dict[str, bool]:
    columns = ["Mbit/s", "padding", "mean ms", "99% ms", "download s"]
    for workload, title in WORKLOADS.items():
        shown = columns if workload == "web" else columns[:2]
        print(f"\n{title}, simulated at {BUDGET} bit/s\n{'':10}", *(f"{name:24}" for name in shown))
        for algorithm in ALGORITHMS:
            print(f"{algorithm:10}", *(f"{spread(each_seed(workload, algorithm, name), 1):24}" for name in shown))
    draw()

    def ratio(workload: str, figure: str, peer: str) -> float:
        pairs = zip(each_seed(workload, "adaptive", figure), each_seed(workload, peer, figure), strict=True)
        found = median(ours / theirs for ours, theirs in pairs)
        print(f"{workload}, {figure}: {found:.3f} of {peer}'s")
        return found

    wire = [wan / lan for lan, wan in (simulated("web", "adaptive", 1.0, seed)["series"][-1] for seed in SEEDS)]
    pairs = zip(*(each_seed("web", name, "mean ms", 1.0) for name in ("adaptive", "unshaped")), strict=True)
    slower = [ours / theirs for ours, theirs in pairs]
    print(f"web at 1 bit/s: {spread(wire, 2)} times the load, and requests take {spread(slower, 2)} times as long")
    return {
        "at 1 bit/s, web traffic costs at most 3 times its bytes": median(wire) <= 3 and median(slower) <= 1.5,
        "simulated loads keep 90% of unshaped's throughput": ratio("loads", "Mbit/s", "unshaped") >= 0.9,
        **{f"less padding than the paper's, for {one}": ratio(one, "padding", "paper") < 1 for one in WORKLOADS},
    }


@contextlib.contextmanager
def two_pairs() -> Iterator[Lab]:
    """Sites a and b are adaptive, and c and d unshaped, so that both pairs can carry the same traffic at once."""
    network = Lab(lab.prepare(4, {"gateway": {"leakage": {"maxRate": "200Mbit", "budget": BUDGET}}}))
    for name, other in zip("abcd", "badc", strict=True):
        others = dict.fromkeys(set("abcd") - {name, other})
        network.configure(name, peers=others, leakage={"policy": "adaptive" if name in "ab" else "unshaped"})
    with rig.started(network, True):
        network.wait_for_traffic("c", "d")
        yield network


def in_the_lab() -> dict[str, bool]:
    chance = random.Random(1)
    with two_pairs() as network:
        for name in "bd":
            network.lan[name].succeed("iperf3 --server --daemon")

        def load(name: str, seconds: int) -> float:
            command = f"iperf3 -c 10.{network.sites[name].number + 1}.0.10 -t {seconds} --json"
            return float(json.loads(network.lan[name].succeed(command))["end"]["sum_received"]["bytes"])

        shares = []
        for _ in range(LOADS):
            network.wan.succeed(f"sleep {chance.randint(10, 40)}")
            with ThreadPoolExecutor() as pool:
                ours, unshaped = pool.map(load, "ac", [chance.randint(10, 30)] * 2)
            shares.append(100 * ours / unshaped)
        sent = network.peer("a", "b")["sent"]
        print(f"\nIn the lab, each of {LOADS} loads keeps {spread(shares, 1)}% of unshaped's throughput")
        extra = 100 * (sent["bytes"] / sent["dataBytes"] - 1)
        print(f"    {extra:.0f}% more bytes on the WAN, in {sent['modeChanges']} changes")
        return {"real loads keep 90% of unshaped's throughput": rig.is_sealed(network) and median(shares) >= 90}


def browsing() -> dict[str, bool]:
    program, found = f"python3 {ROOT}/tests/bench/users.py", defaultdict(list)
    with two_pairs() as network:
        for name in "ac":
            network.lan[name].succeed(f"{program} &>/dev/null &")
            network.lan[name].wait_until_succeeds("ss -Htln sport 8080 | grep .")

        def visit(server: str, client: str, seed: int) -> Tree:
            before = network.peer(server, client)["sent"]
            command = f"{program} {network.sites[server].host} {seed} {VISIT_SECONDS}"
            times = json.loads(network.lan[client].succeed(command, timeout=2 * VISIT_SECONDS))
            after = network.peer(server, client)["sent"]
            wan, lan = (8e-6 * (after[kind] - before[kind]) / VISIT_SECONDS for kind in ("bytes", "dataBytes"))
            slow = quantiles(times, n=100)[-1]
            return {"LAN Mbit/s": lan, "padding": wan - lan, "mean ms": 1e3 * mean(times), "99% ms": 1e3 * slow}

        for seed in range(VISITS):
            with ThreadPoolExecutor() as pool:
                for policy, one in zip(("adaptive", "unshaped"), pool.map(visit, "ac", "bd", [seed] * 2), strict=True):
                    for figure, value in one.items():
                        found[policy, figure].append(value)
        print("\nWeb users in the lab")
        for (policy, figure), values in found.items():
            print(f"{policy:10}{figure:12}{spread(values, 1)}")
        return {"web users are served within the bound": rig.is_sealed(network)}
