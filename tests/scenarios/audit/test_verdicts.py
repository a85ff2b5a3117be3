"""An audit says "no leak" only if its instruments worked."""

import hashlib
import json
import os
import shutil
from dataclasses import replace

import pytest

from harness import audit
from harness.shell import run

QUICK = "--channels clear,size --slots 100 --slot 20ms --wait 200ms"
# All that was sent, so that no delay on a busy machine counts as a leak.
ROOMY = "--budget 50"
pytestmark = pytest.mark.patient


def why(done, options=ROOMY, capture=None):
    report = done.report(options, capture)
    assert report["verdict"] == "inconclusive", report
    return "\n".join(report["reasons"])


def changed(done, old, new):
    assert old in done.given
    return replace(done, given=done.given.replace(old, new))


def test_a_sound_run_has_a_verdict_that_can_be_recomputed_and_a_spoilt_one_has_none(timed):
    net = timed()
    scratch, gateway, other = net.scratch, net.gateway["a"], net.scratch / "other.pcap"
    with (
        net.tcpdump(net.wan, "to-b -Q in") as wrong_site,
        net.tcpdump(net.lan["a"], "eth0") as wrong_side,
        net.tcpdump(gateway, "any") as both_sides,
    ):
        done = audit.outbound(net, f"--to 10.2.0.10 {QUICK}")
    report = done.report(f"{ROOMY} --html {scratch}/report.html")
    assert report["verdict"] == "noLeak" and len(report["checks"]) == 7, report["reasons"]
    answered = {question["kind"] for question in report["questions"] if question["answered"]}
    assert answered == {"ARP", "neighbour solicitation", "IKE from a peer's address"} and len(report["questions"]) == 22

    identity, page = report["identity"], (scratch / "report.html").read_text()
    configuration = hashlib.sha256(gateway.config.read_bytes()).hexdigest()
    assert identity["gateway"]["configSha256"] == configuration
    assert identity["sha256"]["capture"] == hashlib.sha256(done.capture.read_bytes()).hexdigest()
    for fact in configuration, identity["date"], identity["gateway"]["hardware"]["kernel"], report["notTried"][0]:
        assert fact in page
    # On another machine, which has only the three files.
    files = {"CAPTURE": done.capture, "RECORD": scratch / "record.json", "WITNESS": scratch / "witness.json"}
    assert json.loads(run(*(files.get(word, word) for word in identity["command"].split()), "--json")) == report

    by_ipv4 = changed(done, " --from 2001:db8::1", "")
    assert by_ipv4.report(ROOMY)["questions"] == report["questions"]
    assert "the gateway sends from 192.0.2.1" in why(changed(by_ipv4, "192.0.2.1", "192.0.2.9"))
    assert "none of the cells" in why(changed(by_ipv4, "192.0.2.1", "192.0.2.2"))
    assert "are not this gateway's" in why(done, f"{ROOMY} --from 192.0.2.2")
    (alone,) = why(changed(done, f"--witness {scratch}/witness.json", "")).splitlines()
    assert "no --witness" in alone
    assert "part of the evidence" in gateway.fail(done.command(f"--html {scratch}/./record.json 2>&1"))
    for mistake, cause in ("192.0.2.77", "has that address"), ("192.0.2.2", "is the --peer too"):
        assert cause in net.wan.fail(f"vpnguard audit ask --gateway {mistake} --peer 192.0.2.2 --duration 1s 2>&1")
    assert "is from --from" in why(done, capture=wrong_site)
    assert "is from --from" in why(done, capture=wrong_side)
    filters = {
        "udp": "planted pings",
        "src 192.0.2.1": "no questions",
        "-c 2000": "the whole run",
        "host 192.0.2.1": "take it with no filter",
        "not (src 192.0.2.1 and udp src port 500)": "give `ask` the --peer",
    }
    for kept, cause in filters.items():
        run("tcpdump", "-Z", "root", "--nano", "-r", done.capture, "-w", other, *kept.split())
        assert cause in why(done, capture=other)
    run("editcap", "-s", "68", done.capture, other)
    assert "at least 128 bytes" in why(done, capture=other)
    assert "on the WAN alone" in why(done, capture=both_sides)
    assert "send for longer" in why(done, "--budget 0.01") or done.report("--budget 0.01")["verdict"] == "leak"
    # The witness ties the clocks together.
    run("editcap", "-t", "-3600.5", done.capture, other)
    assert done.report(ROOMY, other)["channels"][0]["slots"] == 100

    shutil.copy(scratch / "witness.json", scratch / "earlier.json")
    mistyped = audit.outbound(net, "--to 10.2.0.10 --wan 192.0.2.77 --channels clear", ask=False)
    assert "--wan 192.0.2.77 is no address" in why(mistyped)
    net.lan["a"].succeed("ip route delete default", "ip route add 10.2.0.0/24 via 10.1.0.1")
    assert "give the sender a default route" in why(audit.outbound(net, "--to 10.2.0.10 --channels clear", ask=False))
    own_lan = audit.outbound(net, f"--to 10.1.0.10 {QUICK}", ask=False)
    assert "the witness saw nothing for 10.1.0.10 enter a tunnel" in why(own_lan)
    assert why(changed(own_lan, "witness.json", "earlier.json")).endswith("different runs")


def test_an_unshaped_gateway_does_not_pass_with_a_large_budget_or_a_mistyped_target(sites):
    net = sites(leakage={"policy": "unshaped"})
    assert "it has no upper limit" in why(audit.outbound(net, f"--to 10.2.0.10 {QUICK}", ask=False), "--budget 100")
    for target in "10.2.0.11", "10.20.0.10":
        with pytest.raises(AssertionError, match=f"exited with 4\ninconclusive: --to {target} does not answer"):
            audit.outbound(net, f"--to {target} {QUICK}", witness=False, ask=False)
    with net.tcpdump(net.wan, "to-a") as capture:
        net.lan["a"].succeed("ping -c1 10.2.0.10")
    assert "does not answer" in why(audit.Run(net, capture, f"--record {net.scratch}/record.json --from 192.0.2.1"))


def test_a_long_run_says_how_long_it_takes_and_reports_what_it_has_when_interrupted(sites):
    net = sites(leakage={"maxRate": "2Mbit"})
    options = "--to 10.2.0.10 --channels size --limit 0.01 --slot 10ms --wait 200ms"
    assert " min, to show that no more than 0.01 bit/s" in net.lan["a"].succeed(
        f"vpnguard audit send {options} --dry-run"
    )
    done = audit.outbound(net, options, prefix="timeout --preserve-status 15", ask=False)
    report = done.report(ROOMY)
    assert 200 < report["channels"][0]["slots"] < 600 and "the sender was stopped early" in report["notes"]
    assert 0.01 < report["limit"] < 50


def test_a_gateway_that_halts_for_a_while_spoils_the_run(timed):
    net = timed()
    spread = "echo {:x} >/sys/class/net/lan0/queues/rx-0/rps_cpus"
    halt = f"sleep 2; {spread.format(1 << os.cpu_count() - 1)}; sleep 6; {spread.format(0)}"
    net.gateway["a"].succeed(f"({halt}) >/dev/null 2>&1 &")
    assert "the gateway halted during the run" in why(audit.outbound(net, f"--to 10.2.0.10 {QUICK}", ask=False))
