"""Several LAN links, the rules between them, and DHCP."""

import os

import pytest

from harness import lab, mishaps, stories
from harness.inside import add_host, answering, lease, serve, widen
from harness.shell import BUILD

ALL = "tcp/80 tcp/81 udp/53 udp/53/4000 udp/81"
SLOW = {"maxRate": "5Mbit"}
pytestmark = pytest.mark.patient


@pytest.fixture
def net(sites):
    """Site a has a second link, and a router on that with a subnet behind it. Nothing is started."""
    net = sites(start=False, leakage=SLOW)
    widen(net)
    net.second = add_host(net, "a", 8)
    net.far = add_host(net, "a", 9, behind=net.second)
    net.configure("a", lan={"links": {"lan8": {"subnets": ["10.1.8.0/23", "fd00:1:0:8::/63"]}}})
    net.gateway["a"].succeed("ip route add 10.1.9.0/24 via 10.1.8.10; ip route add fd00:1:0:9::/64 via fd00:1:0:8::10")
    return net


def start(net):
    lab.start(list(net.sites.values()))


def test_links_and_subnets_behind_a_router_reach_each_other_and_the_other_site(net):
    start(net)
    for host in net.second, net.far:
        for address in "10.1.0.10", "fd00:1::10", "10.2.0.10", "fd00:2::10":
            host.succeed(f"ping -c1 -w5 {address}")
    net.lan["b"].succeed("ping -c1 -w5 -s3000 10.1.9.10")
    assert net.status("a")["healthy"]
    assert "10.1.8.10" in net.gateway["a"].wait_until_succeeds("vpnguard gateway hosts | grep 10.1.8.10")


@pytest.mark.parametrize("lock", [None, mishaps.remove_firewall, mishaps.remove_port_lock])
def test_either_lock_holds_each_link_to_its_own_addresses_and_off_the_wan(net, lock):
    start(net)
    net.second.succeed("ip address add 10.1.77.7/32 dev eth0", "ping -c1 -w5 10.2.0.10")
    if lock:
        lock(net)
    with net.tcpdump(net.lan["a"], "eth0", "icmp") as file, net.capture("a") as packets:
        net.second.execute("ping -c2 -i0.2 -w1 -I 10.1.77.7 10.1.0.10")
        net.second.succeed("ping -c1 -w5 10.1.0.10")
        net.far.fail("ping -c1 -w1 192.0.2.254", "ping -c1 -w1 10.1.77.1")
    seen = net.wan.succeed(f"tcpdump -nr {file}")
    assert "10.1.8.10" in seen and "10.1.77.7" not in seen and stories.strays(net, packets) == []


def test_rules_decide_by_subnet_protocol_and_port_and_let_answers_back(net):
    rules = [
        {"action": "deny", "from": ["10.1.9.0/24", "fd00:1:0:9::/64"], "to": ["b"]},
        {"from": ["lan8"], "to": ["b", "lan0"], "protocols": ["tcp"], "ports": [80]},
        {"from": ["lan0"], "to": ["any"], "protocols": ["udp"], "ports": ["50-55", 53]},
        {"from": ["b"], "to": ["lan0"], "protocols": ["icmp"]},
    ]
    start(net)
    for host in net.lan["a"], net.lan["b"], net.second:
        serve(host, 53, 80, 81)
    assert answering(net.far, "10.2.0.10", ALL) == ALL
    net.reload("a", rules=rules)
    for other, here, second in ("10.2.0.10", "10.1.0.10", "10.1.8.10"), ("fd00:2::10", "fd00:1::10", "fd00:1:0:8::10"):
        assert [answering(host, other, ALL) for host in (net.far, net.second)] == ["", "tcp/80"]
        assert answering(net.far, here, ALL) == "tcp/80"
        assert [answering(net.lan["a"], to, ALL) for to in (other, second)] == ["udp/53 udp/53/4000"] * 2
        assert answering(net.lan["b"], here, ALL) == ""
        net.lan["b"].succeed(f"ping -c1 -w5 {here}")
        net.lan["a"].fail(f"ping -c1 -w1 {other}")
    # A server cannot call back from its own port, even to a client that it has answered.
    with net.tcpdump(net.second, "eth0 -Q in", "tcp") as file:
        net.lan["b"].succeed("nmap -n -Pn -sS -g 80 -p 80,81 --max-retries 0 10.1.8.10")
    assert net.wan.succeed(f"tcpdump -nr {file}") == ""

    net.gateway["a"].succeed("nft delete table inet vpnguard-rules")
    net.gateway["a"].wait_until_succeeds("nft list table inet vpnguard-rules")
    net.reload("a", rules=[])
    assert answering(net.far, "10.2.0.10", ALL) == ALL


def test_a_server_cannot_call_back_by_hiding_its_flags_in_a_fragment(net):
    net.configure("a", rules=[{"from": ["lan"], "to": ["any"]}, {"from": ["b"], "to": ["any"], "protocols": ["icmp"]}])
    start(net)
    serve(net.lan["b"], 80)
    assert answering(net.lan["a"], "10.2.0.10", "tcp/80") == "tcp/80"
    with net.tcpdump(net.lan["a"], "eth0 -Q in", "'ip[6:2] & 0x3fff != 0'") as file:
        net.lan["b"].succeed("nmap -n -Pn -sS -f --send-eth -g 80 -p 22 --max-retries 0 10.1.0.10")
    assert "10.2.0.10.80" not in net.wan.succeed(f"tcpdump -nr {file}")
    assert "offset 8" not in net.wan.succeed(f"tcpdump -vnr {file}")


