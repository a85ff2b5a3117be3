"""From one alert to all that its host did."""

import json

import pytest

from harness import frames, lab
from harness.frames import udp
from harness.mirror import frame
from harness.network import status_of
from harness.shell import eventually, run
from harness.watching import TEST_PING

pytestmark = pytest.mark.patient

CABLE = {"feeds": {"lan": {"interface": "eth0"}}}
HOST = "10.1.0.10"
LOOKUP = """python3 -c '
import socket
asker = socket.socket(type=socket.SOCK_DGRAM)
asker.settimeout(1)
asker.sendto(bytes.fromhex("000101000001000000000000") + b"\\x05files\\x04test\\0\\0\\1\\0\\1", ("192.0.2.254", 53))
asker.recv(512)'"""


def exported(monitor, tmp_path, host, options=""):
    """By Wireshark's own reader."""
    ours, plain = tmp_path / "host.pcapng", tmp_path / "host.pcap"
    ours.unlink(missing_ok=True)
    monitor.succeed(f"vpnguard history {host} --pcapng {ours} {options}")
    assert "True" in run("capinfos", "-o", ours)
    run("editcap", "-F", "pcap", ours, plain)
    return frames.read_pcap(plain)


def test_an_analyst_gets_lookups_flows_and_packets_from_an_alert_in_three_commands(mirror, tmp_path):
    tap = mirror(CABLE, quiet=False)
    net, monitor, key = tap.net, tap.monitor, tmp_path / "key"
    net.wan.succeed(
        f"openssl req -x509 -newkey ed25519 -nodes -subj /CN=suspect.test -keyout - -out - >{key}",
        f"vg-suspect serve {key} &>/dev/null &",
        "dnsmasq -k -C /dev/null -R -x '' --address=/files.test/192.0.2.254 &>/dev/null &",
        "tc qdisc add dev to-a root tbf rate 40Mbit burst 100k latency 1s",
    )
    net.wan.wait_until_succeeds("ss -Htln sport 443 | grep .")
    tap.lan.wait_until_succeeds(LOOKUP)
    tap.lan.wait_until_succeeds("ping -c1 -w1 2001:db8::254")
    tap.inject([frame(udp(9, b"a bystander"), "10.1.0.77")])
    tap.lan.succeed("vg-suspect visit 192.0.2.254")

    alert = monitor.wait_until_succeeds("vpnguard alerts | grep 'password sent in clear'")
    host = alert.split()[-3].split(":")[0]
    monitor.wait_until_succeeds(f"vpnguard history {host} --kind tls | grep suspect.test")
    told = monitor.succeed(f"vpnguard history {host} --from 10min")
    for words in (
        "A files.test is 192.0.2.254",
        "GET 192.0.2.254/large: 200",
        "-> 192.0.2.254:443",
        " sent, 3.",
        "[2] vpn",
    ):
        assert words in told, told
    assert "10.1.0.77" not in told and [line[:19] for line in told.splitlines()] == sorted(
        line[:19] for line in told.splitlines()
    )
    # Packets are written a moment after their records.
    assert eventually(lambda: sum(map(len, exported(monitor, tmp_path, host))) > 3_000_000, 10)
    packets = exported(monitor, tmp_path, host)
    assert any(b"\x05files\x04test" in packet for packet in packets), "what came before the alert"
    assert b"Basic YTpi" in b"".join(packets) and exported(monitor, tmp_path, "10.1.0.77") == []

    assert "10.9.0.1:9" in monitor.succeed("vpnguard history 10.1.0.77")
    assert "2001:db8::254" in monitor.succeed("vpnguard history fd00:1::10 --kind flow")
    assert monitor.succeed(f"vpnguard history {host} --to 1h").startswith("no records")
    assert exported(monitor, tmp_path, host, "--to 1h") == []
    assert "name a new file" in monitor.fail(f"vpnguard history {host} --pcapng {key} 2>&1")

    # Suricata records its flows as it stops, and those take the place of the daemon's.
    def flows():
        lines = monitor.succeed(f"vpnguard history {host} --kind flow --json").splitlines()
        return sorted(
            (one["src_port"], one["flow"]["state"]) for one in map(json.loads, lines) if one["proto"] == "TCP"
        )

    before = flows()
    monitor.succeed("pkill --ns $$ --nslist net -x Suricata-Main")
    assert eventually(lambda: "recent" not in dict(flows()).values(), 30)
    assert [port for port, _ in flows()] == [port for port, _ in before] and len(before) == 5

    monitor.stop("monitor")
    with (monitor.home / "logs/packets.pcapng").open("ab") as file:
        file.write(b"\6\0\0\0\x40\0\0\0half")
    monitor.start("monitor")
    assert eventually(
        lambda: tap.lan.succeed(f"{TEST_PING} 10.1.0.1") and "test alert" in monitor.succeed("vpnguard alerts"), 30
    )
    assert eventually(lambda: b"vpnguard-test" in b"".join(exported(monitor, tmp_path, host)[len(packets) :]), 10)


