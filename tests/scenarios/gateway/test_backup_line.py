"""A second uplink, a peer with several endpoints, and a redial. `make bench` times them."""

import time

import pytest

from harness import failover, lab, mishaps
from harness.network import cells

QUICK = {"leakage": {"maxRate": "4Mbit"}, "wan": {"holdDown": "2s"}}
pytestmark = pytest.mark.patient


def moved(net, by_backup):
    net.wait_for("a", "b", lambda peer: peer["byBackup"] == by_backup and peer["state"] == "up")
    net.wait_for("b", "a", lambda peer: peer["endpoint"].startswith("198.51.100.1:" if by_backup else "192.0.2.1:"))
    net.wait_for_traffic()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_tunnel_moves_to_the_backup_at_its_rate_and_back_with_no_new_handshake(sites, workers):
    net = sites(start=False, parts={"filter": {"enable": True}}, workers=workers, **QUICK)
    failover.add_backup(net, "a", sendRate="1Mbit", receiveRate="2Mbit")
    # A call of b's from before a had started would be repeated, and count as a new handshake.
    net.configure("b", peers={"a": {"endpoint": None}})
    lab.start(list(net.sites.values()))
    with failover.silenced(net, "to-a"):
        moved(net, True)
        assert [net.peer(*ends)["path"]["lineBitsPerSecond"] for ends in ("ab", "ba")] == [1_000_000, 2_000_000]
        before = net.peer("a", "b")["sent"]["bytes"], time.monotonic()
        net.copy_file("a", "b", 200_000)
        assert 8 * (net.peer("a", "b")["sent"]["bytes"] - before[0]) / (time.monotonic() - before[1]) < 1.2e6
        assert "is on the backup line" in net.gateway["a"].execute("vpnguard status")[1]
        handshakes = net.gateway["a"].log.read_text().count("initiating IKE_SA")
    with net.unbroken("a", "b"):
        moved(net, False)
    net.wait_for("b", "a", lambda peer: peer["path"]["lineBitsPerSecond"] is None)
    assert net.gateway["a"].log.read_text().count("initiating IKE_SA") == handshakes


def test_a_dead_backup_is_named_before_it_is_needed(sites):
    net = sites(start=False, **QUICK)
    failover.add_backup(net, "a")
    lab.start(list(net.sites.values()))
    net.wait_for("a", "b", lambda peer: peer["backupWorks"])
    with failover.silenced(net, "to-a-1"):
        net.wait_for("a", "b", lambda peer: peer["backupWorks"] is False, 60)
        assert "does not answer by the backup line" in net.gateway["a"].succeed("vpnguard status")


def test_keys_are_renewed_over_the_backup(sites):
    net = sites(start=False, ike={"rekeyInterval": "10s"}, **QUICK)
    failover.add_backup(net, "a")
    lab.start(list(net.sites.values()))
    with failover.silenced(net, "to-a"):
        moved(net, True)
        rekeys = net.peer("a", "b")["sent"]["rekeys"]
        with net.unbroken("a", "b"):
            net.wait_for("a", "b", lambda peer: peer["sent"]["rekeys"] >= rekeys + 2)


@pytest.mark.parametrize("caller", ["a", "b"])
def test_a_gateway_that_starts_with_its_first_line_dead_comes_up(sites, caller):
    net = sites(start=False, **QUICK)
    second = failover.add_backup(net, "a")
    net.configure("b", peers={"a": {"moreEndpoints": [second]} if caller == "b" else {"endpoint": None}})
    net.configure("a", peers={"b": {"endpoint": None} if caller == "b" else {}})
    with failover.silenced(net, "to-a"):
        net.start()
        net.wait_for_traffic()
        moved(net, True)
    moved(net, False)


def test_the_backup_is_locked_as_the_first_line_is(sites):
    net = sites(start=False, **QUICK)
    failover.add_backup(net, "a")
    lab.start(list(net.sites.values()))
    net.gateway["a"].succeed("ip link set wan0 down")
    moved(net, True)
    with net.capture("a-1") as packets:
        mishaps.remove_firewall(net)
        net.lan["a"].execute("vg-provoke 2>&1; ping -c2 -w1 -i0.1 198.51.100.254")
        net.gateway["a"].fail("timeout 0.3 vg-traffic fetch 198.51.100.254 /dev/null")
        net.wan.fail("ping -c1 -w1 198.51.100.1")
    assert cells(packets) and {packet["kind"] for packet in packets} <= {"cell", "hail", "ike", "discovery"}


@pytest.mark.parametrize("pause", [0, 16])
def test_a_tunnel_survives_a_redial(sites, pause):
    net = sites(start=False, **QUICK)
    net.configure("b", peers={"a": {"endpoint": None}})
    lab.start(list(net.sites.values()))
    failover.redial(net, "192.0.2.77", pause)
    net.wait_for("b", "a", lambda peer: peer["endpoint"] == "192.0.2.77:4500", 12)
    net.wait_for_traffic()
