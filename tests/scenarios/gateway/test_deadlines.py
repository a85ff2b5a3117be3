"""A gateway that keeps its timing: what it takes for that, and what it does when it cannot."""

import os
import time
from pathlib import Path

import pytest

from harness import frames, lab, questions
from harness.network import cells
from harness.shell import eventually

LAST_CORE = os.cpu_count() - 1
pytestmark = pytest.mark.skipif(LAST_CORE == 0, reason="a gateway needs two cores to keep its timing")


def timing(net):
    return net.status("a")["timing"]


def stall(net):
    pid = net.status("a")["pid"]
    net.gateway["a"].succeed(f"kill -STOP {pid}; sleep 0.1; kill -CONT {pid}; sleep 0.3")


def assert_halted(net, cause):
    assert eventually(lambda: cause in (timing(net)["halted"] or ""), 10), timing(net)
    status = net.status("a")
    assert (status["healthy"], status["bound"]) == (False, None)
    assert f"no LAN traffic is carried: {cause}" in net.gateway["a"].execute("vpnguard status")[1]
    time.sleep(0.4)
    with net.capture("a") as packets:
        net.lan["b"].fail("ping -c2 -i0.2 -w1 10.1.0.10")
    assert cells(packets) == []


def test_with_no_option_the_pacer_has_a_core_to_itself_and_answers_outrank_the_lan(timed):
    net = timed()
    status = net.status("a")
    threads = net.gateway["a"].succeed(f"ps -L -o comm=,rtprio=,tid= -p {status['pid']} -p {status['charon']['pid']}")
    found = [
        (name, priority, os.sched_getaffinity(int(task)))
        for name, priority, task in map(str.split, threads.splitlines())
    ]
    assert {name for name, _, cores in found if LAST_CORE in cores} - {"vigil"} == {"pacer"}
    assert status["pacer"]["cpus"] == [LAST_CORE]
    ordinary = {name for name, priority, _ in found if priority == "-"}
    assert "lan" in ordinary and not ordinary & {"pacer", "voice", "wan", "control", "plugin", "charon"}
    assert status["bound"]["bitsPerSecond"] <= 1000 and status["warnings"] == []
    net.reload("a", pacer={"waiveTiming": True})
    assert net.status("a")["bound"] is None and "waiveTiming" in net.status("a")["unbounded"]


def test_the_pacers_virtual_core_never_halts_unless_timing_is_waived(timed):
    if " hypervisor" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("a real core may halt")
    net = timed()
    command = f"ps -L -o comm=,state=,class=,psr= -p {net.status('a')['pid']} | grep vigil"
    assert net.gateway["a"].succeed(command).split() == ["vigil", "R", "IDL", str(LAST_CORE)]
    net.reload("a", pacer={"waiveTiming": True})
    assert eventually(lambda: net.gateway["a"].succeed(command).split()[1:3] == ["S", "TS"], 10)


def test_a_missed_deadline_is_paid_for_and_one_too_many_halts_the_cells_even_across_a_restart(timed):
    net = timed()
    before = timing(net)
    stall(net)
    assert timing(net)["missed"] > before["missed"] and timing(net)["bitsSpent"] > before["bitsSpent"] + 20
    net.reload("a", leakage={"budget": 0.01})
    for _ in range(11):
        stall(net)
    assert_halted(net, "more deadlines were missed than the budget pays for")
    net.stop("a")
    net.start("a")
    assert_halted(net, "more deadlines were missed")
    net.reload("a", leakage={"budget": 1000})
    net.wait_for_traffic()
    assert net.status("a")["bound"] and timing(net)["halted"] is None


def test_lan_work_on_the_pacers_core_halts_the_cells_until_it_has_gone(timed):
    net = timed()
    spread = "echo {:x} >/sys/class/net/lan0/queues/rx-0/rps_cpus"
    net.gateway["a"].succeed(spread.format(1 << LAST_CORE))
    assert_halted(net, "RPS spreads the packets of lan0 to the pacer's core")
    net.gateway["a"].succeed(spread.format(0))
    net.wait_for_traffic()
    pacer = net.gateway["a"].succeed(f"ps -L -o comm=,tid= -p {net.status('a')['pid']} | grep pacer").split()[1]
    os.sched_setscheduler(int(pacer), os.SCHED_OTHER, os.sched_param(0))
    assert_halted(net, "the pacer has no real-time priority")
    net.reload("a")
    net.wait_for_traffic()


