"""`tests/run vm` gives the kernel's tests the packages' builds, so they load what the shipped clang compiled."""

import filecmp

from harness import derivations, guest
from harness.shell import BUILD


def test_the_program_is_the_packages():
    for path in "bin/vpnguard", "libexec/vpnguard-gateway", "libexec/vpnguard-hook":
        assert filecmp.cmp(BUILD / path, derivations.packages()["vpnguard"] / path, shallow=False)


def test_the_selftests_are_the_packages():
    assert guest.beside_kernel("selftests").samefile(derivations.package("pkgs.vpnguard-kernel-selftests"))
