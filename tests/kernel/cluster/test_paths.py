"""The fast path and the overlay, and who is kept off them."""

import contextlib
import re

from harness import probes, tenants
from harness.machine import Machine
from harness.tenants import OUTSIDE, evaluate

PEER = ["10.88.0.21", "fd88::15", "::ffff:10.88.0.21"]
GREETINGS = ["b 10.88.0.20"] * 2 + ["b fd88::14"] * 2 + ["b 10.88.0.20"] * 2
ASKING = f"[outcome(ask, to, 7, kind) for to in {PEER} for kind in (1, 2)]"
WAYS = {"overlay": "th dport 8473", "fast": "th sport 13000-17095 th dport 13000-17095"}
NAMES = """
def names(to, kind):
    client = new(to, kind); client.connect((to, 7)); client.send(b'ports')
    answer, sender = client.recvfrom(99)
    own, peer = client.getsockname()[:2], client.getpeername()[:2]
    return [own[0], *peer, kind == 1 or sender[:2] == peer, answer.decode().replace(str(own[1]), 'OWN')]
print(json.dumps([names(to, kind) for to in ('10.88.0.21', 'fd88::15') for kind in (1, 2)]))
"""


@contextlib.contextmanager
def wire():
    """Yields a set, which then holds the ways by which packets have crossed the WAN's bridge."""
    rules = "; ".join(f'meta l4proto {{ tcp, udp }} {match} counter comment "{way}"' for way, match in WAYS.items())
    OUTSIDE.succeed(
        f"nft 'table bridge ways {{ chain crossing {{ type filter hook forward priority 0; {rules}; }}; }}'"
    )
    ways = set()
    try:
        yield ways
        ways.update(re.findall(r'packets [1-9].* "(\w+)"', OUTSIDE.succeed("nft list table bridge ways")))
    finally:
        OUTSIDE.succeed("nft delete table bridge ways")


def check_addresses(a):
    assert evaluate(a.machine, ASKING, "red-a") == GREETINGS
    expected = [
        [own, peer, 7, True, f"{own} OWN to {peer} 7"]
        for own, peer in (("10.88.0.20", "10.88.0.21"), ("fd88::14", "fd88::15"))
        for _ in ["tcp", "udp"]
    ]
    assert tenants.printed(a.machine, NAMES, "red-a") == expected


def test_the_fast_path_shows_containers_addresses(a):
    before = a.inspect("red/a")
    with wire() as ways:
        check_addresses(a)
        unconnected = "[(one := new('', 2)).sendto(b'?', ('10.88.0.21', 7)), one.recvfrom(99)[1]]"
        assert evaluate(a.machine, unconnected, "red-a") == [1, ["10.88.0.21", 7]]
    after = a.inspect("red/a")
    assert ways == {"fast"} and (after["fastPath"], after["overlay"]) == (before["fastPath"] + 11, before["overlay"])


def test_so_does_the_overlay(both, a):
    for host in both.hosts.values():
        host.reload(cluster={"fastPath": {"enable": False}})
    with wire() as ways:
        check_addresses(a)
        assert evaluate(a.machine, f"[ping(to) for to in {PEER[:2]}] + [ask('b')]", "red-a") == [
            *PEER[:2],
            GREETINGS[0],
        ]
        closed = f"[outcome(ask, to, 9, kind) for to in {PEER[:2]} for kind in (1, 2)]"
        assert evaluate(a.machine, closed, "red-a") == ["ECONNREFUSED"] * 4
    for host in both.hosts.values():
        host.reload(cluster={"fastPath": {"enable": True}})
    assert ways == {"overlay"}


def test_when_ports_run_out_the_overlay_takes_the_rest(a):
    script = """
held = [socket.create_connection(('10.88.0.21', 7), 20) for _ in range(40)]
print(json.dumps(sorted({one.send(b'?') and one.recv(99).decode() for one in held})))"""
    before = a.inspect("red/a")
    assert tenants.printed(a.machine, script, "red-a") == GREETINGS[:1]
    full = a.inspect("red/a")
    assert [full[way] - before[way] for way in ("fastPath", "overlay")] == [16, 24]
    # Closed connections give their ports back at once.
    assert evaluate(a.machine, "{ask('10.88.0.21') for _ in range(40)}.pop()", "red-a") == GREETINGS[0]
    assert a.inspect("red/a")["overlay"] == full["overlay"]


