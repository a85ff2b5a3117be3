"""Rate limits, bans, lists and full tables."""

import json
import time
from ipaddress import ip_address

import pytest

from harness.frames import ACK, frame, tcp, udp
from harness.shell import eventually

NO_BANS = {"floodAfter": "0s"}


def hosts(first, count, step=1):
    return [str(ip_address(first) + step * number) for number in range(count)]


def scan(source, source_port=40000):
    return [frame(source, tcp(port, source_port=source_port)) for port in range(1, 22)]


def top(filter):
    return {row["source"]: row for row in json.loads(filter.machine.succeed("vpnguard filter top --json"))["sources"]}


def test_of_three_senders_only_the_one_over_the_limit_is_cut(sieve):
    filter = sieve(limits={"source": {"packetsPerSecond": 500}}, bans=NO_BANS)
    # In each round of 12 packets, the third sender has ten.
    senders = [("198.18.0.2", 7001), ("198.18.0.3", 7002), *[("198.18.0.4", 7003)] * 10]
    start = time.time()
    with filter.net.tcpdump(filter.machine, "wan0", "-s 128 udp") as file:
        filter.inject([frame(source, udp(port)) for source, port in senders], rate=3000, seconds=2)
    most = 500 * (time.time() - start + 0.5)
    got = [packet["dport"] for packet in json.loads(filter.machine.succeed(f"vg-packets {file}"))]
    assert (got.count(7001), got.count(7002)) == (500, 500) and 1000 < got.count(7003) < most < 5000
    rows = top(filter)
    assert next(iter(rows)) == "198.18.0.4" and rows["198.18.0.4"]["dropped"] == 5000 - got.count(7003)
    assert "198.18.0.4" in filter.machine.succeed("vpnguard filter")


def test_bytes_a_64_and_a_prefix_each_have_a_limit(sieve):
    # So slow that only the burst passes.
    limits = {
        "source": {"packetsPerSecond": 1, "rate": "1kbit", "burst": "100s"},
        "prefix": {"packetsPerSecond": 1, "burst": "150s"},
    }
    filter = sieve(limits=limits, bans=NO_BANS)
    assert filter.judge(*[frame("198.18.0.2", udp(9, bytes(1208)))] * 50) == {"unknown": 11, "sourceLimit": 39}
    assert filter.judge(*(frame(host, udp(9)) for host in hosts("2001:db8:1::1", 200))) == {
        "unknown": 101,
        "sourceLimit": 99,
    }
    for first, step in ("198.18.1.1", 1), ("2001:db8:2::1", 1 << 64):
        assert filter.judge(*(frame(host, udp(9)) for host in hosts(first, 200, step))) == {
            "unknown": 151,
            "prefixLimit": 49,
        }
    assert filter.judge(frame("198.18.2.1", udp(9)), frame("2001:db8:3::1", udp(9))) == {"unknown": 2}


def test_a_connection_has_a_limit_of_its_own(sieve):
    filter = sieve(limits={"connections": {"rate": "8Mbit"}})
    filter.machine.succeed("iperf3 --server --daemon")
    filter.machine.wait_until_succeeds("ss -Htln sport 5201 | grep .")
    start = time.time()
    filter.wan.succeed("iperf3 -c 192.0.2.1 -t 1")
    assert 500_000 < filter.status()["passed"]["connection"]["bytes"] < 1e6 * (time.time() - start + 0.6)
    assert filter.counts()["connectionLimit"] > 0 and filter.bans() == {}


@pytest.mark.parametrize("streams", ["", "-P 8 -l 2000 -N"], ids=["alone", "by turns, in packets of two sizes"])
def test_a_busy_connection_pays_for_every_packet_and_meets_a_ban(sieve, streams):
    filter = sieve()
    filter.machine.succeed("iperf3 --server --daemon --one-off")
    filter.machine.wait_until_succeeds("ss -Htln sport 5201 | grep .")
    filter.wan.succeed(f"timeout 20 iperf3 -c 192.0.2.1 -B {filter.source('198.18.0.2')} -t 20 {streams} &>/dev/null &")
    assert eventually(lambda: filter.counts()["connection"] > 50_000, 15)
    filter.machine.succeed("vpnguard filter ban 198.18.0.0/24; sleep 0.1")
    (source,) = (
        one
        for one in json.loads(filter.machine.succeed("vpnguard filter top --json"))["sources"]
        if one["source"] == "198.18.0.2"
    )
    counts = filter.counts()
    assert counts["banned"] > 0 and source["packets"] == pytest.approx(counts["connection"], rel=0.02)


