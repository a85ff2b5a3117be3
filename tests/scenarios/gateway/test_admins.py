"""Managing a gateway from another site."""

import glob
import json

import pytest

from harness import audit, authority, lab, mishaps
from harness.inside import add_host, answering, serve, widen
from harness.shell import ENVIRONMENT

MANAGEMENT = {"admins": ["10.1.9.0/24", "fd00:1:0:9::/64"], "sites": {"a": "10.1.0.1", "b": "10.2.0.1"}}
ASKED = "tcp/22 tcp/81 udp/22"
pytestmark = pytest.mark.patient


@pytest.fixture
def net(sites):
    """Administrators have a link to themselves at site a."""
    net = sites(start=False, leakage={"maxRate": "5Mbit"})
    widen(net)
    net.admin = add_host(net, "a", 9)
    for gateway in net.gateway.values():
        gateway.configure({"management": MANAGEMENT})
    lab.start(list(net.sites.values()))
    return net


def test_administrators_reach_each_gateway_on_their_ports_and_nobody_else_does(net):
    for gateway in net.gateway.values():
        serve(gateway, 22, 81)
    net.wan.succeed("ip route add 10.2.0.1 via 192.0.2.2; ip address add 10.1.9.10/32 dev lo")
    with net.capture("b") as packets:
        for address in "10.2.0.1", "fd00:2::1", "10.1.0.1", "10.1.9.1":
            assert answering(net.admin, address, ASKED) == "tcp/22"
            assert [answering(host, address, "tcp/22") for host in net.lan.values()] == ["", ""]
        assert answering(net.admin, "192.0.2.2", ASKED) == answering(net.wan, "10.2.0.1", "tcp/22 from=10.1.9.10") == ""
    assert [packet for packet in packets if packet["kind"] == "other"] == []


@pytest.mark.parametrize("lock", [mishaps.remove_firewall, mishaps.remove_port_lock])
def test_either_lock_stops_a_host_that_takes_an_administrators_address(net, lock):
    lock(net)
    net.lan["a"].succeed("ip address add 10.1.9.77/32 dev eth0")
    opened = "nstat -asz TcpInSegs | awk '/InSegs/ { print $2 }'"
    # Without its port lock, a gateway soon stops sending.
    for name in "a" if lock is mishaps.remove_port_lock else "ab":
        address = MANAGEMENT["sites"][name]
        answering(net.lan["a"], address, "tcp/22 from=10.1.9.77")
        answering(net.lan["a"], address, "tcp/22")
        assert net.gateway[name].succeed(opened) == "0\n"
        answering(net.admin, address, "tcp/22")
        assert net.gateway[name].succeed(opened) != "0\n"


def test_a_gateway_reaches_the_administrators_servers_and_no_other_host(net):
    for host in net.admin, net.lan["a"]:
        serve(host, 53, 19532)
    for gateway in net.gateway.values():
        assert answering(gateway, "10.1.9.10", "udp/53 tcp/19532") == "udp/53 tcp/19532"
        assert answering(gateway, "10.1.0.10", "udp/53 tcp/19532") == ""


def test_rules_never_cut_the_administrators_off(net):
    serve(net.gateway["b"], 22)
    for name in "ab":
        net.reload(name, rules=[{"action": "deny", "from": ["any"], "to": ["any"]}])
    net.admin.fail("ping -c1 -w1 10.2.0.10")
    assert answering(net.admin, "10.2.0.1", "tcp/22") == "tcp/22"


def test_they_keep_a_share_of_a_tunnel_that_the_lan_fills(net):
    lost = "ping -q -c40 -i0.05 -s1400 -W2 {} | grep -oP '[0-9.]+(?=% packet loss)' || true".format
    # Each queue of the LAN's is full, and gets too little for the pings.
    net.lan["b"].succeed("vg-traffic flood 10.1.0.10 12 300 2000 &>/dev/null & sleep 1")
    assert float(net.lan["a"].succeed(lost("10.2.0.1"))) > 30
    assert float(net.admin.succeed(lost("10.2.0.1"))) == 0


def test_a_call_loses_nothing_during_a_backup_and_the_audit_finds_nothing(net):
    serve(net.lan["b"], 5004)
    net.lan["b"].succeed("iperf3 -s -1 &>/dev/null &")
    net.lan["b"].wait_until_succeeds("ss -Htln sport 5201 | grep .")
    net.lan["a"].succeed("iperf3 -c 10.2.0.10 -P4 -t8 &>/dev/null &")
    net.admin.succeed("ping -i0.05 -w8 10.2.0.1 &>/dev/null &")
    net.lan["a"].succeed(f"vg-traffic call 10.2.0.10 6 &>{net.scratch}/lost &")
    done = audit.outbound(net, "--to 10.2.0.10 --channels size,ds,ttl --slots 48 --slot 20ms --wait 200ms", ask=False)
    assert net.lan["a"].wait_until_succeeds(f"grep . {net.scratch}/lost") == "0\n"
    assert net.peer("a", "b")["queued"]["droppedEarly"] > 0, "the backup must fill the tunnel"
    report = done.report()
    assert {finding["verdict"] for finding in report["channels"]} == {"nothing"} and report["clear"] is None


def export(gateway, address):
    """Stands in for the node exporter."""
    folder = gateway.home / "served"
    folder.mkdir()
    gateway.succeed(
        f"vpnguard metrics >{folder}/metrics; python3 -m http.server -d {folder} -b {address} 9100 &>/dev/null &"
    )
    gateway.wait_until_succeeds("ss -Htln sport 9100 | grep .")


def test_one_command_shows_every_site(net):
    for name, address in MANAGEMENT["sites"].items():
        net.gateway[name].configure({"metrics": {"enable": True}})
        net.reload(name, rollback={"enable": False})
        export(net.gateway[name], address)
    shown = net.admin.succeed(f"vpnguard sites --config {net.gateway['a'].config}")
    rows = [line.split() for line in shown.splitlines()]
    assert [row[:6] for row in rows[1:3]] == [[name, "healthy", "1", "of", "1", "up"] for name in "ab"]
    assert [row[:4] for row in rows[5:7]] == [["a", "b", "up", "5Mbit"], ["b", "a", "up", "5Mbit"]]
    assert net.gateway["a"].succeed("vpnguard sites").count("healthy") == 2
    status, text = net.admin.execute("vpnguard sites --json b=10.2.0.1 c=10.1.9.10:1")
    found = json.loads(text)
    assert status == 3 and found["b"]["version"] == net.admin.succeed("vpnguard --version").split()[1]
    assert found["b"]["tunnels"]["a"]["padding"] > 0.9 and found["c"]["troubles"][0].startswith("no answer")


@pytest.mark.parametrize("step", ["-3000d", "+3000d"])
def test_a_site_whose_clock_is_wrong_after_a_power_cut_comes_back(sites, monkeypatch, step):
    net = sites(start=False, leakage={"maxRate": "2Mbit"})
    for name in "ab":
        authority.keygen(net, name)
    lab.start(list(net.sites.values()))
    net.gateway["b"].wait_until_succeeds("test -s $VPNGUARD_STATE_DIR/clock")
    net.stop("b")
    monkeypatch.setitem(ENVIRONMENT, "LD_PRELOAD", glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[0])
    with monkeypatch.context() as patch:
        patch.setitem(ENVIRONMENT, "FAKETIME", step)
        patch.setitem(ENVIRONMENT, "FAKETIME_DONT_FAKE_MONOTONIC", "1")
        net.start("b")
    monkeypatch.undo()
    net.wait_for_traffic()
    assert any("seems wrong" in warning for warning in net.status("b")["warnings"])
