"""A WAN that misbehaves. Each time the tunnel recovers, data arrives intact, and nothing leaves in clear."""

import glob
import os
import time

import pytest

from harness.faults import CELLS, filter_wan, impair
from harness.network import cells
from harness.shell import BUILD, ENVIRONMENT
from harness.stories import assert_sealed, nothing_in_clear

pytestmark = pytest.mark.patient

SLOW = {"maxRate": "4Mbit"}
SWANCTL = f'cd "$VPNGUARD_RUNTIME_DIR/gateway/charon"; {BUILD}/strongswan/sbin/swanctl'
AT_REST = f"! ({SWANCTL} --list-sas | grep -E 'active:|queued:')"


@pytest.mark.parametrize(
    ("faults", "counter"),
    [
        ({"reorder": 0.2}, "reordered"),
        ({"duplicate": 0.2}, "droppedReplayed"),
        ({"delay": 0.1, "jitter": 0.02}, "reordered"),
    ],
    ids=["reorders", "duplicates", "delays"],
)
def test_packets_come_once_and_in_order_on_a_wan_that(sites, faults, counter):
    net = sites(start=False, leakage=SLOW, inbound={"reorder": {"hold": "300ms"}})
    impair(net, "a", **faults)
    net.start()
    net.wait_for_traffic()
    with nothing_in_clear(net), net.numbered("a", "b", 500, 200) as numbers:
        time.sleep(2)
    assert numbers == list(range(500))
    peer = net.peer("b", "a")
    assert peer["received"][counter] > 20 and peer["path"]["rttSeconds"] > 1.9 * faults.get("delay", 0)


@pytest.mark.parametrize("loss", [0.01, 0.1])
def test_a_file_crosses_a_wan_that_drops(sites, loss):
    net = sites(start=False, leakage={"maxRate": "10Mbit"})
    impair(net, "a", loss=loss)
    net.start()
    net.wait_for_traffic()
    with nothing_in_clear(net):
        net.copy_file("a", "b", 2_000_000)
        net.wait_for("a", "b", lambda peer: peer["path"]["lineLoss"] and not peer["path"]["ceilingBitsPerSecond"], 60)
    assert net.peer("b", "a")["received"]["repaired"] > 0 and net.peer("a", "b")["path"]["breakerTrips"] == 0


def test_a_connection_outlives_a_wan_that_vanishes_for_a_minute(sites):
    net = sites(leakage=SLOW)
    original, copy = net.scratch / "original", net.scratch / "copy"
    net.lan["a"].succeed(f"head -c 1500000 /dev/urandom >{original}; vg-traffic serve {original} >/dev/null 2>&1 &")
    net.lan["a"].wait_until_succeeds("ss -Htln sport 9000 | grep .")
    with nothing_in_clear(net):
        net.lan["b"].succeed(f"vg-traffic fetch 10.1.0.10 {copy} >/dev/null 2>&1 &")
        net.lan["b"].wait_until_succeeds(f"test -s {copy}")
        filter_wan(net, "drop")
        time.sleep(60)
        assert net.peer("a", "b")["state"] == "down" and copy.stat().st_size < 1_500_000
        filter_wan(net, "accept")
        net.wait_for_traffic()
        net.lan["b"].wait_until_succeeds(f"cmp {original} {copy}", timeout=120)
    path = net.peer("a", "b")["path"]
    assert (path["mtu"], path["breakerTripped"]) == (None, False)


def test_the_breaker_trips_on_heavy_loss_and_resets(sites):
    net = sites(leakage=SLOW, congestion={"enable": False, "breaker": {"after": "2s", "pause": "3s"}})
    filter_wan(net, f"ip saddr 192.0.2.1 {CELLS} numgen inc mod 2 0 drop")
    net.wait_for("a", "b", lambda peer: peer["path"]["breakerTripped"])
    filter_wan(net, "accept")
    assert net.peer("a", "b")["path"]["ceilingBitsPerSecond"] == 112_000
    assert "circuit breaker has tripped" in net.gateway["a"].succeed("vpnguard status")
    net.wait_for("a", "b", lambda peer: peer["path"]["ceilingBitsPerSecond"] is None)
    net.copy_file("a", "b", 200_000)


def test_a_hundred_rekeys_under_load_lose_nothing(sites):
    # A sender that was held up catches up in a burst, which a short queue would thin.
    net = sites(leakage=SLOW, queue={"delay": "1s"})
    with nothing_in_clear(net) as packets, net.unbroken("a", "b", 200):
        for name, other in ["ab", "ba"] * 50:
            before = {(one, two): net.peer(one, two)["sent"]["rekeys"] for one, two in ("ab", "ba")}
            net.gateway[name].succeed(f"{SWANCTL} --rekey --child {other}")
            for ends, count in before.items():
                net.wait_for(*ends, lambda peer, count=count: peer["sent"]["rekeys"] > count)
    assert_sealed(packets)
    assert len({cell["spi"] for cell in cells(packets)}) > 100


