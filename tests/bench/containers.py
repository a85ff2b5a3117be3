"""Starting containers, beside network namespaces in the same VM; and what a thousand of them cost."""

import re
import shlex
from pathlib import Path
from statistics import median

from harness import crun
from harness.crun import CrunHost
from harness.shell import BUILD, run
from harness.vm import COUNTING

FOLDER = BUILD / "container-bench"
STARTS, CALLS = FOLDER / "starts", FOLDER / "calls"
OPTIONS = {"tenants": {f"t{number}": {} for number in range(200)}, "quarantine": "1s"}
WAYS = {
    "ours": "ours",
    "request": "  its request to the agent alone",
    "idle": "  a request that does nothing",
    "nothing": "  waking the processes alone",
    "veth": "namespace, veth made in place",
    "moved": "namespace, veth moved in",
    "particle": "Particle",
}
# Tenants, containers and rounds.
CASES = {"one container": (1, 1, 15), "200 tenants": (200, 200, 3), "200 in one tenant": (1, 200, 3)}
MEMORY = "sync; echo 3 >/proc/sys/vm/drop_caches; sleep 2; grep -E '^(Slab|Percpu|VmallocUsed|AnonPages)' /proc/meminfo"


def spread(values: list[float]) -> str:
    return f"{median(values):9.2f} ({min(values):.2f} to {max(values):.2f})"


def set_up(host: CrunHost, way: str, tenants: int, count: int) -> float:
    """In milliseconds. What the kernel and the agent then take down must not count against the next."""
    taken = int(host.machine.succeed(f"{STARTS} {way} {tenants} {count}", timeout=900)) / 1000
    if count > 1:
        host.machine.wait_until_succeeds("sleep 3; vpnguard containers | (! grep running)", timeout=300)
    host.machine.wait_until_fails("ps -eo stat,comm | grep -E '^[DR].*kworker'", timeout=300)
    return taken


def set_up_times(host: CrunHost) -> dict[str, dict[str, float]]:
    medians = {}
    for case, (tenants, count, rounds) in CASES.items():
        times: dict[str, list[float]] = {way: [] for way in WAYS}
        for way in list(WAYS) * rounds:
            times[way].append(set_up(host, way, tenants, count))
        print(f"\nNetwork set-up for {case}: ms, and as a multiple of ours")
        medians[case] = {way: median(times[way]) / median(times["ours"]) for way in WAYS}
        for way, name in WAYS.items():
            print(f"{name:34}{spread(times[way]):34}{medians[case][way]:8.2f}")
    return medians


def crun_times(host: CrunHost) -> None:
    configs = {name: host.spec("timed", "true") for name in ("no isolation", "namespace")}
    configs["namespace"]["linux"]["namespaces"].append({"type": "network"})
    configs["namespace"]["hooks"] = {"createRuntime": [{"path": str(STARTS), "args": ["starts", "hook"]}]}
    configs["ours"] = host.isolated("t0/timed", "true")
    times: dict[str, list[float]] = {name: [] for name in configs}
    for name in list(configs) * 15:
        timed = f"TIMEFORMAT=%R; time crun run --detach {host.bundle('timed', configs[name])} &>/dev/null"
        script = f"sleep 0.5; {{ {timed}; }} 2>&1; crun delete --force timed"
        times[name].append(1000 * float(host.machine.succeed(script)))
    print("\nThe whole of `crun run --detach`: ms")
    for name, values in times.items():
        print(f"{name:34}{spread(values)}")


