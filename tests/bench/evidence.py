"""Whether the audit's verdicts can be believed: it finds what is there, and does not find what is not."""

import contextlib
import json
import os
import random
from collections.abc import Callable, Iterator

from harness import audit, lab, mishaps
from harness.lab import Lab
from harness.network import Tree
from harness.shell import BUILD

from .rig import constant, peer, timekeeping
from .tunnels import set_offload

TARGET = "--to 10.2.0.10 --wan 192.0.2.1"
# The far site's cells say nothing, and would double the capture.
CAPTURE = "to-a 'not (src 192.0.2.2 and udp dst port 4500)'"
# A run only just reaches the limit that it aims at, so it aims a little lower.
RUNS, LIMIT, AIM = 500, 0.01, 0.009


@contextlib.contextmanager
def site(options: Tree) -> Iterator[Lab]:
    """Site a has `constant` at 20Mbit and these options, and site b stays out of the way."""
    net = Lab(lab.prepare(2, {"gateway": constant("1Mbit")}))
    net.configure("a", **lab.merge(constant("20Mbit") | {"pacer": None}, options))
    with lab.off_the_last_core(), peer(net):
        net.start()
        net.wait_for_traffic()
        yield net


def show(name: str, report: Tree) -> Tree:
    worst = sorted(report["channels"], key=lambda finding: finding["z"])[-1:]
    what = "{channel} by {feature}, z = {z:.1f}, {measured:.3g} bit/s (under {upper:.3g})"
    print(f"{name:30}{report['verdict']:14}", *(what.format(**one) for one in worst), sep="")
    found = [f"{one['kind']} (z = {one['z']:.1f})" for one in report["questions"] if one["found"]]
    for line in [*report["reasons"], *found]:
        print(f"{'':44}{line}", flush=True)
    return report


def audited(net: Lab, slots: int = 1000, ask: bool = True, witness: bool = True) -> Tree:
    options = f"{TARGET} --channels clear,load --slots {slots}"
    return audit.outbound(net, options, tcpdump=CAPTURE, buffer=256, ask=ask, witness=witness).report()


def in_bursts(net: Lab) -> Tree:
    """With offload, or the random time of each cell would stand in for the defence."""
    set_offload(net, True)
    return audited(net, ask=False)


def on_a_shared_core(net: Lab) -> Tree:
    """The kernel takes in the LAN's packets on the pacer's core."""
    net.gateway["a"].succeed("for queue in /sys/class/net/lan0/queues/rx-*; do echo 2 >$queue/rps_cpus; done")
    return in_bursts(net)


def with_no_locks(net: Lab) -> Tree:
    net.gateway["a"].succeed(mishaps.KNOW_ROUTER.format("wan0"))
    for remove in mishaps.LOCKS.values():
        remove(net)
    return audited(net, 200, ask=False)


def of_the_release() -> Tree:
    """Its gateway with its pacer on a core of its own, and this checkout's audit."""
    net = Lab(lab.prepare(2, {"gateway": constant("20Mbit") | {"pacer": None}}))
    net.configure("a", pacer={"cpu": 1})
    for gateway in net.gateway.values():
        (gateway.home / "bin").mkdir()
        (gateway.home / "bin/vpnguard").symlink_to(f"{os.environ['VPNGUARD_RELEASE']}/bin/vpnguard")
    # It must be allowed the core that it is to take.
    net.start("a")
    with lab.off_the_last_core(), peer(net):
        net.start("b")
        net.wait_for_traffic()
        for gateway in net.gateway.values():
            (gateway.home / "bin/vpnguard").unlink()
        return audited(net, witness=False)


def defences() -> dict[str, bool]:
    print("\nThe audit, with one defence after another switched off")
    waived = {"cpu": 1, "waiveTiming": True}
    # The cells are only listened to where the waiver would give the answers away too.
    without: dict[str, tuple[Tree, Callable[[Lab], Tree]]] = {
        "shaping": ({"leakage": {"policy": "unshaped"}}, audited),
        "rounds for answers": ({"pacer": waived}, audited),
        "the pacer's own core": ({"pacer": waived}, on_a_shared_core),
        "jitter": ({"pacer": waived | {"jitter": "0s"}}, in_bursts),
        "turns": ({"pacer": waived | {"turn": "0s"}} | constant("80Mbit"), lambda net: audited(net, ask=False)),
        "the two locks": ({"pacer": waived}, with_no_locks),
    }
    found = {one["kind"] for one in show("release 15e80a2", of_the_release())["questions"] if one["found"]}
    met = {"the release's answers to ARP and IKE are read": "ARP" in found and any("IKE" in kind for kind in found)}
    for name, (options, measure) in without.items():
        with site(options) as net:
            met[f"a leak is reported without {name}"] = show(f"without {name}", measure(net))["verdict"] == "leak"
    with site({}) as net:
        return met | {"none is with the defaults": show("the defaults", audited(net))["verdict"] == "noLeak"}


def false_alarms() -> dict[str, bool]:
    """A real capture of a leaky gateway under floods, against bits that were never sent."""
    print(f"\nFalse alarms in {RUNS} analyses of signal-free data")
    with site({"pacer": {"waiveTiming": True}} | constant("5Mbit")) as net:
        done = audit.outbound(net, f"{TARGET} --channels size,load,all --slots 200", tcpdump=CAPTURE)
        is_leaky, file = (
            show("the bits that were sent", done.report())["verdict"] == "leak",
            net.scratch / "record.json",
        )
        record, chance, reports = json.loads(file.read_text()), random.Random(1), []
        for _ in range(RUNS):
            for phase in record["phases"][1:]:
                phase["bits"] = "".join(chance.sample(phase["bits"], len(phase["bits"])))
            file.write_text(json.dumps(record))
            reports.append(done.report())
    verdicts = [report["verdict"] for report in reports]
    print(
        f"{verdicts.count('leak')} leaks and {verdicts.count('noLeak')} clean, with {reports[0]['tests']} tests in each"
    )
    shares = {level: sum(report["chance"] <= level for report in reports) / RUNS for level in (0.01, 0.1)}
    print(*(f"{share:.1%} had a chance of {level} or less" for level, share in shares.items()), sep="; ")
    return {"false alarms are as rare as stated": is_leaky and verdicts.count("noLeak") >= RUNS - 3}


def limit() -> dict[str, bool]:
    print(f"\nOne long audit of `constant` with the defaults, to show {LIMIT} bit/s")
    with site({}) as net:
        done = audit.outbound(net, f"{TARGET} --limit {AIM}", tcpdump=CAPTURE, buffer=256)
        report = show("the defaults", done.report(f"--budget {LIMIT} --html {BUILD}/audit-limit.html"))
        print(
            f"{report['identity']['seconds']} s, {report['limit']:.4f} bit/s; {timekeeping(net.status('a')['timing'])}"
        )
    return {f"no leak above {LIMIT} bit/s": report["verdict"] == "noLeak"}
