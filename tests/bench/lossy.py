"""TCP and UDP over a 10Mbit line that loses packets at random, in both directions, after its bottleneck."""

import contextlib
import json
import time
from collections.abc import Iterator

from harness import faults
from harness.lab import Lab

from . import rig, tunnels
from .speed import received, serve

# The line counts Ethernet's header too.
LINE, OURS = "10mbit", {"leakage": {"maxRate": "9900kbit"}}
WARM, SECONDS = 15, 20
# The loss, the round trip, the congestion control, and the goal as a ratio.
PATHS: list[tuple[float, float, str, float]] = [
    (0, 0, "bbr", 0.9),
    (0.01, 0, "bbr", 0.9),
    (0.05, 0, "bbr", 0.9),
    (0.2, 0, "bbr", 0.9),
]
PATHS += [(0.01, 0.1, "bbr", 0.9), (0.01, 0.1, "cubic", 2)]


@contextlib.contextmanager
def spoiled(is_ours: bool, loss: float, rtt: float) -> Iterator[Lab]:
    with rig.ours(OURS, OURS, False) if is_ours else rig.peer(tunnels.wireguard_go(False)) as net:
        serve(net)
        faults.impair(net, "b", loss=loss, delay=rtt / 2)
        net.wan.succeed(f"tc qdisc add dev cut-b-br root tbf rate {LINE} burst 8k latency 50ms")
        time.sleep(2)
        yield net


def tcp(is_ours: bool, loss: float, rtt: float, control: str) -> float:
    with spoiled(is_ours, loss, rtt) as net:
        return received(net, f"-C {control} -O {WARM} -t {SECONDS}")


def udp_loss(is_ours: bool) -> float:
    with spoiled(is_ours, 0.05, 0) as net:
        client = f"iperf3 --json -c {net.sites['b'].host} -u -b 4.5M -l 1200 -t"
        net.lan["a"].execute(f"{client} {WARM} >/dev/null; sleep 1")
        # iperf3 does not repeat its first datagram.
        report = json.loads(net.lan["a"].wait_until_succeeds(f"{client} {SECONDS}", timeout=120))
        return float(report["end"]["sum"]["lost_percent"])


def goals() -> dict[str, bool]:
    print(f"\nMbit/s of one TCP stream for {SECONDS} s, after {WARM} s: ours, wireguard-go's, and the ratio")
    verdicts = {}
    for loss, rtt, control, goal in PATHS:
        ours, theirs = (tcp(is_ours, loss, rtt, control) for is_ours in (True, False))
        name = f"{control}, {loss:.0%} loss" + (f", {rtt * 1000:.0f} ms" if rtt else "")
        print(f"{name:28}{ours:7.2f}{theirs:7.2f}{ours / theirs:7.2f}", flush=True)
        verdicts[f"{name}: {goal} times wireguard-go"] = ours >= goal * theirs
    ours, theirs = map(udp_loss, (True, False))
    print(f"UDP at half load and 5% loss: {ours:.3f}% lost, and {theirs:.2f}% through wireguard-go")
    return verdicts | {"under 0.1% of UDP is lost at 5% loss": ours < 0.1}
