"""Starting, refusing to start, restarts and crashes."""

import pytest

from harness import probes, tenants
from harness.crun import PINS
from harness.tenants import evaluate, hold


def test_containers_outlive_the_agent_but_none_starts_without_it(host):
    ask, before = hold(host, "10.88.0.21"), host.inspect("red/holder")
    greetings = [f"b {before['addresses'][0]}"] * 2
    assert ask() == greetings
    host.stop_agent("KILL")
    try:
        assert ask() == greetings
        asking = "[outcome(ask, to) for to in ('10.88.0.21', '127.0.0.1', '192.0.2.1')]"
        assert evaluate(host.machine, asking, "red-a") == ["b 10.88.0.20", "ECONNREFUSED", "ENETUNREACH"]
        printed = host.refusal(host.isolated("red/late", "echo RAN"))
        assert "the container agent is not running" in printed and "RAN" not in printed
        printed = host.machine.fail(host.podman("red/late", "echo RAN", "--rm") + " 2>&1", timeout=300)
        assert "the container agent is not running" in printed and "RAN" not in printed
        assert "stop them first" in host.machine.fail("vpnguard containers remove 2>&1")
    finally:
        host.start_agent()
    after = host.inspect("red/holder")
    assert ask() == greetings and host.status()["healthy"]
    assert all(after[key] == before[key] for key in ("addresses", "realAddresses", "id"))
    assert "10.88.0.20" in host.machine.succeed(host.inside("red/a", "ip address; cat /sys/class/net/eth0/mtu"))
    host.delete("red/holder")


def test_a_connected_udp_socket_follows_its_server_or_gets_an_error(host):
    def serve(identity, name):
        host.start(identity, probes.command("server", name))
        tenants.wait_for(host.machine, "ask('::1')", identity.replace("/", "-"))

    serve("red/db", "first")
    ask = hold(host, "10.88.0.11")
    assert ask()[1].startswith("first")
    host.delete("red/db")
    assert ask()[1] == "EHOSTUNREACH"
    serve("red/db", "second")
    assert ask()[1].startswith("second")
    host.delete("red/db", "red/holder")


def test_addresses_and_ports_come_back_after_a_crash(host):
    host.machine.wait_until_succeeds("sleep 2; vpnguard containers | (! grep -E 'holder|flood|client|nested')")
    before = host.status()
    for identity in "red/db", "red/passing":
        host.start(identity, probes.command("server", "old"))
    assert host.status()["freeAddresses"] == before["freeAddresses"] - 1
    # The runtime forgets them, so no poststop hook ever runs.
    pids = " ".join(str(host.inspect(identity)["pid"]) for identity in ("red/db", "red/passing"))
    host.machine.succeed(f"kill -KILL {pids}; rm -r /run/crun/red-{{db,passing}}")
    host.machine.wait_until_succeeds("sleep 2; vpnguard containers | (! grep passing)")
    after = host.status()
    assert (after["reclaimed"], after["freeAddresses"]) == (before["reclaimed"] + 2, before["freeAddresses"])
    host.start("red/db", probes.command("server", "new"))
    tenants.wait_for(host.machine, "assert ask('db') == 'new 10.88.0.20'", "red-a")
    host.delete("red/db")


def without(kind):
    def change(config):
        config["linux"]["namespaces"].remove({"type": kind})

    return change


def annotated(value):
    return lambda config: config.update(annotations={"vpnguard.container": value} if value else {})


