"""A hub with more peers than it calls, lists or reports at one time, and with subnets of every size."""

from harness import crowd
from harness.network import cells
from harness.shell import eventually

PEERS = 70


def test_every_peer_of_a_crowd_comes_up_and_gets_cells_small_enough_for_its_rate(sites):
    net = sites(start=False, leakage={"maxRate": "100kbit"}, workers=3)
    crowd.gather(net, PEERS)
    net.start()
    assert eventually(lambda: len(crowd.up(net)) == PEERS, 60)
    with net.capture("a") as packets:
        net.lan["a"].wait_until_succeeds("sleep 1; ping -c1 -w3 10.2.0.10")
    assert len({cell["destination"] for cell in cells(packets)}) == PEERS
    assert {cell["size"] for cell in cells(packets)} == {1248}


def test_subnets_of_each_length_are_routed_and_let_through_and_their_neighbours_are_not(sites):
    net = sites(start=False)
    more = ["172.16.0.0/12", "20.0.0.128/25", "20.0.0.7/32", "fd77::/16", "fd78::7/128"]
    inside, beside = ["172.31.0.1", "20.0.0.129", "20.0.0.7", "fd77:1::1", "fd78::7"], ["20.0.0.6", "fd78::6"]
    subnets = [*net.sites["b"].subnets, *more]
    net.configure("a", peers={"b": {"subnets": subnets}})
    net.configure("b", lan={"subnets": subnets})
    for address in inside:
        router = net.sites["b"].host6 if ":" in address else net.sites["b"].host
        net.lan["b"].succeed(f"ip address add {address} dev lo")
        net.gateway["b"].succeed(f"ip route add {address} via {router}")
    net.start()
    net.wait_for_traffic()
    # Another's route, which names no single device, must go without taking ours along.
    hops = "nexthop via 192.0.2.253 nexthop via 192.0.2.254"
    net.gateway["a"].succeed(f"ip route add 20.0.0.7 table 30311 metric 100 {hops}")
    net.gateway["a"].wait_until_fails("ip route show table 30311 | grep nexthop", timeout=10)
    for address in inside:
        net.lan["a"].wait_until_succeeds(f"ping -c1 -w1 {address}", timeout=10)

    # With no port lock, only the firewall is left to refuse them.
    gateway = net.gateway["a"]
    net.stop("a")
    gateway.succeed(f"rm {gateway.pins}/gateway/link-*; sleep 0.5")
    gateway.succeed("nft 'table inet seen { chain in { type filter hook prerouting priority 0; }; }'")
    for address in [*beside, *inside]:
        family = "ip6" if ":" in address else "ip"
        gateway.succeed(f"nft flush chain inet seen in; nft add rule inet seen in {family} daddr {address} counter")
        net.lan["a"].execute(f"ping -c1 -W0.2 {address}")
        assert ("packets 1" in gateway.succeed("nft list chain inet seen in")) == (address in inside), address
