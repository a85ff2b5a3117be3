"""What shaping costs, beside tunnels that do not shape. A goal counts only at settings that pass the audit."""

import json
from collections.abc import Callable
from pathlib import Path
from statistics import median

from harness.lab import Lab
from harness.network import Tree
from harness.shell import BUILD, run

from . import rig, speed, tunnels
from .rig import constant, spread

RUNS, SECONDS = 5, 2
PLACES = {"own core": True, "shared cores": False}
# The other direction carries only acknowledgements.
BACK = constant("50Mbit") | {"pacer": {"tick": "1ms", "spin": "0s"}}
QUICK: Tree = constant("100Mbit") | {"pacer": {"tick": "250us", "spin": "50us"}}
# Longer ticks make larger batches for every thread.
BULK: Tree = {"pacer": {"tick": "1ms"}}
SMALL: Tree = {"pacer": {"tick": "2ms"}}


def compiled(name: str) -> Path:
    run("cc", "-O2", "-Wall", Path(__file__).with_name(f"{name}.c"), "-o", BUILD / name)
    return BUILD / name


def measured(name: str, measure: Callable[[], float], peer: float = 0, digits: int = 0) -> float:
    values = [measure() for _ in range(RUNS)]
    ratio = f"{median(values) / peer:.2f} of the peer's" if peer else ""
    print(f"{name:44}{spread(values, digits):28}{ratio}", flush=True)
    return median(values)


def stream(name: str, network: Lab, peer: float = 0) -> float:
    speed.serve(network)
    costs = []

    def once() -> float:
        before = rig.busy_seconds()
        report = json.loads(network.lan["a"].succeed(f"iperf3 -c 10.2.0.10 -t {SECONDS} --json"))
        received = report["end"]["sum_received"]
        costs.append((rig.busy_seconds() - before) / (8e-9 * received["bytes"]))
        return float(received["bits_per_second"]) / 1e6

    rate = measured(name, once, peer)
    print(f"    core-seconds for a gigabit, on the whole machine: {spread(costs, 2)}")
    return rate


def bulk() -> dict[str, bool]:
    goals = {}
    for offload, word in (True, "on"), (False, "off"):
        print(f"\nOne TCP stream, with UDP offload {word}: Mbit/s")
        with rig.peer(tunnels.wireguard_go(offload)) as network:
            peer = stream("wireguard-go", network)
        # Well above the peer, so that the rate is not the limit, and within what one pacer can send.
        rate = f"{round((2.5 if offload else 1.5) * peer, -2):.0f}Mbit"
        with rig.ours(constant(rate) | BULK, BACK, True, offload) as network:
            is_fast = stream(f"constant {rate}, own core", network, peer) >= peer
            # Long bursts carry a trace of the LAN's load, which the short audit is too weak to find.
            audits = rig.is_sealed(network), rig.is_sealed(network, "load", slots=1000)
        goals[f"bulk TCP is as fast as wireguard-go's, offload {word}"] = is_fast and all(audits)
    return goals


def flood(name: str, network: Lab, peer: float = 0) -> float:
    network.lan["a"].wait_until_succeeds("ping -c1 -w1 10.2.0.10")
    chain = "chain sink { type filter hook prerouting priority 0; udp dport >= 20000 counter name seen drop; }"
    network.lan["b"].succeed(f"nft 'table ip sink {{ counter seen {{ }}; {chain}; }}'")

    def once() -> float:
        # The sender gets what time the tunnel leaves, so little is spent on packets that are then dropped.
        seconds = network.lan["a"].succeed(f"nice -n 5 {BUILD}/sender 10.2.0.10 64 {1000 * SECONDS}").split()[1]
        words = network.lan["b"].succeed("sleep 0.2; nft reset counter ip sink seen").split()
        return int(words[words.index("packets") + 1]) / float(seconds) / 1000

    return measured(name, once, peer)


def small() -> dict[str, bool]:
    print("\n64-byte packets to 256 ports: thousands delivered a second")
    compiled("sender")
    best, met = 0.0, False
    for name, connect in ("strongSwan", tunnels.strongswan), ("wireguard-go", tunnels.wireguard_go):
        with rig.peer(connect(True)) as network:
            best = max(best, flood(name, network))
    for place, own_core in PLACES.items():
        with rig.ours(constant("200Mbit") | SMALL, constant("1Mbit") | SMALL, own_core, True) as network:
            is_fast = flood(f"constant 200Mbit, {place}", network, best) >= 2 * best
            met |= rig.is_sealed(network) and is_fast
    return {"twice as many small packets as the better peer": met}


def exchanges(name: str, network: Lab, peer: float = 0) -> float:
    network.lan["b"].succeed(f"{BUILD}/exchange &>/dev/null &")
    network.lan["a"].wait_until_succeeds(f"{BUILD}/exchange 10.2.0.10 0.1")
    return measured(name, lambda: float(network.lan["a"].succeed(f"{BUILD}/exchange 10.2.0.10 1")), peer)


def overhead(network: Lab) -> float:
    """During a transfer: what a's gateway puts on the WAN beyond the LAN's packets, in percent."""

    def counts() -> tuple[int, int]:
        sent = network.peer("a", "b")["sent"]
        return sent["bytes"], sent["dataBytes"]

    network.lan["a"].succeed("iperf3 -c 10.2.0.10 -t 2 &>/dev/null & sleep 0.5")
    before = counts()
    network.lan["a"].succeed("sleep 1")
    wan, lan = (now - then for now, then in zip(counts(), before, strict=True))
    network.lan["a"].succeed("sleep 0.9")
    return 100 * (wan / lan - 1)


def added_delay(network: Lab) -> float:
    idle = speed.round_trip(network, False)
    network.lan["a"].succeed("iperf3 -c 10.2.0.10 -R -t 2 &>/dev/null & sleep 0.2")
    added = speed.round_trip(network, False) - idle
    network.lan["b"].wait_until_fails("ss -Htn state established sport 5201 | grep .")
    return added


def prompt() -> dict[str, bool]:
    print("\nRequest and response by TCP, at a constant 100Mbit each way: round trips a second")
    compiled("exchange")
    with rig.peer(tunnels.strongswan(False)) as network:
        peer = exchanges("strongSwan", network)
    with rig.ours(QUICK, QUICK, True) as network:
        is_quick = exchanges("a tick of 250us, own core", network, peer) >= peer / 2
        is_quick &= rig.is_sealed(network)
    with rig.ours(constant("100Mbit"), constant("100Mbit"), True) as network:
        exchanges("the defaults, own core", network, peer)
        speed.serve(network)
        added = measured("  ms that a download adds to a ping", lambda: added_delay(network), digits=2)
        extra = measured("  % more bytes on the WAN than on the LAN", lambda: overhead(network), digits=1)
        is_sealed = rig.is_sealed(network)
    return {
        "half of strongSwan's round trips": is_quick,
        "a download adds at most 10 ms to a ping": is_sealed and added <= 10,
        "a steady transfer costs at most 12% more bytes": is_sealed and extra <= 12,
    }
