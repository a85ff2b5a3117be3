"""A container that loses its cgroup, or that others lead strangers to, and what no tenant can take from the rest."""

import json
import shlex

import pytest

from harness import containers, probes, tenants
from harness.crun import PINS
from harness.shell import eventually
from harness.tenants import OUTSIDE, evaluate

EVERYWHERE = [{"networks": ["0.0.0.0/0", "::/0"]}]
METADATA = ["169.254.169.254", "100.100.100.200", "fd00:ec2::254"]
MOCK = """ip netns add cloud; ip -batch - <<END
link add cloud up type veth peer eth0 netns cloud
address add 198.51.100.1/24 dev cloud
address add 2001:db8:c::1/64 dev cloud nodad
route add 169.254.169.254 via 198.51.100.2
route add 100.100.100.200 via 198.51.100.2
route add fd00:ec2::254 via 2001:db8:c::2
END
ip -n cloud -batch - <<END
link set lo up
link set eth0 up
address add 198.51.100.2/24 dev eth0
address add 2001:db8:c::2/64 dev eth0 nodad
address add 169.254.169.254 dev lo
address add 100.100.100.200 dev lo
address add fd00:ec2::254 dev lo
route add default via 198.51.100.1
route add default via 2001:db8:c::1
END"""


@pytest.fixture(scope="module")
def escape(host):
    """As with --cgroupns=host, which mounts the host's cgroups read-only."""
    config = host.isolated("red/escaper")
    config["mounts"].append(
        {"type": "bind", "source": "/sys/fs/cgroup", "destination": "/mnt", "options": ["bind", "ro"]}
    )
    host.launch("red-escaper", config)

    def escape(cgroup, expression):
        command = probes.command("escape", f"/mnt{cgroup}", shlex.quote(expression))
        return json.loads(host.machine.succeed(f"crun exec red-escaper {command}", timeout=120))

    yield escape
    host.delete("red/escaper")


def astray(host, expression):
    """In red/a's namespaces, but in the root cgroup."""
    script = tenants.python(f"print(json.dumps(outcome(lambda: {expression})))")
    return json.loads(host.machine.succeed(f"nsenter --all --target {host.inspect('red/a')['pid']} {script}"))


def test_a_process_outside_its_cgroup_has_no_network(host):
    asking = "[outcome(ask, to, 7, kind) for to in ('127.0.0.1', '192.0.2.254', '10.88.0.21') for kind in (1, 2)]"
    assert astray(host, asking + " + [outcome(socket.socket, 40)]") == ["ENETDOWN"] * 7
    # In a user and a network namespace of its own.
    assert astray(host, "[__import__('os').unshare(0x50000000), socket.socket(40)]") == "EAFNOSUPPORT"
    assert astray(host, "'wan0' in Path('/proc/1/net/dev').read_text()") is False


def test_a_container_cannot_change_its_cgroup(host, escape):
    host.machine.succeed("mkdir -p /sys/fs/cgroup/machine/unclaimed")
    for cgroup in "/", "/machine/unclaimed", "/machine/blue-victim":
        assert escape(cgroup, "ask('127.0.0.1')") == "EACCES"
    assert escape("/machine/red-escaper", "ask('10.88.0.21')").startswith("b ")


def test_one_that_does_while_that_check_is_gone_has_no_network(host, escape):
    host.signal_agent("STOP")
    try:
        host.machine.succeed(f"rm {PINS}/host/vg_lsm_{{files,create}}")
        assert eventually(lambda: escape("/", "ask('127.0.0.1')") == "ENETUNREACH", 60)
        assert escape("/", "ask('192.0.2.254', 7, 2)") == "ENETUNREACH"
    finally:
        host.signal_agent("CONT")
    host.reload()


def test_those_without_a_network_do_not_share_abstract_names(host):
    for kind, then in (1, "server.listen()"), (2, "None"):
        server = f"(server := socket.socket(1, {kind})).bind('\\0strays'), {then}"
        meeting = f"[{server}, socket.socket(1, {kind}).connect('\\0strays')]"
        assert (astray(host, meeting), evaluate(host.machine, meeting, "red-a")) == ("ECONNREFUSED", [None] * 3)


def test_nothing_starts_in_a_namespace_that_is_not_empty(host):
    host.machine.succeed("ip -n vpnguard link set lo up")
    printed = host.refusal(host.isolated("red/late", "echo RAN"))
    host.machine.succeed("ip -n vpnguard address flush dev lo; ip -n vpnguard link set lo down")
    assert "something has brought a link up" in printed and "RAN" not in printed


def test_a_restarted_container_dials_again_over_its_closed_connections(host):
    """Each run has a new zone at the same address, and meets the last runs' ports in TIME_WAIT."""
    script = """
import struct
def dial():
    with new('') as client:
        client.setsockopt(0, 51, struct.pack('HH', 40000, 40023)); client.connect(('10.88.0.21', 7))
        return client.send(b'?') and client.recv(99).decode()
print(json.dumps(sorted({dial() for _ in range(6)})))"""
    for _ in range(4):
        host.start("red/db")
        assert tenants.printed(host.machine, script, "red-db") == [f"b {containers.DATABASE}"]
        host.delete("red/db")