def test_a_lan_and_a_wan_on_one_port_are_refused(timed):
    net = timed()
    gateway, cause = net.gateway["a"], "it shares the port wan0 with the WAN"
    gateway.succeed("ip link add lan1 link wan0 type macvlan")
    net.configure("a", lan={"interface": "lan1"})
    assert f'gateway.lan.interface = "lan1": {cause}' in gateway.fail("vpnguard gateway reload 2>&1")
    net.copy_file("a", "b", 20_000)
    net.stop("a")
    net.start("a")
    assert cause in timing(net)["halted"]


def test_pings_from_another_site_change_no_mode(sites):
    net = sites(leakage={"policy": "adaptive", "maxRate": "10Mbit"})
    net.reload("b", leakage={"policy": "constant"})
    flood = "ping -q -f -l 50 -s 1400 -w 1 {} || true"
    net.lan["b"].succeed(flood.format("10.1.0.1"))
    assert net.peer("a", "b")["sent"]["modeChanges"] == 0 and net.peer("a", "b")["queued"]["packets"] >= 50
    net.lan["b"].succeed(flood.format("10.1.0.10"))
    assert net.peer("a", "b")["sent"]["modeChanges"] > 0


def test_with_no_stored_state_the_buckets_start_empty(sites):
    net = sites(start=False, leakage={"policy": "adaptive", "maxRate": "10Mbit", "tokens": {"interval": "1h"}})
    (net.gateway["a"].home / "state/gateway.state").unlink()
    lab.start(list(net.sites.values()))
    peer = net.peer("a", "b")
    assert peer["tokens"] < 0.1 and peer["mode"]["bitsPerSecond"] == 10_000_000


def test_bad_checksums_do_not_pass_for_our_own_overload(timed):
    net = timed()
    mac = bytes.fromhex(net.gateway["a"].succeed("cat /sys/class/net/wan0/address").strip().replace(":", ""))
    damaged = questions.frame(mac, questions.datagram(questions.PEER, 4500, bytes(1000)))[:-1] + b"\1"
    net.inject(net.wan, "to-a", [damaged] * 50, 1000)
    assert eventually(lambda: net.status("a")["wan"]["droppedChecksum"] == 50, 5)
    assert net.status("a")["wan"]["droppedOverflow"] == 0


def test_a_port_beneath_the_wan_is_silenced_and_one_with_an_address_halts_the_cells(timed):
    net = timed(start=False, wan={"interface": "wan1"})
    gateway = net.gateway["a"]
    mac = bytes.fromhex(gateway.succeed("cat /sys/class/net/wan0/address").strip().replace(":", ""))
    gateway.succeed("ip address flush dev wan0 scope global", "ip link add wan1 link wan0 up type macvlan")
    gateway.succeed("ip address add 192.0.2.1/24 dev wan1")

    def answers():
        # From no address, so that no route back is needed.
        probe = questions.arp(7).replace(bytes([192, 0, 2, 98]), bytes(4))
        with net.tcpdump(net.wan, f"to-a -Q in ether src {mac.hex(':')} and arp") as file:
            net.inject(net.wan, "to-a", [questions.frame(mac, probe)], 10)
            time.sleep(0.4)
        return frames.read_pcap(file)

    assert answers()
    net.start()
    net.wait_for_traffic()
    assert answers() == [] and gateway.succeed("ip -6 address show dev wan0") == ""
    gateway.succeed("ip address add 172.16.0.1/24 dev wan0", "sysctl net.ipv4.conf.wan0.arp_ignore=0")
    assert_halted(net, 'services.vpnguard.gateway.wan.interface = "wan1": wan0 beneath it answers the WAN at once')


def test_a_wan_that_software_carries_halts_the_cells(timed):
    net = timed(start=False, wan={"interface": "line0"})
    net.gateway["a"].succeed("ip tuntap add line0 mode tun")
    net.start("a")
    assert eventually(lambda: "line0 is carried by software" in timing(net)["halted"], 10)


def test_a_virtual_cable_holds_the_rate_to_what_can_be_timed_unless_it_passes_bursts_whole(timed):
    net = timed(start=False, leakage={"maxRate": "10Gbit"})
    net.start("a")

    def is_held_to(least, most):
        return eventually(lambda: least < (timing(net)["limitBitsPerSecond"] or 0) < most, 10)

    assert is_held_to(75e6, 90e6) and timing(net)["missed"] == 0
    net.gateway["a"].succeed("ethtool -K wan0 tx-udp-segmentation on")
    assert is_held_to(2e9, 2.1e9)
