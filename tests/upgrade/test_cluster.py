"""Two container hosts are upgraded in turn. Each needs a reboot, since the kernel's patches have changed."""

import json
import os
from pathlib import Path
from unittest import mock

from harness import cluster, probes, release, tenants, wires
from harness.crun import PROGRAM

OLD = Path(os.environ["VPNGUARD_RELEASE"]) / "bin/vpnguard"
SERVER = probes.command("server", "b")


class Released(cluster.Cluster):
    def start_host(self, number, paths=()):
        host = super().start_host(number, [OLD])
        host.machine.succeed(f"mount --bind {OLD} {PROGRAM}")
        return host

    def start(self):
        with mock.patch.dict(os.environ, VPNGUARD_KERNEL=os.environ["VPNGUARD_RELEASE_KERNEL"]):
            super().start()

    def upgrade(self, number, **encryption):
        self.hosts[number].machine.crash()
        host = super().start_host(number)
        host.configure(cluster={"encryption": encryption})
        host.start_agent()
        self.wait_until_joined(host)
        return host


def start_as_released(host, identity, command="sleep infinity"):
    host.hook = [PROGRAM, "containers", "hook"]
    config = host.isolated(identity, command)
    config["linux"]["namespaces"].pop()
    host.launch(identity.replace("/", "-"), config)


def interface(host):
    printed = {
        command: json.loads(host.machine.succeed(f"vpnguard {command} --json")) for command in ("status", "containers")
    }
    fields = {field for name, tree in printed.items() for field in release.fields(name, tree)}
    return fields | set(release.series(host.machine.succeed("vpnguard metrics")))


def reaches_b(a):
    tenants.wait_for(a.machine, "assert ask('b', patience=5) == 'b 10.88.0.20'", "red-a")


def test_etcds_records_carry_over_and_containers_run_until_the_reboot():
    probes.build()
    cluster.prepare()
    with cluster.started(Released({"tenants": tenants.TENANTS}, [probes.FOLDER], cluster.IN_TURNS)) as both:
        a, b = both.hosts[1], both.hosts[2]
        start_as_released(a, "red/a")
        start_as_released(b, "red/b", SERVER)
        both.wait_to_see(a, "red/b", "listeners +7")

        def stored():
            keys = [both.etcd.control(f"get --prefix /vpnguard/default/v1/{key}") for key in ("settings", "nodes/2")]
            return keys, both.etcd.control("get --prefix /vpnguard/default/v1/containers/red/2")

        before, shown, seen = stored(), interface(a), a.inspect("red/b") | {"seconds": 0}
        assert all(before[0]) and '"name":"b"' in before[1]

        # The new program reads the pinned records, and leaves them and the containers as they are.
        a.signal_agent("TERM")
        a.machine.succeed("flock /run/vpnguard/containers.lock true", f"umount --lazy {PROGRAM}")
        for command in "probe", "run":
            assert "reboot into this release's" in a.machine.fail(f"vpnguard containers {command} 2>&1")
        assert "such as red/a" in a.machine.fail("vpnguard containers remove 2>&1")
        asking = "[outcome(ask, to) for to in ('10.88.0.21', '192.0.2.254')]"
        assert tenants.evaluate(a.machine, asking, "red-a") == ["b 10.88.0.20", "ENETUNREACH"]

        # Told not to encrypt yet, it talks with the host that is still old.
        a = both.upgrade(1, enable=False)
        a.start("red/a")
        reaches_b(a)
        assert stored() == before and shown <= interface(a) and a.inspect("red/b") | {"seconds": 0} == seen

        a.configure(cluster={"encryption": {"enable": True}})
        a.stop_agent()
        a.start_agent()
        a.machine.wait_until_succeeds("sleep 1; vpnguard status | grep 'node 2 is cut off: it has an earlier release'")
        both.upgrade(2).start("red/b", SERVER)
        with wires.within_wireguard(a):
            reaches_b(a)
