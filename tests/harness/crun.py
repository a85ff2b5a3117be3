"""The test kernel as a container host, with containers that crun starts directly."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from . import containers, guest, lab
from .containers import Host
from .machine import PATIENCE
from .network import Tree
from .shell import BUILD
from .topology import Site
from .vm import IN_TURNS

# tests/vm/setup.sh installs it.
IMAGE = "/srv/image"
PROGRAM = str(BUILD / "bin/vpnguard")
SMALL_HOOK = str(BUILD / "libexec/vpnguard-hook")
PINS = "/sys/fs/bpf/vpnguard/containers"
PODMAN = f"""
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
hooks_dir = ["/etc/containers/hooks"]
runtimes = {{ crun = ["{BUILD}/libexec/podman/crun"] }}
[network]
netavark_plugin_dirs = ["{BUILD}/libexec/netavark"]
firewall_driver = "nftables"
[containers]
log_driver = "k8s-file"
"""
HOOK = {
    "version": "1.0.0",
    "hook": {"path": SMALL_HOOK},
    "when": {"always": True},
    "stages": ["createRuntime", "poststop"],
}


class CrunHost(Host):
    machine: guest.Guest

    def __init__(self, machine: guest.Guest, shared: Iterable[Path], number: int = 1) -> None:
        super().__init__(machine, f"--rootfs {IMAGE}:O")
        self.site = Site(number)
        self.shared = [str(path) for path in shared]
        self.hook = [SMALL_HOOK]

    def prepare(self) -> None:
        """Does what an init system would."""
        self.machine.succeed(
            "mkdir -p /dev/pts /dev/shm /etc/containers; hostname the-host",
            "mount -t devpts pts /dev/pts; mount -t tmpfs shm /dev/shm",
            "mount -t tmpfs run /mnt; cp -a /run/. /mnt; mount --move /mnt /run",
            "sysctl -qw net.ipv4.ping_group_range='0 2147483647'",
            f"echo '{PODMAN}' >/etc/containers/containers.conf",
            *(f"mkdir -p {IMAGE}{path}" for path in self.shared),
        )
        containers.write(self.machine, "/etc/containers/hooks/vpnguard.json", HOOK)

    def import_busybox(self) -> None:
        """As the image localhost/busybox."""
        self.machine.succeed(
            "mkdir -p /run/busybox/{bin,etc,tmp}; cd /run/busybox; cp /usr/bin/busybox bin",
            "chroot /run/busybox /bin/busybox --install -s /bin",
            "tar -c -C /run/busybox . | podman import --change 'ENV PATH=/bin' - localhost/busybox",
            timeout=300,
        )

    def start_agent(self) -> None:
        self.machine.succeed("setsid --fork vpnguard containers run &>>/log")
        is_up = "vpnguard containers || ! pgrep -xf 'vpnguard containers run'"
        self.machine.wait_until_succeeds(f"sleep 1; {is_up}", timeout=300)
        self.machine.succeed("vpnguard containers || { cat /log; false; }")

    def signal_agent(self, signal: str) -> None:
        self.machine.succeed(f"pkill -{signal} -xf 'vpnguard containers run'")

    def stop_agent(self, signal: str = "TERM") -> None:
        self.signal_agent(signal)
        self.machine.succeed("flock /run/vpnguard/containers true")

    def configure(self, **options: object) -> None:
        """Merges them into the file."""
        file = lab.Gateway(self.site).config
        merged = lab.merge(json.loads(self.machine.succeed(f"cat {file}")), {"containers": options})
        containers.write(self.machine, str(file), merged)

    def reload(self, **options: object) -> None:
        self.configure(**options)
        # Under KASAN, loading the programs anew takes longer than the command waits.
        run = self.machine.wait_until_succeeds if PATIENCE > 1 else self.machine.succeed
        run("vpnguard containers reload", timeout=120)

    def spec(self, name: str, command: str = "sleep infinity") -> dict[str, Any]:
        return containers.spec(IMAGE, command, f"/machine/{name}", self.shared)

    def isolated(self, identity: str, command: str = "sleep infinity") -> dict[str, Any]:
        return containers.hooked(self.spec(identity.replace("/", "-"), command), self.hook, identity)

    def bundle(self, name: str, config: dict[str, Any]) -> str:
        """Returns the arguments of `crun run`."""
        containers.write(self.machine, f"/run/bundles/{name}/config.json", config)
        return f"--bundle /run/bundles/{name} {name}"

    def launch(self, name: str, config: dict[str, Any]) -> None:
        log = f"/run/{name}.log"
        self.machine.succeed(f"crun run --detach {self.bundle(name, config)} &>{log} || {{ cat {log}; false; }}")

    def start(self, identity: str, command: str = "sleep infinity") -> None:
        self.launch(identity.replace("/", "-"), self.isolated(identity, command))

    def delete(self, *identities: str) -> None:
        self.machine.succeed(*(f"crun delete --force {identity.replace('/', '-')}" for identity in identities))

    def refusal(self, config: dict[str, Any]) -> str:
        """What crun prints as it fails to run this."""
        return self.machine.fail(f"crun run {self.bundle('refused', config)} 2>&1")


@contextlib.contextmanager
def booted(options: Tree, shared: Iterable[Path] = (), cpus: list[str] = IN_TURNS) -> Iterator[CrunHost]:
    """Its agent is running. Containers see `shared` at the same paths."""
    settings, shared = {"gateway": {"enable": False}, "containers": {"enable": True, **options}}, list(shared)
    with guest.booted(1, settings, shared, cpus) as machine:
        host = CrunHost(machine, shared)
        host.prepare()
        host.start_agent()
        yield host