@pytest.mark.parametrize("delay", [0, 0.02], ids=["in quick succession", "that cross"])
def test_rekeys_by_both_ends_at_once_lose_nothing(sites, delay):
    net = sites(start=False, leakage=SLOW, queue={"delay": "1s"}, inbound={"reorder": {"hold": "300ms"}})
    if delay:
        impair(net, "a", delay=delay)
    net.start()
    net.wait_for_traffic()
    swanctl = {
        name: f"cd {net.gateway[name].home}/run/gateway/charon; {BUILD}/strongswan/sbin/swanctl" for name in "ab"
    }
    # strongSwan's timers never rekey an SA that is still replacing another. The next test does.
    listed = f"({swanctl['a']} --list-sas; {swanctl['b']} --list-sas)"
    states = f"{listed} | grep -oE ', [A-Z]+,|(active|queued):' | grep -vE 'DELETED|CONNECTING' | xargs"
    settle = f'until [ "$({states})" = ", ESTABLISHED, , INSTALLED, , ESTABLISHED, , INSTALLED," ]; do :; done'
    with net.unbroken("a", "b", 200):
        for number in range(int(os.environ.get("VPNGUARD_REKEYS", "100"))):
            what = "--ike" if delay and number % 10 == 9 else "--child"
            both = (f"({swanctl[name]} --rekey {what} {other}) &" for name, other in ("ab", "ba"))
            net.wan.succeed(f"{settle}; {' '.join(both)} wait")
    assert net.gateway["a"].log.read_text().count("rekey collision") >= 500 * delay
    assert [net.peer(*ends)["received"]["lost"] for ends in ("ab", "ba")] == [0, 0]


def test_a_tunnel_returns_when_a_child_is_replaced_before_its_collision_is_settled(sites):
    net = sites(leakage=SLOW)
    ike_from_b = "ip saddr 192.0.2.2 udp sport 4500 @th,64,32 0"
    # The nonces decide who wins, and it takes a win by b.
    for _ in range(25):
        filter_wan(net, f"{ike_from_b} drop")
        for name, other in "ba", "ab":
            net.gateway[name].succeed(f"{SWANCTL} --rekey --child {other}; sleep 0.3")
        # Its requests pass, and its answers do not.
        filter_wan(net, f"{ike_from_b} @th,248,8 & 0x20 != 0 drop")
        net.gateway["b"].wait_until_succeeds(AT_REST)
        net.gateway["b"].succeed(f"{SWANCTL} --rekey --child a; sleep 0.3")
        net.gateway["b"].wait_until_succeeds(AT_REST)
        filter_wan(net, "accept")
        net.gateway["a"].wait_until_succeeds(AT_REST)
        if "keeping peer's CHILD_SA" in net.gateway["a"].log.read_text():
            break
    else:
        pytest.fail("the rekeys never collided")
    net.gateway["b"].wait_until_succeeds(f"! ({SWANCTL} --list-sas | grep DELETED)")
    net.wait_for_traffic()


def test_a_tunnel_returns_when_a_child_is_replaced_twice_before_our_request_arrives(sites):
    net = sites(leakage=SLOW)
    filter_wan(net, "ip saddr 192.0.2.1 udp sport 4500 @th,64,32 0 @th,248,8 & 0x20 == 0 drop")
    net.gateway["a"].succeed(f"{SWANCTL} --rekey --child b; sleep 0.3")
    for _ in range(2):
        net.gateway["b"].succeed(f"{SWANCTL} --rekey --child a; sleep 0.3")
        net.gateway["b"].wait_until_succeeds(AT_REST)
    filter_wan(net, "accept")
    net.gateway["a"].wait_until_succeeds(AT_REST)
    net.gateway["b"].wait_until_succeeds(f"! ({SWANCTL} --list-sas | grep DELETED)")
    net.wait_for_traffic()


def test_steps_of_the_clock_lose_nothing_and_earn_no_token(sites, monkeypatch):
    tokens = {"interval": "1h", "burst": 1}
    net = sites(start=False, leakage=SLOW | {"policy": "adaptive", "tokens": tokens})
    clock = net.scratch / "clock"
    clock.write_text("+0")
    # Namespaces share the machine's wall clock, so only the daemon's view of it is stepped.
    with monkeypatch.context() as patch:
        patch.setitem(ENVIRONMENT, "LD_PRELOAD", glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[0])
        for name, value in ("TIMESTAMP_FILE", str(clock)), ("NO_CACHE", "1"), ("DONT_FAKE_MONOTONIC", "1"):
            patch.setitem(ENVIRONMENT, f"FAKETIME_{name}", value)
        net.start("a")
    net.start("b")
    net.wait_for_traffic()
    net.lan["a"].succeed("vg-traffic flood 10.2.0.10 0.5 1400 1; sleep 0.5")
    pid = net.status("a")["pid"]
    assert "faketime" in net.gateway["a"].succeed(f"cat /proc/{pid}/maps")
    with nothing_in_clear(net), net.numbered("a", "b", 400, 100) as numbers:
        for step in "+30d", "-400d", "+0":
            clock.write_text(step)
            net.lan["b"].succeed("ping -c5 -i0.2 -w5 10.1.0.10")
    assert numbers == list(range(400))
    assert net.peer("a", "b")["tokens"] < 0.1 and net.status("a")["pid"] == pid