def test_a_limit_holds_when_one_source_arrives_on_two_cpus(sieve):
    # A second's refill is 100 packets, so nearly all that passes is the burst, for which both CPUs race.
    wide = {"packetsPerSecond": 50_000_000, "rate": "400Gbit"}
    limits = {"source": wide | {"packetsPerSecond": 100, "burst": "1h"}, "prefix": wide, "unknown": wide}
    filter = sieve(limits=limits, bans=NO_BANS)
    (file := filter.net.scratch / "frame").write_bytes(frame("198.18.0.2", udp(9)))
    program = json.loads(filter.machine.succeed("ip -json link show wan0"))[0]["xdp"]["prog"]["id"]
    run, start = f"bpftool prog run id {program} data_in {file} repeat 3000000", time.time()
    with filter.verdicts() as given:
        # Both wait for the lock, and so start together.
        both = f"for cpu in 0 1; do flock -s {file} taskset -c $cpu {run} & done"
        filter.machine.succeed(f"flock {file} sleep 0.2 & sleep 0.05; {both}; wait")
    assert given.total() == 6_000_000 and 360_000 <= given["unknown"] <= 360_010 + 100 * (time.time() - start)


def test_a_random_flood_is_held_and_evicts_no_ban_and_no_client(sieve):
    small = {"sources": 1024, "prefixes": 1024, "flows": 1024, "clients": 2, "bans": 2}
    filter = sieve(limits={"source": {"packetsPerSecond": 500}, "unknown": {"packetsPerSecond": 2000}}, tables=small)
    filter.serve(22)
    filter.wan.succeed(*(filter.talk(client, 22) for client in hosts("198.18.9.1", 3)))
    assert filter.judge(*(one for host in hosts("198.18.8.1", 3) for one in scan(host))) == {
        "unknown": 57,
        "banned": 4,
        "scan": 2,
    }
    flood, start = [frame(host, udp(9)) for host in hosts("100.64.0.1", 16000, 256)], time.time()
    with filter.verdicts() as given:
        filter.inject(flood, seconds=3, wait=False)
        filter.wan.succeed("sleep 1", *(filter.talk("198.18.9.1", *[22] * 20, seconds=0.2) for _ in range(3)))
        filter.wan.wait_until_fails("pgrep -f '[v]g-inject to-a'")
    assert 1024 * 4 < given["unknown"] < 2000 * (time.time() - start + 0.6) and given["unknownLimit"] > 30_000
    status = filter.status()
    assert (
        set(filter.bans()) == set(hosts("198.18.8.1", 2)) and status["bans"]["refused"] and status["clients"]["refused"]
    )
    assert given["known"] == 60 and status["cookies"]["sent"] == 0
    # An operator's ban still finds room.
    filter.machine.succeed("vpnguard filter ban 198.18.8.3")
    assert filter.judge(frame("198.18.8.3", udp(9))) == {"banned": 1}


def test_fifty_thousand_bans_are_all_listed_and_survive_a_resize(sieve):
    wide = {"packetsPerSecond": 1_000_000}
    filter, sources = sieve(scan={"ports": 2}, limits={"prefix": wide, "unknown": wide}), hosts("100.64.0.0", 50_000)
    filter.inject((frame(source, tcp(port)) for source in sources for port in (1, 2)), rate=100_000)
    filter.reload(tables={"bans": 50_000})
    assert set(filter.bans()) == set(sources)


def test_forged_datagrams_that_we_answer_share_a_budget_too(sieve):
    filter = sieve(limits={"source": {"packetsPerSecond": 100}, "unknown": {"packetsPerSecond": 200}})
    filter.serve(53)
    mac = bytes.fromhex(filter.machine.succeed("cat /sys/class/net/wan0/address").replace(":", ""))
    queries = [mac + frame(source, udp(53))[6:] for source in hosts("198.18.0.1", 50, 256)]
    filter.inject(queries, rate=50, seconds=3)
    start = time.time()
    with filter.verdicts() as given:
        filter.inject(queries, rate=4000, seconds=1)
    assert 200 < given["unknown"] < 200 * (time.time() - start + 0.6) and given["known"] == 0


def test_a_connection_that_we_have_reset_is_open_no_more(sieve):
    filter = sieve()
    filter.serve(22)
    mac = bytes.fromhex(filter.machine.succeed("cat /sys/class/net/wan0/address").replace(":", ""))
    filter.scan("198.18.0.2", "-sS -p 22 --source-port 40000")
    ack = mac + frame("198.18.0.2", tcp(22, ACK))[6:]
    assert filter.judge(ack) == {"unknown": 1}, "a guessed acknowledgement opens nothing"
    # Our own call is open at once, until we reset it.
    call = "python3 -c \"import socket; s = socket.socket(); s.bind(('', 23)); s.connect_ex(('198.18.0.2', 40000))\""
    filter.machine.succeed(call)
    reply = frame("198.18.0.2", tcp(23, ACK))
    assert filter.judge(reply, frame("198.18.0.2", tcp(23))) == {"connection": 1, "unknown": 1}
    filter.scan("198.18.0.2", "-sA -p 23 --source-port 40000")
    assert "connection" not in filter.judge(reply)


def test_bans_end_grow_and_are_forgotten(sieve):
    filter = sieve(bans={"time": "1s", "growth": 2, "maxTime": "3s", "forget": "2s"})
    for port, (offence, seconds, rest) in enumerate([(1, 1, 0), (2, 2, 0), (3, 3, 2), (1, 1, 0)], 40000):
        assert filter.judge(*scan("198.18.0.2", port)) == {"unknown": 19, "banned": 2}
        ban = filter.bans()["198.18.0.2"]
        assert (ban["offences"], ban["seconds"]) == (offence, seconds)
        time.sleep(seconds + rest + 0.05)
        assert filter.bans() == {}


