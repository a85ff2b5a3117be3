"""Whichever nixpkgs is followed, no strongSwan with known flaws is built."""

import base64
import hashlib
from pathlib import Path

import pytest

from harness import derivations
from harness.shell import LabError

PATCH = '(builtins.toFile "fix.patch" "")'


def following(version, known=""):
    """Our strongSwan, where nixpkgs has this one."""
    theirs = f'version = "{version}"; patches = [ {PATCH} ]; meta.knownVulnerabilities = [ {known} ];'
    return f"(pkgs.vpnguard-strongswan.override {{ strongswan = pkgs.strongswan // {{ {theirs} }}; }})"


@pytest.mark.parametrize("version", ["6.1.0", "6.1.1", "6.10.0", "7.0.0rc1"])
def test_a_fixed_one_is_taken_with_its_patches(version):
    steps = derivations.evaluate(f"steps {following(version)}")
    assert steps["version"] == version and steps["patches"].endswith("-fix.patch")
    assert steps["src"] == derivations.evaluate("pkgs.strongswan.src")


@pytest.mark.parametrize(("version", "known"), [("5.9.14", ""), ("6.0.7", '"CVE-2026-78133"'), ("6.1.0rc1", "")])
def test_an_older_one_gives_way_to_upstreams_release(version, known):
    steps = derivations.evaluate(f"steps {following(version, known)}")
    assert steps["version"] == "6.1.0" and steps["src"].endswith("-strongswan-6.1.0.tar.bz2") and not steps["patches"]


def test_that_release_has_the_hash_of_debians_copy():
    source = derivations.evaluate(f"{following('6.0.7')}.src.drvAttrs")
    tarball = derivations.strongswan_tarball()
    if tarball.name.replace("_", "-").replace(".orig", "") != Path(source["url"]).name:
        pytest.skip(f"Debian has moved on to {tarball.name}")
    assert source["outputHash"] == f"sha256-{base64.b64encode(hashlib.sha256(tarball.read_bytes()).digest()).decode()}"


def test_a_later_one_that_nixpkgs_knows_flaws_in_is_refused():
    marked = following("6.1.1", '"a made-up flaw"')
    with pytest.raises(LabError, match=r"refuses strongSwan 6\.1\.1.*: a made-up flaw\. Update nixpkgs"):
        derivations.evaluate(f"steps {marked}")


@pytest.mark.parametrize(
    "forced",
    [
        'pkgs.vpnguard-strongswan.overrideAttrs (_: { version = "6.0.7"; })',
        'pkgs.vpnguard.override { vpnguard-strongswan = pkgs.openssl // { version = "6.0.7"; }; }',
    ],
    ids=["as our strongSwan's source", "as the program's charon"],
)
def test_an_older_one_that_is_forced_in_is_refused(forced):
    with pytest.raises(LabError, match=r"refuses strongSwan 6\.0\.7.*Remove the override.*6\.1\.0 or later"):
        derivations.evaluate(f"steps ({forced})")
