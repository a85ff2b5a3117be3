"""A NixOS system, as systems.py builds it, on a machine with a disk of its own."""

import contextlib
import os
import subprocess
import tarfile
from collections.abc import Iterator, Mapping, Sequence

from . import boot_files, derivations, lab, systems, vm
from .shell import LabError, run
from .topology import Site

PROFILE = "/nix/var/nix/profiles/system"
# What nixos-install does before it runs the system's own code.
INSTALL = """#!/usr/bin/bash -e
export PATH=/usr/bin NIX_CONFIG='build-users-group =' HOME=/root
nix-store --load-db </registration
nix-env --profile {profile} --set {system}
touch /etc/NIXOS
# Debian's logrotate, which stands in for nixpkgs' every hour, keeps its state there.
mkdir -p /var/lib/logrotate
rm /install
"""
# Debian's udev takes rules behind a link for changed, and reads them all again every three seconds.
UDEV = """[Service]
ExecStartPre=+/usr/bin/bash -c '/usr/bin/install -D -m 644 -t /run/udev/rules.d /etc/static/udev/rules.d/*'
TemporaryFileSystem=/etc/udev
"""
FIRMWARE = {"efi": ["-bios", "/usr/share/ovmf/OVMF.fd"], "bios": []}
PATIENCE = "systemd.default_device_timeout_sec=300 systemd.default_timeout_start_sec=300"


class Host(vm.Emulated):
    def __init__(
        self,
        site: Site,
        toplevels: Sequence[str],
        role: str = "gw",
        files: Mapping[str, str] | None = None,
        ports: Sequence[str] = (),
    ) -> None:
        """The first system is installed, and the others are in the store, as if they had just been built.

        The cards have the names in `ports`, as if `vpnguard ports` had been answered.
        """
        super().__init__(site, role)
        self.system = toplevels[0]
        paths = systems.closure(*toplevels)
        written = {
            "install": INSTALL.format(profile=PROFILE, system=self.system),
            "registration": systems.nix_store("--dump-db", *paths),
            "usr/lib/systemd/system/systemd-udevd.service.d/copies.conf": UDEV,
        }
        for name, link in zip(ports, self.links, strict=False):
            text = f"[Match]\nPermanentMACAddress={self.mac(link)}\n[Link]\nName={name}\n"
            written[f"etc/systemd/network/05-vpnguard-port-{name}.link"] = text
        vm.pack(self.home / "files.tar", written | dict(files or {}), derivations.packages().values())
        with tarfile.open(self.home / "files.tar", "a") as tar:
            for path in paths:
                tar.add(systems.path_of(path), path)
        run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", boot_files.disk(), self.home / "disk")

    def start(self, firmware: str = "bios", loader: bool = False) -> None:
        """Without `loader`, QEMU itself loads the installed system's kernel."""
        toplevel = systems.path_of(self.system)
        params = (toplevel / "kernel-params").read_text()
        # Emulated cores spend much of their time waiting for each other.
        qemu = [*(vm.accelerator() if "isolcpus" in params else vm.ONE_CPU)]
        qemu += ["-global", "PIIX4_PM.acpi-pci-hotplug-with-bridge-support=off", *FIRMWARE[firmware]]
        # On a bus of its own, each card is called enp1s0, enp2s0 and so on.
        for number, _ in enumerate(self.links, 1):
            qemu += ["-device", f"pci-bridge,id=port{number},chassis_nr={number},shpc=off"]
        for name, form in ("disk", "qcow2"), ("files.tar", "raw"):
            qemu += ["-drive", f"id={form},file={self.home / name},format={form},if=none,cache=unsafe"]
            qemu += ["-device", f"nvme,serial={name},drive={form}" + (",bootindex=1" if name == "disk" else "")]
        if not loader:
            kernel, initrd = (systems.path_of(os.readlink(toplevel / name)) for name in ("kernel", "initrd"))
            params = f"init={self.system}/init {params} {vm.KERNEL_PARAMS} {PATIENCE}"
            qemu += ["-kernel", str(kernel), "-initrd", str(initrd), "-append", params]
        self.power_on(qemu, ",bus=port{},addr=0")

    def settle(self) -> None:
        """Returns once systemd has nothing left to start."""
        self.wait_until_succeeds("sleep 4; [[ $(systemctl is-system-running) =~ running|degraded ]]", timeout=400)

    def failed_units(self) -> list[str]:
        return [line.split()[0] for line in self.succeed("systemctl --failed --plain --no-legend").splitlines()]

    def assert_sound(self) -> None:
        """It is online, its boot counts as good, and no unit has failed, even once."""
        # The two kinds of message: a unit has failed, and a job has.
        kinds = "MESSAGE_ID=d9b373ed55a64feb8242e02dbe79a49c MESSAGE_ID=be02cf6855d2428ba40df7e9d022f03d"
        failures = f"journalctl -b -q -o cat {kinds}"
        self.settle()
        self.succeed("systemctl start network-online.target", timeout=100)
        verdict = f"sleep 3; {{ {failures}; journalctl -b -u vpnguard-boot | grep 'has booted' || true; }} | grep ."
        self.wait_until_succeeds(verdict, timeout=200)
        assert (found := self.succeed(failures)) == "" and self.failed_units() == [], found

    def install_loader(self) -> None:
        """The last step of nixos-install."""
        self.succeed(f"NIXOS_INSTALL_BOOTLOADER=1 {self.system}/bin/switch-to-configuration boot", timeout=400)

    def running(self) -> str:
        return self.succeed("readlink -f /run/current-system").strip()

    def switch(self, system: str, action: str = "switch") -> str:
        """What nixos-rebuild does once it has built the system."""
        command = f"nix-env --profile {PROFILE} --set {system}; {system}/bin/switch-to-configuration {action} 2>&1"
        return self.succeed(command, timeout=400)

    def roll_back(self) -> str:
        """What `nixos-rebuild switch --rollback` does."""
        command = f"nix-env --profile {PROFILE} --rollback; {PROFILE}/bin/switch-to-configuration switch 2>&1"
        return self.succeed(command, timeout=400)

    def wait_for_reboot(self, timeout: int = 400) -> None:
        """The machine stays off."""
        try:
            self._qemu.wait(timeout)
        except subprocess.TimeoutExpired:
            raise LabError(f"{self.namespace} does not reboot:\n{self.screen()[-4000:]}") from None
        self.crash()

    def shut_down(self) -> None:
        self.succeed("systemctl --no-block reboot")
        self.wait_for_reboot()


@contextlib.contextmanager
def lab_of(count: int) -> Iterator[tuple[list[Site], list[Host]]]:
    """A fresh lab. Each host that is put into the list tells its troubles at the end, and is switched off."""
    hosts: list[Host] = []
    try:
        yield lab.prepare(count, {}), hosts
    except BaseException:
        for host in hosts:
            print(f"--- {host.namespace}", host.screen()[-2000:], sep="\n")
            with contextlib.suppress(LabError, OSError, AttributeError):
                troubles = "systemctl list-jobs; journalctl -b -p warning -n 30 _TRANSPORT=journal _TRANSPORT=syslog"
                print(host.execute(f"{troubles}; journalctl -b -u 'vpnguard*' -n 30; networkctl; vpnguard status")[1])
        raise
    finally:
        lab.down()