def test_one_host_cannot_fill_the_rules_tables(net):
    net.configure("a", rules=[{"from": ["any"], "to": ["any"]}])
    start(net)
    net.second.succeed("nmap -n -Pn -sU -p 1-40000 --min-rate 50000 --max-retries 0 10.1.0.10")
    entries = int(net.gateway["a"].succeed("nft list set inet vpnguard-rules flows4 | grep -o 10.1.8.10 | wc -l"))
    assert 9000 < entries < 30_000


def test_a_reload_keeps_a_connection_unless_its_rule_goes(net):
    allowed = {"from": ["lan"], "to": ["b"], "ports": [5004]}
    net.configure("a", rules=[allowed, {"from": ["any"], "to": ["any"], "protocols": ["icmp"]}])
    start(net)
    serve(net.lan["b"], 5004)
    for rules, is_lossless in ([allowed], True), ([allowed | {"ports": [1]}], False):
        net.lan["a"].succeed(f"rm -f {net.scratch}/lost; vg-traffic call 10.2.0.10 2 &>{net.scratch}/lost & sleep 0.5")
        net.reload("a", rules=rules)
        assert (int(net.lan["a"].wait_until_succeeds(f"grep . {net.scratch}/lost")) == 0) == is_lossless


def start_dhcp(net, name):
    """With the one privilege that its unit gives it. Debian 12's dnsmasq would need more."""
    if "VPNGUARD_TRIXIE" not in os.environ:
        pytest.skip("dnsmasq 2.91 comes from the Debian 13 disk, which is for x86_64")
    gateway, libraries = net.gateway[name], "/mnt/usr/lib/x86_64-linux-gnu"
    dnsmasq = f'exec {libraries}/ld-linux-x86-64.so.2 --library-path {libraries} /mnt/usr/sbin/dnsmasq "$@"'
    limits = "--bounding-set=-all,+net_bind_service --inh-caps=+net_bind_service --ambient-caps=+net_bind_service"
    gateway.succeed(
        f"mount -t tmpfs dhcp /mnt; mkdir /mnt/usr; mount --bind $VPNGUARD_TRIXIE/usr /mnt/usr; cd /mnt; "
        f"cp $VPNGUARD_CONFIG {BUILD}/libexec/vpnguard-gateway .; echo '#!/bin/sh\n{dnsmasq}' >dnsmasq; chmod a+rx *; "
        f"PATH=/mnt:/usr/bin:/usr/sbin setpriv --reuid=65534 --regid=65534 --clear-groups {limits} "
        f"vpnguard-gateway dhcp --config config.json --state-dir /mnt &>>{gateway.log} &"
    )
    gateway.wait_until_succeeds("ss -Huln sport 67 | grep .", timeout=10)


def test_the_gateway_leases_addresses_on_the_links_that_ask_for_it(net):
    mac = net.lan["a"].succeed("cat /sys/class/net/eth0/address").strip()
    own = {"range": "10.1.0.100-10.1.0.100", "dns": ["10.2.0.53"], "ntp": ["10.2.0.12"], "domain": "a.example.org"}
    net.configure("a", lan={"dhcp": own | {"leaseTime": "1h", "reservations": {mac.upper(): "10.1.0.20"}}})
    start(net)
    assert [problem["cause"] for problem in net.status("a")["problems"]] == ["dhcp"]
    start_dhcp(net, "a")
    with net.capture("a") as packets:
        given = lease(net.lan["a"])
        net.lan["a"].succeed("ip link set eth0 address 02:00:00:00:00:07")
        assert lease(net.lan["a"])["ip"] == "10.1.0.100"
        assert lease(net.second, tries=1) == lease(net.wan, "br0", tries=1) == {}
    assert given == {
        "ip": "10.1.0.20",
        "router": "10.1.0.1",
        "mask": "24",
        "dns": "10.2.0.53",
        "ntpsrv": "10.2.0.12",
        "domain": "a.example.org",
        "lease": "3600",
    }
    assert stories.strays(net, packets) == [] and net.status("a")["healthy"]


@pytest.mark.parametrize(("server", "address"), [("b", "10.2.0.10"), ("a", "10.1.0.10")])
def test_dhcp_is_relayed_to_a_server_at_another_site_or_on_another_link(net, server, address):
    net.configure("a", lan={"links": {"lan8": {"dhcp": {"relay": address}}}})
    start(net)
    start_dhcp(net, "a")
    options = (
        "-k -C /dev/null --pid-file= --port=0 --no-ping --leasefile-ro --dhcp-range=10.1.8.50,10.1.8.50,255.255.255.0"
    )
    net.lan[server].succeed(f"dnsmasq {options} &>/dev/null &")
    with net.capture("a") as packets:
        given = lease(net.second)
    assert (given["ip"], given["router"]) == ("10.1.8.50", "10.1.8.1") and stories.strays(net, packets) == []
