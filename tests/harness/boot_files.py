"""What a host boots from, made of Debian's: its disk, its kernel, its initrd and its containers' image."""

import hashlib
import io
import json
import lzma
import os
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from .network import Tree
from .shell import ROOT, run

MIB = 1 << 20
# Only NixOS may say what runs, and how.
DEBIANS_OWN = (
    "lib/systemd/system lib/systemd/user lib/systemd/*.conf.d lib/systemd/*-preset lib/tmpfiles.d lib/sysusers.d "
    "lib/sysctl.d lib/modules-load.d lib/modprobe.d lib/environment.d lib/pam.d lib/binfmt.d lib/udev/rules.d/*tpm* "
    "lib/systemd/system-generators/podman* share/doc share/man share/locale"
)
AGENT = """[Unit]
DefaultDependencies=no
IgnoreOnIsolate=yes
[Service]
Environment=PATH=/run/wrappers/bin:/run/current-system/sw/bin:/usr/local/bin:/usr/sbin:/usr/bin HOME=/root
ExecStart=/usr/bin/python3 /vm-agent
"""


def debian() -> Path:
    return Path(os.environ["VPNGUARD_STAND_INS"])


def shipped() -> Path:
    return Path(os.environ["VPNGUARD_SHIPPED_KERNEL"])


def release() -> str:
    return next((shipped() / "lib/modules").iterdir()).name


def fingerprint(*files: Path) -> str:
    return hashlib.sha256(b"".join(bytes(file) + file.read_bytes() for file in files)).hexdigest()[:12]


def kernel(out: Path, attributes: Tree) -> None:
    is_patched = "Let-a-socket-go-by" in str(attributes["patches"])
    image = Path(os.environ["VPNGUARD_PATCHED_KERNEL"]) if is_patched else shipped() / f"boot/vmlinuz-{release()}"
    shutil.copy(image, out / "bzImage")


def kernel_config(out: Path, _: Tree) -> None:
    out.rmdir()
    shutil.copy(shipped() / f"boot/config-{release()}", out)


def initrd(out: Path, attributes: Tree) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(debian() / "usr/bin/busybox", folder)
        shutil.copy(ROOT / "tests/vm/stage1", folder / "init")
        (folder / "modules").mkdir()
        # The patched kernel has its drivers built in.
        if not attributes["name"].startswith("initrd-linux-6.12."):
            needs = run("modprobe", "-d", shipped(), "-S", release(), "--show-depends", "-a", "nvme", "ext4")
            for number, module in enumerate(dict.fromkeys(re.findall(r"^insmod (\S+)", needs, re.M))):
                (folder / f"modules/{number:02}.ko").write_bytes(lzma.decompress(Path(module).read_bytes()))
        pack = 'cd "$1"; find . | "$2" cpio -o -H newc >"$3"'
        run("sh", "-ec", pack, "sh", folder, debian() / "usr/bin/busybox", out / "initrd")


def container_image(out: Path, _: Tree) -> None:
    """hosts/web.nix's, as `podman load` takes it."""
    programs = ["/usr/bin/busybox", "/usr/bin/curl", "/usr/sbin/nginx"]
    libraries = set(re.findall(r"(/\S+) \(0x", run("chroot", debian(), "ldd", *programs[1:])))
    layer = io.BytesIO()

    def add(tar: tarfile.TarFile, name: str, data: bytes = b"", **fields: object) -> None:
        entry = tarfile.TarInfo(name)
        entry.size, entry.mode = len(data), 0o755
        for field, value in fields.items():
            setattr(entry, field, value)
        tar.addfile(entry, io.BytesIO(data))

    with tarfile.open(fileobj=layer, mode="w") as tar:
        for file in [*programs, *sorted(libraries)]:
            add(tar, file[1:], (debian() / run("chroot", debian(), "realpath", file).strip()[1:]).read_bytes())
        for applet in "sh", "id", "sleep", "true":
            add(tar, f"usr/bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
        for folder in "tmp", "var/lib/nginx":
            add(tar, folder, type=tarfile.DIRTYPE, mode=0o1777)
        add(tar, "etc/passwd", b"root:x:0:0::/:\nnobody:x:65534:65534::/:\n")
        add(tar, "etc/group", b"root:x:0:\nnobody:x:65534:\n")
    layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]}
    manifest = [{"Config": "config.json", "RepoTags": ["localhost/example:latest"], "Layers": ["layer.tar"]}]
    out.rmdir()
    with tarfile.open(out, "w") as tar:
        add(tar, "layer.tar", layer.getvalue())
        add(tar, "config.json", json.dumps({"architecture": "amd64", "os": "linux", "rootfs": layers}).encode())
        add(tar, "manifest.json", json.dumps(manifest).encode())


def bare_root(root: Path) -> None:
    """Debian's programs and the kernel's modules, with none of Debian's configuration."""
    for folder in "etc", "dev", "proc", "sys", "run", "tmp", "var", "root", "boot":
        (root / folder).mkdir(parents=True)
    run("cp", "-al", *(debian() / name for name in ("usr", "bin", "sbin", "lib", "lib64")), root)
    run(
        "env",
        "-C",
        debian(),
        "cp",
        "-a",
        "--parents",
        "etc/alternatives",
        "etc/ld.so.cache",
        "etc/ssl/openssl.cnf",
        root,
    )
    run("cp", "-al", shipped() / "usr/lib/modules", root / "usr/lib")
    run("env", "-C", root / "usr", "sh", "-c", f"rm -rf {DEBIANS_OWN}")
    # Under emulation each module takes a second to load, and most would serve only QEMU's chipset.
    modules = root / "usr/lib/modules" / release() / "kernel"
    for path in [*(modules / "drivers").iterdir(), modules / "net/wireless", modules / "arch/x86/kvm"]:
        if path.name not in ("block", "net", "virtio"):
            run("rm", "-r", path)
    (root / "usr/share/netbase").mkdir()
    run("cp", debian() / "etc/services", debian() / "etc/protocols", root / "usr/share/netbase")
    (wanted := root / "usr/lib/systemd/system/sysinit.target.wants").mkdir(parents=True)
    (wanted.parent / "vm-agent.service").write_text(AGENT)
    (wanted / "vm-agent.service").symlink_to("../vm-agent.service")


def disk() -> Path:
    """Partitioned and labelled as the manual says, for either kind of firmware. It holds no system yet."""
    file = debian().parent / f"disk-{fingerprint(Path(__file__))}-{release()}"
    if not file.exists():
        for old in file.parent.glob("disk-*"):
            old.unlink()
        with tempfile.TemporaryDirectory(dir=file.parent) as name:
            root, draft = Path(name, "root"), Path(name, "disk")
            bare_root(root)
            run("truncate", "--size", "4G", draft)
            bios = "21686148-6449-6E6F-744E-656564454649"
            run("sfdisk", draft, stdin=f"label: gpt\n1M,1M,{bios}\n2M,512M,U\n514M,,L\n")
            run("mkfs.vfat", "-F32", "-n", "ESP", "--offset", str(2 * MIB // 512), draft, str(512 * 1024))
            run("mke2fs", "-t", "ext4", "-L", "nixos", "-E", f"offset={514 * MIB}", "-d", root, draft, "3G")
            draft.rename(file)
    return file
