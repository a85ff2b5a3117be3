"""Every output of the flake instantiates, and other flakes can use it."""

import json
import re

import pytest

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
    names = {"site-a", "site-b", "site-c", "monitor", "containers", "cluster-1", "cluster-2"}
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
    assert "/boot" not in images["iso"]["mounts"] and "/var/lib/secrets" in images["iso"]["mounts"]
    assert images["qcow2"]["file"].endswith(".qcow2")
    for image in images.values():
        assert (image["passwords"], image["sshKeys"], image["keyFiles"]) == (
            [],
            [],
            ["/var/lib/secrets/site-b", "/var/lib/secrets/site-c"],
        )


def commit(folder):
    run("git", "-C", folder, "init", "-q")
    run("git", "-C", folder, "add", "-A")
    run("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm", "test")


@pytest.fixture
def copy(tmp_path):
    """The tracked files as they are now, in a repository of their own."""
    (folder := tmp_path / "vpnguard").mkdir()
    run("bash", "-c", 'cd "$0"; git ls-files -z | xargs -0 cp --parents -t "$1"', ROOT, folder)
    commit(folder)
    return folder


def hosts_of(folder, copy):
    flake = folder / "flake.nix"
    flake.write_text(flake.read_text().replace("git+file:///src/vpnguard", f"git+file://{copy}"))
    commit(folder)
    return nix.evaluate("nixosConfigurations", "--apply", TOPLEVELS, flake=folder, nixpkgs="vpnguard/nixpkgs")


def test_the_readmes_example_evaluates_in_another_flake(tmp_path, copy):
    (folder := tmp_path / "mine").mkdir()
    (folder / "flake.nix").write_text(re.search(r"```nix\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1])
    assert_hosts(hosts_of(folder, copy), {"a"})


def test_the_template_evaluates(tmp_path, copy):
    run(
        "cp",
        "-r",
        "--no-preserve=mode",
        nix.in_store(nix.evaluate("templates.default", "--apply", "t: toString t.path")),
        tmp_path / "mine",
    )
    assert_hosts(hosts_of(tmp_path / "mine", copy), {"office", "branch"})
