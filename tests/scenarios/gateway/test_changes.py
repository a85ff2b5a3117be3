"""Reloads that undo themselves, and seeing a change before it is made."""

import json
import signal

import pytest

from harness import lab, mishaps
from harness.shell import LabError, eventually, run
from harness.topology import Site

SOON = {"timeout": "10s"}
TYPO = {"b": {"subnets": ["10.20.0.0/24"]}}
pytestmark = pytest.mark.patient


@pytest.fixture
def net(sites):
    return sites(leakage={"maxRate": "2Mbit"}, rollback=SOON)


def undone(net):
    assert eventually(lambda: (net.status("a")["change"] or {}).get("undone"), 40), net.status("a")["change"]
    net.wait_for_traffic()
    assert "vpnguard_gateway_change_undone 1" in net.gateway["a"].succeed("vpnguard metrics")
    return net.status("a")["change"]["undone"]


def test_a_reload_that_names_a_missing_interface_is_refused(net):
    net.configure("a", lan={"interface": "lan9"})
    with net.unbroken("a", "b"):
        refusal = net.gateway["a"].fail("vpnguard gateway reload 2>&1")
    assert 'lan.interface = "lan9": there is no such interface' in refusal and net.status("a")["change"] is None


def test_a_reload_after_which_a_tunnel_does_not_return_is_undone_for_good(net):
    net.reload("a", peers=TYPO)
    net.lan["a"].fail("ping -c1 -w1 10.2.0.10")
    assert "unless the tunnel to b works" in net.gateway["a"].succeed("vpnguard status")
    # A second change has the same way back.
    net.reload("a", queue={"delay": "50ms"})
    assert undone(net) == "the tunnel to b did not return within 10s"
    net.stop("a")
    net.start("a")
    assert undone(net)
    net.reload("a", peers={"b": {"subnets": Site(2).subnets}})
    assert net.gateway["a"].succeed("vpnguard confirm") == "the change is kept\n"


def test_a_change_that_nobody_confirms_is_undone_even_across_a_crash(net):
    net.reload("a", rollback={"confirm": True}, leakage={"maxRate": "3Mbit"})
    assert net.peer("a", "b")["maxBitsPerSecond"] == 3_000_000
    mishaps.signal_daemon(signal.SIGKILL)(net)
    net.start("a")
    assert undone(net) == "nobody confirmed it within 10s" and net.peer("a", "b")["maxBitsPerSecond"] == 2_000_000
    assert "was undone" in net.gateway["a"].fail("vpnguard confirm 2>&1")

    net.reload("a")
    net.gateway["a"].succeed("vpnguard confirm")
    assert net.status("a")["change"] is None and net.peer("a", "b")["maxBitsPerSecond"] == 3_000_000


def test_a_typo_in_one_of_several_subnets_is_undone(net):
    net.reload("a", peers={"b": {"subnets": ["10.20.0.0/24", *Site(2).subnets[1:]]}})
    assert undone(net) == "the tunnel to b did not return within 10s"
    shown = net.gateway["a"].succeed("vpnguard preview $VPNGUARD_CONFIG")
    assert "changes gateway.peers.b.subnets" in shown


def test_a_change_that_locks_the_administrators_out_is_undone(net):
    def administer(admins):
        config = json.loads(net.gateway["a"].config.read_text())
        net.gateway["a"].config.write_text(json.dumps(config | {"management": {"admins": admins}}))
        net.gateway["a"].succeed("vpnguard gateway reload")

    administer(Site(2).subnets[:1])
    net.gateway["a"].succeed("vpnguard confirm")
    administer([])
    assert undone(net) == "nobody confirmed it within 10s"


def test_a_peer_that_was_removed_or_was_down_is_not_awaited(sites):
    net = sites(3, leakage={"maxRate": "2Mbit"}, rollback=SOON)
    net.stop("c")
    net.wait_for("a", "c", lambda peer: peer["state"] != "up")
    config = json.loads(net.gateway["a"].config.read_text())
    del config["gateway"]["peers"]["b"]
    net.gateway["a"].config.write_text(json.dumps(config))
    net.reload("a")
    assert net.status("a")["change"]["awaited"] == [] and eventually(lambda: net.status("a")["change"] is None, 20)


def test_a_switch_whose_options_the_gateway_refused_is_not_kept(net):
    net.configure("a", peers={"b": {"pskFile": "/nonexistent"}})
    trial = f"vpnguard gateway trial --trial-dir {net.scratch}"
    net.gateway["a"].succeed(f"{trial} begin $VPNGUARD_CONFIG")
    net.gateway["a"].fail("vpnguard gateway reload")
    assert net.gateway["a"].succeed(f"{trial} watch") == "the gateway refused the new options"


def test_force_keeps_a_change_that_ends_a_tunnel(net):
    net.reload("a", peers=TYPO)
    net.gateway["a"].succeed("vpnguard confirm --force")
    assert net.status("a")["change"] is None


def folder_of(folder, **changes):
    sites = [Site(number) for number in (1, 2, 3)]
    folder.mkdir()
    for site in sites:
        shaped = {"pacer": {"waiveTiming": False}} | changes.get(site.name, {})
        (folder / f"{site.name}.json").write_text(
            json.dumps(lab.merge(lab.base_config(site, sites), {"gateway": shaped}))
        )
    return folder


def test_a_preview_says_what_becomes_of_each_sites_tunnels_bound_and_bytes(tmp_path):
    old = folder_of(tmp_path / "old")
    new = folder_of(
        tmp_path / "new",
        a={"peers": {"b": {"leakage": {"maxRate": "10Mbit"}}, "c": {"subnets": ["10.3.0.0/16", *Site(3).subnets[1:]]}}},
        b={"workers": 2, "leakage": {"budget": 0.5}},
    )
    found = json.loads(run("vpnguard", "preview", new, "--from", old, "--json"))
    assert {name: site["tunnels"] for name, site in found.items()} == {
        "a": {"b": "reshaped", "c": "renegotiated"},
        "b": {"a": "restarts", "c": "restarts"},
        "c": {"a": "untouched", "b": "untouched"},
    }
    assert [found["a"][when]["mostBytesPerMonth"] * 8 / 30 / 86400 for when in ("before", "after")] == [200e6, 110e6]
    assert not any(site["mismatches"] for site in found.values())
    lopsided = folder_of(tmp_path / "lopsided", a={"peers": {"b": {"subnets": ["10.20.0.0/24"]}}})
    assert "a has no peer with 10.2.0.0/24" in run("vpnguard", "preview", lopsided, "--from", old)
    assert [round(found["b"][when]["bound"], 2) for when in ("before", "after")] == [1, 0.5]
    shown = run("vpnguard", "preview", new / "a.json", "--from", old / "a.json")
    assert "adaptive 100Mbit" in shown and "-> adaptive 10Mbit" in shown and "64.80 TB -> " in shown

    (new / "c.json").write_text(json.dumps({"gateway": {"enable": True}}))
    with pytest.raises(LabError, match=r"c\.json"):
        run("vpnguard", "preview", new, "--from", old)
