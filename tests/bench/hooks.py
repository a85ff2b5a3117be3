"""What the kernel's hooks add to bind(), beside the unpatched kernel and seccomp's notifier."""

import os
from pathlib import Path
from statistics import median
from unittest import mock

from harness import guest
from harness.shell import BUILD, run
from harness.vm import COUNTING, IN_TURNS

PROGRAM = BUILD / "bind"
# The supervisor then costs two switches, and no wait for another CPU to wake.
ONE_CPU = [*IN_TURNS, "-smp", "1"]
CASES = {
    "none": "no program",
    "elsewhere": "a program on another cgroup",
    "empty": "an empty program",
    "seccomp": "seccomp user notification",
}


def measure(cases: list[str], turns: int, cpus: list[str]) -> dict[str, list[float]]:
    with guest.booted(paths=[PROGRAM], cpus=cpus) as machine:
        times: dict[str, list[float]] = {case: [] for case in cases}
        for case in cases * turns:
            times[case].append(float(machine.succeed(f"{PROGRAM} {case} 15", timeout=300)))
        return times


def goals() -> dict[str, bool]:
    run("cc", "-O2", "-Wall", Path(__file__).with_name("bind.c"), "-o", PROGRAM)
    with mock.patch.dict(os.environ, VPNGUARD_KERNEL=os.environ["VPNGUARD_STOCK_KERNEL"]):
        stock = median(measure(["none"], 5, COUNTING)["none"])
    counts = {case: median(runs) for case, runs in measure(list(CASES), 5, COUNTING).items()}
    times = measure(list(CASES), 21, ONE_CPU)

    print("\nOne bind(): instructions against the unpatched kernel, and time against no program in the same VM")
    print(f"{'':30}{'instructions':>13}{'ratio':>8}{'time':>8}")
    print(f"{'unpatched':30}{stock:13.0f}{1:8.3f}")
    for case, name in CASES.items():
        clock = median(a / b for a, b in zip(times[case], times["none"], strict=True))
        print(f"{name:30}{counts[case]:13.0f}{counts[case] / stock:8.3f}{clock:8.2f}")
    return {
        "bind with an empty program is within 1.2 times the unpatched kernel's": counts["empty"] <= 1.2 * stock,
        "bind with no program is within 1.02 times": counts["none"] <= 1.02 * stock,
    }