def test_an_operator_bans_and_unbans_addresses_and_prefixes(sieve):
    filter = sieve(protect=["198.18.1.7", "2001:db8:1::7"], deny=["198.18.5.0/24"])
    filter.serve(22)
    with pytest.raises(AssertionError, match="timed out"), filter.undisturbed(filter.talk("198.18.0.2", 22, seconds=3)):
        for source in "198.18.0.2", "198.18.1.0/24 --for 90s", "2001:db8:1::5":
            filter.machine.succeed(f"vpnguard filter ban {source}")
    bans = {source: (ban["reason"], ban["seconds"]) for source, ban in filter.bans().items()}
    assert bans == {"198.18.0.2": ("manual", 300), "198.18.1.0/24": ("manual", 90), "2001:db8:1::/64": ("manual", 300)}
    probes = [frame(source, udp(9)) for source in ("198.18.1.6", "2001:db8:1::6", "198.18.1.7", "2001:db8:1::7")]
    filter.wan.succeed("ss -K src 198.18.0.2 &>/dev/null; ip route add blackhole 192.0.2.1; sleep 0.1")
    assert filter.judge(*probes) == {"banned": 2, "known": 2}
    for command, error in [
        ("ban 198.18.1.7", "filter.protect"),
        ("ban 198.18.0.2 --for 0s", "choose from 1s"),
        ("ban example.org", "write an address"),
        ("unban 198.18.1.6", "in the banned prefix 198.18.1.0/24"),
        ("unban 198.18.5.1", "deny list"),
    ]:
        assert error in filter.machine.fail(f"vpnguard filter {command} 2>&1")
    assert "lifted 2" in filter.machine.succeed("vpnguard filter unban 198.18.0.0/16")
    filter.machine.succeed("vpnguard filter unban 2001:db8:1::9")
    assert filter.judge(*probes) == {"unknown": 2, "known": 2} and filter.bans() == {}


def test_lists_of_a_hundred_thousand_are_enforced_and_a_bad_one_is_refused(sieve):
    filter, listed = sieve(bans={"time": "1h"}), hosts("100.64.0.1", 100_000, 2)
    file = filter.net.scratch / "blocklist"
    file.write_bytes(
        (
            "\ufeff; from a publisher\r\n::/8\r\n198.18.9.0/24\r\n" + "".join(f"{host} # seen\r\n" for host in listed)
        ).encode()
    )
    filter.serve(22)
    filter.inject(scan("198.18.0.2"))
    with (
        pytest.raises(AssertionError, match="timed out"),
        filter.undisturbed(filter.talk("198.18.9.9", 22, seconds=20)),
    ):
        filter.reload(denyFiles=[str(file)], allow=[listed[5], "198.18.0.0/24"])
    assert filter.status()["lists"]["deny"] == 100_002 and filter.bans() == {}
    filter.wan.succeed("ip route add blackhole 192.0.2.1; sleep 0.1")
    probes = [*scan(listed[5]), *(frame(host, udp(9)) for host in (listed[0], listed[-1], "100.64.0.2", "198.18.0.2"))]
    assert filter.judge(*probes) == {"allowed": 22, "denied": 2, "unknown": 1}

    file.write_text("10.0.0.1\n<html>\n")
    assert 'denyFiles[0] = "' in (refusal := filter.machine.fail("vpnguard filter reload 2>&1")) and "line 2" in refusal
    filter.machine.stop("filter")
    filter.machine.start("filter")
    assert not filter.status()["healthy"] and "line 2" in filter.status()["warnings"][0]
    assert filter.judge(*probes) == {"allowed": 22, "denied": 2, "unknown": 1}, "the old list must still hold"
    file.write_text("100.64.0.2\n")
    assert eventually(lambda: filter.status()["healthy"], 15)
    assert filter.judge(*probes) == {"allowed": 22, "denied": 1, "unknown": 2}


def test_monitor_only_counts_and_drops_nothing(sieve):
    filter = sieve(monitorOnly=True)
    filter.serve(22)
    filter.scan("198.18.0.2", "-sS -p 1-60")
    assert not filter.bans()["198.18.0.2"]["enforced"] and "would drop" in filter.machine.succeed("vpnguard status")
    assert "closed" in filter.scan("198.18.0.2", "-sS -p 61")
    filter.reload(monitorOnly=False)
    assert "filtered" in filter.scan("198.18.0.2", "-sS -p 62")


def test_events_are_limited_and_metrics_count_by_verdict(sieve):
    filter = sieve(eventsPerMinute=5)
    filter.inject(one for host in hosts("198.18.0.1", 50) for one in scan(host))
    time.sleep(2.2)
    assert filter.machine.log.read_text().count("banned 198.18.") == 5
    metrics = filter.machine.succeed("vpnguard metrics")
    for line in 'packets_total{verdict="drop",reason="banned"} 100', "bans_total 50", 'attached{interface="wan0"} 1':
        assert f"vpnguard_filter_{line}\n" in metrics
    assert "gateway" not in metrics
