"""Start-up, crashes and reloads."""

import time

from harness.faults import CELLS, filter_wan
from harness.shell import BUILD
from harness.stories import nothing_in_clear


def only_a_calls(sites, **options):
    net = sites(start=False, **options)
    net.configure("b", peers={"a": {"endpoint": None}})
    return net


def test_the_tunnel_returns_after_either_process_is_killed(sites):
    net = sites()
    for pid_of in (lambda status: status["charon"]["pid"]), (lambda status: status["pid"]):
        old = net.status("a")
        with nothing_in_clear(net):
            net.gateway["a"].succeed(f"kill -KILL {pid_of(old)}")
            net.wait_for("a", "b", lambda _, old=old: net.status("a")["charon"] not in (None, old["charon"]))
            net.wait_for_traffic()
        net.copy_file("a", "b", 500_000)
    # The SAs that died with a are cleared away at b, and so is one of two made at once.
    sas = f'cd "$VPNGUARD_RUNTIME_DIR/gateway/charon"; {BUILD}/strongswan/sbin/swanctl --list-sas | grep -c ESTABLISHED'
    net.gateway["b"].wait_until_succeeds(f"[ $({sas}) = 1 ]", timeout=30)


def test_the_tunnel_returns_after_the_responder_stays_away(sites):
    net = only_a_calls(sites)
    net.start()
    net.wait_for_traffic()
    # It vanishes without a goodbye, for longer than charon would ever keep trying.
    net.wan.succeed("ip link set to-b down")
    net.stop("b")
    net.wait_for("a", "b", lambda peer: peer["state"] == "silent")
    assert not net.status("a")["healthy"]
    net.wait_for("a", "b", lambda peer: peer["state"] == "down")
    net.wait_for("a", "b", lambda peer: "does not answer" in peer["cause"])
    net.wan.succeed("ip link set to-b up")
    net.start("b")
    net.wait_for_traffic()


def test_a_gateway_may_start_before_its_link_its_route_and_dns(sites):
    net = only_a_calls(sites)
    gateway = net.gateway["a"]
    net.configure("a", peers={"b": {"endpoint": "b.example.org"}})
    gateway.succeed("ip link set wan0 down", "ip link set wan0 name spare")
    net.start()
    net.wait_for("a", "b", lambda peer: "cannot resolve b.example.org" in peer["cause"])
    assert not net.status("a")["healthy"]
    gateway.succeed("echo 192.0.2.2 b.example.org >>/etc/hosts")
    net.wait_for("a", "b", lambda peer: "resolve" not in peer["cause"])
    gateway.succeed("ip link set spare name wan0", "ip link set wan0 up")
    net.wait_for_traffic()


def test_health_means_cells_arriving(sites):
    net = sites()
    filter_wan(net, f"{CELLS} drop")
    net.wait_for("a", "b", lambda peer: peer["state"] == "silent")
    assert net.peer("a", "b")["ike"] and not net.status("a")["healthy"]
    net.wan.succeed("nft flush ruleset")
    net.wait_for_traffic()


def test_a_reload_disturbs_only_the_peer_that_changed(sites):
    # A sender that was held up catches up in a burst, which a short queue would thin.
    net = sites(3, leakage={"maxRate": "10Mbit"}, queue={"delay": "1s"})
    old = {"endpoint": "192.0.2.3", "subnets": net.sites["c"].subnets, "pskFile": f"{net.scratch}/a/c.psk"}
    with net.numbered("a", "b", 1500, 300) as numbers:
        net.reload("a", peers={"c": None})
        net.wait_for("c", "a", lambda peer: peer["state"] != "up")
        assert "10.3.0.0" not in net.gateway["a"].succeed("ip route show table all; nft list ruleset")
        net.reload("a", peers={"c": old | {"subnets": ["fd00:3::/64"]}})
        net.lan["a"].wait_until_succeeds("ping -c1 -w1 fd00:3::10")
        net.lan["a"].fail("ping -c1 -w1 10.3.0.10")
        net.reload("a", peers={"c": old})
    assert numbers == list(range(1500))
    net.wait_for_traffic("a", "c")


def test_a_refused_reload_leaves_the_old_state_running(sites):
    net = sites()
    gateway, rules = net.gateway["a"], "nft --stateless --terse list ruleset"
    before = gateway.succeed(rules)
    with net.numbered("a", "b", 600, 300) as numbers:
        net.configure("a", leakage={"maxRate": "fast"})
        assert 'leakage.maxRate = "fast"' in gateway.fail("vpnguard gateway reload 2>&1")
        new = {"subnets": ["10.9.0.0/24"], "pskFile": f"{net.scratch}/pipe"}
        gateway.succeed(f"mkfifo {net.scratch}/pipe")
        net.configure("a", leakage={"maxRate": "1Mbit"}, peers={"z": new})
        assert "not a regular file" in gateway.fail("vpnguard gateway reload 2>&1")
        gateway.succeed(f"kill -HUP {net.status('a')['pid']}")
        time.sleep(0.2)
    assert numbers == list(range(600))
    assert gateway.succeed(rules) == before
    assert {name: peer["mode"]["bitsPerSecond"] for name, peer in net.status("a")["peers"].items()} == {"b": 30_000_000}


def test_a_second_daemon_is_refused(sites):
    net = sites()
    assert "a running gateway" in net.gateway["a"].fail("vpnguard gateway run 2>&1")
    assert net.status("a")["healthy"]
