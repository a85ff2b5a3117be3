"""Paths that do not carry whole cells."""

import pytest

from harness.authority import Authority, install
from harness.faults import filter_wan, route_site_a
from harness.network import cells
from harness.stories import nothing_in_clear

pytestmark = pytest.mark.patient

OPTIONS = {"leakage": {"cellSize": "1500B", "maxRate": "4Mbit"}, "pathMtu": {"interval": "4s"}}


def assert_cut_to(net, size):
    net.wait_for("a", "b", lambda peer: peer["path"]["mtu"] == size)
    net.wait_for_traffic()
    with nothing_in_clear(net) as packets:
        net.lan["a"].wait_until_succeeds("ping -c1 -w1 -Mdo -s1472 10.2.0.10 && ping -c1 -w1 -Mdo -s1452 fd00:2::10")
        net.copy_file("a", "b", 200_000)
    sizes = sorted(cell["size"] for cell in cells(packets))
    # The few larger ones are probes.
    assert sizes[0] == sizes[len(sizes) * 9 // 10] == size
    assert "mtu" not in net.lan["a"].succeed("ip route get 10.2.0.10; ip route get fd00:2::10"), "the LAN was told"


def test_probes_find_an_mtu_of_1400_when_icmp_is_filtered(sites):
    net = sites(**OPTIONS)
    filter_wan(net, "ip length > 1400 drop")
    assert_cut_to(net, 1400)
    assert "MTU is under leakage.cellSize and no ICMP says so" in net.gateway["a"].succeed("vpnguard status")
    filter_wan(net, "accept")
    net.wait_for("a", "b", lambda peer: peer["path"]["mtu"] is None and peer["path"]["mtuChanges"] == 2)


@pytest.mark.parametrize(("a", "b"), [("203.0.113.1", "192.0.2.2"), ("2001:db8:a::1", "2001:db8::2")])
def test_a_routers_icmp_is_heard_and_rounded_down_to_the_table(sites, a, b):
    net = sites(start=False, **OPTIONS)
    route_site_a(net)
    net.configure("a", peers={"b": {"endpoint": b}})
    net.configure("b", peers={"a": {"endpoint": a}})
    net.start()
    net.wait_for_traffic()
    net.wan.succeed(f"ip route add {b} dev br0 mtu lock 1333")
    assert_cut_to(net, 1280)
    assert net.peer("a", "b")["path"]["mtuReported"] and net.peer("b", "a")["path"]["mtu"] is None


@pytest.mark.parametrize("mtu", [1200, 576])
def test_a_narrow_path_that_drops_fragments_takes_the_longest_handshake(sites, mtu):
    net = sites(start=False, ike={"keyExchange": "cnsa"}, **OPTIONS)
    ca = Authority(net.scratch, "ca")
    for name, other in "ab", "ba":
        install(net, name, ca.issue_for(name, key="rsa:3072"))
        ours, theirs = (
            [*net.sites[one].subnets, *(f"fd00:{one}:{2 * n}::/64" for n in range(248))] for one in name + other
        )
        net.configure(name, lan={"subnets": ours}, peers={other: {"subnets": theirs}})
    filter_wan(net, f"ip length > {mtu} drop; ip frag-off & 0x3fff != 0 drop")
    net.start()
    net.wait_for("a", "b", lambda peer: peer["path"]["mtu"] == mtu)
    net.wait_for_traffic()


def test_the_gateways_own_link_may_be_the_narrow_one(sites):
    net = sites(**OPTIONS)
    net.gateway["a"].succeed("ip link set wan0 mtu 1492")
    assert_cut_to(net, 1492)


def test_with_no_table_cells_keep_their_size_and_status_names_the_cause(sites):
    net = sites(leakage={"maxRate": "4Mbit"}, pathMtu={"sizes": []})
    net.reload("a", leakage={"cellSize": "2000B"})
    net.wait_for("a", "b", lambda peer: "lower leakage.cellSize" in (peer["cause"] or ""))
    assert not net.status("a")["healthy"]
