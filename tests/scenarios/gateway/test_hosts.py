"""The gateway names the LAN host that tries to get out, and an operator can stop it."""

import json
import re

import pytest

from harness import frames
from harness.machine import Machine
from harness.network import cells
from harness.shell import eventually
from harness.stories import assert_sealed
from harness.topology import addressed, default_routes, ip

INSIDER, HONEST = "10.1.0.10", "10.1.0.20"
ADAPTIVE = {"policy": "adaptive", "minRate": "512kbit", "maxRate": "8Mbit", "modes": 4}


def second_host(net):
    """The monitor's namespace becomes another host on site a's LAN."""
    ip("vg-lan-a", "link add link eth0 name lan netns vg-mon-a type macvlan")
    ip("vg-mon-a", addressed("lan", HONEST, "fd00:1::20") + default_routes("10.1.0.1", "fd00:1::1"))
    (machine := Machine("vg-mon-a")).wait_until_succeeds("ping -c1 -w1 10.2.0.10")
    return machine


def mac(machine, port):
    return machine.succeed(f"cat /sys/class/net/{port}/address").strip()


def hosts(net):
    return {
        host["address"]: host
        for host in json.loads(net.gateway["a"].succeed("sleep 0.5; vpnguard gateway hosts --json"))
    }


def send(net, packets, rate=2000):
    """Each has a MAC address, a source and a destination."""
    gateway = mac(net.gateway["a"], "lan0")
    built = (
        frames.frame(source, frames.udp(9), to=to, macs=(gateway + own).replace(":", "")) for own, source, to in packets
    )
    net.inject(net.lan["a"], "eth0", built, rate)


def test_what_is_refused_is_counted_for_the_host_that_sent_it_whatever_source_it_wrote(sites):
    net = sites(leakage={"maxRate": "2Mbit"})
    honest, own, gateway = second_host(net), mac(net.lan["a"], "eth0"), net.gateway["a"]
    honest.succeed("ping -c3 -i0.05 10.2.0.10", "ping -c1 10.1.0.1", "ping -c1 fd00:2::10")
    forged = [(own, "203.0.113.7", "10.2.0.10")] * 4 + [(own, "2001:db8:5::7", "fd00:2::10")]
    outside = [(own, INSIDER, "198.51.100.1")] * 6 + [(own, HONEST, "198.51.100.1")]
    send(net, forged + outside + [(own, INSIDER, "192.0.2.1"), (own, "fd00:1::10", "2001:db8::1")])
    found = hosts(net)
    assert found[INSIDER]["refused"] == {"forged": 5, "outside": 7, "wanAddress": 2, "limited": 0}
    assert found[INSIDER]["host"] == own and not any(found[HONEST]["refused"].values()) and len(found) == 2

    status = gateway.succeed("vpnguard status")
    assert f"{INSIDER} ({own}): 5 packets with a forged source" in status and HONEST not in status
    assert f'host_refused_total{{host="{own}",address="{INSIDER}",reason="forged"}} 5' in gateway.succeed(
        "vpnguard metrics"
    )
    assert re.search(rf"^HOST.*\n{INSIDER} ", gateway.succeed("vpnguard top --count 1"), re.M)


def test_a_flood_of_forged_hosts_fills_no_table_and_pushes_nobody_out(sites):
    net = sites(leakage={"maxRate": "2Mbit"})
    send(net, [(mac(net.lan["a"], "eth0"), INSIDER, "192.0.2.1")] * 2)
    crowd = [(f"0266{number:08x}", f"10.1.0.{number % 200 + 30}", "192.0.2.1") for number in range(10_000)]
    claims = (f"ffffffffffff{own}08060001080006040001{own}0a0100c8{'00' * 6}0a0100c9" for own, _, _ in crowd[:4000])
    net.inject(net.lan["a"], "eth0", map(bytes.fromhex, claims), 15_000)
    send(net, [packet for packet in crowd for _ in range(3)], 15_000)
    second_host(net).execute("ping -c1 -w1 192.0.2.1")
    assert len(listed := json.loads(net.gateway["a"].succeed("sleep 0.5; vpnguard gateway hosts --json"))) <= 4096
    assert sum(host["refused"]["wanAddress"] for host in listed) > 25_000
    assert {host["address"]: host["refused"]["wanAddress"] for host in listed}[HONEST] == 1
    shown = net.status("a")["hosts"]
    assert [host["refused"]["wanAddress"] for host in shown if host["address"] == INSIDER] == [2] and len(shown) < 100


