"""Real Suricata behind the tap."""

import json
import struct
from collections import Counter

import pytest

from harness import suricata
from harness.frames import ACK, SYN, TCP, udp
from harness.mirror import VXLAN, frame, numbered
from harness.network import status_of
from harness.shell import eventually, run
from harness.watching import TEST_PING

pytestmark = pytest.mark.patient

TAGGED = {"interface": "mon0", "vlan": 100}
FEEDS = {"lan": {"interface": "eth0", "vlan": 100}, "far": {"vni": 101, "from": ["172.16.0.1"]}}
RULES = """
alert tls any any -> any any (msg:"name"; tls.sni; content:"suspect.test"; sid:1;)
alert http any any -> any any (msg:"ask"; http.uri; content:"/tagged"; flowbits:set,asked; flowbits:noalert; sid:2;)
alert http any any -> any any (msg:"answer"; http.stat_code; content:"418"; flowbits:isset,asked; sid:3;)
"""


def alerts(machine, options=""):
    lines = machine.succeed(f"vpnguard alerts --json -n 100000 {options}").splitlines()
    fields = ("src_ip", "src_port", "dest_ip", "dest_port")
    return Counter(
        (event["alert"]["signature_id"], *map(event.get, fields), str(event.get("vlan")))
        for event in map(json.loads, lines)
    )


def tagged_one_way():
    """An HTTP exchange in which only the client's frames have a VLAN tag."""
    ask, answer = b"GET /tagged HTTP/1.1\r\nHost: a\r\n\r\n", b"HTTP/1.1 418 No\r\nContent-Length: 0\r\n\r\n"
    sent = [0, 0]
    for side, flags, data in (
        (0, SYN, b""),
        (1, SYN | ACK, b""),
        (0, ACK, ask),
        (1, ACK, answer),
        (0, ACK, b""),
        # Suricata judges an answer at the server's next packet. Without one, it waits until it sweeps the flow away.
        (1, ACK, b""),
        (0, 4, b""),
    ):
        ports, hosts = [(40000, 80), (80, 40000)][side], [("10.1.0.20", "10.9.0.1"), ("10.9.0.1", "10.1.0.20")][side]
        header = struct.pack("!HHIIBBHHH", *ports, sent[side], sent[1 - side], 0x50, flags, 60000, 0, 0)
        sent[side] += len(data) + bool(flags & SYN)
        yield frame((TCP, header + data), *hosts, tags=() if side else (0x8100,))


@pytest.mark.parametrize("to", [TAGGED, VXLAN], ids=["local", "vxlan"])
def test_testbed_3_raises_exactly_the_alerts_of_the_receivers_own_capture(mirror, tmp_path, to):
    (rules := tmp_path / "test.rules").write_text(RULES)
    tap = mirror({"feeds": FEEDS, "ruleFiles": [str(rules)]}, quiet=False, to=to)
    net, key = tap.net, tmp_path / "key"
    net.wan.succeed(f"openssl req -x509 -newkey ed25519 -nodes -subj /CN=suspect.test -keyout - -out - >{key}")
    net.wan.succeed(f"vg-suspect serve {key} &>/dev/null &")
    net.wan.wait_until_succeeds("ss -Htln sport 443 | grep .")
    # Bursts stay whole, at a rate that a busy test machine's sensor can follow.
    net.wan.succeed("tc qdisc add dev to-a root tbf rate 40Mbit burst 100k latency 1s")
    tap.lan.wait_until_succeeds("ping -c1 -w1 2001:db8::254")
    with net.tcpdump(tap.lan, "eth0", "-s 0", buffer=200) as capture, tap.counted() as counted:
        for host in "192.0.2.254", "2001:db8::254":
            tap.lan.succeed(f"vg-suspect visit {host}", f"ping -c1 -s 4000 {host}", f"{TEST_PING} {host}")
        tap.inject(tagged_one_way())

    (direct := tmp_path / "direct").mkdir()
    run(
        suricata.PROGRAM,
        "-c",
        tap.monitor.home / "suricata.yaml",
        "-r",
        capture,
        "-l",
        direct,
        "-k",
        "none",
        "--set",
        "unix-command.enabled=no",
    )
    expected = alerts(tap.monitor, f"--log-dir {direct}")
    eventually(lambda: alerts(tap.monitor) == expected, 15)
    assert alerts(tap.monitor) == expected
    by_family = {(rule, ":" in source) for rule, source, *_ in expected}
    assert by_family >= {(rule, ipv6) for rule in (1, *range(9347001, 9347007)) for ipv6 in (False, True)} | {
        (3, False)
    }
    status = status_of(tap.monitor, "monitor")
    assert (
        counted["lost"] == counted["truncated"] == status["sensor"]["dropped"] == status["sensor"]["rulesFailed"] == 0
    )
    assert tap.status()["bytes"] / tap.status()["copied"] > 1514, "offloads are on"


