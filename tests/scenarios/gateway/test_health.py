"""Healthy means that traffic passes: each thing that stops it is mended, or named with its remedy."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import frames
from harness.authority import keygen
from harness.faults import filter_wan
from harness.shell import eventually, run
from harness.stories import nothing_in_clear

pytestmark = pytest.mark.patient

SLOW = {"maxRate": "2Mbit"}


def assert_problem(net, name, cause, *words):
    def is_named():
        found = net.status(name)["problems"]
        return any(one["cause"] == cause and all(word in one["text"] for word in words) for one in found)

    assert eventually(is_named, 60), net.status(name)["problems"]
    assert "gateway: NOT healthy" in (text := net.gateway[name].succeed("vpnguard status")) and words[0] in text
    metrics = net.gateway[name].succeed("vpnguard metrics")
    assert "vpnguard_gateway_healthy 0" in metrics and f'problems{{cause="{cause}"}} 0' not in metrics


def assert_recovers(net, name):
    assert eventually(lambda: net.status(name)["healthy"], 40), net.status(name)


@pytest.mark.parametrize("listed", ["10.11.0.0/24", "10.1.0.0/25"])
def test_a_subnet_that_the_two_ends_disagree_on_is_named(sites, listed):
    net = sites(start=False, leakage=SLOW)
    net.configure("b", peers={"a": {"subnets": [listed, "fd00:1::/64"]}})
    net.start()
    assert_problem(net, "a", "subnets", "10.1.0.0/24 in lan.subnets")
    if listed == "10.11.0.0/24":
        assert_problem(net, "b", "subnets", "10.11.0.0/24 in peers.a.subnets")
    # Two halves make the whole.
    net.reload("b", peers={"a": {"subnets": ["10.1.0.0/25", "10.1.0.128/25", "fd00:1::/64"]}})
    for name in "ab":
        assert_recovers(net, name)


def test_a_typo_that_both_ends_share_and_a_pulled_cable_are_named(sites):
    net = sites(leakage=SLOW)
    net.lan["a"].succeed("ip link set eth0 down")
    assert_problem(net, "a", "interface", "no carrier", "lan.interface")
    net.reload("a", lan={"subnets": ["10.11.0.0/24"]})
    net.reload("b", peers={"a": {"subnets": ["10.11.0.0/24"]}})
    assert_problem(net, "a", "subnets", "lan0 has the address 10.1.0.1")


def test_a_blocked_port_is_not_called_congestion(sites):
    def says(name, other, words):
        net.wait_for(name, other, lambda peer: words in (peer["cause"] or ""))
        assert "congested" not in net.gateway[name].succeed("vpnguard status")

    net = sites(leakage=SLOW)
    filter_wan(net, "ip daddr 192.0.2.2 udp dport 4500 drop")
    says("a", "b", "4500 is blocked towards it")
    says("b", "a", "4500 is blocked")
    filter_wan(net, "udp dport 4500 drop")
    says("a", "b", "answers on UDP port 500, but port 4500 is blocked")
    filter_wan(net, "accept")
    assert_recovers(net, "a")


def test_a_renamed_tunnel_device_gets_its_name_back(sites):
    net = sites(leakage=SLOW)
    pid = net.status("a")["pid"]
    with nothing_in_clear(net):
        for name in "other", "'#\"x'":
            net.gateway["a"].succeed(f"ip link set vpnguard0 down; ip link set vpnguard0 name {name} up")
            net.gateway["a"].wait_until_fails(f"ip link show dev {name}")
            net.wait_for_traffic()
    assert net.status("a")["pid"] == pid


@pytest.mark.parametrize("fault", ["read-only", "full"])
def test_a_state_folder_that_cannot_be_written_is_named(sites, fault):
    net = sites(start=False, leakage=SLOW | {"policy": "adaptive"})
    folder = net.gateway["a"].home / "state"
    run("mount", "-t", "tmpfs", "-o", "size=16k", "state", folder)
    try:
        if fault == "full":
            net.wan.fail(f"cat /dev/zero >{folder}/filler")
        net.start()
        if fault == "read-only":
            assert_recovers(net, "a")
            net.wan.succeed(f"mount -o remount,ro {folder}")
        assert_problem(net, "a", "state", "cannot write", str(folder))
        net.wan.succeed(f"mount -o remount,rw {folder}; rm -f {folder}/filler")
        assert_recovers(net, "a")
    finally:
        run("umount", "--lazy", folder)


def test_two_gateways_with_one_certificate_are_named(sites):
    net = sites(3, start=False, leakage=SLOW)
    keygen(net, "a")
    keygen(net, "b")
    net.configure("a", peers={"b": {"endpoint": None}, "c": None})
    net.configure("b", peers={"c": None})
    net.gateway["c"].config.write_text(net.gateway["b"].config.read_text())
    net.start("a", "b")
    net.wait_for_traffic()
    net.start("c")
    assert_problem(net, "a", "twins", "two gateways", "192.0.2.2:4500 and 192.0.2.3:4500")


def test_one_bad_key_costs_only_its_own_peer(sites):
    net = sites(3, start=False, leakage=SLOW)
    key = net.gateway["a"].home / "b.psk"
    good = key.read_text()
    key.unlink()
    net.start()
    net.wait_for_traffic("a", "c")
    assert_problem(net, "a", "key", "peers.b.pskFile", "cannot read it")
    assert "pskFile" in net.peer("a", "b")["cause"]
    # The known fault holds up no reload, but a new one is refused.
    net.reload("a", queue={"delay": "60ms"})
    key.write_text(good)
    net.reload("a")
    assert_recovers(net, "a")
    key.write_text("short")
    assert "under 16" in net.gateway["a"].fail("vpnguard gateway reload 2>&1")
    assert net.status("a")["healthy"]


def test_ipv4_works_where_ipv6_is_disabled(sites):
    net = sites(start=False, leakage=SLOW)
    off = "sysctl -qw net.ipv6.conf.all.disable_ipv6=1 net.ipv6.conf.default.disable_ipv6=1"
    net.gateway["a"].succeed(off)
    net.start()
    net.wait_for_traffic()
    net.gateway["b"].succeed(off, "vpnguard gateway reload")
    net.wait_for_traffic()
    assert all(net.status(name)["healthy"] and "error" not in net.gateway[name].log.read_text() for name in "ab")


@pytest.mark.parametrize(("wan", "lan"), [("1", "0"), ("dev", "up"), ("w-7.100", "l_.-3"), ("type", "blackhole")])
def test_links_may_have_any_name_that_check_takes(sites, wan, lan):
    net = sites(start=False, leakage=SLOW)
    net.gateway["a"].succeed(f"ip link set dev wan0 name {wan}; ip link set dev lan0 name {lan}")
    net.configure("a", wan={"interface": wan}, lan={"interface": lan})
    net.start()
    net.wait_for_traffic()
    net.reload("a", queue={"delay": "60ms"})
    status = net.status("a")
    assert status["healthy"] and status["locks"]["restored"] == 0 and "error" not in net.gateway["a"].log.read_text()


def test_clients_that_stall_hold_up_no_other(sites):
    def dribble(client):
        try:
            while not done:
                client.send(b" ")
                time.sleep(0.2)
        except OSError:
            pass

    net, done = sites(leakage=SLOW), False
    clients = [socket.socket(socket.AF_UNIX) for _ in range(100)]
    with ThreadPoolExecutor(len(clients)) as pool:
        try:
            for client in clients:
                client.connect(str(net.gateway["a"].home / "run/gateway/control"))
                pool.submit(dribble, client)
            net.gateway["a"].succeed("vpnguard gateway reload", "vpnguard status", timeout=20)
        finally:
            done = True


def test_a_crowd_of_clients_all_get_their_answers(sites):
    net = sites(leakage=SLOW)
    clients = [socket.socket(socket.AF_UNIX) for _ in range(100)]
    for client in clients:
        client.connect(str(net.gateway["a"].home / "run/gateway/control"))
        client.send(b'"reload"\n')
    assert all("Ok" in json.load(client.makefile()) for client in clients)


def test_a_datagram_from_port_0_is_dropped_and_counted(sites):
    net = sites(leakage=SLOW, ike={"answerStrangers": True})
    with net.tcpdump(net.wan, "to-b", "-Q in udp port 4500") as file:
        time.sleep(0.5)
    sent = [frames.udp(port, cell[42:], 0) for cell in frames.read_pcap(file)[:5] for port in (500, 4500)]
    mac = json.loads(net.gateway["a"].succeed("ip -j link show wan0"))[0]["address"].replace(":", "")
    net.inject(net.wan, "to-a", [frames.frame("192.0.2.2", one, macs=f"{mac}020000000009") for one in sent], 100)
    assert eventually(lambda: net.status("a")["wan"]["droppedPortZero"] == 10, 5) and net.status("a")["healthy"]
