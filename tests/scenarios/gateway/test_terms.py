"""Each peer on its own terms, and at its own port."""

import json

from harness import lab
from harness.faults import route_site_a
from harness.network import cells


def test_each_peer_and_each_direction_has_its_own_policy_and_rate(sites):
    net = sites(3, start=False, leakage={"maxRate": "2Mbit"})
    own = {"b": {"leakage": {"maxRate": "8Mbit"}}, "c": {"leakage": {"policy": "adaptive", "maxRate": "20Mbit"}}}
    net.configure("a", peers=own)
    lab.start(list(net.sites.values()))

    def rate(name, other):
        return net.peer(name, other)["mode"]["bitsPerSecond"]

    assert (rate("a", "b"), rate("b", "a")) == (8_000_000, 2_000_000) and rate("a", "c") < 2_000_000
    with net.capture("a") as packets:
        net.lan["a"].succeed("vg-traffic flood 10.3.0.10 1 1400 1")
    assert rate("a", "c") > 8_000_000 and net.peer("a", "b")["tokens"] is None
    sizes = {
        to: {cell["size"] for cell in cells(packets) if cell["destination"] == to} for to in ("192.0.2.2", "192.0.2.3")
    }
    assert len(sizes["192.0.2.2"]) == 1 < len(sizes["192.0.2.3"])
    stated = json.loads(net.gateway["a"].succeed("vpnguard check --json"))["gateway"]["peers"]
    assert [stated[name]["policy"] for name in "bc"] == ["constant", "adaptive"]

    scheduled = {"policy": "schedule", "schedule": [{"from": "00:00", "rate": "1Mbit"}]}
    with net.unbroken("a", "c"):
        net.reload("a", peers={"b": {"leakage": scheduled}})
    net.wait_for("a", "b", lambda peer: peer["mode"]["bitsPerSecond"] == 1_000_000)


def test_a_peer_is_called_at_a_forwarded_port(sites):
    net = sites(start=False, leakage={"maxRate": "2Mbit"}, ike={"rekeyInterval": "10s"})
    route_site_a(net)
    net.configure("a", peers={"b": {"endpoint": None}})
    net.configure("b", peers={"a": {"endpoint": "192.0.2.254", "port": 14500}})
    forward = "type nat hook prerouting priority -100; udp dport 14500 dnat to 203.0.113.1:4500"
    net.wan.succeed(f"nft 'table ip nat {{ chain in {{ {forward}; }}; }}'")
    net.start()
    net.wait_for_traffic()
    with net.capture("b") as packets, net.unbroken("a", "b"):
        net.gateway["b"].wait_until_succeeds(f"grep -c 'CHILD_SA a{{.*established' {net.gateway['b'].log} | grep -vx 1")
    assert {packet["dport"] for packet in packets if "dport" in packet} == {14500}
