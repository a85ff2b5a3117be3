"""Honest users whose address is forged or shared, or who look like scanners. Options are the defaults."""

import time

import pytest

from harness.frames import ACK, frame, icmp_error, tcp, udp
from harness.shell import eventually

pytestmark = pytest.mark.patient

ROUTER, SHARED = "192.0.2.254", "198.18.0.2"


def scan(source):
    return [frame(source, tcp(port)) for port in range(1000, 1100)]


def python(lines):
    return f"python3 - <<'END'\nimport socket, time\n{lines}\nEND"


def own_block(filter):
    filter.machine.succeed("ip route add local 203.0.113.0/24 dev lo")
    filter.wan.succeed("ip route add 203.0.113.0/24 via 192.0.2.1")


def test_traceroute_is_no_scan(sieve):
    filter = sieve()
    classic = [frame(SHARED, udp(port)) for port in range(33434, 33524)]
    tracepath = [frame(SHARED, udp(44444 + hop), hops=1 + hop) for hop in range(30)]
    assert filter.judge(*classic, *tracepath) == {"unknown": 120}
    assert filter.judge(*(frame(SHARED, udp(port), hops=3) for port in range(1, 31))) == {"unknown": 19, "banned": 11}


@pytest.mark.parametrize(
    "router, here, far", [("198.18.7.7", "192.0.2.1", SHARED), ("2001:db8:7::7", "2001:db8::1", "2001:db8:5::2")]
)
def test_a_router_that_a_forger_had_banned_still_reports_on_our_traffic(sieve, router, here, far):
    filter = sieve(bans={"floodAfter": "100ms"}, limits={"source": {"packetsPerSecond": 10}})
    junk = frame(router, icmp_error(frame(here, udp(9, source_port=1), to=far)))
    filter.inject([junk], rate=2000, seconds=0.5)
    filter.wan.succeed(f"ip route add blackhole {far}")
    sending = f"s = socket.socket({10 if ':' in far else 2}, 2); s.bind(('', 5000)); s.sendto(b'?', ('{far}', 9))"
    filter.machine.succeed(python(sending))
    ours = frame(router, icmp_error(frame(here, udp(9, source_port=5000), to=far)))
    assert len(filter.bans()) == 1 and filter.judge(junk, *[ours] * 50) == {"banned": 1, "connection": 50}


@pytest.mark.parametrize("source", [SHARED, "2001:db8:5::2"])
def test_users_behind_a_scanners_address_go_on(sieve, source):
    filter = sieve()
    filter.serve(22, 53, 80)
    # A new link carries no IPv6 for its first moment, which would bunch a client's two SYNs together.
    filter.machine.wait_until_succeeds("ping -c1 -w1 2001:db8::254")
    with filter.undisturbed(filter.talk(source, 53, kind="udp", seconds=5)):
        filter.inject(scan(source), rate=1000, seconds=5, wait=False)
        assert eventually(filter.bans, 5)
        filter.wan.succeed(filter.talk(source, 22, seconds=0.3), filter.talk(source, *[53] * 30, kind="udp"))
        # Once it has used a service, it need not ask twice.
        before = filter.wan.succeed("nstat -asz TcpExtTCPSynRetrans")
        filter.wan.succeed(filter.talk(source, *[22] * 30))
        assert filter.wan.succeed("nstat -asz TcpExtTCPSynRetrans") == before
    assert len(filter.bans()) == 1 and filter.counts()["banned"] > 3000


def test_a_forwarded_port_that_nobody_has_used_is_reached_through_a_ban(sieve):
    filter = sieve()
    filter.net.lan["a"].succeed("vg-client serve 80 &>/dev/null &")
    filter.machine.succeed("sysctl -qw net.ipv4.ip_forward=1")
    filter.wan.succeed("ip route add 10.1.0.0/24 via 192.0.2.1")
    filter.inject(scan(SHARED))
    assert list(filter.bans()) == [SHARED]
    filter.wan.succeed(f"vg-client talk tcp {filter.source(SHARED)} 10.1.0.10 0 80")


def test_a_scan_that_is_run_again_gains_a_port_a_second(sieve):
    filter = sieve()
    filter.inject(scan(SHARED) * 2)
    time.sleep(1)
    assert filter.judge(*scan(SHARED)) == {"unknown": 1, "banned": 99}


def test_a_monitor_may_ping_many_hosts(sieve):
    filter = sieve()
    own_block(filter)
    filter.wan.succeed(f"for n in $(seq 60); do ping -qc1 -w3 -I {filter.source(SHARED)} 203.0.113.$n & done; wait")
    # They all go down.
    filter.machine.succeed("sysctl -qw net.ipv4.icmp_echo_ignore_all=1")
    filter.scan(SHARED, "-sn -PE", "203.0.113.1-60")
    assert filter.bans() == {} and filter.counts()["banned"] == 0


def checks(places):
    """Connects to all at once, says nothing, and prints how many have answered."""
    return python(f"""
links = [socket.socket() for _ in {places}]
for link, place in zip(links, {places}):
    link.bind(('{SHARED}', 0)); link.setblocking(False); link.connect_ex(place)
end = time.time() + 8
while time.time() < end and any(link.getsockopt(6, socket.TCP_INFO) & 0xff == 2 for link in links): time.sleep(0.01)
print(sum(link.getsockopt(6, socket.TCP_INFO) & 0xff == 1 for link in links))""")


