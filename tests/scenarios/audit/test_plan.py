"""`vpnguard plan`, on captures that are made up and on a real one."""

import json
import socket
import struct
import subprocess
from xml.etree import ElementTree

import pytest

from harness import lab
from harness.shell import BUILD
from harness.topology import Site

pytestmark = pytest.mark.patient
MIDNIGHT = 1_800_057_600
LAN = ["--lan", "10.1.0.0/24"]


def save(file, packets):
    """Each is a time, a size, a source and a destination. Only headers are captured."""
    records = [struct.pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 28, 101)]
    for time, size, *ends in packets:
        header = struct.pack(">BBHIBBH", 0x45, 0, size, 0, 64, 6, 0) + b"".join(map(socket.inet_aton, ends)) + bytes(8)
        records.append(struct.pack("<IIII", *divmod(MIDNIGHT * 10**6 + round(time * 1e6), 10**6), 28, size) + header)
    file.write_bytes(b"".join(records))
    return file


def steady(start, seconds, rate, to="10.2.0.10", size=1500):
    gap = 8 * size / rate
    return [(start + count * gap, size, "10.1.0.10", to) for count in range(int(seconds / gap))]


def attempt(*arguments):
    argv = [BUILD / "bin/vpnguard", "plan", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, env={}, check=False)


