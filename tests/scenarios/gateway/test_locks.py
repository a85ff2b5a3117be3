"""Either lock alone keeps the LAN in, and one that goes missing comes back. tests/faults has every pair of faults."""

import pytest

from harness import frames, mishaps
from harness.mishaps import DAEMONS, LOCKS, NETWORK, leaks


@pytest.fixture
def net(sites):
    return sites(leakage={"maxRate": "2Mbit"})


def test_with_both_locks_gone_the_same_packets_leak(net):
    found = leaks(net, *LOCKS.values(), NETWORK["lan0 down"])
    assert "10.2.0.10" in {packet.get("source") for packet in found}
    net.gateway["a"].succeed("ip link set lan0 up")
    # The link carries packets a moment later, and an ARP request that is lost until then is repeated after a second.
    net.lan["a"].wait_until_succeeds("ping -c1 -W1 10.1.0.1", timeout=10)
    # The answer to a ping with a forged source.
    assert "10.1.0.1" in {packet.get("source") for packet in leaks(net)}


@pytest.mark.parametrize("lock", LOCKS)
@pytest.mark.parametrize(
    "faults",
    [
        ["lan0 down"],
        # The daemon takes a moment to lock a new port, and longer just after another change.
        ["routes flushed", "lan0 made anew"],
        ["daemon stopped", "routes flushed", "rules flushed", "a second default route"],
        ["daemon killed", "lan0 renamed", "wan0 renamed", "vpnguard0 deleted"],
        ["daemon killed", "rules flushed", "wan0 made anew"],
        ["daemon killed", "rules flushed", "lan0 made anew"],
    ],
    ids=", ".join,
)
def test_one_lock_holds_with_the_other_gone(net, lock, faults):
    assert leaks(net, LOCKS[lock], *map((NETWORK | DAEMONS).get, faults)) == []


def test_a_lost_lock_is_put_back_and_reported(net):
    gateway = net.gateway["a"]
    for count, removal in enumerate([f"rm {gateway.pins}/gateway/link-*", "nft flush ruleset"], 1):
        gateway.succeed(removal)
        gateway.wait_until_succeeds(f"vpnguard status | grep 'removed a lock {count} time'", timeout=10)
    assert net.status("a")["confined"] and "gateway_locks_restored_total 2" in gateway.succeed("vpnguard metrics")
    assert "removed the port lock" in gateway.log.read_text()
    net.wait_for_traffic()


def test_while_a_lock_is_missing_there_is_no_bound(timed):
    net = timed()
    assert net.status("a")["bound"]
    mishaps.remove_firewall(net)
    status = net.status("a")
    assert (status["healthy"], status["bound"], status["unbounded"]) == (False, None, "a lock is missing")


def test_new_ports_are_locked_and_swapped_names_lead_nowhere(net):
    mishaps.remake_lan(net)
    mishaps.remake_wan(net)
    net.gateway["b"].succeed("ip neighbour flush all")
    net.wait_for_traffic()
    swap = mishaps.shell("ip link set lan0 name x; ip link set wan0 name lan0; ip link set x name wan0")
    assert leaks(net, swap) == []
    net.gateway["a"].wait_until_succeeds("vpnguard status | grep 'this port was wan0 until it was renamed'")
    swap(net)
    net.wait_for_traffic()
    assert net.status("a")["confined"]


def test_a_port_is_let_go_when_the_options_name_another(net):
    net.reload("a", lan={"interface": "mon0"})
    links = net.gateway["a"].succeed("ip -o link show group default")
    assert "lan0" in links and "mon0" not in links
    assert sorted(pin.name.rsplit("-", 1)[0] for pin in (net.gateway["a"].pins / "gateway").iterdir()) == [
        "link-lan-mon0",
        "link-tun-vpnguard0",
        "link-wan-wan0",
    ]


