"""What an observer on the WAN sees, and what it can do to a gateway."""

import datetime
import time

import pytest

from harness import observer
from harness.network import cells
from harness.stories import FIXED, assert_sealed, capture_noise


@pytest.mark.parametrize(("ipv6", "jitter"), [(False, "0us"), (True, "200us")])
def test_a_constant_stream_shows_nothing_of_the_lan(sites, ipv6, jitter):
    net = sites(start=False, pacer={"jitter": jitter})
    for name, other in ("a", "b"), ("b", "a"):
        net.configure(name, peers={other: {"endpoint": net.sites[other].wan6 if ipv6 else net.sites[other].wan}})
    net.start()
    net.wait_for_traffic()
    packets = capture_noise(net)
    assert_sealed(packets)
    first = cells(packets)[0]
    assert [first[field] for field in FIXED[:4]] == [1400, 0, 64, 0 if ipv6 else 0x4000]
    assert first["source"] == ("2001:db8::1" if ipv6 else "192.0.2.1")
    queued = net.peer("a", "b")["queued"]
    assert queued["droppedEarly"] + queued["droppedFull"] > 0, "the queue must have overflowed without a gap"


def test_the_same_check_catches_an_unshaped_stream(sites):
    net = sites(leakage={"policy": "unshaped"})
    with pytest.raises(AssertionError, match="header fields vary"):
        assert_sealed(capture_noise(net))
    status = net.status("a")
    assert status["bound"] is None and any("LEAKS" in warning for warning in status["warnings"])


def test_a_signal_by_size_reads_as_nothing(sites):
    net = sites()
    with net.capture("a") as packets:
        start = observer.send(net, "size", "key")
    assert set(observer.decode(packets, "size", start, 24)) == {0}
    assert net.peer("b", "a")["received"]["packets"] >= 24


def test_a_schedule_changes_the_rate_by_the_clock_alone(sites):
    def at(seconds):
        return f"{datetime.datetime.fromtimestamp(time.time() + seconds, datetime.UTC):%H:%M:%S}"

    net = sites()
    periods = [{"from": at(-3600), "rate": "2Mbit"}, {"from": at(6), "rate": "8Mbit"}]
    net.reload("a", leakage={"policy": "schedule", "schedule": periods})
    net.wait_for("a", "b", lambda peer: peer["mode"]["bitsPerSecond"] == 2_000_000)
    changes = net.peer("a", "b")["sent"]["modeChanges"]
    net.lan["a"].succeed("vg-traffic flood 10.2.0.10 1 1400 1")
    net.wait_for("a", "b", lambda peer: peer["mode"]["bitsPerSecond"] == 8_000_000)
    assert net.peer("a", "b")["sent"]["modeChanges"] == changes + 1
    assert not net.peer("a", "b")["bitsSpent"]


def test_tampered_cells_are_counted_and_dropped(sites):
    net = sites()
    # Until the router knows b's MAC address it queues the copies, and that queue holds one too few.
    net.wan.wait_until_succeeds("echo >/dev/udp/192.0.2.2/9; ip neighbour show 192.0.2.2 | grep lladdr")
    before = net.status("b")
    net.wan.succeed("vg-tamper 20")
    net.wait_for("b", "a", lambda peer: peer["received"]["droppedTruncated"] == 20)
    net.wait_for_traffic()
    after = net.status("b")
    received = after["peers"]["a"]["received"]
    assert (received["droppedReplayed"], received["droppedForged"]) == (20, 20)
    assert after["wan"]["droppedTruncated"] == 20
    assert after["wan"]["droppedUnknownSpi"] == before["wan"]["droppedUnknownSpi"] + 20
    # They came from the router's address, where cells must not follow them.
    assert (after["pid"], after["peers"]["a"]["endpoint"]) == (before["pid"], "192.0.2.1:4500")
