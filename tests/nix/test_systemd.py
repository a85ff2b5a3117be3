"""The NixOS tests' scripts, on their own appliances. The lab's namespaces stand in for their other machines."""

import contextlib
import functools
import sys

import pytest
from conftest import SYSTEM

from harness import appliance, derivations, host, lab, nix, topology
from harness.host import Host
from harness.machine import Machine
from harness.shell import ENVIRONMENT

VERIFY = "systemd-analyze verify --man=no /etc/systemd/system/vpnguard-*.service 2>&1 | { grep vpnguard || true; }"


@pytest.fixture(scope="module")
def load(build):
    @functools.cache
    def load(name):
        test = nix.inspect(f"checks.{SYSTEM}.{name}", "nodes")
        return test | {"systems": build(test["systems"])}

    return load


@contextlib.contextmanager
def booted(systems, files=None):
    with host.lab_of(3) as (sites, hosts):
        for name, system in systems.items():
            if name in ("monitor", "machine"):
                hosts.append(Host(sites[0], [system], "mon", files, ["mgmt0"]))
            else:
                ports = ["wan0", "lan0", "mgmt0"] if name.startswith("gw-") else ["mgmt0"]
                hosts.append(Host(sites["abc".index(name[-1])], [system], "gw", files, ports))
            hosts[-1].start()
        for machine in hosts:
            machine.wait_until_succeeds("sleep 2; systemctl is-active basic.target", timeout=400)
        machines = {name.replace("-", "_"): machine for name, machine in zip(systems, hosts, strict=True)}
        lans = {f"lan_{site.name}": Machine(site.namespace("lan")) for site in sites}
        yield machines | lans | {"wan": Machine(topology.WAN)}


def drive(test, machines, monkeypatch):
    """Runs a NixOS test's script as its driver would, and returns how many steps it had."""
    monkeypatch.setitem(ENVIRONMENT, "TMPDIR", str(lab.HOME))
    monkeypatch.setattr(sys, "path", list(sys.path))
    steps = []
    driver = {"start_all": lambda: None, "subtest": lambda step: contextlib.nullcontext(steps.append(step))}
    exec(derivations.localise(test["script"]), machines | driver)
    return len(steps)


def test_the_tap_and_the_monitor_pass_their_script(load, monkeypatch):
    test = load("watching")
    with booted(test["systems"]) as machines:
        assert drive(test, machines, monkeypatch) == 6
        for machine, part in (machines["gw_a"], "tap"), (machines["monitor"], "monitor"):
            assert machine.succeed(VERIFY, timeout=200) == "" and machine.failed_units() == []
            machine.succeed(f"systemd-analyze security --threshold=30 vpnguard-{part}")


def test_no_part_reaches_the_keys_or_another_part(load, monkeypatch):
    test = load("users")
    with booted(test["systems"]) as machines:
        assert drive(test, machines, monkeypatch) == 4


def test_a_cluster_passes_its_script(load, monkeypatch):
    test = load("cluster")
    with booted(test["systems"]) as machines:
        assert drive(test, machines, monkeypatch) == 4


def test_the_container_host_passes_its_script(load, monkeypatch):
    test = load("containers")
    with booted(test["systems"]) as machines:
        machine = machines["machine"]
        assert drive(test, machines, monkeypatch) == 3
        assert machine.succeed(VERIFY, timeout=200) == ""
        # The package brings what it reads podman's records with.
        ordinary = "podman run --rm {} localhost/example true 2>&1"
        machine.succeed(ordinary.format(""), timeout=300)
        service = ordinary.format("--label com.docker.compose.project.working_dir=/srv")
        assert "is a compose service in no tenant" in machine.fail(service, timeout=300)
        machine.succeed("systemctl reload vpnguard-containers", "systemctl stop podman-red-web", timeout=300)
        assert "vpnguard" not in machine.succeed("systemctl --failed")
        assert "red/web stopped" in " ".join(machine.succeed("vpnguard containers").split())
        switch = "/run/current-system/bin/switch-to-configuration test 2>&1"
        # The activation that follows wants kernel modules, which our small kernel lacks.
        assert "has this release's patches\nactivating" in machine.execute(switch, timeout=400)[1]
        # As a release would answer whose patches the running kernel lacks.
        machine.succeed("printf '#!/bin/sh\\nexit 1' >/run/newer; chmod +x /run/newer")
        machine.succeed("mount --bind /run/newer $(realpath /run/current-system/sw/bin/vpnguard)")
        assert "run nixos-rebuild boot, and reboot" in machine.fail(switch, timeout=400)


def test_three_sites_pass_their_script(load, monkeypatch):
    test = load("three-sites")
    with booted(test["systems"]) as machines:
        assert drive(test, machines, monkeypatch) == len(appliance.STEPS)

        gateway, wan = machines["gw_a"], machines["wan"]
        assert gateway.succeed(VERIFY, timeout=200) == "" and gateway.failed_units() == []
        assert (
            "ignoring" not in gateway.succeed("journalctl -u systemd-networkd | { grep 10-vpnguard || true; }").lower()
        )
        gateway.succeed("nft list table inet nixos-fw", "systemd-analyze security --threshold=30 vpnguard-gateway")
        gateway.succeed("systemd-analyze security --threshold=30 vpnguard-filter", "uname -r | grep -v ^6.12")
        gateway.fail(
            f"runuser -u vpnguard cat {appliance.KEYS}/site-b", f"journalctl | grep -f {appliance.KEYS}/site-b"
        )
        assert gateway.succeed("cat /sys/devices/system/cpu/isolated /proc/irq/default_smp_affinity") == "1\n1\n"
        gateway.fail("journalctl -u vpnguard-isolate | grep error:")
        gateway.fail("vpnguard status | grep -E 'snapshot|swapped'")
        gateway.succeed("ping -c1 -w20 10.1.0.10", "ping -c1 -w20 10.2.0.10")
        assert gateway.succeed("sysctl -n net.ipv4.neigh.default.gc_thresh1") == "0\n"

        # The management network reaches the gateway and nothing beyond it.
        admin = Machine("vg-mon-a")
        admin.succeed("ip address add 172.16.0.10/24 dev eth0", "ip route add default via 172.16.0.1")
        admin.wait_until_succeeds("exec 3<>/dev/tcp/172.16.0.1/9100", timeout=10)
        wan.succeed("ip route add 172.16.0.10 via 192.0.2.1")
        admin.fail("ping -c1 -w1 192.0.2.254", "ping -c1 -w1 10.1.0.10", "ping -c1 -w1 10.2.0.10")


@pytest.mark.parametrize(
    ("unit", "setting"),
    [
        ("vpnguard-gateway", "RestrictAddressFamilies=\nRestrictAddressFamilies=AF_UNIX AF_NETLINK"),
        ("vpnguard-confine", "CapabilityBoundingSet="),
    ],
    ids=["gateway", "confine"],
)
def test_hardening_that_breaks_a_unit_is_noticed(load, unit, setting):
    broken = {f"etc/systemd/system.control/{unit}.service.d/broken.conf": f"[Service]\n{setting}\n"}
    with booted({"gw-b": load("three-sites")["systems"]["gw-b"]}, broken) as machines:
        gateway = machines["gw_b"]
        gateway.wait_until_succeeds(f"sleep 2; journalctl -u {unit} | grep 'Failed with result'", timeout=200)
        # This is what the script's first step waits for.
        gateway.fail("journalctl -u vpnguard-gateway | grep 'missing or empty'")
        if unit == "vpnguard-confine":
            assert gateway.succeed("ip -brief link show up").count("\n") == 1, "with no firewall, no link comes up"
