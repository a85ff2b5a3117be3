"""Linux's own tests of sockets end the same with the patches as without, and with the agent running."""

import os
import re
from pathlib import Path
from unittest import mock

import pytest

from harness import crun, guest
from harness.shell import BUILD, run

FOLDER = BUILD / "linux-selftests"
NET = FOLDER / "tools/testing/selftests/net"
# Those that cover what the series changes: ports, lookups, sources, names and unix sockets.
PROGRAMS = [
    *("bind_timewait", "bind_wildcard", "ip_local_port_range", "reuseaddr_conflict", "reuseaddr_ports_exhausted"),
    *("reuseport_addr_any", "reuseport_bpf", "reuseport_bpf_cpu", "reuseport_dualstack", "so_incoming_cpu"),
    *("epoll_busy_poll", "sk_bind_sendto_listen", "sk_connect_zero_addr", "so_netns_cookie", "socket"),
    *("tcp_fastopen_backup_key", "tcp_inq", "udpgso"),
    *(f"af_unix/{name}" for name in ("diag_uid", "msg_oob", "scm_pidfd", "scm_rights", "unix_connect")),
]
PREPARE = {
    "reuseaddr_ports_exhausted": "sysctl -qw net.ipv4.ip_local_port_range='32768 32768' net.ipv4.ip_autobind_reuse=1",
    "ip_local_port_range": "sysctl -qw net.ipv4.ip_local_port_range='40000 49999'",
    "udpgso": "ip link set lo mtu 1500; ip address add 10.0.0.1/32 dev lo; ip address add fd00::1/128 dev lo nodad",
}
ARGUMENTS = {"udpgso": "-4 -6 -C"}


def build():
    FOLDER.mkdir(exist_ok=True)
    wanted = ["Makefile", "arch/x86", "include", "scripts", "tools/include", "tools/testing/selftests", "usr"]
    members = [f"linux-source-6.12/{path}" for path in wanted]
    run("tar", "-xf", os.environ["VPNGUARD_LINUX_SOURCE"], "-C", FOLDER, "--strip-components=1", *members)
    run("make", "-C", FOLDER, "headers")
    (FOLDER / "bin").mkdir(exist_ok=True)
    for name in PROGRAMS:
        flags = ["-O1", "-w", "-D_GNU_SOURCE=", "-static", "-isystem", FOLDER / "usr/include", "-I", NET.parent]
        run("cc", *flags, NET / f"{name}.c", "-o", FOLDER / "bin" / Path(name).name, "-pthread", "-lcap")


def outcomes(machine):
    """Each program's exit status, and the verdict on each case that it names."""
    found = {}
    for name in PROGRAMS:
        script = (
            f"ip link set lo up; {PREPARE.get(name, ':')}; {FOLDER}/bin/{Path(name).name} {ARGUMENTS.get(name, '')}"
        )
        status, text = machine.execute(f'cd /tmp; unshare --net sh -c "{script}" 2>&1', timeout=900)
        found[name] = status, re.findall(r"^((?:not )?ok \d+ \S*)", text, re.M)
    return found


@pytest.fixture(scope="module")
def stock():
    build()
    with (
        mock.patch.dict(os.environ, VPNGUARD_KERNEL=os.environ["VPNGUARD_STOCK_KERNEL"]),
        guest.booted(paths=[FOLDER / "bin"]) as machine,
    ):
        return outcomes(machine)


def test_most_pass_on_the_stock_kernel(stock):
    failed = [name for name, (status, _) in stock.items() if status]
    print(sum(len(cases) for _, cases in stock.values()), "named cases; failed:", failed)
    assert len(failed) <= len(PROGRAMS) // 5


def test_with_no_program(stock):
    with guest.booted(paths=[FOLDER / "bin"]) as machine:
        assert outcomes(machine) == stock


def test_beside_a_container_and_under_its_hooks(stock):
    with crun.booted({"tenants": {"red": {}}}, [FOLDER / "bin"]) as host:
        host.start("red/a")
        host.machine.succeed("mkdir /sys/fs/cgroup/machine/tests; echo 1 >/sys/fs/cgroup/machine/tests/cgroup.procs")
        assert outcomes(host.machine) == stock
