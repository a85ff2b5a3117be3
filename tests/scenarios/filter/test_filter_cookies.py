"""New clients, while a flood has used up the limits."""

import re

import pytest

from harness.frames import ACK, frame, tcp
from harness.shell import eventually

# Once it is spent, nothing gets through by chance.
SPENT = {"rate": "1kbit", "burst": "20ms"}


def exhaust(filter):
    """Both the newcomers' allowance, and that of calls that come again."""
    filter.reload(limits={"unknown": SPENT})
    calls = [frame(f"100.64.{number}.1", (6, tcp(9)[1] + bytes(1400))) for number in range(200)]
    for _ in range(2):
        filter.inject(calls)
        filter.wan.succeed("sleep 0.7")


@pytest.mark.parametrize("address", ["198.18.{}.2", "2001:db8:{}::2"])
def test_a_cookie_makes_a_whole_connection(sieve, address):
    filter, (first, client, last) = sieve(), map(address.format, "123")
    filter.take_xdp_frames()
    # As NixOS's firewall has it.
    rules = (
        "ct state vmap { invalid: drop, established: accept }; tcp dport 5201 accept; icmpv6 type { 135, 136 } accept"
    )
    filter.machine.succeed(
        f"nft 'table inet wall {{ chain in {{ type filter hook input priority 0; policy drop; {rules}; }}; }}'"
    )
    filter.machine.succeed("iperf3 --server --daemon")
    filter.serve(22)
    to = filter.net.sites["a"].wan6 if ":" in client else filter.address
    filter.wan.wait_until_succeeds(f"iperf3 -c {to} -B {filter.source(first)} -n 1K")
    exhaust(filter)
    assert "22/tcp filtered" in " ".join(filter.scan(client, "-6 " * (":" in client) + "-sS -p 22", to).split())
    with filter.undisturbed(f"iperf3 -c {to} -B {client} -t 2 -b 20M --bidir"):
        control = filter.machine.succeed("ss -Htio state established sport 5201")
    cookies = filter.status()["cookies"]
    assert cookies["returned"] == cookies["sent"] > 0
    assert "TCPSynRetrans 0" in " ".join(filter.wan.succeed("nstat -asz TcpExtTCPSynRetrans").split())
    # A cookie carries no timestamps, but the other options.
    assert re.search(r"^\s+(?!ts )sack \w+ wscale:\d+,7 ", control, re.M), control

    filter.reload(synCookies=False)
    exhaust(filter)
    filter.wan.fail(f"iperf3 -c {to} -B {filter.source(last)} -n 1K --connect-timeout 1500")


def test_a_guessed_cookie_opens_nothing(sieve):
    filter = sieve()
    filter.serve(22)
    filter.wan.succeed(filter.talk("198.18.1.2", 22))
    filter.take_xdp_frames()
    exhaust(filter)
    # This SYN is shorter than its answer.
    assert "22/tcp open" in filter.scan("198.18.2.2", "-sS -p 22")
    given = filter.judge(*(frame("198.18.2.2", tcp(22, ACK, port)) for port in range(5000)))
    assert filter.status()["cookies"] == {"sent": 1, "returned": 0} and "connection" not in given


def test_a_client_of_another_host_gets_through_by_calling_again(sieve):
    filter = sieve(limits={"unknown": {"packetsPerSecond": 20}})
    filter.net.lan["a"].succeed("vg-client serve 80 &>/dev/null &")
    filter.machine.succeed("sysctl -qw net.ipv4.ip_forward=1")
    filter.wan.succeed("ip route add 10.1.0.0/24 via 192.0.2.1")
    flood = (frame(f"100.{64 + n % 60}.{n // 60 % 256}.1", tcp(80, source_port=n)) for n in range(60_000))
    filter.inject(flood, rate=6000, wait=False)
    assert eventually(lambda: filter.counts()["unknownLimit"], 10)
    for client in range(3):
        filter.wan.succeed(f"vg-client talk tcp {filter.source(f'198.18.{client}.2')} 10.1.0.10 0 80")
    assert filter.status()["cookies"]["sent"] == 0


def test_a_flood_in_a_users_name_does_not_keep_them_out(sieve):
    filter = sieve(limits={"source": {"packetsPerSecond": 100}}, bans={"floodAfter": "300ms"})
    filter.take_xdp_frames()
    filter.serve(22)
    filter.wan.succeed(filter.talk("198.18.1.2", 22))
    filter.inject((frame("198.18.2.2", tcp(22, source_port=port)) for port in range(20_000)), rate=5000, wait=False)
    assert eventually(filter.bans, 10)
    filter.wan.succeed(filter.talk("198.18.2.2", *[22] * 10))
    assert filter.status()["cookies"]["returned"] == 10
