"""Our rules find scans, a set of rules is installed and taken back, and no rule goes missing in silence."""

import json
import re
import tarfile

import pytest

from harness import suricata
from harness.frames import udp
from harness.mirror import frame
from harness.network import status_of
from harness.shell import eventually, run

pytestmark = pytest.mark.patient

CABLE = {"feeds": {"lan": {"interface": "eth0"}}}
NMAP = "nmap -n -Pn --max-retries 0 --min-rate 400"


def rule(sid, more=""):
    return f'alert udp any any -> any 9 (msg:"rule {sid}"; content:"data"; {more}sid:{sid};)\n'


def raised(monitor):
    records = map(json.loads, monitor.succeed("vpnguard alerts --json -n 9999").splitlines())
    return sorted((one["alert"]["signature_id"], one["src_ip"], one["dest_ip"]) for one in records)


def test_scans_and_sweeps_are_found_and_a_busy_client_is_not_taken_for_one(mirror):
    tap = mirror(CABLE)
    tap.machine.succeed("ip route add local 10.7.0.0/24 dev lo; ip route add blackhole 10.8.0.0/24")
    tap.machine.succeed("busybox httpd -p 10.7.0.1:80 -h /nonexistent -h /tmp")
    tap.lan.succeed(
        "for _ in {1..200}; do exec 3<>/dev/tcp/10.7.0.1/80; echo -e 'GET /x HTTP/1.0\\r\\n\\r' >&3; cat <&3; done"
    )
    tap.inject([frame(udp(514), to="10.8.0.9")] * 300, rate=1000)
    tap.lan.succeed("sleep 1")
    assert raised(tap.monitor) == []
    scans = "-sS -p 1-200 10.7.0.2", "-sS -p 1-200 10.8.0.1", "-sU -p 100-300 10.8.0.2", "-sX -p 1-10 10.7.0.3"
    tap.lan.succeed(*(f"{NMAP} {scan}" for scan in (*scans, "-sN -p 1-10 10.7.0.4", "-sS -p 81-280 10.7.0.1")))
    tap.lan.succeed(f"{NMAP} -sS -p 22 10.8.0.100-199")
    assert eventually(lambda: len(raised(tap.monitor)) >= 7, 10), raised(tap.monitor)
    *others, sweep = raised(tap.monitor)
    assert sweep[:2] == (9347015, "10.1.0.10") and others == [
        (9347011, "10.1.0.10", "10.7.0.2"),
        (9347011, "10.1.0.10", "10.8.0.1"),
        (9347012, "10.7.0.1", "10.1.0.10"),
        (9347013, "10.1.0.10", "10.8.0.2"),
        (9347014, "10.1.0.10", "10.7.0.3"),
        (9347014, "10.1.0.10", "10.7.0.4"),
    ]


def test_a_set_is_checked_installed_and_rolled_back(mirror, tmp_path):
    tap, ports = mirror(CABLE), iter(range(1, 99))
    monitor = tap.monitor

    def in_force():
        tap.inject([frame(udp(9, source_port=(port := next(ports))))])
        lines = monitor.wait_until_succeeds(f"sleep 0.5; vpnguard alerts | grep ':{port} '")
        return sorted(map(int, re.findall(r"rule (\d+)", lines)))

    (first := tmp_path / "first.rules").write_text(f"\ufeff{rule(1)}\n  {rule(2, 'priority:300; ')}", newline="\r\n")
    assert monitor.succeed(f"vpnguard monitor rules install {first}").startswith("installed  2 rules")
    assert in_force() == [1, 2] and "[300] rule 2" in monitor.succeed("vpnguard alerts")

    (folder := tmp_path / "rules").mkdir()
    (folder / "a.rules").write_text(rule(3, "\\\n").strip())
    (folder / "b.rules").write_text(rule(4, "requires: version >= 99; ") + "alert dnp3 any any -> any any (sid:5;)\n")
    (folder / "c.rules").write_text('alert tcp $SQL_SERVERS any -> any $SIP_PORTS (content:"x"; sid:6;)\n')
    (folder / "emerging-deleted.rules").write_text(rule(7))
    with tarfile.open(archive := tmp_path / "set.tar.gz", "w:gz") as packed:
        packed.add(folder, "rules")
    said = monitor.succeed(f"vpnguard monitor rules install {archive} 2>&1")
    assert "rules/b.rules line 1" in said and "protocol switched off" in said and in_force() == [3]

    (bad := tmp_path / "bad.rules").write_text("# mine\n" + rule(8) + rule(9, "no_such_word; "))
    (twin := tmp_path / "twin.rules").write_text(rule(9347001))
    (cut := tmp_path / "cut.tar.gz").write_bytes(archive.read_bytes()[:-9])
    (empty := tmp_path / "empty.rules").touch()
    for file, why in (
        (bad, "bad.rules line 3"),
        (twin, "twin.rules line 1"),
        (cut, "download it again"),
        (empty, "no rule"),
    ):
        assert why in monitor.fail(f"vpnguard monitor rules install {file} 2>&1")
    assert in_force() == [3] and status_of(monitor, "monitor")["healthy"]

    assert "previous   2 rules" in monitor.succeed("vpnguard monitor rules rollback") and in_force() == [1, 2]
    monitor.succeed("vpnguard monitor rules remove; vpnguard monitor rules rollback")
    assert in_force() == [1, 2]


