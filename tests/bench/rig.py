"""What the gateway's benchmarks share: a tunnel at given settings, its audit, and medians."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from harness import audit, lab
from harness.lab import Lab
from harness.network import Tree

from . import tunnels

RUNS, SECONDS = 5, 2
AUDIT = "--channels size,spacing,load"
CABLE = "10Gbit"
# The lab waives this unless it is told not to.
TIMED: Tree = {"pacer": {"waiveTiming": False}}


def spread(values: list[float], digits: int = 0) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def measured(name: str, measure: Callable[[], float], peer: float = 0, digits: int = 0) -> float:
    values = [measure() for _ in range(RUNS)]
    ratio = f"{median(values) / peer:.2f} of the peer's" if peer else ""
    print(f"{name:44}{spread(values, digits):28}{ratio}", flush=True)
    return median(values)


def constant(rate: str, **more: object) -> Tree:
    return {"leakage": {"policy": "constant", "maxRate": rate, **more}}


def busy_seconds() -> float:
    """Of all cores."""
    user, nice, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def peer(network: Lab) -> Iterator[Lab]:
    try:
        yield network
    finally:
        tunnels.stop(network)


@contextlib.contextmanager
def started(network: Lab, own_core: bool) -> Iterator[Lab]:
    """With `own_core`, site a's pacer has core 1, and all else has core 0."""
    if own_core:
        network.configure("a", pacer={"cpu": 1})
    with lab.off_the_last_core() if own_core else contextlib.nullcontext(), peer(network):
        network.start()
        network.wait_for_traffic()
        yield network


def ours(a: Tree, b: Tree, own_core: bool, offload: bool = False) -> contextlib.AbstractContextManager[Lab]:
    network = Lab(lab.prepare(2, {}))
    tunnels.set_offload(network, offload)
    network.configure("a", **a)
    network.configure("b", **b)
    return started(network, own_core)


def is_sealed(network: Lab, watched: str = "", options: str = "", channels: str = AUDIT) -> bool:
    """Audits site a, and prints its worst channel. `watched` is a filter for tcpdump."""
    # One whose timing is waived answers at once, so it is only listened to.
    kept = network.status("a")["timing"]["kept"]
    tcpdump = f"to-a '({watched or 'greater 0'}) and not (src 192.0.2.2 and udp dst port 4500)'"
    done = audit.outbound(
        network, f"--to 10.2.0.10 {channels} {options}", tcpdump=tcpdump, buffer=512, witness=kept, ask=kept
    )
    whole = done.report()
    if not report("audit", whole["channels"]):
        report(f"behind a cable of {CABLE}", done.report(f"--link-rate {CABLE}")["channels"])
    done.capture.unlink()
    timing = network.status("a")["timing"]
    if kept:
        print(f"    {whole['verdict']} {whole['reasons'] or ''}; deadlines: {timekeeping(timing)}", flush=True)
    return not timing["halted"] and whole["verdict"] in ("noLeak", "noLeak" if kept else "inconclusive")


def timekeeping(timing: Tree) -> str:
    held = f", held to {timing['limitBitsPerSecond'] / 1e6:.0f}Mbit" if timing["limitBitsPerSecond"] else ""
    last = f" (last: {timing['lastMiss']})" if timing["missed"] else ""
    return f"{timing['missed']} missed{last}{held}{', HALTED' if timing['halted'] else ''}"


def report(name: str, findings: list[Tree]) -> bool:
    """Returns whether nothing was found."""
    worst = max(
        findings, key=lambda one: (one["verdict"] == "overBudget", one["verdict"] != "nothing", one["measured"])
    )
    limits = f"({worst['lower']:.2f} to {worst['upper']:.2f}), bound {worst['bound']:.2f}"
    place = f"{worst['channel']} by {worst['feature']}"
    print(f"    {name}: {worst['verdict']}; at most {place}, {worst['measured']:.2f} bit/s {limits}", flush=True)
    return bool(worst["verdict"] == "nothing")
