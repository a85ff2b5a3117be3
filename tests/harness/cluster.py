"""Two container hosts in the places of gateways a and b, with an etcd in the WAN between them."""

import contextlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import guest, hooks, lab
from .crun import CrunHost
from .etcd import Etcd
from .network import Tree
from .topology import Site
from .vm import IN_TURNS


class Cluster:
    def __init__(self, options: Tree, shared: Iterable[Path], cpus: list[str]) -> None:
        self.etcd, self.options, self.shared, self.cpus = Etcd(), options, list(shared), cpus
        self.hosts: dict[int, CrunHost] = {}

    def start_host(self, number: int, paths: Iterable[Path] = ()) -> CrunHost:
        """Without its agent."""
        site = Site(number)
        place = {"enable": True, "node": number, "addresses": [site.wan, site.wan6], "etcd": self.etcd.options()}
        lab.Gateway(site).configure({"containers": lab.merge({"enable": True, "cluster": place}, self.options)})
        machine = guest.Guest(site, [*self.shared, self.etcd.keys, *paths], self.cpus)
        host = self.hosts[number] = CrunHost(machine, self.shared, number)
        host.prepare()
        machine.succeed(f"hostname {site.name}")
        return host

    def boot(self, number: int) -> CrunHost:
        host = self.start_host(number)
        host.start_agent()
        self.wait_until_joined(host)
        return host

    def start(self) -> None:
        self.etcd.start()
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.boot, (1, 2)))

    def wait_until_joined(self, host: CrunHost, timeout: int = 120) -> None:
        host.machine.wait_until_succeeds("sleep 1; vpnguard status | grep '^containers: healthy'", timeout=timeout)

    def wait_to_see(self, host: CrunHost, identity: str, pattern: str) -> None:
        """Until a line of `inspect` matches."""
        host.machine.wait_until_succeeds(f"sleep 0.2; vpnguard containers inspect {identity} | grep -E '{pattern}'")


def prepare() -> None:
    lab.prepare(2, {"gateway": {"enable": False}})


@contextlib.contextmanager
def started(cluster: Cluster) -> Iterator[Cluster]:
    try:
        cluster.start()
        yield cluster
        for host in cluster.hosts.values():
            hooks.assert_no_warning(host.machine)
    finally:
        for host in cluster.hosts.values():
            host.machine.crash()
        lab.down()


def running(
    options: Tree, shared: Iterable[Path] = (), cpus: list[str] = IN_TURNS
) -> contextlib.AbstractContextManager[Cluster]:
    prepare()
    return started(Cluster(options, shared, cpus))
