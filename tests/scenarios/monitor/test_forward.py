"""Alerts and records reach a real rsyslog, through its outages."""

import json

import pytest

from harness.frames import udp
from harness.mirror import frame
from harness.network import status_of
from harness.shell import eventually, run

pytestmark = pytest.mark.patient

RSYSLOG = """
global(workDirectory="{0}" DefaultNetstreamDriverCAFile="{0}/client.pem"
  DefaultNetstreamDriverCertFile="{0}/siem.pem" DefaultNetstreamDriverKeyFile="{0}/siem.key")
module(load="imtcp" {1})
input(type="imtcp" port="6514" address="127.0.0.1")
template(name="fields" type="string" string="{2}\\n")
*.* action(type="omfile" file="{0}/received" template="fields")
"""
TLS = 'StreamDriver.Name="ossl" StreamDriver.Mode="1" StreamDriver.AuthMode="x509/certvalid"'


class Siem:
    def __init__(self, mirror, folder, forward, **options):
        (rules := folder / "noisy.rules").write_text(
            'alert udp any any -> any 9 (msg:"noise"; content:"data"; priority:1; sid:1;)\n'
        )
        for name in "siem", "client":
            names = f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
            run(
                "sh",
                "-c",
                f"cd {folder}; openssl req -x509 -newkey rsa:2048 -nodes {names} -keyout {name}.key -out {name}.pem",
            )
        is_tls = forward.get("tls", True)
        template = "%syslogseverity-text% %msgid% %msg%" if is_tls else "- - %rawmsg%"
        (folder / "rsyslog.conf").write_text(RSYSLOG.format(folder, TLS if is_tls else "", template))
        feeds = {"lan": {"interface": "eth0"}}
        self.tap = mirror(
            {"feeds": feeds, "ruleFiles": [str(rules)], "forward": {"to": "127.0.0.1"} | forward, **options}
        )
        self.folder, self.monitor = folder, self.tap.monitor

    def start(self):
        self.monitor.succeed(f"rsyslogd -f {self.folder}/rsyslog.conf -i {self.folder}/pid &>/dev/null")

    def kill(self):
        self.monitor.succeed(f"kill -KILL $(cat {self.folder}/pid); rm {self.folder}/pid")

    def alert(self, ports):
        self.tap.inject([frame(udp(9, source_port=port), to="203.0.113.1") for port in ports], rate=600)

    def received(self):
        file = self.folder / "received"
        lines = [line.split(" ", 2) for line in file.read_text().split("\n")[:-1]] if file.exists() else []
        return [(level, kind, json.loads(text)) for level, kind, text in lines if text.startswith("{")]

    def ports(self):
        return [record["src_port"] for *_, record in self.received() if record["event_type"] == "alert"]

    def status(self):
        return status_of(self.monitor, "monitor")["forward"]


def test_syslog_over_tls_loses_nothing_to_an_outage_a_rotation_or_a_restart(mirror, tmp_path):
    files = {
        "caFile": f"{tmp_path}/siem.pem",
        "certFile": f"{tmp_path}/client.pem",
        "keyFile": f"{tmp_path}/client.key",
    }
    siem = Siem(mirror, tmp_path, files, logs={"maxSize": "2MiB", "files": 16})
    siem.start()
    siem.alert(range(1, 101))
    siem.tap.inject([frame(udp(53, bytes.fromhex("00010100000100000000000001610000010001")), to="203.0.113.1")])
    assert eventually(lambda: siem.status()["sent"] >= 101 and not siem.status()["waitingBytes"], 40), siem.status()
    assert sorted(siem.ports()) == list(range(1, 101))
    assert {("crit", "alert"), ("info", "dns")} <= {(level, kind) for level, kind, _ in siem.received()}

    siem.kill()
    siem.alert(range(101, 1001))
    assert "records wait for the SIEM" in siem.monitor.succeed("vpnguard status") and siem.status()["waitingBytes"]
    siem.monitor.stop("monitor")
    siem.alert(range(1001, 1101))
    siem.monitor.start("monitor")
    siem.start()
    assert eventually(lambda: siem.status()["connected"] and not siem.status()["waitingBytes"], 40), siem.status()
    assert sorted(siem.ports()) == list(range(1, 1101)) and siem.status()["gaps"] == 0
    assert (siem.monitor.home / "logs/eve.json.2").exists()

    siem.monitor.configure({"monitor": {"forward": {"keyFile": f"{tmp_path}/siem.key"}}})
    assert "it is not the key of certFile" in siem.monitor.fail("vpnguard monitor reload 2>&1")
    siem.monitor.configure({"monitor": {"forward": files | {"caFile": f"{tmp_path}/client.pem"}}})
    siem.monitor.succeed("vpnguard monitor reload")
    siem.monitor.wait_until_succeeds("vpnguard status | grep 'TLS failed.*check forward.caFile'")


def test_an_outage_longer_than_the_logs_loses_the_oldest_and_says_so(mirror, tmp_path):
    siem = Siem(
        mirror, tmp_path, {"format": "eve", "tls": False, "records": False}, logs={"maxSize": "1MiB", "files": 4}
    )
    siem.start()
    siem.alert([1])
    assert eventually(lambda: siem.status()["sent"] == 1, 40)
    siem.kill()
    siem.alert(range(2, 4001))
    siem.start()
    assert eventually(lambda: siem.status()["gaps"] == 1 and not siem.status()["waitingBytes"], 40), siem.status()
    assert 4000 in siem.ports() and 2 not in siem.ports() and len(siem.ports()) == len(siem.received())

    # A power cut may take the end of a log, though it has been sent.
    siem.alert(range(5001, 5004))
    log = siem.monitor.home / "logs/eve.json"
    assert eventually(lambda: 5003 in siem.ports() and not siem.status()["waitingBytes"], 40)
    siem.monitor.stop("monitor")
    log.write_text(log.read_text().splitlines(keepends=True)[0])
    siem.monitor.start("monitor")
    siem.alert([6000])
    assert eventually(lambda: 6000 in siem.ports(), 40)
