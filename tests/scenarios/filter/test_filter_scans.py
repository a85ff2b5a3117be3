"""Scans by real nmap, and honest traffic that looks like one."""

import time

import pytest

from harness.frames import ACK, frame, tcp, udp

pytestmark = pytest.mark.patient

KINDS = {
    "-sS": "SYN scan",
    "-sF": "FIN scan",
    "-sN": "NULL scan",
    "-sX": "Xmas scan",
    "-sA": "ACK scan",
    "-sU": "UDP scan",
    "-sO": "protocol scan",
}


def test_each_kind_of_scan_is_banned_and_a_busy_client_is_left_alone(sieve):
    filter, expected = sieve(), {}
    filter.serve(5, 80, 443)
    with filter.undisturbed(filter.talk("198.18.9.9", *[80, 443] * 40, seconds=8)):
        for number, (kind, reason) in enumerate(KINDS.items()):
            # In order, because a shuffled protocol scan may cross the threshold with its TCP or UDP probe.
            filter.scan(f"198.18.{number}.2", f"{kind} -r -p 1-60")
            expected[f"198.18.{number}.2"] = reason
        # A connect scan takes the route's address, and finishes a handshake on the way.
        assert "5/tcp open" in " ".join(filter.scan("192.0.2.254", "-sT -r -p 1-90").split())
        filter.scan("2001:db8:5::2", "-6 -sS -p 1-60", "2001:db8::1")
    expected |= {"192.0.2.254": "SYN scan", "2001:db8:5::/64": "SYN scan"}
    assert {source: ban["reason"] for source, ban in filter.bans().items()} == expected
    assert "/tcp open" not in " ".join(filter.scan("198.18.0.2", "-sS -p 61-500").split())
    assert "/tcp open" not in " ".join(filter.scan("192.0.2.254", "-sT -p 100-500").split())
    filter.machine.wait_until_succeeds(f"grep 'banned 198.18.3.2 for 5min: Xmas scan' {filter.machine.log}", timeout=5)


def test_sweeps_are_banned(sieve):
    filter = sieve()
    filter.serve(80)
    filter.machine.succeed("ip route add local 203.0.113.0/24 dev lo")
    filter.wan.succeed("ip route add 203.0.113.0/24 via 192.0.2.1")
    filter.scan("198.18.0.2", "-sS -p 80", "203.0.113.1-40")
    filter.machine.succeed("sysctl -qw net.ipv4.icmp_echo_ignore_all=1")
    filter.scan("198.18.1.2", "-sn -PE", "203.0.113.1-40")
    # A client that really uses as many hosts is no sweep.
    filter.wan.succeed("for host in $(seq 20); do vg-client talk tcp 192.0.2.254 203.0.113.$host 0 80; done")
    assert {source: ban["reason"] for source, ban in filter.bans().items()} == {
        "198.18.0.2": "sweep",
        "198.18.1.2": "sweep",
    }


def test_a_slow_scan_is_banned_if_it_fits_the_window(sieve):
    filter = sieve(scan={"ports": 6, "window": "2s"})
    filter.inject((frame("198.18.1.2", tcp(port)) for port in range(8)), rate=1, wait=False)
    # One packet opens the window, so that the scan lies across its end.
    filter.inject([frame("198.18.0.2", tcp(1))])
    time.sleep(1.3)
    filter.scan("198.18.0.2", "-sS -p 1-7 --min-rate 1 --max-rate 5")
    time.sleep(4.5)
    assert list(filter.bans()) == ["198.18.0.2"]


def test_replies_to_many_local_ports_are_no_scan(sieve):
    filter = sieve(scan={"ports": 5}, limits={"source": {"packetsPerSecond": 10}})
    filter.serve(53, 80, on_wan=True)
    with filter.verdicts() as given:
        for here, there in ("192.0.2.1", "192.0.2.254"), ("2001:db8::1", "2001:db8::254"):
            filter.machine.succeed(f"vg-client talk udp {here} {there} 0.2 {'53 ' * 100}", f"ping -c30 -i0.002 {there}")
            filter.machine.succeed(f"vg-client talk tcp {here} {there} 0.2 {'80 ' * 300}")
    assert set(given) == {"connection"} and filter.bans() == {}


def test_a_port_for_each_file_is_no_scan(sieve):
    filter, ports = sieve(), range(50000, 50100)
    filter.serve(21, *ports)
    filter.wan.succeed(filter.talk("198.18.0.2", 21, *ports), filter.talk("198.18.1.2", *ports, kind="udp"))
    assert filter.bans() == {} and filter.counts()["scan"] == 0


def test_connections_from_before_the_filter_are_no_scan(sieve):
    filter = sieve(start=False)
    filter.serve(80, on_wan=True)
    filter.machine.succeed(
        f"(vg-client talk tcp 192.0.2.1 192.0.2.254 3 {'80 ' * 100}; touch {filter.net.scratch}/done) &>/dev/null &"
    )
    filter.machine.start("filter")
    filter.machine.wait_until_succeeds(f"test -e {filter.net.scratch}/done", timeout=10)
    assert filter.bans() == {} and filter.counts()["connection"] > 1000


def test_forging_an_administrator_gets_them_neither_banned_nor_cut_off(sieve):
    limits = {"source": {"packetsPerSecond": 500}}
    filter = sieve(protect=["198.18.1.2"], limits=limits, bans={"floodAfter": "300ms"})
    filter.serve(22, 53, 80)
    # One is listed, and the other only has a session.
    for admin in "198.18.1.2", "198.18.2.2":
        with filter.verdicts() as given, filter.undisturbed(filter.talk(admin, 22, seconds=2.5)):
            filter.wan.succeed(filter.talk(admin, 53, 80))
            filter.inject([frame(admin, udp(9)), frame(admin, tcp(22, ACK))], rate=5000, seconds=1)
            filter.inject((frame(admin, tcp(port)) for port in range(100, 200)), rate=300)
        assert given["sourceLimit"] > 3000 and filter.bans() == {}
        filter.wan.succeed(filter.talk(admin, 22))
    assert given["scan"] > 70, "the scan itself must still be stopped"
    filter.inject([frame("198.18.3.2", udp(9))], rate=5000, seconds=1)
    assert list(filter.bans()) == ["198.18.3.2"]


def test_a_server_that_a_forger_had_banned_can_still_answer_us(sieve):
    filter, ask = sieve(), "vg-client talk udp 192.0.2.1 192.0.2.254 0 53"
    filter.serve(53, on_wan=True)
    filter.inject(frame("192.0.2.254", tcp(port)) for port in range(30))
    filter.machine.succeed(ask)
    assert filter.judge(frame("192.0.2.254", udp(9))) == {"banned": 1}
    filter.machine.succeed("vpnguard filter ban 192.0.2.254")
    filter.machine.fail(ask)


def test_groups_and_answers_from_groups_are_no_scan(sieve):
    filter, plain = sieve(), frame("198.18.0.2", udp(5000))
    filter.inject(plain[:30] + bytes([239, 0, 0, group]) + plain[34:] for group in range(40))
    ask = "s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('192.0.2.1', port)); s.sendto(b'?', ('239.0.0.1', 1900))"
    filter.machine.succeed(f'python3 -c "import socket\nfor port in range(7000, 7040): {ask}"')
    assert filter.judge(*(frame("198.18.0.2", udp(port)) for port in range(7000, 7040))) == {"unknown": 40}
