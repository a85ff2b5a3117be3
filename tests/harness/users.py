"""Every part on one machine, each as its own user. tests/nixos/users.nix declares it."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager

from .machine import Machine
from .network import status_of

DAEMONS = ("gateway", "filter", "tap", "monitor", "containers")
KEY = "/var/lib/secrets/site-b"
PINS = "/sys/fs/bpf/vpnguard"
# Where the units see that folder.
OWN_PINS = "/run/vpnguard-bpf"
NET_BIND_SERVICE, NET_ADMIN, NET_RAW, SYS_ADMIN, SYS_NICE, SYSLOG, PERFMON, BPF = 10, 12, 13, 21, 23, 34, 38, 39
CAPABILITIES = {
    "gateway": {NET_BIND_SERVICE, NET_ADMIN, NET_RAW, SYS_NICE, SYSLOG, PERFMON, BPF},
    **{part: {NET_ADMIN, PERFMON, BPF} for part in ("filter", "tap")},
    "monitor": {NET_ADMIN, NET_RAW, PERFMON, BPF},
    "containers": {NET_BIND_SERVICE, NET_ADMIN, SYS_ADMIN, PERFMON, BPF},
    "metrics": set(),
}


class Process:
    """A unit's main process, as the kernel describes it."""

    def __init__(self, machine: Machine, part: str) -> None:
        self.machine = machine
        self.pid = int(machine.succeed(f"systemctl show --value -p MainPID vpnguard-{part}"))
        fields = dict(re.findall(r"^(\w+):\t(.*)", machine.succeed(f"cat /proc/{self.pid}/status"), re.M))
        self.user, self.group, self.groups = (
            fields["Uid"].split()[0],
            fields["Gid"].split()[0],
            fields["Groups"].split(),
        )
        self.capabilities = {bit for bit in range(64) if int(fields["CapPrm"], 16) >> bit & 1}

    def reaches(self, paths: list[str]) -> set[str]:
        """Tries them with this process's mounts, user, groups and capabilities."""
        held = ",".join(["-all", *(f"+cap_{bit}" for bit in self.capabilities)])
        who = f"--reuid {self.user} --regid {self.group} --groups {','.join(self.groups)}"
        become = f"nsenter -t {self.pid} -m setpriv {who} --inh-caps {held} --ambient-caps {held}"
        return set(self.machine.succeed(f"{become} vg-reach {' '.join(paths)}", timeout=120).split())


def wait_for_all(machine: Machine) -> None:
    for part in DAEMONS:
        machine.wait_until_succeeds(f"sleep 2; systemctl is-active vpnguard-{part}", timeout=400)
    # The gateway and the filter each complain if the one cannot write the other's table.
    machine.wait_until_fails("sleep 2; vpnguard status | grep -E 'has not named|cannot tell'", timeout=120)


def the_keys_are_the_gateways_alone(machine: Machine, processes: dict[str, Process]) -> None:
    charon, gateway = status_of(machine, "gateway")["charon"]["pid"], processes["gateway"]
    own = ["/run/vpnguard-keys", "/run/vpnguard-keys/peers.b.pskFile", "/var/lib/vpnguard/gateway.state"]
    own += ["/run/vpnguard/gateway/charon/charon.vici", "/run/vpnguard/gateway/control"]
    memory = [f"/proc/{pid}/{name}" for pid in (gateway.pid, charon) for name in ("mem", "fd", f"root{own[1]}")]
    every = [KEY, *own, *memory]
    # Each attempt works for somebody.
    assert set(machine.succeed(f"vg-reach {' '.join(every)}").split()) == set(every)
    assert gateway.reaches(own) == set(own)
    for part in processes.keys() - {"gateway"}:
        assert processes[part].reaches(every) == set(), part


def each_part_has_its_own_sockets_and_pins(machine: Machine, processes: dict[str, Process]) -> None:
    sockets = [f"/run/vpnguard/{part}/{name}" for part in DAEMONS for name in ("control", "status")]
    folders = [f"{OWN_PINS}/{part}" for part in DAEMONS]
    bans, tunnels = f"{OWN_PINS}/filter/bans-v1", f"{OWN_PINS}/filter/tunnels-v1"
    every = [*sockets, *folders, *(f"/run/vpnguard/{part}" for part in DAEMONS), bans, tunnels]
    shared = {"gateway": {tunnels}, "metrics": {path for path in sockets if path.endswith("status")}}
    for part, process in processes.items():
        own = {path for path in every if part in path.split("/")}
        assert process.reaches(every) == own | shared.get(part, set()), part
    page = "cat /run/vpnguard-metrics/vpnguard.prom"
    machine.wait_until_succeeds(f"sleep 2; [ $({page} | grep -c '^vpnguard_[a-z]*_running 1') = 5 ]", timeout=120)


def what_one_shared_user_made_is_handed_over(machine: Machine) -> None:
    """As at a switch from a release in which every part was the gateway's user."""
    units = " ".join(f"vpnguard-{part}" for part in DAEMONS)
    machine.succeed("vpnguard filter ban 198.18.0.1", f"systemctl stop {units}", timeout=200)
    machine.succeed(f"chown -hR vpnguard:vpnguard {PINS} /run/vpnguard", "rm -r /run/vpnguard/*")
    machine.succeed(f"chmod 00700 {PINS} {PINS}/* /run/vpnguard", f"chmod 600 {PINS}/filter/tunnels-v1")
    machine.succeed(
        f"systemd-tmpfiles --create --prefix {PINS} --prefix /run/vpnguard", f"systemctl start {units}", timeout=400
    )
    wait_for_all(machine)
    machine.succeed("vpnguard filter bans | grep 198.18.0.1")


def run(machine: Machine, subtest: Callable[[str], AbstractContextManager[object]]) -> None:
    machine.succeed(f"umask 077; mkdir -p $(dirname {KEY}); vpnguard keygen psk {KEY}", timeout=120)
    wait_for_all(machine)
    processes = {part: Process(machine, part) for part in CAPABILITIES}
    with subtest("each part has its own user and capabilities"):
        assert len({process.user for process in processes.values()} - {"0"}) == len(processes)
        assert {part: process.capabilities for part, process in processes.items()} == CAPABILITIES
    for step in the_keys_are_the_gateways_alone, each_part_has_its_own_sockets_and_pins:
        with subtest(step.__name__.replace("_", " ")):
            step(machine, processes)
    with subtest("what one shared user made is handed over"):
        what_one_shared_user_made_is_handed_over(machine)
