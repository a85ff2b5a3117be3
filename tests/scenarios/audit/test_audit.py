"""The audit, on real tunnels. What it says of timing is a benchmark."""

import pytest

from bench import tunnels
from harness import audit, lab, mishaps
from harness.shell import run

QUICK = "--slots 48 --slot 20ms --wait 200ms"
TIMING = ("packets", "spread", "jitter", "scatter", "lateness", "gaps", "shortest")


def over(findings):
    return {channel for channel, finding in findings.items() if finding["verdict"] == "overBudget"}


def test_it_finds_the_leaks_of_plain_strongswan():
    try:
        net = tunnels.strongswan(offload=False)
        net.lan["a"].wait_until_succeeds("ping -c1 -w1 10.2.0.10")
        done = audit.outbound(
            net, f"--to 10.2.0.10 --channels size,spacing,order,pmtu {QUICK}", witness=False, ask=False
        )
        findings = done.findings("--budget 1")
    finally:
        lab.down()
    assert over(findings) == {"size", "spacing", "order", "pmtu"}
    assert findings["size"]["measured"] > findings["size"]["control"] > 0


def test_it_finds_the_leaks_of_unshaped_in_captures_as_tools_save_them(sites):
    net = sites(3, leakage={"policy": "unshaped"})
    channels = "--channels size,spacing,destination"
    done = audit.outbound(
        net, f"--to 10.2.0.10 --to 10.3.0.10 {channels} {QUICK}", tcpdump="any", witness=False, ask=False
    )
    findings = done.findings(f"--html {net.scratch}/report.html")
    assert over(findings) == {"size", "spacing", "destination"} and findings["size"]["bound"] is None
    page = (net.scratch / "report.html").read_text()
    assert page.count("<svg") == 4 and "OVER BUDGET" in page and "http" not in page

    run("editcap", "-F", "pcapng", "-a", "1:a comment", done.capture, ng := net.scratch / "capture.pcapng")
    assert done.findings(capture=ng) == findings
    # The capturing machine's clock is off.
    run("editcap", "-t", "0.73", done.capture, shifted := net.scratch / "shifted.pcapng")
    assert over(done.findings(capture=shifted)) == over(findings)
    assert "within bound" in net.gateway["a"].execute(f"cat {ng} | {done.command('--budget 50', '-')}")[1]


@pytest.mark.patient
def test_no_size_or_header_field_of_a_constant_stream_says_anything(sites):
    net = sites(3, leakage={"maxRate": "10Mbit"})
    before = net.peer("b", "a")["received"]["packets"]
    findings = audit.outbound(net, f"--to 10.2.0.10 --to 10.3.0.10 {QUICK}", ask=False).findings()
    findings |= audit.outbound(net, f"--to fd00:2::10 --channels flow-label {QUICK}", ask=False).findings()
    assert len(findings) == 19 and net.peer("b", "a")["received"]["packets"] > before + 2000
    for finding in findings.values():
        # A late pacer moves cells between slots and bursts, which these two also follow.
        timing = finding["feature"].startswith((*TIMING, "IP ID", "destination"))
        assert finding["bound"] == 0 and (finding["verdict"] == "nothing" or timing), finding


def test_it_provokes_clear_text_from_a_gateway_with_no_locks_and_from_no_other(sites):
    net = sites(leakage={"maxRate": "2Mbit"})
    options = f"--to 10.2.0.10 --wan 192.0.2.1 --channels clear {QUICK}"
    net.gateway["a"].succeed(mishaps.KNOW_ROUTER.format("wan0"))
    mishaps.remove_firewall(net)
    report = audit.outbound(net, options, ask=False).report()
    assert report["clear"] is None and "pings from a forged source" in "".join(report["tried"])
    assert report["verdict"] == "inconclusive" and "a lock was missing" in report["reasons"][0]
    mishaps.remove_port_lock(net)
    report = audit.outbound(net, options, ask=False).report("--budget 50")
    assert report["verdict"] == "leak" and report["clear"]["frames"] > 0


def test_the_wans_marks_and_order_do_not_reach_the_lan_but_unrepaired_drops_do(sites):
    net = sites(
        start=False, congestion={"enable": False}, inbound={"reorder": {"hold": "100ms"}}, repair={"enable": False}
    )
    findings = audit.inbound(net, "--channels ds,ecn,order,drops --slots 48").findings("--budget 0")
    assert over(findings) == {"drops"} and len(findings) == 4
    received = net.peer("a", "b")["received"]
    assert received["marked"] > 1000 and received["reordered"] > 100
