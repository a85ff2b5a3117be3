"""The stand-in for nixpkgs that CI builds the packages with is true to the real one."""

import os
import re
from pathlib import Path

import pytest
from conftest import SYSTEM

from harness import derivations, nix, sandbox
from harness.shell import run

STAND_INS = {
    "vpnguard": "pkgs.vpnguard",
    "vpnguard-monitoring": "pkgs.vpnguard-monitoring",
    "vpnguard-kernel-selftests": "pkgs.vpnguard-kernel-selftests",
    "vpnguard-strongswan": 'pkgs.vpnguard-strongswan.override { strongswan.version = "6.0.7"; }',
}
# What buildRustPackage adds, for which the stand-in has one input.
RUST = re.compile(r"(auditable-)?cargo.*|rustc.*")


@pytest.fixture(scope="module")
def real():
    return nix.inspect(f"checks.{SYSTEM}.hooks", "packages")


def by_name(text):
    """Each store path without its digest, its version, and the marks of a wrapper or an output."""

    def name(match):
        bare = re.sub(r"(-wrapper)?(-\d.*)?$", "", Path(match[0]).name.partition("-")[2])
        return "rust" if RUST.fullmatch(bare) else bare

    return re.sub(r"\brust( rust\b)+", "rust", derivations.STORE_PATH.sub(name, text))


@pytest.mark.parametrize("name", STAND_INS)
def test_the_steps_are_the_same(real, name):
    theirs, ours = dict(real["packages"][name]["steps"]), derivations.evaluate(f"steps ({STAND_INS[name]})")
    if name == "vpnguard-kernel-selftests":
        # Debian's source stands in, and test_kernel.py compares the patches.
        for steps in theirs, ours:
            del steps["src"], steps["version"], steps["patches"]
    else:
        assert ours["src"] == theirs["src"], "Nix sees only the files that git tracks"
    assert {key: by_name(text) for key, text in ours.items()} == {key: by_name(text) for key, text in theirs.items()}


def wrapper_flags(real, script, *arrays):
    """Asks the part of nixpkgs' wrapper that turns the names of hardenings into flags."""
    text = Path(os.environ["NIXPKGS"], "pkgs/build-support", script, "add-hardening.sh").read_text()
    text = re.sub(r"@\w+@", lambda match: "0" if match[0] == "@isClang@" else "", text)
    text += "".join(f'\necho "${{{array}[*]}}"' for array in arrays)
    printed = run("env", f"NIX_HARDENING_ENABLE_={' '.join(real['hardening'])}", "bash", "-euc", text)
    return [line.split() for line in printed.splitlines()]


def test_the_hardening_flags_are_the_same(real):
    before, after = wrapper_flags(real, "cc-wrapper", "hardeningCFlagsBefore", "hardeningCFlagsAfter")
    (linker,) = wrapper_flags(real, "bintools-wrapper", "hardeningLDFlags")
    after += [f"-Wl,{flag},{value}" for flag, value in zip(linker[::2], linker[1::2], strict=True)]
    ours = run("env", "GCC=echo", "GCC_MAJOR=15", sandbox.SCRIPTS / "cc", "main.c").split("main.c")
    assert [sorted(side.split()) for side in ours] == [sorted(before), sorted(after)]


def test_ci_has_the_clang_and_the_kernel_series_that_ship(real):
    assert real["clang"].startswith(f"{os.environ['VPNGUARD_CLANG_MAJOR']}.")
    assert real["linux"].startswith(f"{os.environ['VPNGUARD_SHIPPED_SERIES']}.")


def test_a_fixed_strongswan_is_taken_from_nixpkgs_and_a_flawed_one_is_refused(real):
    assert real["strongswan"] == {"takesNixpkgs": True, "lacksTools": [], "refused": [False, True, True, True]}


@pytest.mark.parametrize("name", STAND_INS)
def test_each_says_what_it_is_and_where_it_runs(real, name):
    meta = real["packages"][name]["meta"]
    assert meta["description"] and {"x86_64-linux", "aarch64-linux"} <= set(meta["platforms"])