def on_the_hosts_network(change):
    return lambda config: (config["linux"]["namespaces"].pop(), change(config))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (annotated("green/a"), "tenants.green: there is no such tenant"),
        (annotated("red/a"), "already running, as red-a"),
        (annotated("red/a b"), "write TENANT or TENANT/NAME"),
        (annotated(""), "it has no tenant"),
        (on_the_hosts_network(annotated("")), "it would have the host's network"),
        # As a pod with hostNetwork would be, whose annotations are passed on.
        (on_the_hosts_network(annotated("blue/intruder")), "--network=ns:/run/netns/vpnguard"),
        (lambda config: config["linux"].update(sysctl={"net.ipv4.tcp_sack": "1"}), "for the whole host"),
        (lambda config: config["process"].update(capabilities={"bounding": ["CAP_NET_RAW"]}), "with CAP_NET_RAW"),
        (without("pid"), "its own PID namespace"),
        (lambda config: config["linux"]["namespaces"][-1].pop("path"), "--network=ns:/run/netns/vpnguard"),
        (lambda config: config["linux"].update(cgroupsPath="/machine/red-a/inner"), "it shares the cgroup"),
    ],
)
def test_what_cannot_be_isolated_does_not_start(host, change, message):
    config = host.isolated("red/refused", "echo RAN")
    change(config)
    before, printed = host.status()["refusedStarts"], host.refusal(config)
    assert message in printed and "RAN" not in printed and host.status()["refusedStarts"] == before + 1


def test_a_refused_reload_changes_nothing(host):
    host.configure(tenants={"red": {"containers": {"b": {"address": "10.99.0.1"}}}})
    printed = host.machine.fail("vpnguard containers reload 2>&1")
    assert 'containers.b.address = "10.99.0.1": choose one from 10.88.0.2' in printed
    assert evaluate(host.machine, "ask('b')", "red-a") == "b 10.88.0.20"
    host.reload(tenants={"red": {"containers": {"b": {"address": "10.88.0.21"}}}})


def test_status_tells_of_hooks_on_the_wrong_cgroup(host):
    host.start("red/stray")
    host.machine.succeed(f"echo {host.inspect('red/stray')['pid']} >/sys/fs/cgroup/cgroup.procs")
    status = host.status()
    assert (
        not status["healthy"]
        and "its hooks are for the cgroup /machine/red-stray, but it runs in /;" in status["problems"][0]
    )
    assert status["hooks"]["cgroup_syscall/bind/entry"]["attached"][0] == "/machine"
    assert "containers: NOT healthy" in host.machine.execute("vpnguard status")[1]
    host.delete("red/stray")
    assert host.status()["healthy"]


def test_a_detached_program_is_put_back(host):
    host.machine.succeed(f"rm {PINS}/host/vg_guard_out4")
    host.machine.wait_until_succeeds(f"sleep 1; test -e {PINS}/host/vg_guard_out4")
    assert host.status()["healthy"]


def test_options_change_what_a_container_may_do(host):
    asking = """[Path('/sys/class/net/eth0/mtu').read_text(), outcome(lambda: socket.socket(40).family),
        __import__('os').setuid(65534), outcome(new('').bind, ('', 80))]"""
    assert evaluate(host.machine, asking, "red-a") == ["1500\n", "EAFNOSUPPORT", None, None]
    host.reload(mtu="9000B", extraFamilies=["vsock"], unprivilegedPortStart=1024)
    assert evaluate(host.machine, asking, "red-a") == ["9000\n", 40, None, "EACCES"]
    host.reload(mtu="1500B", extraFamilies=[], unprivilegedPortStart=0)


def test_a_container_with_a_user_namespace_and_a_name_of_its_own(host):
    config = host.isolated("red/mapped", "sh -c 'uname -n; ip -brief -4 address show eth0; cat /sys/class/net/lo/mtu'")
    mapping = [{"containerID": 0, "hostID": 100000, "size": 65536}]
    config["linux"] |= {"uidMappings": mapping, "gidMappings": mapping}
    config["linux"]["namespaces"].append({"type": "user"})
    seen = host.machine.succeed(f"crun run {host.bundle('red-mapped', config | {'hostname': 'chosen'})}").split()
    assert seen[:3] == ["chosen", "eth0", "UP"] and seen[3].startswith("10.88.0.") and seen[4] == "65536"
