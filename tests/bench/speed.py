"""The gateway beside strongSwan's userspace ESP and wireguard-go, in one run."""

import json
import re
from functools import partial
from statistics import median

from harness.lab import Lab

from . import tunnels

RUNS, SECONDS = 3, 4
PEER = "strongSwan userspace ESP"
MIN_RATIO, MAX_MIB = 2.0, 64


def serve(network: Lab) -> None:
    network.lan["a"].wait_until_succeeds("ping -c1 -w1 10.2.0.10")
    network.lan["b"].succeed("iperf3 --server --daemon")
    network.lan["b"].wait_until_succeeds("ss -Htln sport 5201 | grep .")


def received(network: Lab, options: str) -> float:
    """One TCP stream, in Mbit/s at the receiver."""
    report = json.loads(network.lan["a"].succeed(f"sleep 0.3; iperf3 -c 10.2.0.10 {options} --json"))
    return float(report["end"]["sum_received"]["bits_per_second"]) / 1e6


def round_trip(network: Lab, loaded: bool) -> float:
    if loaded:
        network.lan["a"].succeed("iperf3 -c 10.2.0.10 -t 3 >/dev/null 2>&1 & sleep 0.5")
    pings = network.lan["a"].succeed("ping -c 100 -i 0.017 10.2.0.10")
    return median(float(time) for time in re.findall(r"time=([0-9.]+)", pings))


def compare(offload: bool, rate: str) -> bool:
    print(
        f"\nOne TCP stream, UDP offload on the WAN {'on' if offload else 'off'}; median of {RUNS} runs of {SECONDS} s"
    )
    print(f"{'':32}{'Mbit/s':>8}{'range':>14}{'x strongSwan':>14}{'ping ms':>9}{'loaded':>8}")
    contenders: dict[str, tunnels.Tunnel] = {
        PEER: partial(tunnels.strongswan, offload),
        "wireguard-go": partial(tunnels.wireguard_go, offload),
    }
    for policy in "constant", "adaptive":
        contenders[f"vpnguard {policy}, {rate}"] = partial(tunnels.vpnguard, offload, policy=policy, maxRate=rate)
    medians = {}
    for name, connect in contenders.items():
        network = connect()
        serve(network)
        runs = [received(network, f"-t {SECONDS}") for _ in range(RUNS)]
        idle, loaded = round_trip(network, False), round_trip(network, True)
        tunnels.stop(network)
        medians[name] = median(runs)
        spread, ratio = f"{min(runs):.0f}-{max(runs):.0f}", medians[name] / medians[PEER]
        print(f"{name:32}{medians[name]:8.0f}{spread:>14}{ratio:14.2f}{idle:9.2f}{loaded:8.2f}", flush=True)
    return all(figure >= MIN_RATIO * medians[PEER] for name, figure in medians.items() if "vpnguard" in name)


def memory() -> bool:
    print("\nPeak resident memory of site a, with two peers, while its LAN floods both")
    network = tunnels.vpnguard(True, sites=3, policy="constant", maxRate="200Mbit")
    # The longest queue has the most buffers.
    network.reload("a", queue={"delay": "1s"})
    network.wait_for_traffic()
    for size, flows in (1472, 1), (1472, 5000), (18, 5000), (30000, 50):
        floods = (f"vg-traffic flood {network.sites[name].host} 3 {size} {flows} &" for name in "bc")
        network.lan["a"].succeed(" ".join(floods) + " wait")
    status = network.status("a")
    dropped = [peer["queued"]["droppedEarly"] + peer["queued"]["droppedFull"] for peer in status["peers"].values()]
    peaks = {
        name: int(network.gateway["a"].succeed(f"grep VmHWM /proc/{pid}/status").split()[1]) / 1024
        for name, pid in (("daemon", status["pid"]), ("charon", status["charon"]["pid"]))
    }
    tunnels.stop(network)
    parts = " + ".join(f"{name} {peak:.1f}" for name, peak in peaks.items())
    print(f"{parts} = {sum(peaks.values()):.1f} MiB; the queues dropped {' and '.join(map(str, dropped))} packets")
    return all(dropped) and sum(peaks.values()) < MAX_MIB


def goals() -> dict[str, bool]:
    return {
        f"at least {MIN_RATIO:g} times strongSwan, offload on": compare(True, "2Gbit"),
        f"at least {MIN_RATIO:g} times strongSwan, offload off": compare(False, "1Gbit"),
        f"under {MAX_MIB} MiB with full queues": memory(),
    }
