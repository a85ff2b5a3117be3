"""The defences against a WAN that signals inwards, and what must not move the congestion ceiling."""

import pytest

from harness.faults import CELLS, filter_wan
from harness.stories import assert_sealed, capture_noise

DEFENDED = {"retime": {"enable": True, "delay": "100ms"}, "drops": {"amplify": True, "block": 16}}


def test_shuffled_and_retimed_cells_carry_packets_in_order_and_look_like_any_others(sites):
    net = sites(inbound=DEFENDED, ike={"rekeyInterval": "2s"})
    with net.numbered("a", "b", 1500, 500) as numbers:
        assert float(net.lan["a"].succeed("ping -c1 -w5 10.2.0.10").split("/")[-3]) > 150
    assert numbers == list(range(1500))
    assert_sealed(capture_noise(net))


def test_a_lone_drop_is_amplified_to_two(sites):
    net = sites(congestion={"enable": False}, repair={"enable": False})
    net.reload("b", inbound={"drops": DEFENDED["drops"]})
    net.wait_for_traffic()
    filter_wan(net, f"ip saddr 192.0.2.1 {CELLS} numgen inc mod 100 0 drop")
    net.copy_file("a", "b", 1_000_000)
    filter_wan(net, "accept")
    net.wait_for("b", "a", lambda peer: peer["received"]["droppedAmplified"] == peer["received"]["lost"] > 5, 5)


@pytest.mark.parametrize("inbound", [{}, DEFENDED], ids=["by default", "shuffled and re-timed"])
def test_a_dropped_cell_is_no_dropped_packet_and_repair_looks_like_any_cell(sites, inbound):
    net = sites(inbound=inbound, congestion={"enable": False}, ike={"rekeyInterval": "2s"})
    filter_wan(net, f"ip saddr 192.0.2.1 {CELLS} numgen inc mod 20 0 drop")
    with net.numbered("a", "b", 1000, 300) as numbers:
        pass
    assert numbers == list(range(1000)) and net.peer("b", "a")["received"]["repaired"] > 10
    filter_wan(net, "accept")
    assert_sealed(capture_noise(net))


def test_floods_at_both_lans_move_no_ceiling(sites):
    net = sites(leakage={"maxRate": "100Mbit"})
    net.lan["b"].succeed("vg-traffic flood 10.1.0.10 4 18 500 >/dev/null 2>&1 &")
    net.lan["a"].succeed("vg-traffic flood 10.2.0.10 4 18 500 >/dev/null 2>&1 &")
    for _ in range(10):
        for one, other in "ab", "ba":
            path = net.peer(one, other)["path"]
            assert (path["ceilingBitsPerSecond"], path["lossEventRate"], path["peerKind"]) == (None, 0, "reporting")
        net.wan.succeed("sleep 0.2")
    assert net.peer("a", "b")["received"]["packets"] > 10_000
