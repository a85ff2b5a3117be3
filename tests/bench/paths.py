"""Containers on two hosts by each path, beside host networking and namespaces joined by VXLAN."""

import json
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from statistics import median

from harness import cluster, containers
from harness.crun import CrunHost
from harness.shell import BUILD, run
from harness.vm import ONE_CPU

FOLDER = BUILD / "path-bench"
EXCHANGE = FOLDER / "exchange"
SECONDS, ROUNDS = 2, 5
# Each way's server.
WAYS = {"host": "192.0.2.2", "fast path": "10.88.0.10", "VXLAN": "10.77.0.2", "overlay": "10.88.0.10"}
OPTIONS = {"tenants": {"red": {"containers": {"server": {"address": WAYS["fast path"]}}}}}
POSTGRES = containers.POSTGRES.replace(
    "cd /etc/postgresql/*/main", "cd /tmp; cp -r /etc/postgresql/*/main/. .; chmod a+r *.conf"
)
POSTGRES = POSTGRES.replace("samenet", "all").replace(
    "-c ssl=off", "-c ssl=off -c hba_file=/tmp/pg_hba.conf -c data_directory=/tmp/data"
)
SERVERS = f"""
cp -r /var/lib/postgresql/*/main /tmp/data; chown -R postgres /tmp/data
iperf3 --server >/dev/null & {EXCHANGE} & ({containers.NGINX}) &
{POSTGRES}"""
SCRATCH = ("/dev/shm", "/var/lib/nginx")
PGBENCH = "PGDATABASE=postgres /usr/lib/postgresql/*/bin/pgbench -U postgres"
VXLAN = """ip netns add peer; ip -batch - <<END
link add switch up type bridge
link add tunnel master switch up type vxlan id 42 dstport 4789 local 192.0.2.{own} remote 192.0.2.{other} dev wan0
link add port master switch up mtu 1450 type veth peer eth0 netns peer mtu 1450
END
ip -n peer -batch - <<END
link set lo up
link set eth0 up
address add 10.77.0.{own}/24 dev eth0
END"""
# Containers' packets between hosts are not tracked, so neither are the peers'.
UNTRACKED = """table ip peers { chain %s {
type filter hook %s priority -400; ip saddr 192.0.2.0/24 ip daddr 192.0.2.0/24 notrack; }; }"""


def found(pattern: str) -> Callable[[str], float]:
    return lambda text: float(re.findall(pattern, text)[0])


LOADS: dict[str, tuple[str, Callable[[str], float]]] = {
    "iperf3, Mbit/s": (
        f"iperf3 --json --time {SECONDS} --client {{}}",
        lambda text: float(json.loads(text)["end"]["sum_received"]["bits_per_second"]) / 1e6,
    ),
    "round trips a second": (f"{EXCHANGE} {{}} {SECONDS}", float),
    "wrk, requests a second": (f"wrk -t1 -c16 -d{SECONDS}s http://{{}}/", found(r"Requests/sec: *(\S+)")),
    "pgbench, selects a second": (f"{PGBENCH} -nS -M prepared -c4 -T{SECONDS} -h {{}}", found(r"tps = (\S+)")),
}


def container_for(way: str, role: str) -> str:
    return f"{way.lower()}-{role}" if way in ("host", "VXLAN") else f"red-{role}"


def launch(host: CrunHost, role: str, script: str) -> None:
    own, command = host.site.number, f"sh -c {shlex.quote(script)}"
    host.machine.succeed(VXLAN.format(own=own, other=3 - own))
    host.machine.succeed(*(f"nft '{UNTRACKED % (f'at_{hook}', hook)}'" for hook in ("prerouting", "output")))
    for way in "fast path", "host", "VXLAN":
        name = container_for(way, role)
        config = host.isolated(f"red/{role}", command) if way == "fast path" else host.spec(name, command)
        config["mounts"] += [{"type": "tmpfs", "source": "tmpfs", "destination": at} for at in SCRATCH]
        if way == "VXLAN":
            config["linux"]["namespaces"].append({"type": "network", "path": "/run/netns/peer"})
        host.launch(name, config)


def measure(encrypts: bool) -> dict[str, dict[str, list[float]]]:
    """By load and way."""
    FOLDER.mkdir(exist_ok=True)
    run("cc", "-O2", "-Wall", Path(__file__).with_name("exchange.c"), "-o", EXCHANGE)
    rates: dict[str, dict[str, list[float]]] = {load: {way: [] for way in WAYS} for load in LOADS}
    with cluster.running(OPTIONS | {"cluster": {"encryption": {"enable": encrypts}}}, [FOLDER], ONE_CPU) as both:
        client, server = both.hosts[1], both.hosts[2]
        launch(server, "server", SERVERS)
        launch(client, "client", "exec sleep infinity")

        def inside(way: str, script: str) -> str:
            return f"crun exec {container_for(way, 'client')} sh -c {shlex.quote(script.format(WAYS[way]))}"

        for way in list(WAYS)[:3]:
            client.machine.wait_until_succeeds("sleep 2; " + inside(way, f"{PGBENCH} -iq -h {{}}"), timeout=300)
        for way in list(WAYS) * ROUNDS:
            if is_ours := way in ("fast path", "overlay"):
                client.reload(cluster={"fastPath": {"enable": way == "fast path"}})
                before = client.inspect("red/client")
            # Its checks, every ten seconds, would fall on some runs and not on others.
            for host in client, server:
                host.signal_agent("STOP")
            for load, (command, read) in LOADS.items():
                rates[load][way].append(read(client.machine.succeed(inside(way, command))))
            for host in client, server:
                host.signal_agent("CONT")
            if is_ours:
                unused = "overlay" if way == "fast path" else "fastPath"
                assert client.inspect("red/client")[unused] == before[unused], f"some of it did not take the {way}"
    return rates


def goals() -> dict[str, bool]:
    verdicts = {}
    for encrypts, load, by_way in [(one, *rates) for one in (False, True) for rates in measure(one).items()]:
        medians = {way: median(values) for way, values in by_way.items()}
        print(f"\n{load}, ours {'encrypted' if encrypts else 'in clear'}: median, range, and against host and VXLAN")
        for way, values in by_way.items():
            ratios = "".join(f"{medians[way] / medians[peer]:7.2f}" for peer in ("host", "VXLAN"))
            print(f"{way:12}{medians[way]:9.0f}{min(values):9.0f} to {max(values):<9.0f}{ratios}")
        if encrypts:
            continue
        name = load.partition(",")[0]
        verdicts[f"{name}: the fast path has 97% of the host's"] = medians["fast path"] >= 0.97 * medians["host"]
        verdicts[f"{name}: the fast path is ahead of VXLAN"] = medians["fast path"] > medians["VXLAN"]
        verdicts[f"{name}: the overlay has 95% of VXLAN's"] = medians["overlay"] >= 0.95 * medians["VXLAN"]
    return verdicts
