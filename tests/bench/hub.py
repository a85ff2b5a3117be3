"""A hub with many peers, and a gateway with nothing to do."""

import json
import os
import time
from collections import Counter
from pathlib import Path
from statistics import median

from harness import crowd, lab
from harness.lab import Lab
from harness.network import Tree, cells

from . import rig, tunnels
from .rig import constant, spread

CROWD, PEERS, RUNS, SECONDS = 1000, 64, 3, 3


def star(peers: int, hub: Tree) -> Lab:
    """Site a is the hub. The spokes do not pad, or they would take both cores."""
    network = Lab(lab.prepare(peers + 1, {"gateway": {"leakage": {"policy": "unshaped"}}}))
    for spoke in list(network.gateway.values())[1:]:
        config = json.loads(spoke.config.read_text())
        config["gateway"]["peers"] = {"a": config["gateway"]["peers"]["a"]}
        spoke.config.write_text(json.dumps(config))
    network.configure("a", **hub)
    return network


def wait_for_all(network: Lab) -> None:
    network.gateway["a"].wait_until_succeeds("sleep 1; vpnguard status | grep '^gateway: healthy'", timeout=180)


def cost(network: Lab) -> tuple[list[float], float]:
    """Percentages of a core, and MiB, for the daemon and its charon together."""
    status = network.status("a")
    folders = [Path(f"/proc/{pid}") for pid in (status["pid"], status["charon"]["pid"])]

    def nanos() -> int:
        return sum(int(file.read_text().split()[0]) for one in folders for file in one.glob("task/*/schedstat"))

    shares = []
    for _ in range(RUNS):
        before = nanos()
        network.wan.succeed(f"sleep {SECONDS}")
        shares.append((nanos() - before) / SECONDS / 1e7)
    pages = sum(int((one / "statm").read_text().split()[1]) for one in folders)
    return shares, pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def row(name: str, network: Lab) -> tuple[float, float]:
    shares, memory = cost(network)
    print(f"{name:32}{spread(shares, 1):24}{memory:6.1f}", flush=True)
    return median(shares), memory


def keeps_every_schedule(network: Lab, per_second: float) -> bool:
    """While the LAN floods one peer."""
    with network.capture("a") as packets:
        network.lan["a"].succeed("vg-traffic flood 10.2.0.10 3 1400 1")
    start = packets[0]["time"]
    counts = Counter(cell["destination"] for cell in cells(packets) if 0 <= cell["time"] - start < 2.5)
    least, most = min(counts.values()), max(counts.values())
    print(f"    in 2.5 s of flooding one, each of {len(counts)} peers got {least} to {most} cells")
    return len(counts) == PEERS and all(abs(count - 2.5 * per_second) <= 2 for count in counts.values())


def goals() -> dict[str, bool]:
    print(f"\n{'':32}{'% of a core':24}{'MiB':>6}")
    with rig.started(star(2, {"leakage": {"policy": "adaptive", "maxRate": "200Mbit"}}), True) as network:
        wait_for_all(network)
        idle = row("2 idle peers, adaptive 200Mbit", network)[0]
        is_sealed = rig.is_sealed(network)
    with rig.started(star(PEERS // 4, constant("1120kbit")), True) as network:
        wait_for_all(network)
        few = row(f"{PEERS // 4} peers at 1120kbit", network)
        are_sealed = rig.is_sealed(network)
        network.reload("a", **constant("4480kbit"))
        faster = row(f"{PEERS // 4} peers at 4480kbit", network)
        are_sealed &= rig.is_sealed(network)
    with rig.started(star(PEERS, constant("1120kbit")), True) as network:
        wait_for_all(network)
        many = row(f"{PEERS} peers at 1120kbit", network)
        is_regular = keeps_every_schedule(network, 100)
        is_hidden = rig.is_sealed(network, watched="not dst 192.0.2.2")
    return {
        "an idle gateway with two peers takes under 5% of a core": idle < 5 and is_sealed,
        "every peer keeps its own schedule": is_regular,
        "a busy peer does not show in the others' timing": is_hidden,
        "four times the peers, or the rate, cost at most four times as much": are_sealed
        and all(more[kind] <= 4 * few[kind] for more in (many, faster) for kind in (0, 1)),
    }


def crowded() -> dict[str, bool]:
    print(f"\nA hub that is called by {CROWD:,} peers, and sends each 100kbit")
    network = Lab(lab.prepare(2, {"gateway": constant("100kbit")}))
    tunnels.set_offload(network, True)
    crowd.gather(network, CROWD)
    # On the core that the hub's other threads have, a second pacer that pads would take all the time.
    network.configure("b", leakage={"policy": "unshaped"}, pathMtu={"sizes": []})
    network.configure("a", pacer={"waiveTiming": False})
    with lab.off_the_last_core(), rig.peer(network):
        began, up = time.monotonic(), 0
        network.start()
        while up < CROWD and time.monotonic() < began + 120:
            time.sleep(2)
            up = len(crowd.up(network))
        seconds = time.monotonic() - began
        print(f"    {up:,} were up after {seconds:.0f} s", flush=True)
        print(f"{'':32}{'% of a core':24}{'MiB':>6}")
        memory = row(f"{CROWD:,} peers at 100kbit", network)[1]
        rates = [peer["sent"]["bytes"] for peer in crowd.up(network)], time.monotonic()
        time.sleep(10)
        later = [peer["sent"]["bytes"] for peer in crowd.up(network)]
        each = [8e-3 * (b - a) / (time.monotonic() - rates[1]) for a, b in zip(rates[0], later, strict=False)]
        print(f"    kbit/s to each: {spread(each or [0], 1)}", flush=True)
        # Its pacer's pauses are shorter than any other's, so its audit is longer.
        is_sealed = rig.is_sealed(network, "not src net 100.64.0.0/16", "--limit 0.1", "--channels spacing,load")
    is_whole = is_sealed and len(each) == CROWD and min(each) > 95
    return {
        f"{CROWD:,} peers are up within 60 s": is_whole and seconds <= 60,
        "they take under 256 MiB": is_whole and memory < 256,
    }