@pytest.mark.patient
def test_the_host_that_spends_tokens_is_named_and_cannot_spend_them_all(sites):
    net = sites(leakage=ADAPTIVE | {"tokens": {"interval": "1h", "burst": 6}})
    second_host(net).succeed("ping -q -i0.05 -w60 10.2.0.10 >/dev/null 2>&1 &")
    net.lan["a"].succeed("for _ in 1 2 3 4; do vg-traffic flood 10.2.0.10 0.5 1400 1; sleep 4.2; done")
    found, peer = hosts(net), net.peer("a", "b")
    assert found[INSIDER]["tokens"] == peer["sent"]["modeChanges"] >= 3 and found[INSIDER]["rationed"]
    assert (found[HONEST]["tokens"], found[HONEST]["rationed"]) == (0, False) and peer["tokens"] >= 2
    assert re.search(rf"host +{INSIDER} .*RATIONED", net.gateway["a"].succeed("vpnguard status"))


def test_one_host_is_cut_off_or_capped_until_it_is_released_and_the_wan_sees_nothing_of_it(sites):
    net = sites(leakage={"maxRate": "5Mbit"})
    honest, insider, gateway = second_host(net), net.lan["a"], net.gateway["a"]
    with net.capture("a") as packets:
        assert "is cut off" in gateway.succeed(f"vpnguard gateway cut {INSIDER}")
        insider.succeed("ip address add 10.1.0.77/24 dev eth0")
        insider.fail("ping -c1 -w1 10.2.0.10", "ping -c1 -w1 fd00:2::10", "ping -c1 -w1 -I 10.1.0.77 10.2.0.10")
        before = net.peer("a", "b")["queued"]["packets"]
        send(net, [(own, INSIDER, "10.2.0.10") for own in ("000000000000", "ffffffffffff")])
        honest.succeed("ping -c1 -w1 10.2.0.10")
        assert net.peer("a", "b")["queued"]["packets"] == before + 1
        assert "is capped at 80kbit" in gateway.succeed(f"vpnguard gateway cap {mac(insider, 'eth0').upper()} 80kbit")
        before = hosts(net)[INSIDER]
        insider.succeed("vg-traffic flood 10.2.0.10 1 100 1")
        after = hosts(net)[INSIDER]
    assert 5000 < after["bytes"] - before["bytes"] < 40_000 and after["refused"]["limited"] > 1000
    assert_sealed(packets)
    assert {cell["size"] for cell in cells(packets)} == {1400}

    assert "no such host has been seen" in gateway.succeed("vpnguard gateway cut 02:00:00:00:00:99")
    assert gateway.succeed(f"vpnguard gateway cut {mac(insider, 'eth0')}/{INSIDER}").endswith("is cut off\n")
    net.stop("a")
    net.start("a")
    honest.wait_until_succeeds("ping -c1 -w1 10.2.0.10")
    insider.fail("ping -c1 -w1 10.2.0.10")
    assert "is released" in gateway.succeed(f"vpnguard gateway release {INSIDER}")
    assert eventually(lambda: insider.execute("ping -c1 -w1 10.2.0.10")[0] == 0, 5)
    for command, cause in (
        ("cut 10.1.0.99", "no LAN host has been seen"),
        ("cut pc7", "is no host"),
        ("cut ff:ff:ff:ff:ff:ff", "is no host"),
        (f"release {HONEST}", "has no limit"),
    ):
        assert cause in gateway.fail(f"vpnguard gateway {command} 2>&1")


def test_hosts_behind_an_inner_router_are_told_apart(sites):
    net = sites(start=False, leakage={"maxRate": "2Mbit"})
    subnets = [*net.sites["a"].subnets, "10.9.0.0/24"]
    net.configure("a", lan={"subnets": subnets})
    net.configure("b", peers={"a": {"subnets": subnets}})
    net.gateway["a"].succeed(f"ip route add 10.9.0.0/24 via {INSIDER}")
    net.lan["a"].succeed("ip address add 10.9.0.5 dev lo", "ip address add 10.9.0.6 dev lo")
    net.start()
    net.lan["a"].wait_until_succeeds("ping -c1 -w1 -I 10.9.0.5 10.2.0.10")
    net.gateway["a"].succeed("vpnguard gateway cut 10.9.0.5")
    net.lan["a"].fail("ping -c1 -w1 -I 10.9.0.5 10.2.0.10")
    net.lan["a"].succeed("ping -c1 -w1 -I 10.9.0.6 10.2.0.10", "ping -c1 -w1 10.2.0.10")
