"""Random line cuts, kills and partitions at a site with two gateways and three lines."""

import contextlib
import itertools
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from . import failover
from .lab import Gateway, Lab
from .network import Packet, cells

Fault = Callable[[], contextlib.AbstractContextManager[None]]
INTERVAL, BURST = 8, 3
OPTIONS = {
    "leakage": {
        "policy": "adaptive",
        "maxRate": "2Mbit",
        "budget": 10,
        "tokens": {"interval": f"{INTERVAL}s", "burst": BURST},
    },
    "wan": {"holdDown": "2s"},
}
PORTS = ("a", "a-1", "a-2", "b")
WANS = ("192.0.2.", "198.51.100.")
# Fewer cells of one size are probes of the path's MTU.
RUN = 12


@dataclass
class Outcome:
    faults: Counter[str]
    seconds: float
    transferred: int
    takeovers: int
    in_clear: list[Packet]
    repeated_nonces: int
    # Of each gateway, as the WAN has seen them.
    mode_changes: list[int]


@contextlib.contextmanager
def powerless(gateway: Gateway) -> Iterator[None]:
    failover.kill(gateway)
    yield
    gateway.start()


@contextlib.contextmanager
def crashed(gateway: Gateway) -> Iterator[None]:
    os.kill(failover.status(gateway)["pid"], signal.SIGKILL)
    yield


@contextlib.contextmanager
def parted(gateway: Gateway) -> Iterator[None]:
    gateway.succeed("ip link set hb0 down")
    yield
    gateway.succeed("ip link set hb0 up")


def mode_changes(packets: list[Packet]) -> int:
    """Each mode of these options has a cell size of its own, but for the lowest few."""
    sizes = (cell["size"] for cell in sorted(cells(packets), key=lambda cell: cell["time"]))
    lasting = [size for size, run in itertools.groupby(sizes) if len(list(run)) >= RUN]
    return max(0, len(list(itertools.groupby(lasting))) - 1)


def is_routine(packet: Packet) -> bool:
    if packet["kind"] == "discovery":
        return packet["target"] is None or packet["target"].startswith((*WANS, "2001:db8::", "fe80:"))
    return packet["kind"] in ("cell", "hail", "ike") and packet["destination"].startswith(WANS)


def run(net: Lab, count: int, seed: int = 1) -> Outcome:
    """Takes two sites with `OPTIONS` that are not started yet. A third of the faults overlap another."""
    failover.add_backup(net, "a", sendRate="1Mbit")
    pair, chance, done = failover.add_partner(net, "a"), random.Random(seed), net.scratch / "done"
    # Faults of one row cannot overlap.
    rows: list[dict[str, Fault]] = [{f"cut to-{port}": partial(failover.silenced, net, f"to-{port}")} for port in PORTS]
    rows += [{f"{fate.__name__} {one.name}": partial(fate, one) for fate in (powerless, crashed)} for one in pair]
    rows += [{"partition": partial(parted, pair[0])} for _ in range(2)]
    net.start()
    pair[1].start()
    failover.leader(pair)
    net.lan["a"].wait_until_succeeds("ping -c1 -w1 10.2.0.10")
    net.lan["a"].succeed(f"vg-traffic pour {done} >{net.scratch}/poured 2>&1 &")
    net.lan["a"].wait_until_succeeds("ss -Htln sport 9002 | grep .")
    net.lan["b"].succeed(f"vg-traffic drink 10.1.0.10 >{net.scratch}/drunk 2>&1 &")
    faults, start = Counter[str](), time.monotonic()
    with contextlib.ExitStack() as captures:
        seen = {port: captures.enter_context(net.capture(port)) for port in PORTS}
        while faults.total() < count:
            with contextlib.ExitStack() as mend:
                chosen = {
                    name: row[name]
                    for row in chance.sample(rows, chance.choice([1, 1, 1, 1, 2]))
                    for name in [chance.choice(list(row))]
                }
                for name, fault in chosen.items():
                    mend.enter_context(fault())
                    faults[name] += 1
                    time.sleep(chance.uniform(0.2, 4))
                net.lan["a"].execute("timeout 5 vg-provoke >/dev/null 2>&1")
            time.sleep(chance.uniform(0.5, 4))
        done.touch()
        digest, size = net.lan["b"].wait_until_succeeds(f"grep . {net.scratch}/drunk", timeout=300).split()[:2]
        seconds = time.monotonic() - start
    assert digest == (net.scratch / "poured").read_text().strip(), (net.scratch / "drunk").read_text()
    everything = [packet for packets in seen.values() for packet in packets]
    nonces = Counter((cell["spi"], cell["sequence"]) for cell in cells(everything))
    return Outcome(
        faults,
        seconds,
        int(size),
        sum(one.log.read_text().count("now leads") for one in pair) - 1,
        [packet for packet in everything if not is_routine(packet)],
        nonces.total() - len(nonces),
        [mode_changes(seen["a"] + seen["a-1"]), mode_changes(seen["a-2"])],
    )


def check(outcome: Outcome) -> None:
    print(outcome)
    assert outcome.in_clear == [] and outcome.repeated_nonces == 0
    assert 0 < max(outcome.mode_changes) <= BURST + outcome.seconds / INTERVAL
    assert outcome.takeovers > 0 and outcome.transferred > 300_000
