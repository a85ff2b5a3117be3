"""Bulk TCP beside wireguard-go, and the gateway's memory."""

import json
import re
from statistics import median

from harness import lab
from harness.lab import Lab

from . import rig, tunnels
from .rig import SECONDS, constant, measured, spread

MAX_MIB = 64
# The other direction carries only acknowledgements.
BACK = constant("50Mbit") | {"pacer": {"tick": "1ms", "spin": "0s"}}


def serve(network: Lab) -> None:
    network.lan["a"].wait_until_succeeds("ping -c1 -w1 10.2.0.10")
    network.lan["b"].succeed("iperf3 --server --daemon")
    network.lan["b"].wait_until_succeeds("ss -Htln sport 5201 | grep .")


def received(network: Lab, options: str) -> float:
    """One TCP stream, in Mbit/s at the receiver."""
    report = json.loads(network.lan["a"].succeed(f"sleep 0.3; iperf3 -c 10.2.0.10 {options} --json"))
    return float(report["end"]["sum_received"]["bits_per_second"]) / 1e6


def round_trip(network: Lab) -> float:
    pings = network.lan["a"].succeed("ping -c 100 -i 0.017 10.2.0.10")
    return median(float(time) for time in re.findall(r"time=([0-9.]+)", pings))


def stream(name: str, network: Lab, peer: float = 0) -> float:
    serve(network)
    costs = []

    def once() -> float:
        before = rig.busy_seconds()
        report = json.loads(network.lan["a"].succeed(f"iperf3 -c 10.2.0.10 -t {SECONDS} --json"))
        got = report["end"]["sum_received"]
        costs.append((rig.busy_seconds() - before) / (8e-9 * got["bytes"]))
        return float(got["bits_per_second"]) / 1e6

    rate, idle = measured(name, once, peer), round_trip(network)
    network.lan["a"].succeed("iperf3 -c 10.2.0.10 -t 3 &>/dev/null & sleep 0.5")
    print(f"    core-seconds for a gigabit, on the whole machine: {spread(costs, 2)}")
    print(f"    a ping takes {idle:.1f} ms, and {round_trip(network):.1f} beside the stream")
    network.lan["b"].wait_until_fails("ss -Htn state established sport 5201 | grep .")
    return rate


def sealed_rate(tops: list[int], offload: bool, peer: float) -> float:
    """The throughput at the first of a few falling rates that passes the audit. No other option is set."""
    for top in tops:
        with rig.ours(constant(f"{top}Mbit") | rig.TIMED, BACK, True, offload) as network:
            found = stream(f"constant {top}Mbit", network, peer)
            if rig.is_sealed(network):
                return found
    return 0


def compare(offload: bool, tops: list[int], goal: float) -> dict[str, bool]:
    word = "on" if offload else "off"
    print(f"\nOne TCP stream, with UDP offload {word}: Mbit/s")
    with rig.peer(tunnels.wireguard_go(offload)) as network:
        peer = stream("wireguard-go", network)
    return {f"{goal} times wireguard-go's throughput, offload {word}": sealed_rate(tops, offload, peer) >= goal * peer}


def offloaded() -> dict[str, bool]:
    return compare(True, [10_000, 1000], 1.5)


def plain() -> dict[str, bool]:
    return compare(False, [10_000, 40], 1)


def memory() -> bool:
    print("\nPeak resident memory of site a, with two peers, while its LAN floods both")
    network = Lab(lab.prepare(3, {"gateway": constant("100Mbit")}))
    tunnels.set_offload(network, True)
    # The longest queue has the most buffers.
    network.configure("a", queue={"delay": "1s"}, pacer={"waiveTiming": False})
    with rig.started(network, True):
        network.wait_for_traffic("a", "c")
        is_small = flood_both(network)
        return rig.is_sealed(network) and is_small


def flood_both(network: Lab) -> bool:
    for size, flows in (1472, 1), (1472, 5000), (18, 5000), (30000, 50):
        floods = (f"vg-traffic flood {network.sites[name].host} 3 {size} {flows} &" for name in "bc")
        network.lan["a"].succeed(" ".join(floods) + " wait")
    status = network.status("a")
    dropped = [peer["queued"]["droppedEarly"] + peer["queued"]["droppedFull"] for peer in status["peers"].values()]
    peaks = {
        name: int(network.gateway["a"].succeed(f"grep VmHWM /proc/{pid}/status").split()[1]) / 1024
        for name, pid in (("daemon", status["pid"]), ("charon", status["charon"]["pid"]))
    }
    parts = " + ".join(f"{name} {peak:.1f}" for name, peak in peaks.items())
    print(f"{parts} = {sum(peaks.values()):.1f} MiB; the queues dropped {' and '.join(map(str, dropped))} packets")
    return all(dropped) and sum(peaks.values()) < MAX_MIB


def buffers() -> dict[str, bool]:
    return {f"under {MAX_MIB} MiB with full queues": memory()}
