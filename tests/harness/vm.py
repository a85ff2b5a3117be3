"""A QEMU machine that takes a namespace's place in the lab. tests/vm makes its disk and kernel."""

import io
import json
import os
import socket
import subprocess
import tarfile
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from . import lab, topology
from .machine import Machine
from .shell import ROOT, LabError, eventually
from .topology import Site

# Each namespace's links. The guest gets a card on each, in this order.
LINKS = {"gw": ("wan0", "lan0", "mon0"), "mon": ("eth0",)}
# In place of the site's number, in a monitor's MAC address.
MONITOR = 9
BOOT_SECONDS = 300
# At a new address each time, a program is translated anew at each start, which takes four times as long.
KERNEL_PARAMS = "quiet mitigations=off norandmaps"


def accelerator(tcg: str = "tcg") -> list[str]:
    """A VM may have /dev/kvm and still be unable to nest."""
    nests = {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split())
    return ["-accel", "kvm" if nests and os.access("/dev/kvm", os.W_OK) else tcg, "-smp", "2"]


# With a thread for each CPU, QEMU can run stale code while Linux flips a static key, which ends in an int3 oops.
IN_TURNS = accelerator("tcg,thread=single")
ONE_CPU = [*accelerator(), "-smp", "1"]
# The guest's clock advances one nanosecond for each instruction.
COUNTING = ["-accel", "tcg", "-icount", "shift=0"]


def pack(archive: Path, files: Mapping[str, str], paths: Iterable[Path]) -> None:
    with tarfile.open(archive, "w") as tar:
        tar.add(ROOT / "tests/vm/agent", "vm-agent")
        tar.add(ROOT / "tests/tools", "usr/local/bin")
        for path in paths:
            tar.add(path)
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text.encode()), 0o755 if text.startswith("#!") else 0o644
            tar.addfile(entry, io.BytesIO(text.encode()))


class Emulated(Machine):
    """Its system must run /vm-agent. It has a card on each of the namespace's links."""

    def __init__(self, site: Site, role: str) -> None:
        super().__init__(site.namespace(role))
        self.home, self.links = lab.Gateway(site, role).home, LINKS[role]
        self.console = self.home / "console"
        self._number = site.number if role == "gw" else MONITOR

    def mac(self, link: str) -> str:
        return f"52:54:00:00:{self._number:02}:{self.links.index(link) + 1:02}"

    def power_on(self, arguments: list[str], slot: str = "") -> None:
        """QEMU ends when the guest reboots. `slot` is added to each card's options, with its number for {}."""
        self.console.unlink(missing_ok=True)
        self._link, theirs = socket.socketpair()
        self._answers, self._ready = self._link.makefile(errors="replace"), False
        qemu = ["qemu-system-x86_64", "-cpu", "max,la57=off", *arguments, "-nodefaults", "-no-reboot"]
        qemu += ["-display", "none", "-m", "3G", "-serial", "chardev:console", "-serial", "chardev:agent"]
        keyboard = f"path={self.home}/keyboard,server=on,wait=off"
        qemu += ["-chardev", f"socket,id=console,{keyboard},logfile={self.console}"]
        qemu += ["-chardev", f"socket,id=agent,fd={theirs.fileno()}"]
        for number, link in enumerate(self.links, 1):
            self._splice(link)
            qemu += ["-device", f"virtio-net-pci,netdev={link},romfile=,mac={self.mac(link)}{slot.format(number)}"]
            qemu += ["-netdev", f"tap,id={link},ifname=tap-{link},script=no,downscript=no"]
        # It ends with the namespace, like any other process in the lab.
        with theirs, (self.home / "log").open("w") as log:
            argv = ["ip", "netns", "exec", self.namespace, *qemu]
            self._qemu = subprocess.Popen(argv, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, stderr=log)

    def _splice(self, link: str) -> None:
        """Joins a link to a tap, and leaves the namespace itself silent on it."""
        # A machine that boots again finds it done.
        if Machine(self.namespace).execute(f"ip link show tap-{link}")[0] == 0:
            return
        commands = [f"address flush dev {link}", f"tuntap add tap-{link} mode tap vnet_hdr"]
        # It learns no address, or it would keep back a tap's copies.
        commands += [f"link add br-{link} type bridge mcast_snooping 0 ageing_time 0"]
        commands += [f"link set {name} addrgenmode none" for name in (link, f"tap-{link}", f"br-{link}")]
        commands += [f"link set {name} master br-{link} up" for name in (link, f"tap-{link}")]
        # The guest must get the packets that a cable would carry.
        Machine(self.namespace).succeed(f"ethtool -K {link} gro off")
        topology.ip(self.namespace, "\n".join([*commands, f"link set br-{link} up"]))

    def _answer(self, timeout: int) -> str:
        self._link.settimeout(timeout)
        try:
            if line := self._answers.readline():
                return line
        except OSError:
            pass
        log = self.console.with_name("log").read_text() + self.screen()[-4000:]
        raise LabError(f"the VM in {self.namespace} does not answer:\n{log}")

    def _run(self, command: str, timeout: int) -> subprocess.CompletedProcess[str]:
        # Firmware writes to every serial port.
        while not self._ready:
            self._ready = self._answer(BOOT_SECONDS).endswith("ready\n")
        argv = self._shell(command, timeout)
        self._link.sendall(json.dumps(argv).encode() + b"\n")
        return subprocess.CompletedProcess(argv, *json.loads(self._answer(timeout + 60)))

    def screen(self) -> str:
        """All that the serial console has shown since the power came on."""
        return self.console.read_text(errors="replace") if self.console.exists() else ""

    def expect(self, text: str, start: int = 0, timeout: int = BOOT_SECONDS) -> None:
        if not eventually(lambda: text in self.screen()[start:], timeout):
            raise AssertionError(f"the console does not say {text!r}:\n{self.screen()[-4000:]}")

    def type(self, keys: str, answer: str) -> None:
        start = len(self.screen())
        with socket.socket(socket.AF_UNIX) as keyboard:
            keyboard.connect(str(self.home / "keyboard"))
            keyboard.sendall(keys.encode())
            # The guest would stall on output that nobody reads.
            threading.Thread(target=keyboard.makefile("rb").read, daemon=True).start()
            try:
                self.expect(answer, start, 60)
            finally:
                keyboard.shutdown(socket.SHUT_RDWR)

    def crash(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        self._answers.close()
        self._link.close()


class Vm(Emulated):
    def __init__(
        self,
        site: Site,
        files: Mapping[str, str],
        paths: Iterable[Path],
        kernel_params: str = "",
        role: str = "gw",
        cpus: list[str] | None = None,
    ) -> None:
        """The guest gets `files` and copies of `paths`. It boots into /vm-start, which must run /vm-agent."""
        super().__init__(site, role)
        pack(self.home / "files.tar", files, paths)
        boot = "root=PARTUUID=00009347-01 rootwait rw init=/vm-init console=ttyS0 panic=-1"
        qemu = [*(cpus or accelerator()), "-kernel", os.environ["VPNGUARD_KERNEL"]]
        qemu += ["-append", f"{boot} {KERNEL_PARAMS} {kernel_params}", "-device", "nvme,serial=vpnguard"]
        for number, disk in enumerate((os.environ["VPNGUARD_DISK"], self.home / "files.tar"), 1):
            qemu += ["-drive", f"id=disk{number},file={str(disk).replace(',', ',,')},format=raw,if=none,snapshot=on"]
            qemu += ["-device", f"nvme-ns,drive=disk{number},nsid={number}"]
        self.power_on(qemu)
