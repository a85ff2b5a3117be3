"""NixOS's kernel is made of what `make test-vm` boots."""

import contextlib
import json
import os
import re
import sys

import pytest
from conftest import SYSTEM

from harness import derivations, guest, hooks, nix, sandbox
from harness.shell import ROOT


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


@pytest.fixture(scope="module")
def compiled(test):
    """Debian's source with the series, under nixpkgs' configuration."""
    # nixpkgs' own patches are not ours to test, and its source cannot be fetched offline.
    steps = derivations.evaluate("{ inherit (steps pkgs.vpnguard-kernel-selftests) src patches; }")
    steps |= test["generator"] | {"options": test["options"], "passAsFile": "options"}
    steps["buildCommand"] = (ROOT / "tests/packages/nixos-kernel.sh").read_text()
    name = sandbox.digest(sandbox.fingerprint(), json.dumps(steps))
    return derivations.build(steps | {"out": f"{derivations.STORE}/{name}-nixos-kernel"})


def test_every_option_survives_nixpkgs_configuration(compiled):
    config = (compiled / "config").read_text().splitlines()
    assert set(re.findall(r"^CONFIG_.*", (ROOT / "kernel/config").read_text(), re.M)) <= set(config)
    assert sum(line.endswith("=m") for line in config) > 3000, "this is not a distribution's configuration"
    # It is of no use unless it is among those that start.
    assert any(re.fullmatch(r'CONFIG_LSM=".*\bbpf\b.*"', line) for line in config)


def test_the_patched_files_compile_under_it_with_no_warning(compiled):
    patches = "".join(patch.read_text() for patch in (ROOT / "kernel/patches").glob("*.patch"))
    touched = set(re.findall(r"^\+\+\+ b/((?!tools/).*)\.c$", patches, re.M))
    assert len(touched) > 20 and {f"{name}.o" for name in touched} <= set((compiled / "objects").read_text().split())


def test_the_selftests_pass_the_nixos_tests_script(test, monkeypatch):
    out = derivations.copy_as(derivations.package("pkgs.vpnguard-kernel-selftests"), test["selftests"]["out"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("VPNGUARD_KERNEL", os.environ["VPNGUARD_PATCHED_KERNEL"])
    done = []
    with guest.booted(paths=[out]) as machine:
        driver = {"start_all": lambda: None, "subtest": lambda step: contextlib.nullcontext(done.append(step))}
        exec(derivations.localise(test["script"]), driver | {"machine": machine})
    assert done == list(hooks.SUITES)
