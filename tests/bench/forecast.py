"""`vpnguard plan` beside the running gateway, for the same web users."""

import json
import time

from harness import lab
from harness.lab import Lab
from harness.shell import ROOT

from . import rig

SECONDS, MONTH = 300, 30 * 86400


def goals() -> dict[str, bool]:
    network = Lab(lab.prepare(2, {"gateway": {"leakage": {"maxRate": "200Mbit"}}}))
    # As `plan` assumes.
    network.gateway["a"].rest(["b"], tokens=5)
    users = f"python3 {ROOT}/tests/bench/users.py"
    with rig.started(network, True):
        network.lan["a"].succeed(f"{users} &>/dev/null &")
        network.lan["a"].wait_until_succeeds("ss -Htln sport 8080 | grep .")
        with network.tcpdump(network.lan["a"], "eth0 -Q out", "-s 96", 64) as capture:
            before, began = network.peer("a", "b")["sent"], time.monotonic()
            network.lan["b"].succeed(f"{users} 10.1.0.10 1 {SECONDS}", timeout=2 * SECONDS)
            after, seconds = network.peer("a", "b")["sent"], time.monotonic() - began
        plans = json.loads(network.gateway["a"].succeed(f"vpnguard plan {capture} --json 2>/dev/null", timeout=600))
    (plan,) = (
        one for one in plans["settings"] if (one["leakage"]["policy"], one["leakage"]["budget"]) == ("adaptive", 1)
    )
    sent = {name: after[name] - before[name] for name in ("bytes", "dataBytes", "modeChanges")}
    real, planned = 8e-6 * sent["bytes"] / seconds, 8e-6 * plan["bytesPerMonth"] / MONTH
    print(f"\nWeb users who need {8e-6 * sent['dataBytes'] / seconds:.1f} Mbit/s, for {SECONDS} s at 1 bit/s")
    print(f"the gateway sent {real:.1f} Mbit/s, with {sent['modeChanges']} changes")
    print(f"`plan` gave {planned:.1f} Mbit/s, with {plan['modeChanges']} changes: {planned / real:.2f} of that")
    return {"`plan` is within 10% of the running gateway": abs(planned / real - 1) <= 0.1}
