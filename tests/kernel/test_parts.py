"""The gateway, the filter and the tap on the patched kernel, as site a of three."""

import pytest

from harness import guest, lab, stories
from harness.lab import Lab
from harness.mirror import LOCAL, Mirror, numbered
from harness.topology import Site

# An emulated machine must keep up.
SLOW = {"gateway": {"leakage": {"policy": "constant", "maxRate": "2Mbit"}}}
PARTS = {
    "filter": {"enable": True, "interfaces": ["wan0"]},
    "tap": {"enable": True, "sessions": {"lan": {"sources": ["lan0"], "to": LOCAL, "rules": [{"ports": [9]}]}}},
}


@pytest.fixture(scope="module")
def net():
    with guest.booted(3, lab.merge(SLOW, PARTS)) as machine:
        net = Lab([Site(number) for number in (1, 2, 3)])
        net.gateway["a"] = machine
        net.start("b", "c")
        for part in "filter", "tap", "gateway":
            machine.start(part)
        for other in "bc":
            net.wait_for_traffic("a", other)
        yield net


def test_files_cross(net):
    stories.files_cross(net)


def test_the_wan_sees_constant_streams(net):
    stories.assert_sealed(stories.capture_noise(net))


def test_the_lan_provokes_nothing(net):
    assert stories.provoke(net) == []


def test_a_scanner_stays_banned(net):
    machine = net.gateway["a"]
    stories.a_scanner_stays_banned(net, lambda: machine.succeed("pkill -KILL -xf 'vpnguard filter run'"))


def test_the_tap_copies_what_its_rules_select(net):
    tap, sent = Mirror(net), numbered(20)
    # The frames are for another address, which a card would drop.
    tap.machine.succeed("ip link set lan0 promisc on")
    with tap.copies(options="-Q in -s 1600 udp or icmp") as copies:
        tap.inject(sent, rate=100)
        tap.lan.succeed("ping -c2 -i0.2 10.1.0.1")
    assert copies == sent