def test_feeds_are_joined_checked_and_watched(mirror):
    feeds = {name: feed | {"silentAfter": "2s"} for name, feed in FEEDS.items()}
    tap = mirror({"feeds": feeds, "duplicateWindow": "5s"}, to=VXLAN, rules=[{"protocols": ["udp", "icmp"]}])
    monitor = tap.monitor
    tap.reload("again", sources=["lan0"], to=TAGGED, rules=[{"protocols": ["udp", "icmp"]}])

    def feed(name):
        return status_of(monitor, "monitor")["feeds"][name]

    # As udev does.
    monitor.succeed("ip link set vgsensor0 address 02:00:00:00:00:01")
    with tap.copies("vgsensor0", "-s 1600") as seen:
        tap.inject(numbered(10) * 2)
    assert seen == numbered(10) * 2 and feed("lan")["duplicate"] + feed("far")["duplicate"] == 20

    # The kernel goes on without the daemon.
    monitor.stop("monitor")
    tap.lan.succeed(f"{TEST_PING} 10.1.0.1")
    assert eventually(lambda: sum(alerts(monitor).values()) == 2, 10)
    monitor.start("monitor")
    status_of(monitor, "monitor")
    monitor.configure({"monitor": {"feeds": {"far": {"from": ["172.16.0.2"]}}}})
    monitor.succeed("vpnguard monitor reload")
    tap.inject(numbered(3))
    tap.reload(to={"vxlan": {"vni": 102}})
    tap.lan.succeed(f"{TEST_PING} 10.1.0.1")
    assert (feed("far")["refused"], feed("far")["packets"], status_of(monitor, "monitor")["unknownVni"]) == (3, 0, 2)

    tap.inject([frame(udp(9))], rate=20, seconds=20, wait=False)
    metrics = monitor.wait_until_succeeds("""vpnguard metrics | grep -z 'silent{feed="far"} 1' | tr -d '\\0'""")
    assert 'silent{feed="lan"} 0' in metrics and "monitor: NOT healthy" in monitor.succeed("vpnguard status")
    monitor.wait_until_succeeds("""vpnguard metrics | grep 'alerts_total{severity="3"} 2'""")

    monitor.succeed("pkill -STOP --ns $$ --nslist net -x Suricata-Main")
    for _ in range(4):
        assert "Suricata does not answer" in monitor.succeed("vpnguard status")

    monitor.configure({"monitor": {"feeds": {"lan": {"vlan": None}}}})
    assert "eth0 has an address" in monitor.succeed("vpnguard monitor reload 2>&1")
    tap.machine.succeed("ping -c1 -w1 172.16.0.9")


def test_logs_are_rotated_and_bounded_while_alerts_are_followed(mirror, tmp_path):
    (rules := tmp_path / "noisy.rules").write_text(
        'alert udp any any -> any 9 (msg:"noise"; content:"data"; priority:4; sid:1;)\n'
    )
    options = {
        "feeds": {"lan": {"interface": "eth0"}},
        "ruleFiles": [str(rules)],
        "logs": {"maxSize": "1MiB", "files": 4},
    }
    tap = mirror(options)
    monitor, followed = tap.monitor, tmp_path / "followed"
    monitor.succeed(f"timeout 60 vpnguard alerts --follow >{followed} 2>&1 &")
    tap.inject([frame(udp(9, source_port=port), to="203.0.113.1") for port in range(1, 4001)], rate=600)
    tap.lan.succeed(f"{TEST_PING} 10.1.0.1")
    assert eventually(lambda: followed.read_text().count("\n") == 4002, 15)
    monitor.wait_until_succeeds("""vpnguard metrics | grep 'alerts_total{severity="4"} 4000'""")
    assert eventually(lambda: 0 < status_of(monitor, "monitor")["logBytes"] <= 1 << 20, 10)
    assert 2 <= len(list((monitor.home / "logs").glob("eve.json*"))) <= 4

    listed = monitor.succeed("vpnguard alerts --severity 3 --since 1h").splitlines()
    assert len(listed) == 2 and "[3] vpnguard: test alert (9347001)  ICMP 10.1.0.10 -> 10.1.0.1" in listed[0]
    test, noise = json.loads(monitor.succeed("vpnguard alerts --summary --json"))
    assert (test["count"], test["sources"], noise["topSource"]) == (2, 2, "10.1.0.10") and 100 < noise["count"] < 4000


def test_alerts_reads_saved_logs_and_keeps_their_text_from_the_terminal(tmp_path):
    def record(number, text="rule"):
        rule = {"signature_id": number, "signature": text, "severity": 1}
        return json.dumps({"timestamp": "2020-01-02T03:04:05.678+0100", "src_ip": "::1", "src_port": 5, "alert": rule})

    (tmp_path / "eve.json.1").write_text(f"\ufeff{record(1)}\r\n\r\n{record(2)}")
    (tmp_path / "eve.json").write_text(
        f'{{"event_type":"dns"}}\n\0\0half\n{{"alert":1}}\n{record(3, chr(27) + "[2J")}\n{record(4)[:50]}'
    )
    listed = run("sh", "-c", f"vpnguard alerts --log-dir {tmp_path} 2>&1").splitlines()
    assert "2 line(s) were skipped" in listed[0] and listed[1] == "2020-01-02 03:04:05  [1] rule (1)   [::1]:5 -> -"
    assert len(listed) == 4 and "\ufffd[2J (3)" in listed[3]
    assert run("vpnguard", "alerts", "--log-dir", tmp_path, "-n", "2").splitlines() == listed[2:]
    assert run("vpnguard", "alerts", "--log-dir", tmp_path, "--since", "24h") == "no alerts\n"
