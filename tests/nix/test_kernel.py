"""NixOS's kernel is made of what `make test-vm` boots."""

import contextlib
import os
import re
import sys

import pytest
from conftest import SYSTEM

from harness import derivations, guest, hooks, nix
from harness.shell import ROOT, run


@pytest.fixture(scope="module")
def test():
    return nix.inspect(f"checks.{SYSTEM}.hooks", "kernel")


def test_it_has_the_series_and_the_options(test):
    series = [patch.read_text() for patch in sorted((ROOT / "kernel/patches").glob("*.patch"))]
    for patches in test["patches"], test["selftests"]["patches"]:
        # nixpkgs adds patches of its own, and fetches some of them.
        texts = [path.read_text() for path in map(nix.in_store, patches) if path.exists()]
        assert [text for text in texts if text in series] == series
    required = re.findall(r"^CONFIG_(\w+)=y", (ROOT / "kernel/config").read_text(), re.M)
    assert test["version"].startswith("6.12.") and "CGROUP_BPF_SYSCALL" in required
    assert {f"{name} y" for name in required} <= set(test["options"].splitlines())


def test_the_selftests_build_by_their_own_steps_and_pass_the_nixos_tests_script(test, tmp_path, monkeypatch):
    steps, out = test["selftests"], derivations.localise(test["selftests"]["out"])
    # nixpkgs' kernel source cannot be fetched offline, so Debian's stands in.
    unpack = '. "$ROOT/pkgs/debian/lib.sh"; . "$ROOT/tests/vm/kernel.sh"; unpack_linux trixie 6.12'
    patch = 'for patch in "$ROOT"/kernel/patches/*.patch; do apply_patch "$patch"; done'
    run("env", "-C", tmp_path, "bash", "-euc", f"{unpack}; {patch}")
    build = f"patchShebangs() {{ :; }}\n{steps['buildPhase']}"
    run(
        "unshare", "--net", "env", "-C", tmp_path / "linux", f"out={out}", "CC=cc", "CLANG=clang", "bash", "-euc", build
    )
    run("rm", "-rf", tmp_path / "linux")

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("VPNGUARD_KERNEL", os.environ["VPNGUARD_PATCHED_KERNEL"])
    done = []
    with guest.booted(paths=[out]) as machine:
        driver = {"start_all": lambda: None, "subtest": lambda step: contextlib.nullcontext(done.append(step))}
        exec(derivations.localise(test["script"]), driver | {"machine": machine})
    assert done == list(hooks.SUITES)
