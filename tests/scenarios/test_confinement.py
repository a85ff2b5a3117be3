"""A LAN host reaches other sites and nothing else, whatever state the gateway is in."""

import pytest


def provoke(net):
    """What the gateway put on the WAN that is no part of a tunnel with site b."""
    # Without this, a provoked lookup of the router would pass for the gateway's own.
    net.gateway["a"].succeed("ip neighbour flush to 192.0.2.254", "ip neighbour flush to 2001:db8::254")
    with net.capture("a") as packets:
        assert int(net.lan["a"].succeed("vg-provoke; sleep 0.3")) > 500
    tunnel = [p for p in packets if p["kind"] in ("cell", "ike") and p["destination"] == "192.0.2.2"]
    routine = [p for p in packets if p["kind"] == "discovery" and p["target"] in (None, "192.0.2.2")]
    return [packet for packet in packets if packet not in routine and packet not in tunnel]


@pytest.fixture
def net(sites):
    net = sites(start=False, leakage={"maxRate": "1Mbit"})
    # A new link carries no IPv6 for its first moment, which would pass for confinement.
    net.lan["a"].wait_until_succeeds("ping -c1 -w1 10.1.0.1 && ping -c1 -w1 fd00:1::1")
    net.gateway["a"].wait_until_succeeds("ping -c1 -w1 2001:db8::254")
    return net


def test_without_the_rules_the_same_packets_leak(net):
    net.gateway["a"].succeed("sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
    leaks = provoke(net)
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
