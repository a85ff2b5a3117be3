"""The example hosts' units, networkd files, firewall and JSON, under a real systemd."""

import contextlib
import json
import os
import re
import sys

import pytest
from conftest import SYSTEM

from harness import appliance, crun, derivations, lab, nix, rendered, topology
from harness.machine import Machine
from harness.shell import ENVIRONMENT, LabError


@pytest.fixture(scope="module")
def test():
    return nix.inspect(f"checks.{SYSTEM}.three-sites", "rendered")


@contextlib.contextmanager
def booted(systems, packages, extra):
    sites, gateways = lab.prepare(3, {}), {}
    try:
        for name, system in systems.items():
            site, role = (sites[0], "mon") if name in ("monitor", "machine") else (sites["abc".index(name)], "gw")
            gateways[name] = rendered.boot(site, system, packages, extra, role)
        for gateway in gateways.values():
            gateway.wait_until_succeeds("sleep 2; systemctl is-active basic.target", timeout=300)
        yield gateways, {site.name: Machine(site.namespace("lan")) for site in sites}, Machine(topology.WAN)
    finally:
        for name, gateway in gateways.items():
            with contextlib.suppress(LabError):
                print(
                    f"--- {name}",
                    gateway.execute("journalctl -n 30 --no-pager -T node_exporter; vpnguard status")[1],
                    sep="\n",
                )
            gateway.crash()
        lab.down()


def drive(test, machines, monkeypatch):
    """Runs a NixOS test's script as its driver would, and returns how many steps it had."""
    monkeypatch.setitem(ENVIRONMENT, "TMPDIR", str(lab.HOME))
    monkeypatch.setattr(sys, "path", list(sys.path))
    steps = []
    driver = {"start_all": lambda: None, "subtest": lambda step: contextlib.nullcontext(steps.append(step))}
    exec(derivations.localise(test["script"]), machines | driver)
    return len(steps)


def test_the_tap_and_the_monitor_pass_their_script(packages, monkeypatch):
    test = nix.inspect(f"checks.{SYSTEM}.watching", "rendered")
    with booted(test["sites"], packages, {}) as (machines, lans, _):
        gateway, monitor = machines["a"], machines["monitor"]
        assert drive(test, {"gw_a": gateway, "lan_a": lans["a"], "monitor": monitor}, monkeypatch) == 5
        for machine, part in (gateway, "tap"), (monitor, "monitor"):
            assert machine.succeed("systemd-analyze verify --man=no /etc/systemd/system/vpnguard-* 2>&1") == ""
            machine.succeed(f"systemd-analyze security --threshold=30 vpnguard-{part}")
            assert "vpnguard" not in machine.succeed("systemctl --failed")


def on_the_patched_kernel(name, monkeypatch):
    """The test, with Debian's packages for its image."""
    monkeypatch.setenv("VPNGUARD_KERNEL", os.environ["VPNGUARD_PATCHED_KERNEL"])
    test = json.dumps(nix.inspect(f"checks.{SYSTEM}.{name}", "rendered"))
    return json.loads(test.replace("localhost/example", f"--rootfs {crun.IMAGE}:O"))


def test_a_cluster_passes_its_script(packages, monkeypatch):
    test = on_the_patched_kernel("cluster", monkeypatch)
    with booted(test["sites"], packages, {}) as (machines, _, _):
        assert drive(test, machines, monkeypatch) == 4


def test_the_container_host_passes_its_script(packages, monkeypatch):
    test = on_the_patched_kernel("containers", monkeypatch)
    with booted(test["sites"], packages, {}) as (machines, _, _):
        machine = machines["machine"]
        assert drive(test, machines, monkeypatch) == 3
        assert machine.succeed("systemd-analyze verify --man=no /etc/systemd/system/vpnguard-* 2>&1") == ""
        machine.succeed("systemctl reload vpnguard-containers", "systemctl stop podman-red-web", timeout=300)
        assert "vpnguard" not in machine.succeed("systemctl --failed")
        assert "red/web stopped" in " ".join(machine.succeed("vpnguard containers").split())


def test_the_nixos_tests_script_passes_on_what_the_modules_render(test, packages, monkeypatch):
    switch = rendered.switch(test["sites"]["a"], test["changed"], "opt/switch")
    with booted(test["sites"], packages, switch) as (gateways, lans, wan):
        gateways["a"].succeed(f"install -D /opt/switch {appliance.SWITCH.split()[0]}")
        names = {f"gw_{name}": gateway for name, gateway in gateways.items()} | {
            f"lan_{n}": lan for n, lan in lans.items()
        }
        assert drive(test, names | {"wan": wan}, monkeypatch) == len(appliance.STEPS)

        gateway = gateways["a"]
        assert gateway.succeed("systemd-analyze verify --man=no /etc/systemd/system/vpnguard-* 2>&1") == ""
        assert "vpnguard" not in gateway.succeed("systemctl --failed")
        assert (
            "ignoring" not in gateway.succeed("journalctl -u systemd-networkd | { grep 10-vpnguard || true; }").lower()
        )
        gateway.succeed("nft list table inet nixos-fw", "systemd-analyze security --threshold=30 vpnguard-gateway")
        gateway.succeed("systemd-analyze security --threshold=30 vpnguard-filter", "uname -r | grep ^6.12")
        gateway.fail(
            f"runuser -u vpnguard cat {appliance.KEYS}/site-b", f"journalctl | grep -f {appliance.KEYS}/site-b"
        )
        processes = gateway.succeed("ps -o user=,comm= -C vpnguard,charon")
        assert set(processes.split()) == {"vpnguard", "charon"}
        assert gateway.succeed("cat /sys/devices/system/cpu/isolated /proc/irq/default_smp_affinity") == "1\n1\n"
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
        ("vpnguard-gateway", "RestrictAddressFamilies=AF_UNIX AF_NETLINK"),
        ("vpnguard-confine", "CapabilityBoundingSet="),
    ],
)
def test_hardening_that_breaks_a_unit_is_noticed(test, packages, unit, setting):
    system = test["sites"]["a"]
    path = f"etc/systemd/system/{unit}.service"
    broken = re.sub(f"{setting.partition('=')[0]}=.*", setting, system["files"][path])
    with booted({"a": system | {"files": system["files"] | {path: broken}}}, packages, {}) as (gateways, _, _):
        gateway = gateways["a"]
        gateway.wait_until_succeeds(f"journalctl -u {unit} | grep 'Failed with result'", timeout=120)
        # This is what the script's first step waits for.
        gateway.fail("journalctl -u vpnguard-gateway | grep 'missing or empty'")
        if unit == "vpnguard-confine":
            assert gateway.succeed("ip -brief link show up").count("\n") == 1, "with no firewall, no link comes up"
