"""How long traffic stops when a line or a gateway fails. The gateway that moves keeps its timing."""

import contextlib
import time
from collections.abc import Callable, Iterator

from harness import failover, lab
from harness.lab import Lab

from . import rig

# The budget pays for whatever this machine misses.
SITE = {"leakage": {"maxRate": "5Mbit", "budget": 1000}, "wan": {"holdDown": "1s"}}


@contextlib.contextmanager
def running(arrange: Callable[[Lab], object]) -> Iterator[Lab]:
    net = Lab(lab.prepare(2, {"gateway": SITE}))
    net.gateway["a"].configure(lab.TIMED)
    arrange(net)
    with lab.off_the_last_core(), rig.peer(net):
        net.start()
        yield net


def worst(name: str, measure: Callable[[], float]) -> float:
    values = [measure() for _ in range(rig.RUNS)]
    print(f"{name:44}{rig.spread(values, 2)}", flush=True)
    return max(values)


def cut(net: Lab, port: str) -> float:
    with contextlib.ExitStack() as mend, failover.longest_gap(net) as gap:
        mend.enter_context(failover.silenced(net, port))
    return gap[0]


def lines() -> dict[str, bool]:
    def once() -> float:
        net.wait_for_traffic()
        net.wait_for("a", "b", lambda peer: not peer["byBackup"], 90)
        time.sleep(1)
        return cut(net, "to-a")

    with running(lambda net: failover.add_backup(net, "a")) as net:
        return {"a tunnel moves to the backup line within 2 s": worst("the first line goes silent", once) < 2}


def redials() -> dict[str, bool]:
    addresses = (f"192.0.2.{number}" for number in range(50, 100))

    def once(pause: int) -> float:
        net.wait_for_traffic()
        with failover.longest_gap(net) as gap:
            failover.redial(net, next(addresses), pause)
        return gap[0] - pause

    with running(lambda net: net.configure("b", peers={"a": {"endpoint": None}})) as net:
        costs = [worst(f"a new address, after {pause} s with none", lambda: once(pause)) for pause in (0, 5, 20)]  # noqa: B023
    return {"a redial costs under 3 s": max(costs) < 3}


def pairs() -> dict[str, bool]:
    def dies() -> float:
        leader, _ = failover.leader(pair)
        with failover.longest_gap(net) as gap:
            failover.kill(leader)
        leader.start()
        return gap[0]

    def restarts() -> float:
        leader, _ = failover.leader(pair)
        with failover.longest_gap(net) as gap:
            leader.stop()
        leader.start()
        return gap[0]

    def is_cut_off() -> float:
        return cut(net, failover.port_of(failover.leader(pair)[0]))

    made = []
    with running(lambda net: made.append(failover.add_partner(net, "a"))) as net:
        pair = made[0]
        pair[1].start()
        faults = {"the leader dies": dies, "the leader is stopped": restarts, "its line goes silent": is_cut_off}
        return {"the standby carries traffic within 3 s": max(worst(*fault) for fault in faults.items()) < 3}


def goals() -> dict[str, bool]:
    print("\nSeconds with no answer to a ping every 20 ms: median and range")
    return lines() | redials() | pairs()
