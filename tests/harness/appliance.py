"""The three example hosts at work. tests/nixos/three-sites.nix declares them."""

import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from . import stories
from .machine import Machine
from .network import Network

KEYS = "/var/lib/secrets"
SWITCH = "/run/booted-system/specialisation/changed/bin/switch-to-configuration test"


def main_pid(net: Network) -> int:
    return int(net.gateway["a"].succeed("systemctl show --value -p MainPID vpnguard-gateway"))


def install_key(net: Network, *files: tuple[str, str]) -> None:
    key = secrets.token_hex(32)
    for site, peer in files:
        net.gateway[site].succeed(f"umask 077; mkdir -p {KEYS}; echo {key} >{KEYS}/site-{peer}")


def sealed_before_it_has_keys(net: Network) -> None:
    for gateway in net.gateway.values():
        gateway.wait_until_succeeds("journalctl -u vpnguard-gateway | grep 'pskFile.*missing or empty'", timeout=120)
    net.lan["a"].wait_until_succeeds("ping -c1 -w1 10.1.0.1 && ping -c1 -w1 fd00:1::1", timeout=120)
    started = "systemctl show --value -p {}TimestampMonotonic {}"
    confined = net.gateway["a"].succeed(started.format("ExecMainExit", "vpnguard-confine"))
    assert 0 < int(confined) < int(net.gateway["a"].succeed(started.format("ExecMainStart", "systemd-networkd")))
    assert stories.provoke(net) == []


def keys_bring_the_tunnels_up(net: Network) -> None:
    for one, other in "ab", "bc", "ca":
        install_key(net, (one, other), (other, one))
    stories.files_cross(net)
    assert net.status("a")["pacer"]["cpus"] == [1]


def the_wan_sees_constant_streams(net: Network) -> None:
    stories.assert_sealed(stories.capture_noise(net))
    # As a busy builder would.
    with net.capture("a") as packets:
        for signal in "STOP", "CONT":
            net.gateway["b"].succeed(f"systemctl kill --kill-whom=main -s {signal} vpnguard-gateway; sleep 3")
    stories.assert_sealed(packets)


def a_switch_under_traffic_disturbs_only_what_changed(net: Network) -> None:
    install_key(net, ("a", "d"))
    pid = main_pid(net)
    with net.capture("a") as packets, net.unbroken("a", "b"):
        net.lan["a"].succeed("vg-traffic count 10.3.0.10 3000 10 >/dev/null 2>&1 &")
        net.gateway["a"].succeed(SWITCH, timeout=300)
    stories.assert_sealed(packets)
    assert main_pid(net) == pid and set(net.status("a")["peers"]) == {"b", "c", "d"}
    net.lan["a"].wait_until_succeeds("ping -c1 -w1 fd00:3::10")
    net.lan["a"].fail("ping -c1 -w1 10.3.0.10")


def a_key_rotates_without_an_outage(net: Network) -> None:
    install_key(net, ("a", "b"), ("b", "a"))
    old = net.peer("a", "b")["ike"]["remoteId"]
    with net.unbroken("a", "b"):
        for name in "ab":
            net.gateway[name].succeed("systemctl reload vpnguard-gateway", timeout=120)
        net.wait_for("a", "b", lambda peer: peer["ike"]["remoteId"] != old and not peer["outdated"])


def a_step_of_the_clock_loses_nothing(net: Network) -> None:
    with stories.nothing_in_clear(net), net.unbroken("b", "a"):
        for step in "+30 days", "-60 days", "+30 days":
            net.gateway["a"].succeed(f"date --set '{step}'; sleep 1")


def a_crash_and_a_hang_are_survived(net: Network) -> None:
    for signal in "KILL", "STOP":
        pid = main_pid(net)
        net.gateway["a"].succeed(f"kill -{signal} {pid}")
        assert stories.provoke(net) == []
        net.gateway["a"].wait_until_fails(f"test -e /proc/{pid}", timeout=120)
        net.wait_for_traffic()
    net.gateway["a"].succeed("journalctl -u vpnguard-gateway | grep 'Watchdog timeout'")


def a_ban_outlives_the_filters_daemon(net: Network) -> None:
    stories.a_scanner_stays_banned(net, lambda: net.gateway["a"].succeed("systemctl kill -s KILL vpnguard-filter"))


def metrics_are_served_to_management_only(net: Network) -> None:
    fetch = "exec 3<>/dev/tcp/{}/9100; printf 'GET /metrics HTTP/1.0\\n\\n' >&3; cat <&3"
    net.gateway["a"].wait_until_succeeds(fetch.format("172.16.0.1") + """ | grep 'vpnguard_peer_up{peer="b"} 1'""")
    net.wan.succeed("ip route replace 172.16.0.1 via 192.0.2.1")
    for machine, address in (net.wan, "192.0.2.1"), (net.wan, "172.16.0.1"), (net.lan["a"], "172.16.0.1"):
        machine.fail(f"timeout 2 bash -c 'exec 3<>/dev/tcp/{address}/9100'")


STEPS = (
    sealed_before_it_has_keys,
    keys_bring_the_tunnels_up,
    the_wan_sees_constant_streams,
    a_switch_under_traffic_disturbs_only_what_changed,
    a_key_rotates_without_an_outage,
    a_step_of_the_clock_loses_nothing,
    a_crash_and_a_hang_are_survived,
    a_ban_outlives_the_filters_daemon,
    metrics_are_served_to_management_only,
)


def run(
    gateway: dict[str, Machine],
    lan: dict[str, Machine],
    wan: Machine,
    subtest: Callable[[str], AbstractContextManager[object]],
) -> None:
    net = Network(gateway, lan, wan, Path(wan.succeed("echo ${TMPDIR:-/tmp}").strip()))
    for step in STEPS:
        with subtest(step.__name__.replace("_", " ")):
            step(net)