def plan(*arguments):
    done = attempt(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    by_name = {
        one["leakage"]["budget"] if one["leakage"]["policy"] == "adaptive" else one["leakage"]["policy"]: one
        for one in report["settings"]
    }
    return report, by_name, report["settings"][report["recommended"]]


def test_bursts_get_adaptive_and_steady_traffic_gets_constant(tmp_path):
    bursts = [packet for start in range(0, 1200, 120) for packet in steady(start, 10, 8e6)]
    report, found, best = plan(
        save(tmp_path / "bursts", bursts), *LAN, "--delay", "1s", "--loss", "5", "--plot", tmp_path / "plot"
    )
    assert (report["packets"], best["leakage"]["policy"], best["leakage"]["maxRate"]) == (
        len(bursts),
        "adaptive",
        "9.7Mbit",
    )
    assert found["constant"]["bytesPerMonth"] == pytest.approx(9.7e6 / 8 * 30 * 86400, 1e-3)
    assert found["unshaped"]["bytesPerMonth"] < best["bytesPerMonth"] < found[0.05]["bytesPerMonth"]
    assert best["bound"]["bitsPerSecond"] <= 1 and found["unshaped"]["bound"] is None
    assert found["constant"]["p99DelaySeconds"] < 0.003 < best["p99DelaySeconds"]
    titles = [text.text for text in ElementTree.parse(tmp_path / "plot").iter() if "a month" in (text.text or "")]
    assert len(titles) == len(found) and sum("recommended" in title for title in titles) == 1
    assert plan(tmp_path / "bursts", *LAN, "--budget", "0")[2]["leakage"]["policy"] == "constant"

    printed = attempt(save(tmp_path / "steady", steady(0, 60, 8e6)), *LAN).stdout
    assert 'gateway.leakage = {\n  policy = "constant";\n  maxRate = "9.7Mbit";\n};' in printed


def test_a_day_gets_a_schedule_that_the_gateway_takes(tmp_path):
    day = [(0, 99, "10.1.0.10", "10.2.0.10"), (86_400, 99, "10.1.0.10", "10.2.0.10")]
    day += [packet for minute in range(8 * 60, 17 * 60, 10) for packet in steady(60 * minute, 1, 4e6)]
    report, _, best = plan(save(tmp_path / "day", day), *LAN, "--budget", "0")
    assert [period["from"] for period in best["leakage"]["schedule"]] == ["00:00", "08:00", "17:00"]
    assert '{ from = "08:00"; rate = "4.9Mbit"; }' in report["nix"] and best["loss"] == 0
    config = lab.merge(lab.base_config(Site(1), [Site(1), Site(2)]), {"gateway": {"leakage": best["leakage"]}})
    (tmp_path / "config").write_text(json.dumps(config))
    assert plan(tmp_path / "day", "--config", tmp_path / "config")[1]["schedule"] == best


def test_only_packets_for_peers_count_whatever_their_order_and_size(tmp_path):
    wanted = steady(0, 5, 1e6) + steady(0, 5, 1e6, "10.3.0.10")
    others = [(1, 99, "10.2.0.10", "10.1.0.10"), *((1, 99, "10.1.0.10", to) for to in ("10.1.0.9", "224.0.0.1"))]
    file = save(tmp_path / "mixed", [(2, 52 + 10 * 1448, "10.1.0.10", "10.3.0.10"), *others, *reversed(wanted)])
    report, found, _ = plan(
        file, *LAN, "--peer", "10.2.0.0/24,fd00:2::/64", "--peer", "10.3.0.0/24", "--max-rate", "8Mbit"
    )
    assert (report["packets"], report["peers"]) == (len(wanted) + 10, 2)
    assert found["constant"]["bytesPerMonth"] == pytest.approx(2e6 * 30 * 86400, 1e-2)
    assert 0.99 < found[1.0]["bound"]["bitsPerSecond"] <= 1


def test_a_rate_that_is_too_low_is_named(tmp_path):
    report, found, _ = plan(save(tmp_path / "fast", steady(0, 10, 8e6)), *LAN, "--max-rate", "4Mbit")
    assert not report["withinLimits"] and "needs --max-rate 9.7Mbit" in report["notes"][0]
    assert found["constant"]["loss"] == pytest.approx(1 - 0.5 * 1314 / 1400, abs=0.01)


def test_a_rate_that_no_pacer_sends_is_named(tmp_path):
    capture = save(tmp_path / "steady", steady(0, 2, 8e6))
    told = [attempt(capture, *LAN, "--max-rate", rate).stderr for rate in ("2Gbit", "3Gbit")]
    assert ["one pacer sends at most" in text for text in told] == [False, True]


def test_a_short_burst_gets_a_rate_that_keeps_the_limits(tmp_path):
    file = save(tmp_path / "burst", steady(0, 0.008, 1e9) + steady(1, 5, 1e5))
    report, _, best = plan(file, *LAN)
    assert report["withinLimits"]
    lower = plan(file, *LAN, "--max-rate", f"{0.75 * float(best['leakage']['maxRate'][:-4]):.0f}Mbit")[0]
    assert f"needs --max-rate {best['leakage']['maxRate']}" in lower["notes"][0]
    assert "no rate would" in plan(file, *LAN, "--delay", "1us")[0]["notes"][0]


def configured(file, sites, leakage):
    everyone = [Site(number) for number in range(1, sites + 1)]
    file.write_text(json.dumps(lab.merge(lab.base_config(everyone[0], everyone), {"gateway": {"leakage": leakage}})))
    return "--config", file


def test_a_configuration_keeps_its_peers_and_is_told_to_drop_its_interval(tmp_path):
    file = save(tmp_path / "bursts", [packet for start in (0, 300) for packet in steady(start, 2, 4e6)])
    config = configured(tmp_path / "config", 3, {"maxRate": "20Mbit", "tokens": {"interval": "1min"}})
    report, _, best = plan(file, *config, *LAN, "--delay", "2s", "--loss", "50")
    assert (report["peers"], best["leakage"]["policy"]) == (2, "adaptive")
    assert "tokens.interval = null;" in report["nix"]


def test_the_queue_waits_for_no_rise_that_has_no_token(tmp_path):
    file = save(tmp_path / "capture", steady(0, 20, 4e6))
    config = configured(tmp_path / "config", 2, {"maxRate": "200Mbit", "tokens": {"burst": 1}})
    starved = plan(file, *config)[1][0.05]
    assert starved["modeChanges"] == 0 and starved["loss"] > 0.5 and starved["p99DelaySeconds"] < 0.5


@pytest.mark.parametrize(
    ("seconds", "arguments", "reason"),
    [
        (2, [], "give --lan SUBNET"),
        (2, ["--lan", "10.9.0.0/24"], "most are from 10.1.0.10"),
        (2, [*LAN, "--peer", "10.0.0.0/8"], "overlap"),
        (2, [*LAN, "--max-rate", "1kbit"], "under ten cells a second"),
        (2, [*LAN, "--budget", "nan"], "--budget NaN"),
        (0.1, LAN, "capture for 1s at least"),
        (10**7, LAN, "cut it to 192h"),
    ],
)
def test_bad_input_is_refused_with_a_remedy(tmp_path, seconds, arguments, reason):
    file = save(tmp_path / "capture", [(time, 99, "10.1.0.10", "10.2.0.10") for time in (0, seconds)])
    done = attempt(file, *arguments)
    assert done.returncode == 1 and reason in done.stderr, done.stderr


def test_it_reads_a_lans_own_capture_with_the_gateways_options(sites):
    net = sites(leakage={"maxRate": "5Mbit"})
    with net.tcpdump(net.lan["a"], "eth0") as file:
        net.copy_file("a", "b", 1_000_000)
    report = json.loads(net.gateway["a"].succeed(f"vpnguard plan - --json <{file}"))
    assert report["packets"] >= 1_000_000 // 1448 and 'maxRate = "5Mbit"' in report["nix"]
