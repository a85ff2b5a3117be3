"""What each stage of the gateway costs for a cell, apart from the traffic's generator and the pacer's waiting."""

from collections import Counter
from pathlib import Path

from . import rig, speed, tunnels

CELLS_AT_TEN_GIGABIT = 1e10 / (8 * 1400)
STAGES = {("a", "lan"): "reading and queueing", ("a", "pacer"): "sealing and sending", ("b", "wan"): "receiving"}


def nanos(pid: int) -> Counter[str]:
    """By the threads' names."""
    spent = Counter[str]()
    for task in Path(f"/proc/{pid}/task").iterdir():
        spent[(task / "comm").read_text().strip()] += int((task / "schedstat").read_text().split()[0])
    return spent


def goals() -> dict[str, bool]:
    print("\nOne TCP stream with offload: ns for each packet on the WAN, and the cores that 10 Gbit/s would take")

    def row(name: str, each: float) -> float:
        print(f"{name:28}{each:8.0f}{each * CELLS_AT_TEN_GIGABIT / 1e9:8.2f}")
        return each

    with rig.peer(tunnels.wireguard_go(True)) as network:
        speed.serve(network)
        ends = [network.gateway[name] for name in "ab"]
        pids = [int(end.succeed(f"ip netns pids {end.namespace}").split()[0]) for end in ends]
        before = [nanos(pid).total() for pid in pids]
        # Each carries 1368 bytes of the stream.
        packets = speed.received(network, "-t 5") * 5e6 / 8 / 1368
        peer = row("wireguard-go, both ends", (sum(nanos(pid).total() for pid in pids) - sum(before)) / packets)
    # An unshaped pacer sleeps where a shaping one waits in a loop, so all its time is work.
    unshaped = {"leakage": {"policy": "unshaped", "maxRate": "10Gbit"}}
    with rig.ours(unshaped, unshaped, False, True) as network:
        speed.serve(network)
        daemons = {name: network.status(name)["pid"] for name in "ab"}
        cells, idle = network.peer("a", "b")["sent"]["cells"], {name: nanos(pid) for name, pid in daemons.items()}
        speed.received(network, "-t 5")
        cells = network.peer("a", "b")["sent"]["cells"] - cells
        spent = {name: nanos(pid) - idle[name] for name, pid in daemons.items()}
    for (site, thread), stage in STAGES.items():
        row(stage, spent[site][thread] / cells)
    ours = row("vpnguard, both ends", sum(one.total() for one in spent.values()) / cells)
    return {"a cell costs less than a packet of wireguard-go's": ours < peer}
