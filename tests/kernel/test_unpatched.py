"""The container host on Debian's own kernel."""

import os
from pathlib import Path

from harness import containers, crun, guest


def test_nothing_starts_and_the_error_says_why(monkeypatch):
    monkeypatch.setenv("VPNGUARD_KERNEL", str(Path(os.environ["VPNGUARD_DISK"]).with_name("root") / "vmlinuz"))
    with guest.booted(1, {"gateway": {"enable": False}, "containers": {"enable": True}}) as machine:
        host = crun.CrunHost(machine, [])
        host.prepare()
        machine.succeed("ip netns add vpnguard")
        printed = host.refusal(host.isolated("red/a", "echo RAN"))
        assert "this kernel lacks vpnguard's system call hooks" in printed and "RAN" not in printed
        assert "this kernel lacks" in machine.fail("vpnguard containers run 2>&1")
        # With nothing of ours in the kernel and no hook, it starts, and has nothing.
        config = host.spec("unhooked", "sh -c 'ls /sys/class/net; ip -brief address show up; ping -c1 192.0.2.254'")
        printed = host.refusal(containers.in_empty_namespace(config))
        assert "wan0" not in printed and "192.0.2.1" not in printed and "lo\n" in printed