def test_a_send_that_must_not_block_does_not_wait_for_the_agent(host):
    script = """
import resource, struct
def sleeps(flags):
    client, before = socket.socket(16, 3), resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    client.send(struct.pack('IHHII16x', 32, 18, 0x301, 1, 0), flags)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw > before
print(json.dumps([sleeps(0), sleeps(socket.MSG_DONTWAIT)]))"""
    host.signal_agent("STOP")
    try:
        assert tenants.printed(host.machine, script, "red-a") == [True, False]
    finally:
        host.signal_agent("CONT")


def test_metadata_addresses_need_an_allowance_of_their_own(host):
    def reached(outbound):
        host.reload(tenants={"red": {"outbound": outbound}})
        asking = f"[outcome(ask, to, 7, kind).split()[0] for to in {['198.51.100.2', *METADATA]} for kind in (1, 2)]"
        return evaluate(host.machine, asking, "red-a")

    host.machine.succeed(MOCK, f"ip netns exec cloud setsid --fork {probes.command('server', 'mock')} &>/dev/null")
    tenants.wait_for(host.machine, "ask('fd00:ec2::254')")
    try:
        yes, no = ["mock"] * 2, ["ENETUNREACH"] * 2
        assert reached(EVERYWHERE) == yes + no * 3
        assert (
            evaluate(
                host.machine, "[outcome(ping, '169.254.169.254'), outcome(ask, '::ffff:169.254.169.254')]", "red-a"
            )
            == no
        )
        rule = "ip daddr 10.96.0.9 dnat to 100.100.100.200; ip daddr 10.96.0.8 dnat to 198.51.100.2"
        host.machine.succeed(f"nft 'table ip proxy {{ chain out {{ type nat hook output priority -100; {rule}; }}; }}'")
        asking = "[outcome(ask, f'10.96.0.{last}', 7, 2).split()[0] for last in (8, 9)]"
        assert evaluate(host.machine, asking, "red-a") == ["mock", "ENETUNREACH"]
        host.machine.succeed("nft delete table ip proxy")
        assert reached([*EVERYWHERE, {"networks": ["169.254.169.254", "fd00:ec2::/64"]}]) == yes * 2 + no + yes
    finally:
        host.reload(tenants={"red": {"outbound": []}})
        host.machine.succeed("kill $(ip netns pids cloud); ip link delete cloud; ip netns delete cloud")


def test_only_the_agents_translation_leads_to_a_container(host):
    """As kube-proxy's would, for a Service whose endpoints somebody has written by hand."""
    rule = f"tcp dport 30007 dnat to {host.inspect('blue/victim')['realAddresses'][0]}:7"
    chains = [f"chain {hook} {{ type nat hook {hook} priority -100; {rule}; }};" for hook in ("prerouting", "output")]
    host.machine.succeed(f"nft 'table ip proxy {{ {' '.join(chains)} }}'")
    host.reload(tenants={"red": {"outbound": EVERYWHERE}})
    try:
        asking = "[outcome(ask, '192.0.2.1', port, 1, 4).split()[0] for port in (7007, 30007)]"
        assert evaluate(OUTSIDE, asking) == evaluate(host.machine, asking, "red-a") == ["b", "silence"]
    finally:
        host.machine.succeed("nft delete table ip proxy")
        host.reload(tenants={"red": {"outbound": []}})


def test_one_tenant_cannot_fill_connection_tracking(host):
    """Each datagram is answered twice over, so that the kernel would never drop its entry for another."""
    flood = """
import time
held = [new('', 2, patience=1) for _ in range(300)]
def talk(each): return outcome(lambda: each.sendto(b'?', ('192.0.2.254', 7)) and each.recv(99).decode())
for each in held: talk(each)
time.sleep(3)
answers = [talk(each) for each in held]
print(json.dumps([sum(one.startswith('outside') for one in answers), answers[-1]]))"""
    size = host.machine.succeed("sysctl -n net.netfilter.nf_conntrack_max").strip()
    host.machine.succeed("sysctl -qw net.netfilter.nf_conntrack_max=256; conntrack --flush")
    host.reload(tenants={"red": {"outbound": EVERYWHERE}, "blue": {"outbound": EVERYWHERE}})
    try:
        flooded = tenants.printed(host.machine, flood, "red-a")
        assert evaluate(host.machine, "ask('192.0.2.254', 7, 1, 5)", "blue-victim") == "outside 192.0.2.1"
        assert evaluate(host.machine, "ask('192.0.2.254', 7, 1, 5)") == "outside 192.0.2.1"
        assert flooded == [96, "ENETUNREACH"] and host.status()["trackedConnections"]["red"] <= 96
        host.machine.succeed("conntrack --flush")
        host.machine.wait_until_succeeds("""vpnguard metrics | grep 'tracked_connections{tenant="red"} 0'""")
        assert evaluate(host.machine, "ask('192.0.2.254')", "red-a") == "outside 192.0.2.1"
    finally:
        host.machine.succeed(f"sysctl -qw net.netfilter.nf_conntrack_max={size}")
        host.reload(tenants={"red": {"outbound": []}, "blue": {"outbound": []}})


def test_random_calls_show_no_real_address_and_reach_nobody(host):
    host.start("blue/fuzzer")
    before = host.inspect("red/b")["receivedBytes"]
    printed = host.machine.succeed(f"crun exec blue-fuzzer {probes.FOLDER}/fuzz 1 30000", timeout=600)
    refused = host.inspect("blue/fuzzer")["refused"]
    host.delete("blue/fuzzer")
    assert int(printed) > 5000 and refused > 100 and host.inspect("red/b")["receivedBytes"] == before
