"""Keys in the daemon's memory, and in a snapshot of it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from harness.shell import BUILD, eventually

RESTORED = "5,900,123456,-;random: crng reseeded due to virtual machine fork\n"


def memory(pid):
    """All that the process has written to."""
    for _ in range(20):
        regions = re.findall(r"^(\w+)-(\w+) rw-p", Path(f"/proc/{pid}/maps").read_text(), re.M)
        # It goes on running, so a region may be gone by its turn. Then all is read again.
        with open(f"/proc/{pid}/mem", "rb") as file, suppress(OSError):
            copies = [os.pread(file.fileno(), int(end, 16) - int(start, 16), int(start, 16)) for start, end in regions]
            return [piece for copy in copies for piece in re.split(rb"(?:\0{4096})+", copy) if piece]
    raise AssertionError(f"the memory of process {pid} cannot be read")


def aes_keys(pid):
    """Found by their schedules, in which most words are the XOR of two earlier ones."""
    keys = set()
    for piece in memory(pid):
        number = int.from_bytes(piece, "little")
        # Zero wherever a word is the one before it XOR the eighth before it.
        zeros = (number >> 64 * 4 ^ number >> 56 * 4 ^ number).to_bytes(len(piece), "little")
        for match in re.finditer(rb"(?s)(?=(?:[^\0].{3}\0{12}){4})", zeros):
            key = piece[match.start() :][:32]
            if len(set(key)) > 20:
                keys.add(key)
    return keys


def test_keys_are_locked_in_memory_and_wiped_when_their_sa_has_gone(sites):
    net = sites(start=False)
    net.configure("b", peers={"a": {"endpoint": None}})
    net.start("b", "a")
    net.wait_for_traffic()
    pid = net.status("a")["pid"]
    keys = aes_keys(pid)
    assert len(keys) >= 2
    assert int(re.search(r"VmLck:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) > 1000
    net.stop("b")
    assert eventually(lambda: not any(key[:16] in piece for piece in memory(pid) for key in keys), 10)


def test_a_gateway_that_is_restored_from_a_snapshot_starts_again_with_new_keys(sites):
    net = sites(start=False)
    # Site a's daemon gets a kernel log of its own.
    folder = net.gateway["a"].home / "bin"
    folder.mkdir()
    os.mkfifo(folder / "kmsg")
    wrapper = f'#!/bin/sh\nmount --bind {folder}/kmsg /dev/kmsg && exec {BUILD}/bin/vpnguard "$@"\n'
    (folder / "vpnguard").write_text(wrapper)
    (folder / "vpnguard").chmod(0o755)
    with open(os.open(folder / "kmsg", os.O_RDWR), "w", 1) as log:
        net.start()
        log.write("6,899,123000,-;lan0: link up\n")
        net.wait_for_traffic()
        before = net.status("a")
        assert "from a snapshot" not in net.gateway["a"].log.read_text()
        log.write(RESTORED)
        assert eventually(lambda: net.status("a")["pid"] != before["pid"], 10)
        net.wait_for_traffic()
    assert "from a snapshot" in net.gateway["a"].log.read_text()
    assert net.status("a")["charon"]["pid"] != before["charon"]["pid"]