def test_a_monitor_may_check_many_services_at_once_and_during_an_outage(sieve):
    filter, ports = sieve(), range(8000, 8040)
    own_block(filter)
    filter.serve(*ports)
    filter.source(SHARED)
    # The answers are slower than the calls.
    filter.machine.succeed("tc qdisc add dev wan0 root tbf rate 100kbit burst 200b limit 1Mb")
    places = [("192.0.2.1", port) for port in ports] + [(f"203.0.113.{host}", 8000) for host in range(1, 41)]
    assert filter.wan.succeed(checks(places)) == "80\n" and filter.bans() == {}
    filter.machine.succeed("tc qdisc delete dev wan0 root; kill $(ss -Htlnp sport 8000 | grep -oP 'pid=\\K\\d+')")
    filter.machine.wait_until_fails("ss -Htln sport 8000 | grep .")
    with filter.verdicts() as given:
        assert [filter.wan.succeed(checks(places)) for _ in range(3)] == ["0\n"] * 3
    assert filter.bans() == {} and given["scan"] == 0


def test_each_udp_user_behind_one_address_has_a_limit_of_its_own(sieve):
    filter = sieve(limits={"source": {"packetsPerSecond": 300, "burst": "2s"}}, bans={"floodAfter": "500ms"})
    filter.serve(53)
    # Together they send twice the limit.
    users = f"""
links = [socket.socket(2, 2) for _ in range(12)]
for link in links: link.bind(('{filter.source(SHARED)}', 0)); link.connect(('192.0.2.1', 53)); link.settimeout(2)
for _ in range(250):
    [link.send(b'?') for link in links], [link.recv(9) for link in links], time.sleep(0.02)"""
    filter.wan.succeed(python(users))
    assert filter.bans() == {}
    # One of them floods, and only that one is stopped.
    mac = filter.machine.succeed("cat /sys/class/net/wan0/address").strip().replace(":", "")
    flood = frame(SHARED, udp(53), macs=mac + "020000000009")
    with filter.undisturbed(filter.talk(SHARED, 53, kind="udp", seconds=5)):
        filter.inject([flood], rate=100, seconds=1.5)
        filter.inject([flood], rate=2000, seconds=2)
        assert filter.judge(*[flood] * 100)["banned"] == 100
    assert filter.bans()[SHARED]["reason"] == "flood"


def test_a_resolver_may_answer_questions_that_left_by_another_link(sieve):
    filter, answer = sieve(), bytes.fromhex("1234 8180") + bytes(20)
    assert filter.judge(*(frame(SHARED, udp(port, answer, 53)) for port in range(40000, 40200))) == {"unknown": 200}
    filter.scan(SHARED, "-sU -g 53 -p 30000-30060")
    assert list(filter.bans()) == [SHARED] and filter.judge(frame(SHARED, udp(41000, answer, 53))) == {"unknown": 1}


def test_a_list_of_bogons_leaves_the_machine_its_router_lease_and_names(sieve):
    filter = sieve()
    (file := filter.net.scratch / "bogons").write_text("Bogons\n192.0.2.0 255.255.255.0\n198.18.0.0/15\n")
    filter.reload(denyFiles=[str(file)])
    filter.source(SHARED)
    filter.serve(53, 80, on_wan=True)
    filter.machine.succeed(f"vg-client talk tcp 192.0.2.1 {SHARED} 0 53", f"vg-client talk tcp 192.0.2.1 {ROUTER} 0 80")
    filter.machine.fail(f"vg-client talk tcp 192.0.2.1 {SHARED} 0 80")
    filter.wan.succeed("ip route add blackhole 192.0.2.1; sleep 0.1")
    lease, unasked = frame(SHARED, udp(68, source_port=67)), frame(SHARED, udp(999, source_port=53))
    assert filter.judge(lease).keys() in ({"known"}, {"unknown"})
    assert filter.judge(unasked, frame("192.0.2.7", tcp(22, ACK))) == {"denied": 2}
    filter.machine.succeed("ip route replace default via 192.0.2.7")
    assert eventually(lambda: filter.judge(frame(ROUTER, udp(9)), *[frame("192.0.2.7", udp(9))] * 2)["denied"] == 1, 15)


def test_a_list_that_was_left_empty_stays_in_force_until_that_is_meant(sieve):
    filter, probe = sieve(), frame(SHARED, udp(9))
    (file := filter.net.scratch / "list").touch()
    filter.reload(denyFiles=[str(file)])
    file.write_text(SHARED)
    filter.reload()
    file.write_text("")
    assert "the file is empty" in filter.machine.fail("vpnguard filter reload 2>&1")
    for _ in "running", "restarted":
        status = filter.status()
        assert not status["healthy"] and "the file is empty" in status["warnings"][0]
        assert filter.judge(probe) == {"denied": 1}
        filter.machine.stop("filter")
        filter.machine.start("filter")
    filter.status()
    file.write_text("# Nothing is listed today.\n")
    filter.reload()
    assert filter.status()["healthy"] and filter.judge(probe) == {"unknown": 1}
