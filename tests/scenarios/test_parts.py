"""Parts on one machine keep out of each other's way."""

import json
import re
import stat

import pytest

from harness import lab
from harness.network import status_of

PARTS = {
    "filter": {"enable": True},
    "tap": {"enable": True, "sessions": {"lan": {"sources": ["lan0"], "to": {"interface": "mon0"}}}},
}
MONITOR = {"monitor": {"enable": True, "feeds": {"vxlan": {"vni": 7, "from": ["10.1.0.9"]}}}}
DAEMONS = ("gateway", "filter", "tap", "monitor")
FAULTS = ['{"enable": true, "nonsense": 1}', '"text"', '{"enable": true, "enable": true}', '{"enable": "yes"}']


def with_section(config, name, text):
    return json.dumps(config | {name: "@"}).replace('"@"', text)


@pytest.fixture
def site(sites):
    net = sites(1, False, PARTS)
    machine = net.gateway["a"]
    machine.configure(MONITOR)
    (machine.home / "logs").mkdir()
    return machine


@pytest.mark.patient
def test_a_fault_in_one_section_stops_no_other_part(site):
    good = json.loads(site.config.read_text())
    site.config.write_text(with_section(good, "containers", FAULTS[0]))
    site.succeed("vpnguard gateway confine", "nft list table inet vpnguard")
    for part in DAEMONS:
        site.start(part)
        status_of(site, part)

    for name in "containers", "filter", "tap", "monitor", "metrics", "management", "misspelt":
        for fault in FAULTS:
            site.config.write_text(with_section(good, name, fault))
            assert f"services.vpnguard.{name}" in site.fail("vpnguard check 2>&1")
            site.succeed(*(f"vpnguard {part} reload" for part in DAEMONS if part != name))
            if name in DAEMONS:
                assert "the old configuration keeps running" in site.fail(f"vpnguard {name} reload 2>&1")
    assert "services.vpnguard.misspelt: there is no such option" in site.succeed("vpnguard status")
    assert len(re.findall(r"^vpnguard_[a-z]+_running 1", site.succeed("vpnguard metrics"), re.M)) == len(DAEMONS)

    for change in {"leakage": 5}, {"lan": None}, {"peers": {"b": {"subnets": "x"}}}:
        site.config.write_text(json.dumps(lab.merge(good, {"gateway": change})))
        site.fail("vpnguard gateway reload")
        site.succeed(*(f"vpnguard {part} reload" for part in DAEMONS[1:]))


@pytest.mark.patient
def test_what_a_broken_section_would_have_guarded_stays_closed(site):
    good = json.loads(site.config.read_text())
    site.config.write_text(with_section(good, "metrics", '{"enable": "yes", "port": 9101}'))
    guard = re.search(
        r"tcp dport 9101 iifname != {(.*)} counter drop", site.succeed("vpnguard gateway confine --print")
    )
    assert guard and "wan0" not in guard[1] and "mon0" not in guard[1]
    # Between two other links, one of which may be for management.
    forward = r'oifname { "wan0" } counter drop\s+counter drop\s+}'
    for name, closed in ("containers", False), ("management", True), ("managment", True):
        site.config.write_text(with_section(good, name, '{"interfce": "mon0"}'))
        printed = site.succeed("vpnguard gateway confine --print 2>&1")
        assert bool(re.search(forward, printed)) == (f"warning: services.vpnguard.{name}" in printed) == closed
    # The tap cannot tell which link its copies must keep off.
    for config in good | {"gateway": "text"}, good | {"gateway": None, "gatway": good["gateway"]}:
        site.config.write_text(json.dumps(config))
        assert "gateway.wan.interface: other parts must know the WAN" in site.fail("vpnguard tap run 2>&1", timeout=10)


@pytest.mark.patient
def test_a_part_that_hangs_hides_no_other(site):
    for part in "gateway", "filter":
        site.start(part)
    status_of(site, "gateway")
    pid = status_of(site, "filter")["pid"]
    site.succeed(f"kill -STOP {pid}")
    printed = site.succeed("vpnguard status 2>&1", f"kill -CONT {pid}")
    assert "the filter did not answer" in printed and "gateway: healthy" in printed


@pytest.mark.patient
def test_the_status_socket_takes_no_order_and_the_rest_is_the_owners(site):
    site.start("gateway")
    pid, folder = status_of(site, "gateway")["pid"], site.home / "run/gateway"
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert modes == {"status": 0o660, "control": 0o600, "charon": 0o700}
    site.configure({"gateway": {"leakage": {"policy": "unshaped"}}})
    order = "import socket, sys; s = socket.socket(1); s.connect(sys.argv[1]); s.send(b'\\\"reload\\\"\\n'); s.recv(1)"
    for name, policy in ("status", "constant"), ("control", "unshaped"):
        site.succeed(f'python3 -c "{order}" {folder}/{name}')
        assert status_of(site, "gateway")["policy"] == policy

    # Words that only the other parts, and the commands that need no tunnel, have.
    program, command = (site.succeed(f"strings {path}") for path in (f"/proc/{pid}/exe", "$(which vpnguard)"))
    for word in "vpnguard_filter", "vgsensor0", "K8S_POD_NAME", "rustls", "vpnguard CA", "crossterm", "pcapng":
        assert word in command and word not in program, word
