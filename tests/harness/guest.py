"""A VM with no init system in the place of a site's gateway, for kernels that are built here."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from . import hooks, lab, swan
from .network import Tree
from .shell import BUILD
from .topology import ROUTER, ROUTER6, Site, addressed, default_routes
from .vm import IN_TURNS, Vm


def beside_kernel(name: str) -> Path:
    """What tests/vm/kernel.sh kept of the kernel's source."""
    return Path(os.environ["VPNGUARD_KERNEL"]).parent / name


def start_script(site: Site) -> str:
    gateway = lab.Gateway(site)
    links = "link set lo up\nlink set eth0 name wan0\nlink set eth1 name lan0\nlink set eth2 name mon0 up\n"
    links += addressed("wan0", site.wan, site.wan6) + default_routes(ROUTER, ROUTER6)
    links += addressed("lan0", f"10.{site.number}.0.1", f"fd00:{site.number}::1")
    return f"""#!/bin/sh -e
[ -e /sys/class/net/eth0 ] || modprobe -a virtio_pci virtio_net
mount -t bpf bpf /sys/fs/bpf
mount -t cgroup2 cgroup /sys/fs/cgroup
sysctl -qw net.ipv6.conf.default.accept_dad=0 $(printf 'net.ipv6.conf.eth%s.accept_dad=0 ' 0 1 2)
ip -batch - <<END
{links}END
export PATH={BUILD}/bin:/usr/local/bin:$PATH VPNGUARD_CONFIG={gateway.config}
exec /vm-agent
"""


class Guest(Vm):
    def __init__(self, site: Site, paths: Iterable[Path] = (), cpus: list[str] = IN_TURNS) -> None:
        programs = [BUILD / "bin", BUILD / "libexec", *((swan.HOME / part).resolve() for part in ("lib", "libexec"))]
        files = [*programs, *sorted(path for path in lab.Gateway(site).home.iterdir() if path.suffix != ".tar"), *paths]
        super().__init__(site, {"vm-start": start_script(site)}, files, cpus=cpus)

    def start(self, part: str) -> None:
        """As in the lab, a daemon that dies is started again."""
        self.succeed(f"setsid --fork sh -c 'while :; do vpnguard {part} run; sleep 0.5; done' &>>/log")
        self.wait_until_succeeds(f"sleep 1; vpnguard status | grep -E '^{part}: (NOT )?healthy'", timeout=300)


@contextlib.contextmanager
def booted(
    count: int = 1, settings: Tree | None = None, paths: Iterable[Path] = (), cpus: list[str] = IN_TURNS
) -> Iterator[Guest]:
    """A fresh lab with a guest as gateway a, and nothing started. A warning from its kernel is an error."""
    guest = Guest(lab.prepare(count, settings or {"gateway": {"enable": False}})[0], paths, cpus)
    try:
        yield guest
        hooks.assert_no_warning(guest)
    finally:
        guest.crash()
        lab.down()
