"""Every output of the flake instantiates, and other flakes can use it."""

import json
import re

import pytest
from conftest import given, readme_flake

from harness import nix
from harness.shell import ROOT, run

SYSTEMS = ["x86_64-linux", "aarch64-linux"]
EACH = "builtins.mapAttrs (_: output: output.drvPath)"
TOPLEVELS = (
    "builtins.mapAttrs (_: host: { inherit (host.config) warnings; path = host.config.system.build.toplevel.drvPath; })"
)


def assert_hosts(hosts, names):
    assert set(hosts) == names
    for host in hosts.values():
        assert host["warnings"] == [] and nix.in_store(host["path"]).exists()


def test_the_lock_file_is_complete():
    locks = json.loads(nix.command("flake", "metadata", "--json", "--no-update-lock-file", ROOT))["locks"]
    assert locks["nodes"]["root"]["inputs"] == {"nixpkgs": "nixpkgs"}
    assert locks["nodes"]["nixpkgs"]["original"]["ref"] == "nixos-26.05"


def test_hosts():
    names = {"site-a", "site-b", "site-c", "monitor", "containers", "cluster-1", "cluster-2", "head", "north", "south"}
    assert_hosts(nix.evaluate("nixosConfigurations", "--apply", TOPLEVELS), names)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(
    ("kind", "member"), [("packages", "gateway-iso"), ("checks", "three-sites"), ("devShells", "default")]
)
def test_outputs(kind, member, system):
    outputs = nix.evaluate(f"{kind}.{system}", "--apply", EACH)
    assert member in outputs
    for path in outputs.values():
        assert f'"{system}"' in nix.in_store(path).read_text()


@pytest.mark.parametrize("system", SYSTEMS)
def test_images_boot_everywhere_and_hold_no_way_in_but_the_declared_one(system):
    images = nix.inspect(f"packages.{system}", "images")
    for both, is_patched in (images.pop("monitor"), False), (images.pop("containers"), True):
        found = [(image["file"].rpartition(".")[2], image["passwords"], image["isPatched"]) for image in both]
        assert found == [("iso", [], is_patched), ("qcow2", [], is_patched)]
    assert images["iso"]["boots"] == {"bios": system == "x86_64-linux", "efi": True, "usb": True}
    assert "/boot" not in images["iso"]["mounts"] and images["iso"]["stick"] == ["/var/lib/secrets"]
    assert images["qcow2"]["file"].endswith(".qcow2") and images["qcow2"]["sizes"] == {"disk": 20480, "boot": "1G"}
    for image in images.values():
        assert not image["initrdShell"] and image["macAddresses"] == []
        assert (image["passwords"], image["sshKeys"], image["keyFiles"]) == (
            [],
            [],
            ["/var/lib/secrets/site-b", "/var/lib/secrets/site-c"],
        )


def test_the_template_evaluates(tmp_path, own_flake):
    template = nix.in_store(nix.evaluate("templates.default", "--apply", "t: toString t.path"))
    run("cp", "-r", "--no-preserve=mode", template, tmp_path / "mine")
    assert_hosts(own_flake(tmp_path / "mine", "nixosConfigurations", "--apply", TOPLEVELS), {"office", "branch"})


def test_an_operator_can_follow_their_own_nixpkgs(tmp_path, own_flake):
    inputs = re.search(r"```nix\n(inputs.nixpkgs.url.*?)```", (ROOT / "docs/updating.md").read_text(), re.S)[1]
    flake = re.sub(r"(  inputs.*\n)+", lambda _: inputs, readme_flake(), count=1)
    (folder := tmp_path / "mine").mkdir()
    (folder / "flake.nix").write_text(flake)
    assert_hosts(own_flake(folder, "nixosConfigurations", "--apply", TOPLEVELS, nixpkgs="nixpkgs"), {"a"})


def test_the_appliance_composes_with_disko_luks_and_lanzaboote():
    sources = {name: str(given(name.upper(), f"a checkout of {name}")) for name in ("disko", "lanzaboote")}
    probe = f"import {ROOT}/tests/nix/encrypted.nix (builtins.fromJSON {json.dumps(json.dumps(sources))})"
    host = nix.evaluate("nixosConfigurations.site-a", "--impure", "--apply", probe)
    assert host["warnings"] == [] and nix.in_store(host["path"]).exists()
    assert host["devices"] == {"/": "/dev/mapper/root", "/boot": "/dev/disk/by-partlabel/disk-main-boot"}
    assert (host["loader"], host["editor"], host["tries"], host["limit"]) == ("external", False, 2, 5)
    assert (host["luks"], host["grows"], host["consoleLogin"]) == (["root"], False, None)
