"""A gateway's tap and the example monitor at work. tests/nixos/watching.nix declares them."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from .machine import Machine
from .network import status_of

TEST_PING = f"ping -c1 -p {b'vpnguard-test'.hex()}"


def run(
    gateway: Machine, lan: Machine, monitor: Machine, subtest: Callable[[str], AbstractContextManager[object]]
) -> None:
    def ping_raises_alerts(total: int) -> None:
        lan.succeed(f"{TEST_PING} 10.1.0.1")
        monitor.wait_until_succeeds(f"vpnguard alerts | grep -c 'test alert' | grep -x {total}", timeout=120)

    with subtest("two feeds raise each alert once"):
        gateway.wait_until_succeeds("sleep 2; vpnguard status | grep 'tap: healthy'", timeout=300)
        monitor.wait_until_succeeds("sleep 2; vpnguard status | grep '^  Suricata'", timeout=400)
        lan.wait_until_succeeds("ping -c1 -w1 10.1.0.1", timeout=120)
        gateway.wait_until_succeeds("ping -c1 -w1 172.16.0.9", timeout=120)
        ping_raises_alerts(2)
        status = status_of(monitor, "monitor")
        assert status["healthy"] and all(feed["packets"] >= 2 for feed in status["feeds"].values()), status

    with subtest("the units keep packets, pass findings on, and take a new set of rules"):
        monitor.wait_until_succeeds("vpnguard history 10.1.0.10 --pcapng - | grep -a vpnguard-test >/dev/null")
        gateway.succeed("vpnguard gateway cap 10.1.0.10 1Mbit")
        monitor.wait_until_succeeds("sleep 2; vpnguard history 10.1.0.10 | grep 'capped at 1Mbit'", timeout=120)
        monitor.succeed("""echo 'alert udp any any -> any 9 (content:"x"; sid:1;)' >/root/new.rules""")
        assert monitor.succeed("vpnguard monitor rules install /root/new.rules", timeout=400).startswith(
            "installed  1 "
        )

    with subtest("copies flow while both daemons are stopped"):
        gateway.succeed("systemctl stop vpnguard-tap")
        monitor.succeed("systemctl stop vpnguard-monitor")
        ping_raises_alerts(4)
        gateway.succeed("systemctl start vpnguard-tap; systemctl reload vpnguard-tap", timeout=180)
        monitor.succeed("systemctl start vpnguard-monitor; systemctl reload vpnguard-monitor suricata", timeout=180)

    with subtest("the log is rotated, and closed to other users"):
        monitor.succeed("truncate --size 128M /var/log/suricata/eve.json")
        monitor.wait_until_succeeds(
            "test -e /var/log/suricata/eve.json.1 && truncate --size 0 /var/log/suricata/eve.json.1"
        )
        monitor.wait_until_succeeds("sleep 3; vpnguard status | grep 'monitor: healthy'", timeout=180)
        ping_raises_alerts(2)
        monitor.succeed("test -s /var/log/suricata/eve.json")
        monitor.fail("runuser -u nobody ls /var/log/suricata")

    with subtest("a capture works under this kernel"):
        gateway.succeed("ping -c20 10.1.0.10 >/dev/null & vpnguard tap capture tagged -c 2 | grep -a lan0 >/dev/null")

    with subtest("stopping the part, as disabling it does, ends the copies"):
        gateway.succeed("systemctl stop vpnguard-tap-attached")
        gateway.fail("ip link show vgtap101", "ls /sys/fs/bpf/vpnguard/tap | grep .")
