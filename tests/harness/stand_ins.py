"""Debian's programs, laid out as the nixpkgs packages whose place they take.

A stand-in holds only its own package's programs, so a unit whose PATH lacks one still fails.
"""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from . import boot_files
from .network import Tree
from .shell import run

LIBRARIES = "/usr/lib/x86_64-linux-gnu"

SYSTEMD = (
    "systemd systemd-sysv systemd-boot systemd-boot-efi systemd-boot-tools systemd-container systemd-coredump "
    "systemd-cryptsetup systemd-oomd systemd-repart systemd-resolved systemd-timesyncd systemd-tpm systemd-userdbd "
    "systemd-journal-remote udev libpam-systemd linux-sysctl-defaults"
)
UTIL_LINUX = "util-linux mount fdisk login bsdutils"
# Where Debian's name is not nixpkgs'. A package that Debian's root lacks is left empty.
DEBIAN = {
    "bash-interactive": "bash",
    "cloud-utils": "cloud-guest-utils",
    "coreutils-full": "coreutils",
    "dbus": "dbus-bin dbus-daemon dbus-system-bus-common dbus-session-bus-common dbus-user-session",
    "dnsmasq": "dnsmasq-base",
    "etcdserver": "etcd-server",
    "glibc": "libc-bin",
    "gnugrep": "grep",
    "gnused": "sed",
    "gnutar": "tar",
    "grub": "grub-common grub2-common grub-pc-bin grub-efi-amd64-bin",
    "hostname-debian": "hostname",
    "iputils": "iputils-ping",
    "libcap": "libcap2-bin",
    "linux-pam": "libpam-modules libpam-modules-bin",
    "lndir": "xutils-dev",
    "nix": "nix-bin nix-setup-systemd",
    "node_exporter": "prometheus-node-exporter",
    "openssh": "openssh-server openssh-common openssh-client openssh-sftp-server",
    "perl": "perl-base",
    "python3": "python3-minimal",
    "shadow": "passwd login util-linux util-linux-extra",
    "systemd": SYSTEMD,
    "systemd-minimal": SYSTEMD,
    "util-linux": UTIL_LINUX,
    "util-linux-minimal": UTIL_LINUX,
    "xz": "xz-utils",
}
# Folders of Debian's, and their place in a package. The first that matches counts.
PLACES = (
    (r"/usr/s?bin/", "bin/"),
    (rf"{LIBRARIES}/security/", "lib/security/"),
    (r"/usr/lib/openssh/", "libexec/"),
    (r"/usr/(?=(lib/(systemd|udev|tmpfiles\.d|sysctl\.d|modprobe\.d|grub)|libexec|share/(dbus-1|zoneinfo|grub))/)", ""),
    (r"/(?=etc/suricata/)", ""),
)
# NixOS picks from these, and so must be their only source.
EXAMPLES = r"lib/(?=(systemd/(system|user)|tmpfiles\.d|sysctl\.d)/)"
# What nixpkgs has and Debian has not, or by another name.
EXTRA_LINKS = {
    "bash": {"bin/sh": "/usr/bin/bash"},
    "bash-interactive": {"bin/sh": "/usr/bin/bash"},
    "coreutils": {"bin/kill": "/usr/bin/kill"},
    "desktop-file-utils": {"bin/update-desktop-database": "/usr/bin/true"},
    "gawk": {"bin/awk": "/usr/bin/gawk"},
    "glibc": {"bin/nscd": "/usr/bin/true"},
    "grub": {"lib/grub/x86_64-efi/gfxterm_menu.mod": "/usr/lib/grub/x86_64-efi/hello.mod"},
    "iana-etc": {"etc/services": "/usr/share/netbase/services", "etc/protocols": "/usr/share/netbase/protocols"},
    "shadow": {"bin/newuidmap": "/usr/bin/false", "bin/newgidmap": "/usr/bin/false"},
    "shared-mime-info": {"bin/update-mime-database": "/usr/bin/true"},
    "texinfo": {"bin/install-info": "/usr/bin/true"},
    "mypy": {"bin/mypy": "/usr/bin/true"},
    "nixos-init": {"bin/env-generator": "/usr/bin/true"},
    "nsncd": {"bin/nsncd": "/usr/libexec/nsncd"},
    "node_exporter": {"bin/node_exporter": "/usr/bin/prometheus-node-exporter"},
}
IDLE = "[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/bin/true\n"


def root() -> Path:
    return Path(os.environ["VPNGUARD_STAND_INS"])


def files_of(packages: str) -> list[str]:
    lists = [path for name in packages.split() for path in (root() / "var/lib/dpkg/info").glob(f"{name}[.:]*list")]
    ours = [path for path in lists if re.split(r"[.:]", path.name)[0] in packages.split()]
    return [line for path in ours for line in path.read_text().splitlines()]


def link(out: Path, name: str, target: str | Path) -> None:
    (out / name).parent.mkdir(parents=True, exist_ok=True)
    (out / name).unlink(missing_ok=True)
    (out / name).symlink_to(target)


def script(out: Path, name: str, text: str) -> None:
    (out / name).parent.mkdir(parents=True, exist_ok=True)
    (out / name).write_text(text)
    (out / name).chmod(0o755 if text.startswith("#!") else 0o644)


