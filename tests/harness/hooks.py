"""The selftests of kernel/patches, on a machine that has booted them."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager

from .machine import Machine

SUITES = ("sockets", "system", "verifier", "cgroups", "examples", "zones", "options")
# The bits of kernel.tainted for a bad page, an oops, a warning and a soft lockup.
TAINTS = 1 << 5 | 1 << 7 | 1 << 9 | 1 << 14
# At the start of a message only: real processors draw lines such as "RETBleed: WARNING: ..." at each boot.
TROUBLE = re.compile(r"^(WARNING:|BUG:|Oops|Call Trace:)", re.M)


def assert_no_warning(machine: Machine) -> None:
    log = machine.succeed("dmesg --kernel --notime")
    tainted = int(machine.succeed("cat /proc/sys/kernel/tainted"))
    found = TROUBLE.search(log)
    assert not found and not tainted & TAINTS, f"the kernel warned:\n{log[found.start() if found else 0 :][:8000]}"


def selftest(machine: Machine, folder: str, suite: str) -> list[str]:
    """Fails unless every test passes or is skipped. Returns those that were skipped."""
    report = machine.succeed(f"{folder}/{suite}_test 2>&1", timeout=1800)
    planned = re.search(r"^1\.\.([1-9]\d*)$", report, re.M)
    passed: list[str] = re.findall(r"^ok \d+ (.*)", report, re.M)
    assert planned and len(passed) == int(planned[1]), report
    assert_no_warning(machine)
    return [test for test in passed if "SKIP" in test]


def run(machine: Machine, folder: str, subtest: Callable[[str], AbstractContextManager[object]]) -> None:
    for suite in SUITES:
        with subtest(suite):
            print(*selftest(machine, folder, suite), sep="\n")
