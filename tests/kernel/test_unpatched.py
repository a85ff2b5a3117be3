"""The container host on Debian's own kernel."""

import os
from pathlib import Path

from harness import crun, guest


def test_nothing_starts_and_the_error_says_why(monkeypatch):
    monkeypatch.setenv("VPNGUARD_KERNEL", str(Path(os.environ["VPNGUARD_DISK"]).with_name("root") / "vmlinuz"))
    with guest.booted(1, {"gateway": {"enable": False}, "containers": {"enable": True}}) as machine:
        host = crun.CrunHost(machine, [])
        host.prepare()
        printed = host.refusal(host.isolated("red/a", "echo RAN"))
        assert "this kernel lacks vpnguard's system call hooks" in printed and "RAN" not in printed
        assert "this kernel lacks" in machine.fail("vpnguard containers run 2>&1")