def test_a_sensor_with_rules_missing_is_not_healthy_and_names_them(mirror, tmp_path):
    monitor = mirror(CABLE | {"ruleFiles": [str(file := tmp_path / "local.rules")]}).monitor

    def problems():
        status = status_of(monitor, "monitor")
        assert status["healthy"] == (not status["problems"])
        return "\n".join(status["problems"])

    assert f"{file} cannot be read" in problems()
    file.write_text(rule(1))
    assert f"{file} changed last; reload" in problems()
    for text, why in [
        (rule(1, "no_such_word; "), f"did not load, such as {file} line 1"),
        (rule(1) + rule(2, "requires: version >= 99; "), f"look at {file} line 2"),
        (rule(1) + "\n " + rule(2), f"remove that at {file} line 3"),
        (rule(1) + rule(2), ""),
        (rule(1, "no_such_word; "), "did not load"),
    ]:
        file.write_text(text)
        monitor.succeed("pkill -USR2 --ns $$ --nslist net -x Suricata-Main")
        assert eventually(
            lambda why=why: why in problems() and problems().count("\n") == 0 and bool(why) == bool(problems()), 20
        ), problems()
    (other := tmp_path / "other.rules").write_text(rule(5))
    assert monitor.succeed(f"vpnguard monitor rules install {other}").startswith("installed  1 rules")


def test_an_urgent_byte_hides_nothing(mirror):
    tap = mirror(CABLE)
    tap.machine.succeed("sleep 9 | busybox nc -l -p 99 &>/dev/null &")
    tap.machine.wait_until_succeeds("ss -Hltn sport 99 | grep .")
    parts = "(b'PRIVATE K', 0), (b'x', socket.MSG_OOB), (b'EY-----', 0), *[(bytes(4000), 0)] * 3"
    sending = (
        f"link = socket.create_connection(('10.1.0.1', 99)); [(link.send(*one), time.sleep(0.1)) for one in ({parts})]"
    )
    tap.lan.succeed(f'python3 -c "import socket, time; {sending}"')
    tap.monitor.wait_until_succeeds("vpnguard alerts | grep 'private key'", timeout=20)


def test_the_end_of_a_long_body_is_inspected_and_the_limits_grow_with_the_machine(mirror, tmp_path):
    (rules := tmp_path / "body.rules").write_text(
        'alert http any any -> any any (msg:"deep"; file.data; content:"PRIVATE KEY"; sid:1;)\n'
    )
    tap, key = mirror(CABLE | {"ruleFiles": [str(rules)]}), tmp_path / "key"
    tap.net.wan.succeed(
        "sysctl -qw net.ipv6.conf.lo.disable_ipv6=0; tc qdisc add dev to-a root tbf rate 40Mbit burst 100k latency 1s",
        f"openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout - -out - >{key}",
        f"vg-suspect serve {key} &>/dev/null &",
    )
    tap.lan.wait_until_succeeds("vg-suspect visit 192.0.2.254")
    tap.monitor.wait_until_succeeds("vpnguard alerts | grep deep")
    gibibytes = max(2, int(tap.monitor.succeed("free -m | awk '/Mem/ { print $2 }'")) / 1024)
    expected = f"{int(gibibytes / 16)}gb" if gibibytes >= 16 else f"{int(64 * gibibytes)}mb"
    assert eventually(lambda: suricata.ask(tap.monitor.home, "memcap-show", config="flow")["value"] == expected, 15)


# What stock Suricata sets and we leave out, since Suricata has the same value built in or the setting is off.
BUILT_IN = re.compile(
    r"flow-timeouts\.(?!tcp\.(new|established|closed|emergency-closed)$)|flow\.(prealloc|emergency)|host\.(hash|prealloc)"
    r"|defrag\.prealloc|stream\.(inline|reassembly\.\w+-chunk)|.*\.(dns|tls|modbus|dnp3|enip|pgsql)\..*(dp|sp|enabled|depth)$"
    r"|.*(swf-|double-decode|body-inline|layer-limit|raw-extraction|body-md5)"
)
# Each of these makes Suricata look at more, or is the operator's to say.
WIDER = {"stream.checksum-validation", "stream.reassembly.depth", "flow.hash-size", "vars.address-groups.HOME_NET"}


def test_no_setting_that_bears_on_detection_is_below_stock_suricatas(tmp_path):
    def settings(file):
        lines = (
            line.split(" = ", 1)
            for line in run(suricata.PROGRAM, "-c", file, "--dump-config").splitlines()
            if " = " in line
        )
        parts = "vars.", "app-layer.", "flow", "stream.", "defrag.", "host.", "host-os-policy."
        plain = {"true": "yes", "false": "no", ",".join(map(str, range(5900, 5910))): "5900:5909"}
        values = {name: value.replace(" ", "") for name, value in lines if name.startswith(parts) and value != "(null)"}
        return {name: plain.get(value, value) for name, value in values.items()}

    (own := tmp_path / "own.yaml").write_text(suricata.yaml(json.loads(suricata.SETTINGS.read_text())))
    classes = run("sh", "-c", f"{suricata.PROGRAM} -c {own} --dump-config | sed -n 's/^classification-file = //p'")
    ours, stock = settings(own), settings(classes.strip().replace("classification.config", "suricata.yaml"))
    different = {
        name for name, value in stock.items() if ours.get(name) != value and (name in ours or not BUILT_IN.match(name))
    }
    limits = {f"app-layer.protocols.http.libhtp.default-config.{side}-body-limit" for side in ("request", "response")}
    assert len(stock) > 100 and different == WIDER | limits
    assert {ours[name] for name in (*limits, "stream.reassembly.depth")} == {"0"}