def test_a_flood_of_records_keeps_to_its_room_and_pushes_out_no_alert(mirror):
    tap = mirror(CABLE | {"history": {"maxSize": "4MiB"}})
    monitor = tap.monitor
    tap.lan.succeed(f"{TEST_PING} 10.1.0.1")
    name = b"".join(b"\x30" + b"x" * 48 for _ in range(4))
    question = bytes.fromhex("000101000001000000000000") + name + b"\0\0\1\0\1"
    tap.inject([frame(udp(53, question, port), to="203.0.113.1") for port in range(1024, 15_000)], rate=1500)

    def kept():
        return sum(file.stat().st_size for file in (monitor.home / "logs").glob("[rp][ea]c*"))

    assert eventually(lambda: 2 << 20 < kept() <= 4 << 20, 10), kept()
    told = monitor.succeed(f"vpnguard history {HOST} --kind dns -n 20000")
    assert f"{HOST}:14999 " in told and f"{HOST}:1024 " not in told
    assert monitor.succeed("vpnguard alerts").count("test alert") == 2
    assert status_of(monitor, "monitor")["history"]["roomBytes"] == 4 << 20


def test_the_history_gives_way_before_the_disk_is_full(mirror):
    monitor = mirror(CABLE).monitor
    total = int(monitor.succeed(f"df -B1 --output=size {monitor.home}").split()[-1])
    free = int(monitor.succeed(f"df -B1 --output=avail {monitor.home}").split()[-1])
    assert eventually(lambda: status_of(monitor, "monitor")["history"]["roomBytes"], 5)
    assert status_of(monitor, "monitor")["history"]["roomBytes"] <= min(total / 4, free)
    monitor.configure({"monitor": {"history": {"maxSize": "100000GiB"}}})
    monitor.succeed("vpnguard monitor reload; sleep 2")
    assert free / 2 < status_of(monitor, "monitor")["history"]["roomBytes"] < free


def test_packets_that_were_kept_count_against_the_room_when_no_more_are(mirror):
    tap = mirror(CABLE | {"history": {"maxSize": "16MiB", "packets": {"enable": False}}})
    (tap.monitor.home / "logs/packets.pcapng.1").write_bytes(bytes(5 << 20))
    assert eventually(lambda: status_of(tap.monitor, "monitor")["history"]["roomBytes"] == 11 << 20, 10)


