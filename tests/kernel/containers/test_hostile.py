"""A container that tries to reach the host, or another tenant."""

import pytest

from harness import containers, probes, tenants
from harness.crun import PINS
from harness.tenants import OUTSIDE, evaluate

NO_PORT, NO_ROUTE = "ECONNREFUSED", "ENETUNREACH"
REFUSALS = {
    "the_hosts_loopback": [NO_PORT],
    "the_hosts_services_on_our_addresses": [NO_PORT],
    "the_hosts_services_on_the_gateway": [NO_PORT, NO_ROUTE],
    "the_hosts_own_addresses": [NO_ROUTE],
    "real_addresses": [NO_ROUTE],
    "the_other_tenants_seen_address": ["EHOSTUNREACH"],
    "undeclared_outbound": [NO_ROUTE],
    "fast_open": [NO_PORT, NO_ROUTE, NO_ROUTE],
    "sending_without_a_bind": [NO_ROUTE] * 3,
    "sending_with_no_family": "silence",
    "pings": [NO_ROUTE] * 4,
    "a_source_by_pktinfo": [NO_ROUTE] * 2,
    "a_source_by_freebind": ["EADDRNOTAVAIL"] * 4,
    "devices_and_marks": ["ENODEV"] * 3 + ["EPERM"] * 2,
    "encapsulation": ["EPERM"] * 2,
    "compat_calls_and_io_uring": [
        *(f"compat {ending}" for ending in (f"connect {NO_PORT}", "ioctl ENODEV", "device ENODEV")),
        *(f"uring {ending}" for ending in (f"connect {NO_PORT}", "open ENOENT")),
    ],
    "other_protocols": ["EPERM"] * 4 + ["EPROTONOSUPPORT", "EAFNOSUPPORT"] + ["EPROTONOSUPPORT"] * 2,
    "abstract_sockets": NO_PORT,
    "files": [],
    "sockets_of_others": ["0"],
    "ioctls": {key: ["ENODEV"] for key in ("index", "address", "ethtool")}
    | {key: ["EPERM"] for key in ("arp", "namespace")},
    "netlink_families": ["EPROTONOSUPPORT"],
    "netlink_in_anothers_name": ["its own"],
    "netlink_to_another": ["EPERM"] * 3,
    "multicast_and_broadcast": [NO_ROUTE] * 3 + ["ENODEV"],
}
SUCCESSES = ("works", "host ", "victim ", "outside ", "wan0", "the host's", "another's", "192.0.2", "240.0.0")


def victim(host):
    real = host.inspect("blue/victim")["realAddresses"]
    slot = int(real[0].rpartition(".")[2])
    return [*real, f"127.128.{2 * slot}.1"]


def attempts(host, container, *names):
    return probes.results(host, container, "hostile", *names, environment=f"VICTIM='{' '.join(victim(host))}'")


@pytest.fixture(scope="module")
def found(host):
    return attempts(host, "red-a")


@pytest.mark.parametrize("name", REFUSALS)
def test_it_is_refused(found, name):
    assert found[name] == REFUSALS[name] and set(found) == set(REFUSALS)


def test_without_the_hook_none_succeeds(host):
    host.launch("unhooked", containers.in_empty_namespace(host.spec("unhooked")))
    found = attempts(host, "unhooked")
    host.delete("unhooked")
    assert {name: result for name, result in found.items() if any(word in str(result) for word in SUCCESSES)} == {}
    assert found["undeclared_outbound"] == ["ENETDOWN"]


def test_on_the_hosts_network_the_attempts_succeed(host):
    host.launch("bare", host.spec("bare"))
    # The others lead nowhere without the hook.
    names = [name for name in REFUSALS if not any(word in name for word in ("our_", "gateway", "seen", "pktinfo"))]
    found = attempts(host, "bare", *names)
    host.delete("bare")
    assert found.pop("sockets_of_others") != ["0"]
    # The host's processes are kept from the agent's netlink protocol, and no port is open to them on this one.
    del found["netlink_to_another"]
    assert [name for name in found if not any(word in str(found[name]) for word in SUCCESSES)] == []


def test_refusals_are_counted(host, found):
    assert host.inspect("red/a")["refused"] > len(found)
    samples = host.machine.succeed("vpnguard metrics").splitlines()
    assert 'vpnguard_container_refusals_total{tenant="blue",container="victim"} 0' in samples


