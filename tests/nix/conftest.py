import os
import platform
import re
from pathlib import Path

import pytest

from harness import derivations, nix, systems
from harness.shell import ENVIRONMENT, ROOT, run

SYSTEM = f"{platform.machine()}-linux"


@pytest.fixture(scope="session")
def promtool():
    """The command that runs Debian 13's promtool."""
    return os.environ["VPNGUARD_PROMTOOL"]


@pytest.fixture(scope="session")
def packages():
    """The flake's packages, each built by its own steps, where what the modules render looks for them."""
    built = dict(derivations.packages())
    for name in "vpnguard", "monitoring":
        out = nix.evaluate(f"packages.{SYSTEM}.{derivations.PACKAGES[name]}.outPath")
        built[name] = derivations.copy_as(built[name], out)
    return built


def given(name, what):
    """A path from make's command line. Without it, the tests that need it are skipped."""
    if not os.environ.get(name):
        pytest.skip(f"{name}= does not name {what}")
    return Path(os.environ[name]).resolve(strict=True)


@pytest.fixture(scope="session")
def build():
    """Takes the paths of systems' derivations by name, and returns those of the systems."""
    given("SWITCH_TO_CONFIGURATION", "a build of nixpkgs' switch-to-configuration-ng")
    return lambda paths: dict(zip(paths, systems.build(*paths.values()), strict=True))


@pytest.fixture(scope="module")
def ssh_options():
    """For a system that takes its key from TEST_SSH_KEY. The key is kept, since a new one would make new systems."""
    key = f"{os.environ['CACHE']}/test-ssh-key"
    if not os.path.exists(key):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", key)
    ENVIRONMENT["TEST_SSH_KEY"] = run("cat", f"{key}.pub").strip()
    yield f"-F none -i {key} -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no -o LogLevel=error"
    del ENVIRONMENT["TEST_SSH_KEY"]


@pytest.fixture
def own_flake(tmp_path):
    """Evaluates a flake in a folder as its owner would, with the tracked files as they are now for vpnguard."""

    def commit(folder):
        run("git", "-C", folder, "init", "-q")
        run("git", "-C", folder, "add", "-A")
        run("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm", "test")

    (copy := tmp_path / "vpnguard").mkdir()
    run("bash", "-c", 'cd "$0"; git ls-files -z | xargs -0 cp --parents -t "$1"', ROOT, copy)
    commit(copy)

    def evaluate(folder, attribute, *options, nixpkgs="vpnguard/nixpkgs"):
        flake = folder / "flake.nix"
        flake.write_text(flake.read_text().replace("git+file:///src/vpnguard", f"git+file://{copy}"))
        commit(folder)
        return nix.evaluate(attribute, *options, flake=folder, nixpkgs=nixpkgs)

    return evaluate


def readme_flake():
    return re.search(r"```nix\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
