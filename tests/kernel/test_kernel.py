"""The series' form, and what else the test kernel must have."""

import subprocess

import pytest

from harness import guest, hooks
from harness.machine import Machine
from harness.shell import ROOT

PATCHES = sorted((ROOT / "kernel/patches").glob("0*.patch"))


def checkpatch(patch):
    # The BPF entries of MAINTAINERS cover the new files by their names.
    options = ["--no-tree", "--no-signoff", "--ignore", "FILE_PATH_CHANGES"]
    argv = ["perl", guest.beside_kernel("scripts/checkpatch.pl"), *options, "-"]
    return subprocess.run(argv, input=patch, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.name[:4])
def test_each_patch_passes_checkpatch(patch):
    done = checkpatch(patch.read_text())
    assert done.returncode == 0, done.stdout


def test_checkpatch_can_fail():
    assert "trailing whitespace" in checkpatch(PATCHES[0].read_text().replace("= 0;\n", "= 0; \n")).stdout


def test_a_kernel_warning_fails_the_run():
    with pytest.raises(AssertionError, match=r"(?s)the kernel warned.*lkdtm_WARNING"), guest.booted() as machine:
        machine.succeed("mount -t debugfs debug /mnt; echo WARNING >/mnt/provoke-crash/DIRECT")


def test_a_processors_boot_messages_are_no_warning():
    assert not hooks.TROUBLE.search("RETBleed: WARNING: Spectre v2 mitigation leaves CPU vulnerable\n")
    assert hooks.TROUBLE.search("Run /init\nWARNING: possible circular locking dependency detected\n")


def test_it_has_what_build_machines_lack():
    with guest.booted() as machine:
        machine.succeed("uname -r | grep ^6.12", "test -s /sys/kernel/btf/vmlinux")
        machine.succeed("mount -t securityfs security /mnt; grep -w bpf /mnt/lsm")
        machine.succeed("ovs-dpctl add-dp switch; ovs-dpctl dump-dps | grep switch")
        machine.succeed(f"ip xfrm state add dst 192.0.2.2 proto esp spi 1 aead 'rfc4106(gcm(aes))' 0x{'01' * 20} 128")
        lan = Machine("vg-lan-a")
        lan.wait_until_succeeds("ping -c1 -w1 10.1.0.1")
        machine.succeed("tc qdisc add dev lan0 root netem loss 100%")
        lan.fail("ping -c1 -w1 10.1.0.1")
