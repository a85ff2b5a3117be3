"""This checkout takes over from the release's daemons. UPDATE=1 writes the files that tests/scenarios compares with."""

import os
import shutil
import signal

import pytest

from harness import audit, lab, release
from harness.network import status_of
from harness.shell import run

UPDATE = bool(os.environ.get("UPDATE"))


@pytest.fixture
def net(old):
    try:
        yield release.up()
    finally:
        lab.down()


def test_the_kept_interface_is_the_releases(net):
    found, file = sorted(release.interface(net)), release.KEPT / "interface"
    if UPDATE:
        file.write_text("".join(f"{line}\n" for line in found))
    assert file.read_text().splitlines() == found


def test_the_kept_report_is_the_releases(net):
    if UPDATE:
        net.reload("a", leakage={"policy": "unshaped"})
        net.wait_for_traffic()
        options = "--to 10.2.0.10 --channels size --slots 32 --slot 10ms --wait 10ms"
        done = audit.outbound(net, options, tcpdump="to-a -Q in", witness=False, ask=False)
        run("editcap", "-F", "nsecpcap", "-s", "50", done.capture, release.KEPT / "audit.pcap")
        shutil.copy(net.scratch / "record.json", release.KEPT / "audit.json")
    files = release.KEPT / "audit.pcap", "--record", release.KEPT / "audit.json"
    report = run("vpnguard", "audit", "analyse", *files, "--from", "192.0.2.1", "--budget", "100", "--json")
    if UPDATE:
        (release.KEPT / "report.json").write_text(report)
    assert report == (release.KEPT / "report.json").read_text() and "withinBound" in report


def test_tokens_bans_and_counters_carry_over(net, old):
    machine = net.gateway["a"]
    net.reload("a", leakage={"tokens": {"interval": "100h", "burst": 5}})
    net.lan["a"].succeed("ping -q -f -l 20 -s 1400 -w 2 10.2.0.10 || true")
    machine.succeed("vpnguard filter ban 198.18.0.1", "vpnguard filter ban 198.19.0.0/24")
    tap, filter = status_of(machine, "tap"), status_of(machine, "filter")
    tokens = net.peer("a", "b")["tokens"]
    for part in machine.enabled():
        os.killpg(int((machine.home / f"{part}.supervisor").read_text()), signal.SIGTERM)
        machine.succeed(f'flock "$VPNGUARD_RUNTIME_DIR/{part}.lock" true')
    if UPDATE:
        shutil.copy(machine.home / "state/gateway.state", release.KEPT)

    old.undo()
    for part in machine.enabled():
        machine.start(part)
    # The far end is still the release.
    net.lan["a"].wait_until_succeeds("ping -c1 -w1 10.2.0.10")
    assert net.peer("a", "b")["tokens"] < tokens + 0.1 < 4.5
    net.copy_file("a", "b", 500_000)
    assert net.peer("a", "b")["path"]["repairShare"] is None and net.peer("a", "b")["sent"]["repairCells"] == 0
    assert machine.succeed("vpnguard filter bans").count("manual") == 2
    assert status_of(machine, "filter")["passed"]["tunnel"]["packets"] > filter["passed"]["tunnel"]["packets"] > 100
    copied = tap["sessions"]["lan"]["copied"]
    assert status_of(machine, "tap")["sessions"]["lan"]["copied"] > copied > 100
    machine.wait_until_succeeds("[ $(vpnguard status | grep -c ': healthy') = 3 ]")
