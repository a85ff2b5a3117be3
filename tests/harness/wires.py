"""Which ways packets take between two container hosts."""

import contextlib
import re
from collections.abc import Iterator

from .crun import CrunHost
from .machine import Machine
from .tenants import OUTSIDE, evaluate

WAYS = {"overlay": "th dport 8473", "fast": "th sport 13000-17095 th dport 13000-17095", "WireGuard": "th dport 8474"}


@contextlib.contextmanager
def counted(machine: Machine, family: str, hook: str, match: str = "") -> Iterator[set[str]]:
    """Yields a set, which then holds the ways that were taken."""
    rules = "; ".join(
        f'{match} meta l4proto {{ tcp, udp }} {ports} counter comment "{way}"' for way, ports in WAYS.items()
    )
    machine.succeed(
        f"nft 'table {family} ways {{ chain crossing {{ type filter hook {hook} priority 0; {rules}; }}; }}'"
    )
    ways: set[str] = set()
    try:
        yield ways
        ways.update(re.findall(r'packets [1-9].* "(\w+)"', machine.succeed(f"nft list table {family} ways")))
    finally:
        machine.succeed(f"nft delete table {family} ways")


def on_the_wan() -> contextlib.AbstractContextManager[set[str]]:
    return counted(OUTSIDE, "bridge", "forward")


@contextlib.contextmanager
def within_wireguard(sender: CrunHost) -> Iterator[set[str]]:
    """Nothing else may cross the WAN meanwhile."""
    with on_the_wan() as outside, counted(sender.machine, "inet", "postrouting", "oifname vgnodes") as ways:
        yield ways
    assert outside == {"WireGuard"}


def inject(sender: CrunHost, receiver: CrunHost, identity: str, way: str, *outer: str) -> bool:
    """Returns whether red/b has got an overlay packet that claims to be from that container."""
    source, target = (sender.inspect(one)["realAddresses"][0] for one in (identity, "red/b"))
    before = receiver.inspect("red/b")["receivedBytes"]
    evaluate(sender.machine, f"__import__('vxlan').send('{source}', '{target}', '{way}', {outer})")
    receiver.machine.succeed("sleep 1")
    return bool(receiver.inspect("red/b")["receivedBytes"] > before)
