"""Gateways in the lab: their files, their daemons, and bringing everything up and down."""

import contextlib
import hashlib
import itertools
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from . import suricata, topology
from .machine import Machine
from .network import Network, Tree
from .shell import BUILD, ENVIRONMENT, ROOT, LabError, eventually, run
from .topology import Site

HOME = Path("/run/vpnguard-lab")
# `ip netns exec` hides whatever is mounted below /sys.
PINS = HOME / "bpf"
MAX_SITES = 100
TIMED = {"gateway": {"pacer": {"waiveTiming": False}}}
PARTS = ("filter", "gateway", "monitor", "tap")


def merge(base: Tree, *changes: Tree) -> Tree:
    merged = dict(base)
    for key, value in itertools.chain.from_iterable(change.items() for change in changes):
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both else value
    return merged


class Gateway(Machine):
    """Stands in for systemd too: it starts a daemon again when it dies."""

    def __init__(self, site: Site, role: str = "gw") -> None:
        super().__init__(site.namespace(role))
        self.name = site.name if role == "gw" else f"{role}-{site.name}"
        self.home = HOME / self.name
        self.config = self.home / "config.json"
        self.log = self.home / "log"
        self.pins = PINS / self.name

    def environment(self) -> dict[str, str]:
        return ENVIRONMENT | {
            "PATH": f"{self.home}/bin:{ENVIRONMENT['PATH']}",
            "VPNGUARD_CONFIG": str(self.config),
            "VPNGUARD_RUNTIME_DIR": str(self.home / "run"),
            "VPNGUARD_STATE_DIR": str(self.home / "state"),
            "VPNGUARD_BPF_DIR": str(self.pins),
            "VPNGUARD_LOG_DIR": str(self.home / "logs"),
            "VPNGUARD_RULES_DIR": str(self.home / "rules"),
            "VPNGUARD_SURICATA": str(self.home / "suricata"),
            "VPNGUARD_SURICATA_SOCKET": str(self.home / "suricata.sock"),
        }

    def configure(self, change: Tree) -> None:
        """Merges `change` into the file. The daemon reads it when it starts or reloads."""
        current = json.loads(self.config.read_text()) if self.config.exists() else {}
        self.config.write_text(json.dumps(merge(current, change), indent=2) + "\n")

    def rest(self, peers: list[str], tokens: int = 1000) -> None:
        """Leaves the state of a gateway that has long been idle. A new one starts at the top rate, with no tokens."""
        rested = {"bucket": {"tokens": tokens, "at": 0}, "bitsPerSecond": 0}
        line = json.dumps({"version": 1, "boot": "", "damaged": False, "peers": dict.fromkeys(peers, rested)})
        (self.home / "state").mkdir(mode=0o700, exist_ok=True)
        (self.home / "state/gateway.state").write_text(f"{line}\n{hashlib.sha256(line.encode()).hexdigest()}\n")

    def enabled(self) -> list[str]:
        config = json.loads(self.config.read_text())
        return [part for part in PARTS if (config.get(part) or {}).get("enable")]

    def start(self, part: str = "gateway") -> None:
        command = f"vpnguard {part} run"
        if part == "monitor":
            (self.home / "logs").mkdir(exist_ok=True)
        if part == "suricata":
            self.wait_until_succeeds("ip link show up dev vgsensor0 | grep .")
            command = shlex.join([str(suricata.PROGRAM), "-c", str(suricata.configure(self.home)), "-i", "vgsensor0"])
        loop = f"echo $$ >{self.home}/{part}.supervisor; while :; do {command}; sleep 0.5; done"
        with self.log.open("a") as log:
            argv = ["setsid", "--fork", "ip", "netns", "exec", self.namespace, "sh", "-c", loop]
            subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.environment(), check=True)

    def stop(self, part: str = "gateway") -> None:
        pidfile = self.home / f"{part}.supervisor"
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int(pidfile.read_text()), signal.SIGTERM)
        pidfile.unlink()
        self.succeed(f'flock "$VPNGUARD_RUNTIME_DIR/{part}/" true', timeout=15)


class Lab(Network):
    """A network whose gateways can be started, stopped and given new options at will."""

    gateway: dict[str, Gateway]

    def __init__(self, sites: list[Site]) -> None:
        lan = {site.name: Machine(site.namespace("lan")) for site in sites}
        super().__init__({site.name: Gateway(site) for site in sites}, lan, Machine(topology.WAN), HOME)
        self.monitor = {site.name: Gateway(site, "mon") for site in sites}

    def start(self, *names: str) -> None:
        for name in names or self.gateway:
            self.gateway[name].start()

    def stop(self, name: str) -> None:
        self.gateway[name].stop()

    def configure(self, name: str, **options: object) -> None:
        self.gateway[name].configure({"gateway": options})

    def reload(self, name: str, **options: object) -> None:
        self.configure(name, **options)
        self.gateway[name].succeed("vpnguard gateway reload")


