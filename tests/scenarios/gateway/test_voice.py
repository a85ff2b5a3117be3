"""What a gateway says on the WAN besides cells, and to whom. The benchmark `questions` times it."""

import re
import struct
import time
from collections import Counter

import pytest

from harness import frames, mishaps, questions
from harness.faults import filter_wan
from harness.machine import Machine
from harness.shell import ROOT, eventually

LOOK_UP = "RES_OPTIONS='timeout:1 attempts:1' getent ahostsv4 {} || true"
SEND = (
    'python3 -c "from socket import *; s = socket(AF_INET, SOCK_DGRAM); s.bind((str(), {}));'
    " s.sendto(bytes([{}]) + bytes(47), ('192.0.2.254', {}))\" || true"
)


def kind(frame):
    """By the frame alone, in the threat model's words. Cells and anything unknown have others."""
    if frame[12:14] == b"\x08\x06":
        return "arpRequest" if frame[21] == 1 else "arpReply"
    ipv6 = frame[12:14] == b"\x86\xdd"
    protocol, rest = (frame[20], frame[54:]) if ipv6 else (frame[23], frame[34:])
    if ipv6 and protocol == 0:
        protocol, rest = rest[0], rest[8:]
    if frame[26:28] == bytes([172, 16]):
        return "forwarded"
    if protocol == (58 if ipv6 else 1):
        listener = dict.fromkeys((131, 132, 143), "multicastListener")
        return (
            listener | {8: "ping", 128: "ping", 133: "solicitation", 135: "solicitation", 136: "advertisement"}
        ).get(rest[0], f"ICMP {rest[0]}")
    source, destination = int.from_bytes(rest[:2]), int.from_bytes(rest[2:4])
    if protocol == 17 and source in (500, 4500):
        return "cell" if source == 4500 and any(rest[8:12]) else "ike"
    return {(17, 53): "dns", (17, 67): "dhcp", (17, 547): "dhcp", (17, 123): "ntp"}.get(
        (protocol, destination), f"protocol {protocol} to {destination}"
    )


def ask(net, asked, first=0):
    mac = bytes.fromhex(net.gateway["a"].succeed("cat /sys/class/net/wan0/address").strip().replace(":", ""))
    numbered = [questions.frame(mac, question(number)) for number, question in enumerate(asked.values(), first)]
    net.inject(net.wan, "to-a", numbered, 1000)


def guest(net):
    net.gateway["a"].succeed("ip address add 172.16.0.1/24 dev mon0")
    machine = Machine("vg-mon-a")
    machine.succeed("ip address add 172.16.0.10/24 dev eth0", "ip route add default via 172.16.0.1")
    net.wan.succeed("ip route add 172.16.0.0/24 via 192.0.2.1")
    return machine


@pytest.mark.parametrize("firewall", [True, False], ids=["with the firewall", "without"])
def test_a_gateway_says_what_the_threat_model_lists_and_nothing_else(timed, firewall):
    net = timed(start=False, wan={"forwardFrom": ["mon0"], "lookups": ["time.example.org"]})
    gateway, outsider = net.gateway["a"], guest(net)
    gateway.succeed("echo nameserver 192.0.2.254 >/etc/resolv.conf", "vpnguard gateway confine")
    gateway.succeed("python3 -m http.server -b :: 9000 >/dev/null 2>&1 &")
    with net.tcpdump(net.wan, "to-a -Q in") as file:
        net.start()
        net.wait_for_traffic()
        if not firewall:
            mishaps.remove_firewall(net)
        ask(net, questions.ANSWERED | questions.IGNORED)
        net.lan["a"].succeed("vg-provoke")
        outsider.succeed("ping -c1 -w5 192.0.2.254")
        gateway.succeed("ping -c1 -w5 2001:db8::254", "ip address add 2001:db8::abc/64 dev wan0")
        gateway.succeed(*map(LOOK_UP.format, ("time.example.org", "secret.example.org")))
        # DHCP, a question for the time, an answer about it, and anything else.
        gateway.succeed(
            *(SEND.format(*words) for words in ((68, 1, 67), (0, 0x23, 123), (123, 0x24, 123), (0, 0, 514)))
        )
        gateway.fail("timeout 0.3 vg-traffic fetch 192.0.2.254 /dev/null")
        time.sleep(0.5)
    said = frames.read_pcap(file)
    counts, status = Counter(map(kind, said)), net.status("a")
    table = (ROOT / "docs/threat-model.md").read_text().partition("| Kind |")[2].partition("\n\n")[0]
    listed = set(re.findall(r"^\| `(\w+)`", table, re.M))
    assert listed == set(status["frames"])
    # This WAN has no PPPoE, and no second line.
    assert (
        set(counts) - {"cell"}
        == listed - {"ppp", "hail"}
        == {name for name, count in status["frames"].items() if count}
    )
    assert {frame[18:20] for frame in said if kind(frame) in ("dns", "ntp", "dhcp")} == {bytes(2)}
    assert counts["ntp"] == 1 and not any(b"secret" in frame for frame in said)


