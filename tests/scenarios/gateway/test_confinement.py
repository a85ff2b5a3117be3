"""A LAN host reaches other sites and nothing else, whatever state the gateway is in."""

import pytest

from harness.machine import Machine
from harness.stories import provoke


@pytest.fixture
def net(sites):
    net = sites(start=False, leakage={"maxRate": "1Mbit"})
    # A new link carries no IPv6 for its first moment, which would pass for confinement.
    net.lan["a"].wait_until_succeeds("ping -c1 -w1 10.1.0.1 && ping -c1 -w1 fd00:1::1")
    net.gateway["a"].wait_until_succeeds("ping -c1 -w1 2001:db8::254")
    return net


def test_without_the_rules_the_same_packets_leak(net):
    net.gateway["a"].succeed("sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
    # Twice, since a busy machine can miss one lookup of a neighbour.
    leaks = provoke(net) + provoke(net)
    assert {"192.0.2.77", "2001:db8::77"} <= {packet.get("target") for packet in leaks}
    assert {"10.1.0.10", "10.1.0.1", "192.0.2.1", "fd00:1::10", "fd00:1::1"} <= {p.get("source") for p in leaks}


def test_nothing_leaks_in_any_state_of_the_daemon(net):
    gateway = net.gateway["a"]
    gateway.succeed("vpnguard gateway confine")
    assert provoke(net) == [], "not yet started"
    net.start("a")
    net.status("a")
    assert provoke(net) == [], "with no tunnel"
    net.start("b")
    net.wait_for_traffic()
    assert provoke(net) == [], "with a tunnel"
    charon = net.status("a")["charon"]["pid"]
    gateway.succeed(f"kill -STOP {charon}")
    assert provoke(net) == [], "with charon hung"
    gateway.succeed(f"kill -KILL {charon}")
    assert provoke(net) == [], "with charon killed"
    gateway.succeed(f"kill -KILL {net.status('a')['pid']}")
    assert provoke(net) == [], "with the daemon killed"
    net.stop("a")
    assert provoke(net) == [], "stopped"
    gateway.succeed("ip link delete vpnguard0")
    assert provoke(net) == [], "with no tunnel device"


def test_a_missing_key_leaves_the_lan_confined(net):
    net.configure("a", peers={"b": {"pskFile": "/nonexistent/key"}})
    error = net.gateway["a"].fail("vpnguard gateway run 2>&1")
    assert 'peers.b.pskFile = "/nonexistent/key": cannot read it' in error
    assert provoke(net) == []


def test_rules_and_routes_that_are_removed_come_back(net):
    net.start()
    net.wait_for_traffic()
    gateway = net.gateway["a"]
    gateway.succeed("nft flush ruleset; ip route flush table 30311; ip rule delete priority 30310")
    gateway.wait_until_succeeds("nft list table inet vpnguard", timeout=10)
    net.wait_for_traffic()
    assert net.status("a")["confined"] and provoke(net) == []


def test_routing_alone_forwards_nothing_to_the_wan(net):
    net.gateway["a"].succeed("vpnguard gateway confine", "nft flush ruleset")
    assert not {"10.1.0.10", "fd00:1::10"} & {packet.get("source") for packet in provoke(net)}


def test_neither_the_lan_nor_the_wan_gets_past_the_gateway(net):
    net.start()
    net.wait_for_traffic()
    net.wan.succeed("ip route add 10.1.0.0/24 via 192.0.2.1")
    with net.capture("a", lan=True) as answers:
        net.wan.fail("ping -c1 -w1 10.1.0.10")
    assert {packet["kind"] for packet in answers} <= {"discovery"}
    net.gateway["a"].succeed("vg-traffic serve /etc/passwd >/dev/null 2>&1 &")
    net.gateway["a"].wait_until_succeeds("ss -Htln sport 9000 | grep .")
    for name in "a", "b":
        net.lan[name].fail("timeout 1 vg-traffic fetch 10.1.0.1 /dev/null")
    net.gateway["a"].succeed("vg-traffic fetch 10.1.0.1 /dev/null")


def test_a_lan_on_the_wrong_port_stays_in_and_status_says_so(net):
    net.configure("a", lan={"interface": "lan1"})
    net.start("a")
    status = net.status("a")
    assert not status["healthy"] and any('lan.interface = "lan1"' in warning for warning in status["warnings"])
    assert not {"10.1.0.10", "fd00:1::10"} & {packet.get("source") for packet in provoke(net)}


def test_other_interfaces_reach_the_wan_only_when_named(net):
    net.start("a")
    monitor = Machine("vg-mon-a")
    net.gateway["a"].succeed("ip address add 172.16.0.1/24 dev mon0")
    monitor.succeed("ip address add 172.16.0.10/24 dev eth0", "ip route add default via 172.16.0.1")
    net.wan.succeed("ip route add 172.16.0.0/24 via 192.0.2.1")
    net.status("a")
    monitor.fail("ping -c1 -w1 192.0.2.254")
    net.reload("a", wan={"forwardFrom": ["mon0"]})
    monitor.succeed("ping -c1 -w5 192.0.2.254")


def test_a_lan_cannot_fill_the_neighbour_tables(net):
    net.gateway["a"].succeed("vpnguard gateway confine")
    net.lan["a"].succeed("ping -c1 -w5 fd00:1::1", "vg-provoke neighbours 20000")
    ipv4, ipv6 = (int(net.gateway["a"].succeed(f"ip -{n} neighbour show dev lan0 | wc -l")) for n in (4, 6))
    assert 200 < ipv4 <= 256 and 200 < ipv6 <= 16384
    # A host that was there before is not pushed out.
    net.lan["a"].succeed("ping -c1 -w5 fd00:1::1")
