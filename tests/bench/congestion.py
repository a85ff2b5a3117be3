"""TCP through a tunnel whose WAN falls to half its rate, alone and beside other traffic."""

import json
from functools import partial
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


def goals() -> dict[str, bool]:
    print(f"\nOne TCP stream for 15 s, as the WAN falls from 100 to {LEFT} Mbit/s (tbf, a queue of 30 ms)")
    contenders: dict[str, tunnels.Tunnel] = {
        "wireguard-go": partial(tunnels.wireguard_go, False),
        "vpnguard constant, 100Mbit": partial(tunnels.vpnguard, False, policy="constant", maxRate="100Mbit"),
    }
    shares, offered = {}, Path("/proc/sys/net/ipv4/tcp_available_congestion_control").read_text().split()
    for name, connect in contenders.items():
        for control in sorted({"bbr", "cubic"} & set(offered)):
            serve(network := connect())
            network.wan.succeed(f"(sleep 2.3; {NARROW}) &>/dev/null &")
            shares[name, control] = received(network, f"-C {control} -O 2 -t 15") / LEFT
            print(f"{name:28}{control:6}{shares[name, control]:4.0%} of what is left", flush=True)
            if control == "cubic":
                through, beside = shared(network)
                print(f"{'':34}{through:.1f} Mbit/s beside plain TCP on the WAN, which gets {beside:.1f}")
                if "vpnguard" in name:
                    rig.is_sealed(network)
            tunnels.stop(network)
    kept = all(share >= MIN_SHARE for (name, _), share in shares.items() if "vpnguard" in name)
    return {f"TCP keeps {MIN_SHARE:.0%} of a WAN at half the rate": kept}