def podman_times(host: CrunHost) -> float:
    """Returns ours as a multiple of netavark's, in the case that suits us least."""
    host.import_busybox()
    host.machine.succeed("podman network create -d vpnguard t0", timeout=120)
    # Without our hook and our crun.
    plain = "--hooks-dir /run/none --runtime /usr/bin/crun run"
    ways = {"no network": f"{plain} --network none", "netavark": plain, "ours": "run --network t0"}
    ways |= {f"{name}, with -p": f"{ways[name]} -p 8080:80" for name in ("netavark", "ours")}
    times: dict[str, list[float]] = {name: [] for name in ways}
    for name in list(ways) * 9:
        timed = f"TIMEFORMAT=%R; time podman {ways[name]} --rm localhost/busybox true"
        printed = host.machine.succeed(f"mkdir -p /run/none; sleep 0.5; {{ {timed}; }} 2>&1", timeout=120)
        times[name].append(1000 * float(printed))
    print("\nThe whole of `podman run --rm IMAGE true`: ms")
    for name, values in times.items():
        print(f"{name:34}{spread(values)}")
    return max(median(times[f"ours{case}"]) / median(times[f"netavark{case}"]) for case in ("", ", with -p"))


def crowd(host: CrunHost, way: str, count: int, then: str = "true") -> tuple[float, dict[str, float]]:
    """Returns the KiB that each container's network takes, and what `then` prints meanwhile."""
    after = f"{MEMORY}; {then}"
    printed = host.machine.succeed(
        f"{STARTS} {way} 200 {count} {shlex.quote(MEMORY)} {shlex.quote(after)}", timeout=3000
    )
    sizes = [int(size) for size in re.findall(r"(\d+) kB", printed)]
    calls = {name: float(cost) for name, cost in re.findall(r"^([a-z]+) (\d+)$", printed, re.M)}
    return (sum(sizes[4:]) - sum(sizes[:4])) / count, calls


def call_costs(host: CrunHost) -> dict[str, float]:
    """Returns each call's cost among a thousand containers, as a multiple of its cost alone."""
    host.start("t0/caller")
    calling = f"crun exec t0-caller {CALLS}"
    alone = {name: float(cost) for name, cost in map(str.split, host.machine.succeed(calling).splitlines())}
    serving = "kill -USR1 $(cat /sys/fs/cgroup/bench/*/cgroup.procs); sleep 3; test $(ss -Hltn sport 80 | wc -l) = 1000"
    memory, among = crowd(host, "ours", 1000, f"{serving} && {calling}")
    host.stop_agent()
    own = f"ip link set lo up; {CALLS}"
    peer = dict(map(str.split, host.machine.succeed(f"unshare --net sh -c '{own}'").splitlines()))
    print(f"\n{'Instructions':14}{'alone':>10}{'among 1,000':>13}{'ratio':>7}{'in a namespace':>16}")
    for name in alone:
        print(f"{name:14}{alone[name]:10.0f}{among[name]:13.0f}{among[name] / alone[name]:7.2f}{peer[name]:>16}")
    print(f"\nKiB for each of 1,000 containers: ours {memory:.1f}, a namespace {crowd(host, 'veth', 200)[0]:.1f}")
    return {name: among[name] / alone[name] for name in alone}


def build() -> None:
    FOLDER.mkdir(exist_ok=True)
    for program in STARTS, CALLS:
        run("cc", "-O2", "-Wall", Path(__file__).with_name(f"{program.name}.c"), "-o", program)


def starts() -> dict[str, bool]:
    build()
    with crun.booted(OPTIONS, [FOLDER]) as host:
        ratios = set_up_times(host)
        crun_times(host)
        whole = podman_times(host)
    one, many = (min(ratios[case][way] for way in ("veth", "moved", "particle")) for case in list(CASES)[:2])
    return {
        "a whole `podman run` is faster than with netavark": whole < 1,
        "one container's network takes 40% of the fastest namespace's time, or less": one >= 2.5,
        "200 tenants' networks are 92 times as fast as the fastest namespaces'": many >= 92,
    }


def thousand() -> dict[str, bool]:
    build()
    with crun.booted(OPTIONS, [FOLDER], COUNTING) as host:
        return {"no call costs 10% more among 1,000 containers": max(call_costs(host).values()) <= 1.1}