def base_config(site: Site, sites: list[Site]) -> Tree:
    def peer(other: Site) -> Tree:
        return {"endpoint": other.wan, "subnets": other.subnets, "pskFile": str(HOME / site.name / f"{other.name}.psk")}

    return {
        "gateway": {
            "enable": True,
            "wan": {"interface": "wan0"},
            "lan": {"interface": "lan0", "subnets": site.subnets},
            "leakage": {"policy": "adaptive", "maxRate": "100Mbit"},
            # The sites share this machine's cores.
            "pacer": {"waiveTiming": True},
            "peers": {other.name: peer(other) for other in sites if other != site},
        }
    }


def prepare(count: int, settings: Tree) -> list[Site]:
    """Builds the network, and writes keys and configurations, but starts nothing."""
    if not 1 <= count <= MAX_SITES:
        raise LabError(f"--sites {count}: choose from 1 to {MAX_SITES}")
    if not (BUILD / "bin/vpnguard").exists():
        subprocess.run([ROOT / "pkgs/debian/build"], check=True)
    sites = [Site(number) for number in range(1, count + 1)]
    # The monitor is a machine of its own, at the far end of mon0.
    configs = {Gateway(site): merge(base_config(site, sites), settings, {"monitor": None}) for site in sites}
    configs |= {Gateway(site, "mon"): {"monitor": settings.get("monitor")} for site in sites}
    # Before anything is removed: refused settings leave a running lab alone.
    for text in set(map(json.dumps, configs.values())):
        run("vpnguard", "check", "--config", "/dev/stdin", stdin=text)
    if settings.get("monitor"):
        subprocess.run([suricata.PROGRAM, "-V"], stdout=subprocess.DEVNULL, check=True)
    down()
    try:
        HOME.mkdir(mode=0o700)
        PINS.mkdir()
        run("mount", "-t", "bpf", "vpnguard-lab", PINS)
        for machine, config in configs.items():
            machine.home.mkdir()
            machine.configure(config)
        for site in sites:
            Gateway(site).rest([other.name for other in sites if other != site])
        for one, other in itertools.combinations(sites, 2):
            key = secrets.token_urlsafe(32) + "\n"
            (HOME / one.name / f"{other.name}.psk").write_text(key)
            (HOME / other.name / f"{one.name}.psk").write_text(key)
        topology.build(sites)
    except BaseException:
        down()
        raise
    return sites


def start(sites: list[Site]) -> None:
    """Starts the enabled parts, and returns once every tunnel carries traffic."""
    checks: list[tuple[Gateway, Machine, str]] = []
    for machine in (Gateway(site, role) for site in sites for role in ("mon", "gw")):
        for part in machine.enabled():
            machine.start(part)
            checks.append((machine, machine, f"vpnguard status | grep -E '^{part}: (NOT )?healthy'"))
            if part == "monitor":
                machine.start("suricata")
                checks.append((machine, machine, "vpnguard status | grep '^  Suricata'"))
    for site, other in itertools.permutations((site for site in sites if "gateway" in Gateway(site).enabled()), 2):
        checks.append((Gateway(site), Machine(site.namespace("lan")), f"ping -c1 -w1 -i0.1 {other.host}"))
    for owner, runner, command in checks:
        if not eventually(lambda: runner.execute(command)[0] == 0, 30):  # noqa: B023
            status, log = owner.execute("vpnguard status")[1], owner.log.read_text().splitlines()[-8:]
            raise LabError(f"site {owner.name}: `{command}` keeps failing\n{status}" + "\n".join(log))


@contextlib.contextmanager
def off_the_last_core() -> Iterator[None]:
    """Stands in for `vpnguard gateway isolate`, which would change the whole machine, for what is started within."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores - {(os.cpu_count() or 1) - 1} or cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def up(count: int, settings: Tree, timed: bool = False) -> list[Site]:
    """With `timed`, site a keeps its timing, as a real gateway does."""
    sites = prepare(count, settings)
    try:
        if timed:
            Gateway(sites[0]).configure(TIMED)
        with off_the_last_core() if timed else contextlib.nullcontext():
            start(sites)
    except BaseException:
        down()
        raise
    return sites


def down() -> None:
    # A second Ctrl-C must not leave half a lab.
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        topology.remove()
        if PINS.is_mount():
            run("umount", "--lazy", PINS)
        shutil.rmtree(HOME, ignore_errors=True)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def find(name: str) -> Gateway:
    running = topology.namespaces()
    for machine in (
        Gateway(Site(number), role) for number in range(1, MAX_SITES + 1) for role in ("gw", "mon", "pair")
    ):
        if machine.name == name and machine.namespace in running:
            return machine
    raise LabError(f"there is no site {name!r}; `tests/lab up --sites N` makes a, b, ..., and mon-a, mon-b, ...")
