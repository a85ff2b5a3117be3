"""The example hosts' units, networkd files, firewall and JSON, under a real systemd."""

import contextlib
import re
import sys

import pytest
from conftest import SYSTEM

from harness import appliance, container, derivations, lab, nix, topology
from harness.container import Container
from harness.machine import Machine
from harness.network import Network
from harness.shell import ENVIRONMENT, run


@pytest.fixture(scope="module")
def rendered():
    return nix.inspect(f"checks.{SYSTEM}.three-sites", "rendered")


@contextlib.contextmanager
def booted(systems, packages):
    sites = lab.prepare(3, {})
    gateways = {}
    container.CGROUPS.mkdir()
    run("mount", "-t", "cgroup2", "none", container.CGROUPS)
    try:
        for site in sites[: len(systems)]:
            gateways[site.name] = Container(site, systems[site.name], packages["vpnguard"])
            gateways[site.name].boot()
        yield gateways, {site.name: Machine(site.namespace("lan")) for site in sites}, Machine(topology.WAN)
    finally:
        for name, gateway in gateways.items():
            print(f"--- {name}", gateway.execute("journalctl -n 60 --no-pager")[1], sep="\n")
            gateway.remove()
        run("umount", container.CGROUPS)
        lab.down()


def install_switch(gateway, old, new):
    """Does what NixOS's switch does for these files: a changed unit restarts, unless only its reload triggers differ."""
    old, new = container.files_of(old), container.files_of(new)
    container.write(gateway.root / "opt/new", new)
    commands = ["cp -r /opt/new/etc/. /etc", "systemctl daemon-reload"]
    for path in (path for path in new if new[path] != old.get(path) and path != "etc/vpnguard/config.json"):
        assert path.startswith("etc/systemd/system/"), f"a change of peers must not touch {path}"
        same = len({re.sub(r"X-Reload-Triggers=.*", "", files[path]) for files in (old, new)}) == 1
        unit = path.rpartition("/")[2]
        commands.append(f"! systemctl is-active {unit} || systemctl {'reload' if same else 'restart'} {unit}")
    script = appliance.SWITCH.split()[0]
    gateway.succeed(f"mkdir -p $(dirname {script})")
    Network({}, {}, gateway, lab.HOME).write(gateway, script, "\n".join(["#!/bin/sh -e", *commands]))
    gateway.succeed(f"chmod +x {script}")


def test_the_nixos_tests_script_passes_on_what_the_modules_render(rendered, packages, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "TMPDIR", str(lab.HOME))
    monkeypatch.setattr(sys, "path", list(sys.path))
    steps = []
    with booted(rendered["sites"], packages) as (gateways, lans, wan):
        install_switch(gateways["a"], rendered["sites"]["a"], rendered["changed"])
        names = {f"gw_{name}": gateway for name, gateway in gateways.items()} | {f"lan_{n}": lan for n, lan in lans.items()}
        driver = {"start_all": lambda: None, "subtest": lambda step: contextlib.nullcontext(steps.append(step))}
        exec(derivations.localise(rendered["script"]), names | driver | {"wan": wan})
        assert len(steps) == len(appliance.STEPS)

        gateway = gateways["a"]
        assert gateway.succeed("systemd-analyze verify --man=no /etc/systemd/system/vpnguard-* 2>&1") == ""
        assert "vpnguard" not in gateway.succeed("systemctl --failed")
        assert "ignoring" not in gateway.succeed("journalctl -u systemd-networkd | { grep 10-vpnguard || true; }").lower()
        gateway.succeed("nft list table inet nixos-fw", "systemd-analyze security --threshold=30 vpnguard-gateway")
        gateway.fail(f"runuser -u vpnguard cat {appliance.KEYS}/site-b", f"journalctl | grep -f {appliance.KEYS}/site-b")
        processes = gateway.succeed("ps -o user=,comm= -C vpnguard,charon")
        assert set(processes.split()) == {"vpnguard", "charon"}

        # The management network reaches the gateway and nothing beyond it.
        admin = Machine("vg-mon-a")
        admin.succeed("ip address add 172.16.0.10/24 dev eth0", "ip route add default via 172.16.0.1")
        admin.wait_until_succeeds("exec 3<>/dev/tcp/172.16.0.1/9100", timeout=10)
        wan.succeed("ip route add 172.16.0.10 via 192.0.2.1")
        admin.fail("ping -c1 -w1 192.0.2.254", "ping -c1 -w1 10.1.0.10", "ping -c1 -w1 10.2.0.10")


@pytest.mark.parametrize(
    ("unit", "setting"),
    [("vpnguard-gateway", "RestrictAddressFamilies=AF_UNIX AF_NETLINK"), ("vpnguard-confine", "CapabilityBoundingSet=")],
)
def test_hardening_that_breaks_a_unit_is_noticed(rendered, packages, unit, setting):
    system = rendered["sites"]["a"]
    path = f"etc/systemd/system/{unit}.service"
    broken = re.sub(f"{setting.partition('=')[0]}=.*", setting, system["files"][path])
    with booted({"a": system | {"files": system["files"] | {path: broken}}}, packages) as (gateways, _, _):
        gateway = gateways["a"]
        gateway.wait_until_succeeds(f"journalctl -u {unit} | grep 'Failed with result'", timeout=30)
        # This is what the script's first step waits for.
        gateway.fail("journalctl -u vpnguard-gateway | grep 'missing or empty'")
        if unit == "vpnguard-confine":
            assert gateway.succeed("ip -brief link show up").count("\n") == 1, "with no firewall, no link comes up"
