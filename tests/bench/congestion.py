"""TCP through a tunnel whose WAN falls to half its rate, alone and beside other traffic."""

import json
from pathlib import Path

from harness.lab import Lab

from . import rig, tunnels
from .speed import received, serve

LEFT, MIN_SHARE = 50, 0.7
NARROW = f"tc qdisc add dev to-b root tbf rate {LEFT}mbit burst 32k latency 30ms"


def shared(network: Lab) -> tuple[float, float]:
    """The Mbit/s of a stream through the tunnel, and of one beside it on the WAN."""
    network.gateway["b"].succeed("iperf3 --server --daemon; sleep 0.3")
    file = network.scratch / "beside.json"
    network.wan.succeed(f"iperf3 -c 192.0.2.2 -C cubic -O 3 -t 12 --json &>{file} &")
    through = received(network, "-C cubic -O 3 -t 12")
    report = json.loads(network.wan.wait_until_succeeds(f"grep -q sum_received {file}; sleep 0.1; cat {file}"))
    return through, report["end"]["sum_received"]["bits_per_second"] / 1e6


def narrowed(name: str, network: Lab, control: str) -> float:
    """The share of the narrowed WAN that one stream keeps."""
    serve(network)
    network.wan.succeed(f"(sleep 2.3; {NARROW}) &>/dev/null &")
    share = received(network, f"-C {control} -O 2 -t 15") / LEFT
    print(f"{name:28}{control:6}{share:4.0%} of what is left", flush=True)
    if control == "cubic":
        through, beside = shared(network)
        print(f"{'':34}{through:.1f} Mbit/s beside plain TCP on the WAN, which gets {beside:.1f}")
    return share


def goals() -> dict[str, bool]:
    print(f"\nOne TCP stream for 15 s, as the WAN falls from 100 to {LEFT} Mbit/s (tbf, a queue of 30 ms)")
    kept, offered = True, Path("/proc/sys/net/ipv4/tcp_available_congestion_control").read_text().split()
    for control in sorted({"bbr", "cubic"} & set(offered)):
        with rig.peer(tunnels.wireguard_go(False)) as network:
            narrowed("wireguard-go", network, control)
        with rig.ours(rig.constant("100Mbit"), rig.constant("100Mbit"), True) as network:
            kept &= narrowed("constant 100Mbit, own core", network, control) >= MIN_SHARE
            kept &= rig.is_sealed(network)
    # No goal: it shows what the pacer's own core is for.
    with rig.ours(rig.constant("100Mbit"), rig.constant("100Mbit"), False) as network:
        narrowed("constant 100Mbit, shared", network, "cubic")
        rig.is_sealed(network)
    return {f"TCP keeps {MIN_SHARE:.0%} of a WAN at half the rate": kept}
