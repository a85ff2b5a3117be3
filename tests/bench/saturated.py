"""The contenders of `dropping` behind a live-frame generator, in one VM that counts instructions."""

from collections.abc import Callable
from pathlib import Path
from typing import cast

from harness import guest
from harness.lab import Gateway, Lab
from harness.shell import BUILD, run
from harness.topology import Site
from harness.vm import COUNTING

from . import filter, flood
from .filter import NFTABLES, OURS, PASS, XDP_FILTER

GENERATOR = BUILD / "live"
FRAMES = 500_000
# The filter is last, because its daemon stays and takes each new wan0.
CONTENDERS: dict[str, Callable[[Lab], object]] = {
    PASS: filter.empty("pass"),
    filter.DROP: filter.empty("drop"),
    NFTABLES: filter.nftables,
    XDP_FILTER: filter.xdp_filter,
    OURS: filter.banned,
}


def measure(net: Lab, name: str) -> list[float]:
    """The generator's and the receiver's instructions for a frame."""
    machine = net.gateway["a"]
    machine.succeed("nft flush ruleset; ip link add wan0 type veth peer name to-a; ip link set to-a up")
    machine.succeed("ip address add 192.0.2.1/24 dev wan0; ip link set wan0 up; ethtool -K wan0 gro on")
    CONTENDERS[name](net)
    # A thread of its own gives the receiver a clock, and its priority keeps the ring from overflowing.
    thread = int(machine.succeed("echo 1 >/sys/class/net/wan0/threaded; pgrep -n napi/wan0"))
    machine.succeed(f"chrt -f -p 1 {thread}; nstat -n")
    costs = machine.succeed(f"{GENERATOR} to-a {flood.frame(net).hex()} {FRAMES} {thread}", timeout=600)
    passed = int(machine.succeed("nstat -z IpInReceives").split()[2])
    assert flood.counts(machine) == (FRAMES, 0), "frames went astray"
    assert round(passed / FRAMES, 1) == (name == PASS), f"{name} passed {passed} frames"
    machine.succeed("ip link delete wan0")
    return [float(cost) for cost in costs.split()]


def goals() -> dict[str, bool]:
    run("cc", "-O2", "-Wall", Path(__file__).with_name("live.c"), "-o", GENERATOR)
    settings = {"gateway": {"enable": False}, "filter": {"enable": True, "interfaces": ["wan0"]}}
    with guest.booted(1, settings, [GENERATOR, flood.build("empty")], COUNTING) as machine:
        net = Lab([Site(1)])
        # The contenders only run commands and start parts, which a guest does too.
        net.gateway["a"] = cast(Gateway, machine)
        machine.succeed("ip address flush dev wan0; ip link set wan0 down; ip link set wan0 name unused")
        print(f"\nInstructions for each 64-byte packet\n{'':20}{'generator':>10}{'receiver':>10}")
        sending, taking = {}, {}
        for name in CONTENDERS:
            sending[name], taking[name] = measure(net, name)
            print(f"{name:20}{sending[name]:10.0f}{taking[name]:10.0f}", flush=True)
    return {
        "the generator is faster than the filter": sending[OURS] < taking[OURS],
        "a banned source takes a third of nftables' instructions": 3 * taking[OURS] <= taking[NFTABLES],
        "it takes no more than xdp-filter's": taking[OURS] <= taking[XDP_FILTER],
    }
