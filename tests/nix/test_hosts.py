"""Each example host, unchanged, with every unit that NixOS gives it."""

import json
import secrets

import pytest

from harness import host, nix, two_hosts
from harness.host import Host
from harness.machine import Machine
from harness.shell import run

KEYS = "var/lib/secrets"
# test_company.py boots these.
COMPANY = ("head", "north", "south")
GATEWAY = ("wan0", "lan0", "mgmt0")


@pytest.fixture(scope="module")
def systems(build):
    each = "builtins.mapAttrs (_: host: host.config.system.build.toplevel.drvPath)"
    return build(nix.evaluate("nixosConfigurations", "--apply", each))


def keys_for(*peers):
    return {f"{KEYS}/site-{peer}": secrets.token_hex(32) for peer in peers}


def start_all(hosts):
    for machine in hosts:
        machine.start()
    for machine in hosts:
        machine.assert_sound()


def test_a_flashed_gateway_asks_for_its_ports_and_remembers_them(systems):
    with host.lab_of(1) as ((site,), hosts):
        hosts.append(machine := Host(site, [systems["site-a"]], files=keys_for("b", "c")))
        machine.start()
        machine.expect("Which port is wan0, for the WAN?")
        assert f"enp1s0          {machine.mac('wan0')}  cable" in machine.screen()
        Machine("vg-lan-a").fail("ping -c1 -w1 10.1.0.1")
        machine.type("eth7\n", "Which port is wan0")
        assert "no free port is called that; pick one of: enp1s0 enp2s0 enp3s0" in machine.screen()
        machine.type("enp1s0\n", "Which port is lan0")
        machine.type("enp1s0\n", "Which port is lan0")
        assert "lan0=enp1s0: no free port is called that" in machine.screen()
        machine.type(f"{machine.mac('lan0')}\n", "Which port is mgmt0")
        machine.type("-\n", "root@site-a")
        assert "no port" in machine.fail("vpnguard ports 2>&1")
        assert "not among the names without a port (mgmt0)" in machine.fail("vpnguard ports wan0=enp3s0 2>&1")
        assert machine.mac("mon0") in machine.succeed("vpnguard ports mgmt0=enp3s0")
        Machine("vg-lan-a").wait_until_succeeds("ping -c1 -w1 10.1.0.1 && ping -c1 -w1 fd00:1::1")
        machine.wait_until_succeeds("sleep 2; vpnguard status | grep '^filter: healthy'", timeout=200)

        machine.shut_down()
        machine.start()
        machine.assert_sound()
        machine.expect("root@site-a")
        assert "Which port" not in machine.screen()


def test_the_other_gateways(systems):
    with host.lab_of(3) as (sites, hosts):
        for site, peers in (sites[1], "ac"), (sites[2], "ab"):
            hosts.append(Host(site, [systems[f"site-{site.name}"]], files=keys_for(*peers), ports=GATEWAY))
        start_all(hosts)
        # These machines have one core, and nothing else may be wrong with them.
        for machine in hosts:
            status = json.loads(machine.succeed("vpnguard status --json"))["gateway"]
            assert status["timing"]["halted"].startswith("no core is left") and status["confined"]


def test_the_monitor_and_the_container_host(systems):
    with host.lab_of(2) as (sites, hosts):
        hosts.append(Host(sites[0], [systems["monitor"]], ports=["mgmt0", "mon0"]))
        hosts.append(Host(sites[1], [systems["containers"]], ports=["mgmt0"]))
        start_all(hosts)
        hosts[0].wait_until_succeeds("sleep 2; vpnguard status | grep '^  Suricata'", timeout=300)
        assert hosts[1].wait_until_succeeds("curl -sS 127.0.0.1:8081", timeout=200).startswith("red ")
        assert [machine.failed_units() for machine in hosts] == [[], []]


def test_the_cluster(systems, tmp_path):
    run("env", "-C", tmp_path, "sh", "-ec", two_hosts.MAKE_KEYS)
    files = {f"{KEYS}/{name}": (tmp_path / name).read_text() for name in ("ca.pem", "host.pem", "host.key")}
    with host.lab_of(2) as (sites, hosts):
        hosts += (Host(site, [systems[f"cluster-{site.number}"]], files=files, ports=["mgmt0"]) for site in sites)
        start_all(hosts)
        for machine in hosts:
            machine.wait_until_succeeds("sleep 2; vpnguard status | grep '^containers: healthy'", timeout=300)


def test_none_is_left_out(systems):
    assert set(systems) == {"site-a", "site-b", "site-c", "monitor", "containers", "cluster-1", "cluster-2", *COMPANY}