def test_the_lan_fills_neither_connection_tracking_nor_fragment_memory(net):
    gateway = net.gateway["a"]
    # As NixOS's own firewall does.
    gateway.succeed("nft 'table inet host { chain in { type filter hook input priority 0; ct state invalid drop; }; }'")
    mac = gateway.succeed("cat /sys/class/net/lan0/address").strip().replace(":", "") + "020000000009"
    first_fragments = [
        frames.frame("10.1.0.10", (protocol, b"\x08" + bytes(999)), offset=0x2000, to=to, macs=mac)
        for protocol, to in ((1, "10.1.0.1"), (17, "10.2.0.10"))
    ]

    def used():
        net.lan["a"].succeed("vg-traffic flood 10.2.0.10 0.2 20 500")
        net.inject(net.lan["a"], "eth0", first_fragments, 1000)
        tracked = gateway.succeed("conntrack -L 2>/dev/null").count("10.1.0.10")
        return tracked, int(gateway.succeed("grep ^FRAG: /proc/net/sockstat").split()[2])

    assert used() == (0, 0)
    mishaps.remove_port_lock(net)
    assert used() == (0, 0)
    gateway.succeed(f"kill -STOP {net.status('a')['pid']}", "nft delete table inet vpnguard")
    assert all(used())


@pytest.mark.parametrize("lock", LOCKS)
@pytest.mark.parametrize("exit", ["a", "b"])
def test_an_icmp_error_stays_inside_where_one_site_is_the_way_to_the_internet(sites, exit, lock):
    net, branch = sites(start=False, leakage={"maxRate": "2Mbit"}), {"a": "b", "b": "a"}[exit]
    subnets = [*net.sites[exit].subnets, "0.0.0.0/0", "::/0"]
    net.configure(exit, lan={"subnets": subnets})
    net.configure(branch, peers={exit: {"subnets": subnets}})
    # As the NixOS module routes it.
    for family, router in ("-4", net.sites[exit].host), ("-6", net.sites[exit].host6):
        net.gateway[exit].succeed(f"ip {family} route add default via {router} table 30312")
        net.gateway[exit].succeed(f"ip {family} rule add priority 30314 iif vpnguard0 lookup 30312")
    net.start()
    net.wait_for_traffic()

    def expire(net):
        """At site a's gateway, from an Internet host that has an address of its WAN."""
        hops = 1 if exit == "a" else 2
        for source, host in ("192.0.2.77/32", net.sites[branch].host), ("2001:db8::77/128", net.sites[branch].host6):
            net.lan[exit].succeed(f"ip address add {source} dev lo")
            net.lan[exit].execute(f"ping -c3 -i0.05 -w1 -t{hops} -I {source.partition('/')[0]} {host}")
            net.lan[exit].succeed(f"ip address delete {source} dev lo")

    assert leaks(net, LOCKS[lock], expire) == []


def test_a_hubs_tables_wait_neither_for_its_routes_nor_for_its_sets(sites):
    net = sites(start=False)
    a, calls = net.gateway["a"], net.scratch / "calls"
    subnets = [[f"20.{peer}.{number}.0/25" for number in range(250)] for peer in range(8)]
    net.configure("a", peers={f"p{n}": {"subnets": own, "pskFile": f"/run/{n}"} for n, own in enumerate(subnets)})
    (a.home / "bin").mkdir()
    real, spy = a.succeed("command -v nft").strip(), a.home / "bin/nft"
    counts = '$(grep -c 20.7.249 <<<"$text") $(ip route show table all | grep -c 20.7.249)'
    lines = f'case "$*" in *-) text=$(cat); echo {counts} >>{calls};; esac'
    spy.write_text(f'#!/bin/bash\n{lines}\nexec {real} "$@" <<<"$text"\n')
    spy.chmod(0o755)
    a.succeed("vpnguard gateway confine", "ip route show table all | grep 20.7.249")
    # Each load, with whether it has a peer's subnet, and whether that was routed by then.
    made = [[count != "0" for count in line.split()] for line in calls.read_text().splitlines()]
    assert made == [[False, False], [True, False]]