def test_saved_records_of_either_suricata_are_read_and_kept_from_the_terminal(tmp_path):
    def record(second, dns):
        ends = {"src_ip": "fd00:0000:0000:0000:0000:0000:0000:0001", "dest_ip": "10.0.0.53", "proto": "UDP"}
        return json.dumps({"timestamp": f"2020-01-02T03:04:0{second}.0+0100", "event_type": "dns", "dns": dns} | ends)

    seven = record(1, {"type": "query", "rrname": "old\x1b[2J", "rrtype": "A"})
    eight = record(5, {"type": "response", "queries": [{"rrname": "new", "rrtype": "A"}], "rcode": "NXDOMAIN"})
    (tmp_path / "records.json").write_text(f"\ufeff{eight}\r\n\r\nhalf\r\n{seven}")
    ask = f"TZ=Europe/Paris vpnguard history fd00::1 --log-dir {tmp_path} --from"
    assert run("sh", "-c", f"{ask} 2020-01-02").splitlines() == [
        "2020-01-02 03:04:01  dns    UDP fd00::1 -> 10.0.0.53  A old\ufffd[2J?",
        "2020-01-02 03:04:05  dns    UDP fd00::1 -> 10.0.0.53  A new: NXDOMAIN",
    ]
    assert run("sh", "-c", f"{ask} '2020-01-02 03:04:02' --to 2020-01-02T02:05Z --json") == eight + "\n"
    assert len(run("sh", "-c", f"{ask} 2020-01-02 --to 2020-01-02").splitlines()) == 2
    assert "how long ago" in run("sh", "-c", f"! {ask} 10 2>&1")
    assert "give an earlier --from" in run("sh", "-c", f"! {ask} 1h --to 2h 2>&1")


@pytest.mark.parametrize(
    ("to", "feed"),
    [
        ({"interface": "mon0", "vlan": 9}, {"interface": "eth0", "vlan": 9}),
        ({"vxlan": {"remote": "172.16.0.9", "vni": 7, "via": "mon0"}}, {"vni": 7}),
    ],
    ids=["cable", "vxlan"],
)
def test_the_gateways_findings_and_the_filters_bans_are_alerts_that_no_host_can_forge(sites, to, feed):
    parts = {
        "filter": {"enable": True, "interfaces": ["wan0"]},
        "tap": {"enable": True, "sessions": {"lan": {"sources": ["lan0"], "to": to, "truncate": "128B"}}},
        "monitor": {"enable": True, "feeds": {"lan": feed}},
    }
    net = sites(1, False, parts)
    gateway, monitor = net.gateway["a"], net.monitor["a"]
    gateway.succeed("ip address add 172.16.0.1/24 dev mon0")
    monitor.succeed("ip address add 172.16.0.9/24 dev eth0")
    lab.start(list(net.sites.values()))
    lie = json.dumps({"kind": "forged", "address": "10.1.0.66", "text": "", "machine": "", "time": 1}).encode()
    macs, tag = bytes.fromhex("037667000001027667000001"), bytes.fromhex("81000009")
    net.inject(net.lan["a"], "eth0", [macs + tag * count + b"\x88\xb5" + lie for count in range(3)], 100)
    with net.tcpdump(monitor, "vgsensor0", "arp and ether src 02:76:67:00:00:01") as file:
        net.inject(net.lan["a"], "eth0", [macs + b"\x08\x06" + bytes(46)], 100)
        monitor.succeed("sleep 0.5")
    assert len(frames.read_pcap(file)) == 1, "that sender's other frames are copied"
    net.lan["a"].succeed("ping -c1 10.1.0.1; ! ping -c1 -w1 192.0.2.1")
    net.wan.succeed("nmap -n -Pn -sS -p 1-200 --max-retries 0 --min-rate 500 192.0.2.1")

    monitor.wait_until_succeeds("vpnguard alerts | grep 'banned 192.0.2.254 for .*SYN scan'")
    found = monitor.wait_until_succeeds("vpnguard alerts --severity 1 | grep 'aims at the WAN address'")
    assert "1 packets for the WAN address" in found and found.split()[-1] == HOST
    assert "aims at the WAN" in monitor.succeed(f"vpnguard history {HOST}")

    # One that comes while the monitor's daemon is down is sent again, and none is written twice.
    monitor.stop("monitor")
    gateway.succeed(f"vpnguard gateway cut {HOST}; sleep 3")
    # As a full disk leaves it.
    monitor.succeed(f"printf '{{half' >>{monitor.home}/logs/findings.json")
    monitor.start("monitor")
    monitor.wait_until_succeeds("vpnguard alerts | grep 'cut off'")
    ids = [json.loads(line)["alert"]["signature_id"] for line in monitor.succeed("vpnguard alerts --json").splitlines()]
    assert sorted(ids) == [9347102, 9347105, 9347111]