def test_a_listener_that_is_not_yet_known_is_reached_by_the_overlay(both, a, b):
    a.signal_agent("STOP")
    try:
        b.machine.succeed(f"crun exec --detach red-b {probes.command('server', 'late', '8')} &>/dev/null")
        tenants.wait_for(b.machine, "ask('::1', 8)", "red-b")
        asking = "[ask('10.88.0.21', 8, kind) for kind in (1, 2)]"
        with wire() as ways:
            assert evaluate(a.machine, asking, "red-a") == ["late 10.88.0.20"] * 2
    finally:
        a.signal_agent("CONT")
    both.wait_to_see(a, "red/b", "listeners +7, 8")
    with wire() as later:
        assert evaluate(a.machine, asking, "red-a") == ["late 10.88.0.20"] * 2
    assert (ways, later) == ({"overlay"}, {"fast"})


def first_port(container):
    return 13000 + int(container["realAddresses"][0].rpartition(".")[2]) % 128 * 32


def test_nobody_passes_for_a_container_by_choosing_a_port(a, b):
    alias, source = first_port(a.inspect("red/b")), first_port(a.inspect("red/a")) + 16
    script = f"""
def pose(to, port, kind):
    client = new(to, kind, patience=2); client.setsockopt(1, 2, 1); client.bind(('', {source}))
    client.connect((to, port)); client.send(b'?')
    return client.recv(99).decode()
node = '192.0.2.2', '2001:db8::2'
print(json.dumps([outcome(pose, to, port, kind) for port in ({alias}, 7007) for to in node for kind in (1, 2)]))"""
    assert tenants.printed(OUTSIDE, script) == ["ECONNREFUSED"] * 4 + ["b 192.0.2.254"] * 2 + ["b 2001:db8::254"] * 2
    assert tenants.printed(a.machine, script) == ["silence", "EPERM"] * 2 + ["ECONNREFUSED"] * 4

    a.reload(tenants={"blue": {"outbound": [{"networks": ["0.0.0.0/0", "::/0"]}]}})
    a.start("blue/thief")
    assert tenants.printed(a.machine, script, "blue-thief")[:4] == ["ENETUNREACH"] * 4
    real = a.inspect("red/b")["realAddresses"]
    asking = f"[outcome(ask, to, 7, kind) for to in {['10.88.0.21', *real]} for kind in (1, 2)] + [ask('victim')[:6]]"
    assert evaluate(a.machine, asking, "blue-thief") == ["EHOSTUNREACH"] * 2 + ["ENETUNREACH"] * 4 + ["victim"]
    a.delete("blue/thief")
    a.reload(tenants={"blue": {"outbound": []}})

    # What a node forwards, it masquerades. It keeps the port unless the attempts above still hold it.
    a.machine.succeed(
        "conntrack --flush",
        "sysctl -qw net.ipv4.ip_forward=1",
        "nft 'table ip out { chain out { type nat hook postrouting priority 0; ip saddr 10.1.0.10 masquerade; }; }'",
    )
    forwarded = tenants.printed(Machine("vg-lan-a"), script.replace(", '2001:db8::2'", ","))
    a.machine.succeed("sysctl -qw net.ipv4.ip_forward=0", "nft delete table ip out")
    assert forwarded == ["silence"] * 2 + ["ECONNREFUSED"] * 2


def test_the_overlay_takes_only_a_nodes_packets_for_a_neighbour(a, b):
    def inject(machine, identity, raw=False):
        """Returns whether red/b has got a datagram that claims to be from that container."""
        source, target = (a.inspect(one)["realAddresses"][0] for one in (identity, "red/b"))
        before = b.inspect("red/b")["receivedBytes"]
        evaluate(machine, f"__import__('vxlan').send('{source}', '{target}', {raw})")
        b.machine.succeed("sleep 1")
        return b.inspect("red/b")["receivedBytes"] > before

    a.start("blue/thief")
    assert not inject(OUTSIDE, "red/a") and not inject(a.machine, "red/a")
    # Root on a node is trusted, and can get round its own guard.
    assert inject(a.machine, "red/a", raw=True) and not inject(a.machine, "blue/thief", raw=True)
    a.delete("blue/thief")