def test_a_stranger_gets_silence_and_what_is_said_waits_for_its_round(timed):
    net = timed()
    net.gateway["a"].succeed("python3 -m http.server -b :: 9000 >/dev/null 2>&1 &")
    net.gateway["a"].wait_until_succeeds("ss -Htln sport 9000 | grep .")

    def answers(asked):
        with net.tcpdump(net.wan, "to-a -Q in not udp dst port 4500") as file:
            ask(net, asked)
            time.sleep(0.6)
        return frames.read_pcap(file)

    # It may be checking that its peer is still there, or its own addresses.
    routine = re.compile(rb"\x08\x06.{6}\0\x01.{16}\xc0\0\x02\x02|\x86\xdd.{24}\xff\x02", re.S)
    assert [kind(frame) for frame in answers(questions.IGNORED) if not routine.match(frame, 12)] == []
    assert net.status("a")["wan"]["droppedStranger"] >= 3
    assert set(map(questions.number_in, answers(questions.ANSWERED))) - {None} == {0, 1, 2}
    delay = re.search(r"time=([0-9.]+)", net.gateway["a"].succeed("ping -c1 -w5 192.0.2.254"))
    assert float(delay[1]) >= 70


def test_a_message_without_a_key_ends_no_tunnel_whose_spis_it_names(sites):
    net = sites(start=False)
    with net.tcpdump(net.wan, "to-a udp port 4500 and 'udp[8:4] = 0' and greater 90") as file:
        net.start()
        net.wait_for_traffic()
    named, before = {frame[46:62] for frame in frames.read_pcap(file)}, net.status("a")["frames"]["ike"]

    def forged(spis, first, exchange, flags, number, body):
        message = spis + struct.pack("!BBBBII", first, 0x20, exchange, flags, number, 28 + len(body)) + body
        return lambda _: questions.datagram(questions.PEER, 4500, bytes(4) + message, 4500)

    # A notification that is cut short, an exchange with no rules, fragment 0 of 0, and an answer to no call.
    short, fragment, refusal = b"\0\0\0\x40", b"\0\0\0\x28" + bytes(36), b"\0\0\0\x08\0\0\0\x0e"
    for first, exchange, response, body in (
        (41, 37, 0, short),
        (41, 38, 0, short),
        (53, 37, 0, fragment),
        (41, 34, 32, refusal),
    ):
        tries = [(spis, role, number) for spis in named for role in (0, 8) for number in range(6)]
        ask(net, {one: forged(one[0], first, exchange, response | one[1], one[2], body) for one in tries})
    time.sleep(0.5)
    assert named and net.status("a")["frames"]["ike"] == before and net.peer("a", "b")["state"] == "up"
    net.copy_file("a", "b", 50_000)


def test_a_roaming_peer_gets_in_by_its_knock_and_one_without_only_if_strangers_are_answered(sites):
    net = sites(start=False)
    net.configure("b", peers={"a": {"endpoint": None}})
    # A knock has 24 bytes.
    filter_wan(net, "udp dport 500 udp length 32 drop")
    net.start()
    assert eventually(lambda: net.status("b")["wan"]["droppedStranger"] >= 2, 20)
    assert net.peer("a", "b")["state"] == "down" and net.status("b")["frames"]["ike"] == 0
    net.reload("b", ike={"answerStrangers": True})
    net.wait_for_traffic()
    net.stop("a")
    net.stop("b")
    net.configure("b", ike={"answerStrangers": False})
    net.wan.succeed("nft flush ruleset")
    net.start("b", "a")
    net.wait_for_traffic()


def test_the_machines_own_programs_use_the_wan_only_if_it_is_shared_and_then_there_is_no_bound(timed):
    net = timed()
    gateway, serve = net.gateway["a"], "vg-traffic serve /etc/passwd >/dev/null 2>&1 &"
    gateway.succeed(serve)
    net.wan.fail("timeout 1 vg-traffic fetch 192.0.2.1 /dev/null")
    net.reload("a", wan={"shared": True})
    assert net.status("a")["bound"] is None and "wan.shared" in net.status("a")["unbounded"]
    # Even with no daemon, or a remote administrator could not mend it.
    net.stop("a")
    net.wan.succeed("ip neighbour flush all", "timeout 5 vg-traffic fetch 192.0.2.1 /dev/null")
    net.wan.fail("ping -c1 -w1 192.0.2.1")
    assert mishaps.leaks(net, mishaps.remove_firewall) == []


def test_a_guests_tcp_crosses_whole_through_the_pacer(sites):
    net = sites(wan={"forwardFrom": ["mon0"]})
    outsider, file = guest(net), net.scratch / "file"
    digest = outsider.succeed(f"head -c 500000 /dev/urandom | tee {file} | sha256sum")
    outsider.succeed(f"vg-traffic serve {file} >/dev/null 2>&1 &")
    outsider.wait_until_succeeds("ss -Htln sport 9000 | grep .")
    assert net.wan.succeed(f"vg-traffic fetch 172.16.0.10 {file}.copy; sha256sum <{file}.copy") == digest
    assert net.status("a")["frames"]["forwarded"] > 300


def test_cells_follow_a_next_hop_that_changes_its_mac_address(timed):
    net = timed()
    net.gateway["b"].succeed("ip link set wan0 address 02:00:00:00:00:77")
    net.gateway["a"].succeed("ip neighbour flush dev wan0")
    net.wait_for_traffic()
    net.copy_file("a", "b", 50_000)


def test_a_wan_with_no_link_header_such_as_ppp(sites):
    net = sites(start=False)
    for number, name, other in (1, "a", "b"), (2, "b", "a"):
        net.gateway[name].succeed(
            f"vg-serial line0 {net.scratch}/{name}.line {net.scratch}/{other}.line >/dev/null 2>&1 &"
        )
        net.gateway[name].wait_until_succeeds(f"ip address add 203.0.113.{number}/24 dev line0; ip link set line0 up")
        net.configure(name, wan={"interface": "line0"}, peers={other: {"endpoint": f"203.0.113.{3 - number}"}})
    net.start()
    net.wait_for_traffic()
    net.copy_file("a", "b", 200_000)