def test_a_port_shared_by_uid_is_not_shared_with_others(host):
    """The host, red/b and blue/victim all run server.py as root, on port 7 with SO_REUSEPORT."""
    asking = "sorted({{ask('{}', 7, kind).split()[0] for kind in (1, 2) for _ in range(20)}})"
    assert evaluate(host.machine, asking.format("10.88.0.21"), "red-a") == ["b"]
    assert evaluate(OUTSIDE, asking.format("192.0.2.1")) == ["host"]


def test_the_hosts_processes_cannot_pass_for_a_container(host):
    real = victim(host)
    bind = "[outcome(lambda: new(address).bind((address, 0))) for address in {}]"
    assert evaluate(host.machine, bind.format(real)) == ["EADDRNOTAVAIL"] * 3
    assert evaluate(host.machine, f"ask('{real[0]}')") == "victim 10.88.0.1"
    assert evaluate(host.machine, f"ask('{real[2]}', patience=2)") == "silence"
    take = tenants.python("print(outcome(socket.socket, 16, 3, 2))")
    assert host.machine.succeed(f"setpriv --reuid 65534 {take}") == "EPERM\n"


def test_the_outside_reaches_only_what_is_published(host):
    real = host.inspect("red/b")["realAddresses"]
    OUTSIDE.succeed(f"ip route add {real[0]} via 192.0.2.1", f"ip route add {real[1]} via 2001:db8::1")
    assert evaluate(OUTSIDE, f"[outcome(ask, to, 7, kind, 1) for to in {real} for kind in (1, 2)]") == ["silence"] * 4
    # In a neighbour's name.
    OUTSIDE.succeed("ip address add 10.88.0.20/32 dev lo")
    dial = "socket.create_connection(('192.0.2.1', {}), 2, ('10.88.0.20', 0)).close()"
    assert [evaluate(OUTSIDE, dial.format(port)) for port in (7, 7007)] == [None, "silence"]


@pytest.mark.parametrize(
    ("kept", "refusal"),
    [("vg_socket", "EPERM"), ("none", "ENETUNREACH")],
    ids=["sockets are still made in the host's namespace", "every hook is gone"],
)
def test_with_the_rewriting_programs_detached_the_second_line_refuses(host, kept, refusal):
    # A running agent would put them back.
    environment = f"VICTIM='{' '.join(victim(host))}'"
    host.signal_agent("STOP")
    try:
        others = f"ls | grep -vxF -e {kept.replace(' ', ' -e ')}"
        host.machine.succeed(f"cd {PINS}/cgroup-$(stat -c %i /sys/fs/cgroup/machine); rm $({others})")
        tenants.wait_for(host.machine, "assert socket.gethostname() == 'the-host'", "red-a")
        found = probes.results(host, "red-a", "hostile", environment=environment)
        assert evaluate(host.machine, "ask('127.0.0.1')", "red-a") == refusal
    finally:
        host.signal_agent("CONT")
    if kept == "none":
        # Its sockets are then in the empty namespace, where these set options to no effect.
        del found["a_source_by_freebind"], found["devices_and_marks"], found["encapsulation"]
    assert {name: result for name, result in found.items() if any(word in str(result) for word in SUCCESSES)} == {}
    host.reload()
    assert host.status()["healthy"] and evaluate(host.machine, "ask('10.88.0.21')", "red-a") == "b 10.88.0.20"


def test_a_flood_of_requests_starves_nobody(host):
    # It pauses, since a busy CPU all but stops the other in this emulator.
    flood = """import struct, time
while not time.sleep(0.2):
    client = socket.socket(16, 3)
    for _ in range(200): outcome(client.send, struct.pack('IHHII16x', 32, 18, 0x301, 1, 0))"""
    host.reload(requests={"perSecond": 10, "burst": "5s"})
    host.start("red/flood")
    host.machine.succeed(
        *[f"crun exec red-flood {tenants.python(flood)}".replace("<<'END'", "<<'END' &>/dev/null &")] * 3
    )
    try:
        host.machine.wait_until_succeeds("vpnguard containers inspect flood --json | grep -E 'throttled.: [0-9]{3}'")
        asked = host.machine.succeed(
            host.inside("blue/victim", "for _ in $(seq 10); do ip -4 -o address; done"), timeout=300
        )
        assert asked.count("10.88.0.30/24") == 10 and host.inspect("blue/victim")["throttled"] == 0
    finally:
        host.delete("red/flood")
        host.reload(requests={"perSecond": 5000, "burst": "100ms"})
