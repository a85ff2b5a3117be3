"""A gateway under a real systemd: Debian's, in systemd-nspawn, given what the NixOS modules render."""

import os
import re
import subprocess
from pathlib import Path

from . import derivations, lab
from .derivations import STORE
from .machine import Machine
from .network import Tree
from .shell import ROOT, LabError, eventually, run
from .topology import Site

CGROUPS = lab.HOME / "cgroup"
# systemd in the container needs a cgroup of its own, on what looks like a pure cgroup v2 host.
ISOLATE = """echo $$ >"$0/cgroup.procs"
exec unshare --mount --cgroup sh -ec '
  umount -l /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; exec "$@"' - "$@"
"""


def stand_in_for_nixpkgs(text: str) -> None:
    """Makes each store path that was not built here lead to Debian's programs."""
    for name in set(re.findall(rf"{STORE}/([\w.+-]+)", text)):
        if not os.path.lexists(path := STORE / name):
            path.mkdir()
            for folder in "bin", "sbin":
                (path / folder).symlink_to("/usr/local/bin" if "node_exporter" in name else f"/usr/{folder}")


def files_of(system: Tree) -> dict[str, str]:
    """Takes what tests/nix/rendered.nix gives, and returns each file's text by its path."""
    files = {path: derivations.localise(text) for path, text in system["files"].items()}
    stand_in_for_nixpkgs("".join(files.values()))
    return files | {"etc/vpnguard/config.json": derivations.build(system["json"]).read_text()}


def write(root: Path, files: dict[str, str]) -> None:
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


class Container(Machine):
    def __init__(self, site: Site, system: Tree, package: Path) -> None:
        super().__init__(site.namespace("gw"))
        self.home, self.package = lab.HOME / site.name, package
        self.root, self.cgroup = self.home / "root", CGROUPS / f"vpnguard-test-{site.name}"
        self.process: subprocess.Popen[bytes] | None = None
        for folder in "root", "upper", "work":
            (self.home / folder).mkdir()
        layers = f"lowerdir={os.environ['VPNGUARD_SYSTEMD_ROOT']},upperdir={self.home}/upper,workdir={self.home}/work"
        run("mount", "-t", "overlay", "overlay", "-o", layers, self.root)
        write(self.root, files_of(system))
        for link in system["links"]:
            (self.root / link).parent.mkdir(exist_ok=True)
            (self.root / link).unlink(missing_ok=True)
            (self.root / link).symlink_to(f"../{Path(link).name}")
        (self.root / "usr/local/bin/node_exporter").symlink_to("/usr/bin/prometheus-node-exporter")
        run("systemctl", f"--root={self.root}", "enable", "systemd-networkd.service", "nftables.service")

    def boot(self) -> None:
        # networkd must do all that the lab did by hand.
        outside = Machine(self.namespace)
        outside.succeed("ip link set mon0 down; ip link set mon0 name mgmt0")
        outside.succeed("for link in wan0 lan0; do ip link set $link down; ip address flush $link; done")
        self.cgroup.mkdir()
        nspawn = ["systemd-nspawn", "--boot", "--quiet", "--register=no", "--keep-unit", "--console=passive"]
        nspawn += ["--link-journal=no", "--resolv-conf=off", f"--machine={self.namespace}", f"--directory={self.root}"]
        nspawn += [f"--network-namespace-path=/run/netns/{self.namespace}", f"--bind-ro={STORE}"]
        nspawn += [f"--bind-ro={ROOT}/tests/tools:/opt/tools"]
        with (self.home / "log").open("w") as log:
            argv = ["sh", "-ec", ISOLATE, str(self.cgroup), *nspawn]
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        if not eventually(lambda: self._init() and self.execute("systemctl is-active basic.target")[0] == 0, 30):
            raise LabError(f"{self.namespace} did not boot:\n{(self.home / 'log').read_text()}")

    def _init(self) -> str:
        procs = self.cgroup / "payload/init.scope/cgroup.procs"
        return procs.read_text().partition("\n")[0] if procs.exists() else ""

    def _enter(self) -> list[str]:
        path = f"PATH={self.package}/bin:/opt/tools:/usr/sbin:/usr/bin"
        return ["nsenter", "--all", "--target", self._init(), "env", "-i", path]

    def remove(self) -> None:
        if self.process:
            (self.cgroup / "cgroup.kill").write_text("1")
            self.process.wait()
            eventually(lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text(), 10)
            run("find", self.cgroup, "-depth", "-type", "d", "-delete")
        run("umount", self.root)