def from_debian(out: Path, name: str) -> None:
    # NixOS expects it of some packages that have no rules in Debian.
    (out / "lib/tmpfiles.d").mkdir(parents=True)
    for file in files_of(DEBIAN.get(name, name)):
        source = root() / file[1:]
        place = next((re.sub(old, new, file, count=1) for old, new in PLACES if re.match(old, file)), None)
        if not place or not (source.is_symlink() or source.is_file()):
            continue
        is_text = re.match(rf"{EXAMPLES}|lib/modprobe\.d|etc/|share/dbus-1", place)
        if name.startswith("systemd"):
            place = re.sub(f"^{EXAMPLES}", "example/", place)
        # NixOS replaces /usr/bin/env with a link to this one.
        if is_text or place == "bin/env":
            (out / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, out / place, follow_symlinks=False)
            if place.endswith("50-coredump.conf"):
                (out / place).write_text(source.read_text().replace("/usr/", f"/nix/store/{out.name}/"))
        else:
            link(out, place, file)
    for place, target in EXTRA_LINKS.get(name, {}).items():
        link(out, place, target)
    if (out / "bin").exists():
        link(out, "sbin", "bin")


def systemd(out: Path, _: Tree) -> None:
    """Debian's is built without two of its programs."""
    from_debian(out, "systemd")
    for unit in "update-utmp", "vconsole-setup":
        script(out, f"example/systemd/system/systemd-{unit}.service", IDLE)


def stdenv(out: Path, attributes: Tree) -> None:
    """nixpkgs' own build script, with no compiler."""
    hook = next(path for path in attributes["defaultNativeBuildInputs"].split() if path.endswith("multiple-outputs.sh"))
    settings = f"export SHELL=/usr/bin/bash\ninitialPath=/usr\ndefaultNativeBuildInputs={hook}\n"
    script(out, "setup", f"{settings}patchShebangs() {{ :; }}\nsource {attributes['setup']}\n")


def security_wrapper(out: Path, attributes: Tree) -> None:
    program = re.findall(r'SOURCE_PROG="?([^" ]+)', str(attributes["CFLAGS"]))[0]
    script(out, "bin/security-wrapper", f'#!/usr/bin/bash\nexec {program} "$@"\n')


def loader(out: Path, _: Tree) -> None:
    """NixOS puts this at the path that Debian's programs are loaded by."""
    out.rmdir()
    out.symlink_to(f"{LIBRARIES}/ld-linux-x86-64.so.2")


def switcher(out: Path, _: Tree) -> None:
    (out / "bin").mkdir()
    run("install", "--strip", os.environ["SWITCH_TO_CONFIGURATION"], out / "bin/switch-to-configuration")


def converter(program: str, expression: str) -> Callable[[Path, Tree], None]:
    """Of NixOS's settings, from JSON."""
    text = f"""#!/usr/bin/python3
import json, sys, tomli_w, yaml
value = json.load(open(sys.argv[-2]))
value = value["value"] if "--unwrap" in sys.argv else value
open(sys.argv[-1], "w").write({expression})
"""
    return lambda out, _: script(out, f"bin/{program}", text)


def empty_file(out: Path, _: Tree) -> None:
    out.rmdir()
    out.touch()


def folders(*names: str) -> Callable[[Path, Tree], None]:
    def make(out: Path, _: Tree) -> None:
        for name in names:
            (out / name).mkdir(parents=True)

    return make


def like(name: str) -> Callable[[Path, Tree], None]:
    return lambda out, _: from_debian(out, name)


# By the derivation's whole name. These are stood in for even where NixOS only assembles them.
SPECIAL: dict[str, Callable[[Path, Tree], None]] = {
    r"stdenv-linux.*": stdenv,
    r"systemd-[\d.]+": systemd,
    r"switch-to-configuration-.*": switcher,
    r"security-wrapper-.*": security_wrapper,
    r"stub-ld-.*": loader,
    r"linux-[\d.]+": boot_files.kernel,
    r"linux-config-.*": boot_files.kernel_config,
    r"initrd-linux-.*": boot_files.initrd,
    r"linux-[\d.]+-modules": folders("lib/modules"),
    r"libfaketime-.*": lambda out, _: script(out, "bin/faketime", '#!/bin/sh\nshift\nexec "$@"\n'),
    r"refind-.*": lambda out, _: script(out, "share/refind/refind_x64.efi", "not a program"),
    r"kmod-blacklist-.*": lambda out, _: script(out, "modprobe.conf", ""),
    r"json2x-.*": converter("json2x", "tomli_w.dumps(value)"),
    r".*remarshal-.*": converter("json2yaml", "yaml.dump(value)"),
    r"policy": lambda out, _: script(out, "default-policy.json", '{"default": [{"type": "insecureAcceptAnything"}]}'),
    r"firmware": folders("lib/firmware"),
    r"example\.tar\.gz": boot_files.container_image,
    r"hwdb\.bin|kmod-debian-aliases.*": empty_file,
    r"fc-cache|make-binary-wrapper-hook": folders(),
    r"perl-[\d.]+-env": like("perl"),
    r"python3-[\d.]+-env": like("python3"),
}


def special(name: str) -> Callable[[Path, Tree], None] | None:
    return next((make for pattern, make in SPECIAL.items() if re.fullmatch(pattern, name)), None)


def make(out: Path, output: str, attributes: Tree) -> None:
    out.mkdir()
    name = attributes.get("name", "")
    if output not in ("dev", "doc", "man", "info", "debug", "devdoc"):
        (special(name) or like(str(attributes.get("pname", name))))(out, attributes)
    # NixOS refuses to get a unit twice.
    if output != re.findall(r"\w+", str(attributes.get("outputs", "out")))[0]:
        shutil.rmtree(out / "lib/systemd/system", ignore_errors=True)
    if output == "lastlog":
        script(
            out, "lib/systemd/system/lastlog2-import.service", IDLE + "[Unit]\nConditionPathExists=/var/log/lastlog\n"
        )
        link(out, "lib/security/pam_lastlog2.so", f"{LIBRARIES}/security/pam_permit.so")
