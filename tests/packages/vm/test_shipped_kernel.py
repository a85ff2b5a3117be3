"""The package's eBPF programs on the kernel series that the gateway and the monitor ship."""

import contextlib
import json
import lzma
import os
import re
import shutil
import struct
from pathlib import Path

import pytest

from harness import derivations, guest, lab
from harness.machine import Machine
from harness.mirror import LOCAL, Mirror, numbered
from harness.network import status_of
from harness.shell import BUILD, LabError, run
from harness.topology import Site
from harness.vm import IN_TURNS

MODULES = ["nvme", "ext4", "virtio_pci", "virtio_net", "nf_tables", "veth", "vxlan"]
INIT = """#!/busybox sh
set -e
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t devtmpfs dev /dev
until /busybox mount -t ext4 /dev/nvme*p1 /disk; do /busybox sleep 0.1; done
exec /busybox switch_root /disk /vm-init
"""
# The verifier skips code that the settings rule out, so these leave little out.
RULE = {"macs": ["02:00:00:00:00:01"], "vlans": [5], "networks": ["10.9.0.0/16", "fd00::/8"], "ports": [22]}
SESSIONS = {
    "lan": {"sources": ["lan0"], "to": LOCAL, "rules": [{"ports": [9]}]},
    "far": {
        "sources": ["lan0"],
        "to": {"vlan": 100, "vxlan": {"remote": "192.0.2.254", "vni": 101}},
        "rules": [RULE | {"action": "exclude"}, {"protocols": ["tcp"]}],
        "maxRate": "1Mbit",
        "oneFlowIn": 2,
        "truncate": "128B",
    },
}
FILTER = {"enable": True, "interfaces": ["wan0"], "deny": ["198.18.0.0/24"]}
PARTS = {"gateway": {"enable": False}, "filter": FILTER, "tap": {"enable": True, "sessions": SESSIONS}}
FEEDS = {"cable": {"interface": "mon0"}, "far": {"vni": 102, "from": ["192.0.2.254"]}}
MONITOR = {"enable": True, "feeds": FEEDS, "duplicateWindow": "100ms", "vxlanPort": 4790}


def make_initrd(kernel, folder):
    """Debian's kernel cannot reach its disk without modules."""
    (release,) = (kernel / "lib/modules").iterdir()
    for name in "modules", "dev", "disk":
        (folder / name).mkdir()
    listed = run("modprobe", "--dirname", kernel, "--set-version", release.name, "--show-depends", "--all", *MODULES)
    for number, module in enumerate(dict.fromkeys(re.findall(r"^insmod (.*\.ko\.xz)", listed, re.M))):
        (folder / f"modules/{number:02}.ko").write_bytes(lzma.decompress(Path(module).read_bytes()))
    shutil.copy(Path(os.environ["VPNGUARD_DISK"]).with_name("root") / "usr/bin/busybox", folder)
    (folder / "init").write_text(INIT)
    (folder / "init").chmod(0o755)
    run("env", "-C", folder, "sh", "-c", "find . | ./busybox cpio -o -H newc >../initrd")
    return folder.with_name("initrd")


@pytest.fixture(scope="module")
def program():
    return derivations.packages()["vpnguard"] / "bin/vpnguard"


@pytest.fixture(scope="module")
def spoilt(program, tmp_path_factory):
    """A copy in which each section of eBPF code starts by reading a register that nothing has written."""
    content = bytearray(program.read_bytes())
    # The header of a relocatable ELF file for machine 247, which is eBPF.
    headers = list(re.finditer(rb"\x7fELF\x02\x01\x01\0{9}\x01\0\xf7\0", content))
    assert len(headers) >= 4
    for header in headers:
        start = header.start()
        (table,), (count,) = (
            struct.unpack_from("<Q", content, start + 40),
            struct.unpack_from("<H", content, start + 60),
        )
        for entry in range(count):
            flags, _, offset, size = struct.unpack_from("<4Q", content, start + table + 64 * entry + 8)
            if flags & 4 and size:
                content[start + offset : start + offset + 8] = b"\xbf\x90" + bytes(6)
    copy = tmp_path_factory.mktemp("spoilt") / "vpnguard"
    copy.write_bytes(content)
    copy.chmod(0o755)
    return copy


@pytest.fixture(scope="module")
def machine(program, spoilt, tmp_path_factory):
    kernel = Path(os.environ["VPNGUARD_SHIPPED_KERNEL"])
    options = [*IN_TURNS, "-initrd", str(make_initrd(kernel, tmp_path_factory.mktemp("initrd")))]
    (image,) = kernel.glob("boot/vmlinuz-*")
    with contextlib.ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("VPNGUARD_KERNEL", str(image))
        machine = stack.enter_context(guest.booted(1, PARTS, [program, spoilt], options))
        assert image.name == f"vmlinuz-{machine.succeed('uname -r').strip()}"
        machine.succeed(f"ln -sf {program} {BUILD}/bin/vpnguard")
        machine.succeed(f"echo '{json.dumps({'monitor': MONITOR})}' >/monitor.json")
        yield machine


def start(machine, part, program="vpnguard"):
    """Returns once the daemon has loaded its programs, and fails with its log if it ends or logs a refusal."""
    config = "/monitor.json" if part == "monitor" else "$VPNGUARD_CONFIG"
    daemon = f"{program} {part} run --config {config}; echo ENDED"
    machine.succeed(f"setsid --fork sh -c '{daemon}' &>/{part}.log")
    failed = f"grep -E 'ENDED|kernel refused' /{part}.log"
    machine.wait_until_succeeds(f"sleep 1; {failed} || vpnguard status | grep -E '^{part}: (NOT )?healthy'", 300)
    if machine.execute(failed)[0] == 0:
        raise LabError(machine.succeed(f"tail -c 8000 /{part}.log"))


@pytest.mark.parametrize("part", ["filter", "tap", "monitor"])
def test_a_program_that_the_verifier_refuses_fails_the_test(machine, spoilt, part):
    with pytest.raises(LabError, match="the kernel refused"):
        start(machine, part, spoilt)
    machine.wait_until_succeeds(f"grep ENDED /{part}.log", 30)


def test_the_filter_loads_and_drops_what_is_denied(machine):
    wan = Machine("vg-wan")
    wan.wait_until_succeeds("ping -c1 -w1 -I 198.18.0.1 192.0.2.1")
    start(machine, "filter")
    wan.wait_until_succeeds("ping -c1 -w1 -I 198.18.1.1 192.0.2.1")
    wan.fail("ping -c1 -w2 -I 198.18.0.1 192.0.2.1")


def test_the_tap_loads_and_copies(machine):
    start(machine, "tap")
    net, sent = lab.Lab([Site(1)]), numbered(20)
    net.gateway["a"] = machine
    tap = Mirror(net)
    # The frames are for another address, which a card would drop.
    machine.succeed("ip link set lan0 promisc on")
    with tap.copies(options="-Q in -s 1600 udp") as copies:
        tap.inject(sent, rate=100)
    assert copies == sent
    machine.succeed("vpnguard status | grep '^tap: healthy'")


def test_the_monitors_feeds_load_and_count(machine):
    start(machine, "monitor")
    before = status_of(machine, "monitor")["feeds"]["cable"]["packets"]
    far_end = Machine("vg-mon-a")
    far_end.succeed("ip address add 172.16.0.9/24 dev eth0")
    far_end.fail("ping -c3 -i0.2 -w3 172.16.0.1")
    assert status_of(machine, "monitor")["feeds"]["cable"]["packets"] > before
