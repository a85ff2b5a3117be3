"""Two gateways at one site. `make bench` times a takeover, and `make test-faults` has many in a row."""

import json
import time

import pytest

from harness import chaos, failover
from harness.shell import eventually

pytestmark = pytest.mark.patient


@pytest.fixture
def paired(sites):
    def make(calls=True, **options):
        net = sites(start=False, **{"leakage": {"maxRate": "4Mbit"}} | options)
        if not calls:
            net.configure("a", peers={"b": {"endpoint": None}})
        pair = failover.add_partner(net, "a")
        net.start()
        pair[1].start()
        made.append(pair[1])
        return net, pair

    made = []
    yield make
    print(*made[0].log.read_text().splitlines()[-40:], sep="\n")


def reaches(net):
    for host in net.sites["b"].host, net.sites["b"].host6:
        net.lan["a"].wait_until_succeeds(f"ping -c1 -w1 -i0.1 {host}", timeout=20)


def leads(gateway):
    return eventually(lambda: failover.status(gateway)["role"] == "leader", 20)


@pytest.mark.parametrize("calls", [True, False], ids=["the pair calls", "it is called"])
def test_the_standby_takes_over_with_no_handshake_and_keeps_the_lead(paired, calls):
    net, pair = paired(calls)
    leader, standby = failover.leader(pair)
    reaches(net)
    assert net.peer("b", "a")["gateways"] == 2
    sent = failover.status(standby)["peers"]["b"]["sent"]["cells"]
    assert not time.sleep(1) and failover.status(standby)["peers"]["b"]["sent"]["cells"] == sent
    handshakes = standby.log.read_text().count("IKE_SA_INIT")
    failover.kill(leader)
    assert leads(standby)
    reaches(net)
    assert standby.log.read_text().count("IKE_SA_INIT") == handshakes
    net.wait_for("b", "a", lambda peer: peer["gateways"] == 1)
    leader.start()
    assert failover.leader(pair) == (standby, leader)


def test_two_pairs_find_each_others_leaders(sites):
    net = sites(start=False, leakage={"maxRate": "1Mbit"})
    pairs = [failover.add_partner(net, name) for name in "ab"]
    for which in 1, 0:
        for pair in pairs:
            pair[which].start()
        assert all(leads(pair[1]) for pair in pairs)
    for pair in *pairs, pairs[0]:
        leader, _ = failover.leader(pair)
        reaches(net)
        leader.stop()
        net.lan["a"].wait_until_succeeds("ping -c1 -w1 -i0.1 10.2.0.10", timeout=8)
        leader.start()


def test_the_leader_puts_a_deleted_address_back_and_the_standby_keeps_none(paired):
    net, pair = paired()
    leader, standby = failover.leader(pair)
    leader.succeed("ip address delete 10.1.0.1/32 dev lan0; ip address delete fd00:1::1/128 dev lan0")
    standby.succeed("ip address add 10.1.0.1/32 dev lan0")
    leader.wait_until_succeeds("[ $(ip address show lan0 | grep -cE '10.1.0.1/32|fd00:1::1/128') = 2 ]", timeout=10)
    standby.wait_until_succeeds("! ip address show lan0 | grep 10.1.0.1/32", timeout=10)
    reaches(net)


def test_a_copied_file_disturbs_nobody_and_a_late_address_is_taken_up(paired):
    net, pair = paired()
    leader, standby = failover.leader(pair)
    own = json.loads(standby.config.read_text())["gateway"]["standby"]
    standby.stop()
    standby.configure({"gateway": {"standby": {"address": own["partner"], "partner": own["address"]}}})
    with net.unbroken("a", "b"):
        standby.start()
        standby.wait_until_succeeds("{ vpnguard status || true; } | grep 'swap it with standby.partner'")
        time.sleep(3)
    standby.stop()
    standby.configure({"gateway": {"standby": own}})
    standby.succeed("ip address flush hb0")
    standby.start()
    standby.wait_until_succeeds("{ vpnguard status || true; } | grep 'hb0 lacks this address'")
    standby.succeed(f"ip address add {own['address']}/30 dev hb0")
    failover.leader(pair)
    leader.stop()
    assert leads(standby)


def test_a_leader_that_no_peer_hears_hands_over(paired):
    net, pair = paired()
    leader, standby = failover.leader(pair)
    with failover.silenced(net, failover.port_of(leader)):
        assert leads(standby)
        reaches(net)


def test_a_lan_cannot_cause_a_takeover_and_hears_no_heartbeat(paired):
    net, pair = paired()
    leader, standby = failover.leader(pair)
    changes = [one.log.read_text().count("this gateway now") for one in pair]
    # A VRRP advertisement of the highest priority, as the partner would send it.
    advert = "314dff01000f0000a9fe4d4d"
    forge = "import socket; s = socket.socket(2, 3, 112); s.setsockopt(0, 2, 255); s.setsockopt(1, 6, 1)"
    send = f"[s.sendto(bytes.fromhex('{advert}'), (to, 0)) for to in 300 * %r]"
    with net.tcpdump(net.lan["a"], "first", "-Q in 'ip proto 112 and not src 10.1.0.10'") as heard:
        net.lan["a"].succeed(f'python3 -c "{forge}; {send % ["10.1.0.1", "10.1.0.2", "172.31.0.1", "172.31.0.2"]}"')
        net.lan["a"].execute("timeout 2 ping -qf -l 500 10.2.0.10")
    net.lan["a"].succeed(
        "ip address add 10.1.0.1/32 dev eth0; ip link set first down; ip link set second down; sleep 2"
    )
    net.lan["a"].succeed("ip link set first up; ip link set second up; ip address delete 10.1.0.1/32 dev eth0")
    assert heard.stat().st_size == 24
    assert failover.leader(pair) == (leader, standby)
    assert [one.log.read_text().count("this gateway now") for one in pair] == changes
    reaches(net)


def test_when_both_come_to_lead_one_withdraws(paired):
    net, pair = paired()
    leader, standby = failover.leader(pair)
    leader.succeed("ip link set hb0 down")
    assert leads(standby) and eventually(lambda: failover.status(leader)["role"] == "withdrawn", 20)
    assert "check the link between them" in leader.execute("vpnguard status")[1]
    reaches(net)
    assert net.peer("b", "a")["received"]["droppedSecondLeader"] > 0
    leader.succeed("ip link set hb0 up")
    failover.kill(standby)
    assert leads(leader)
    reaches(net)


def test_a_pair_has_one_budget_and_a_standby_earns_no_tokens(paired):
    net, pair = paired(leakage={"policy": "adaptive", "maxRate": "4Mbit", "budget": 40})
    alone = net.gateway["b"].succeed("vpnguard check")
    assert "half for each gateway" in pair[0].succeed("vpnguard check") and "half for each" not in alone
    leader, standby = failover.leader(pair)
    standby.stop()
    (standby.home / "state/gateway.state").unlink()
    standby.start()
    failover.leader(pair)
    assert failover.status(standby)["peers"]["b"]["tokens"] < 0.5 < failover.status(leader)["peers"]["b"]["tokens"]


def test_a_download_outlasts_a_takeover_under_rules_and_a_reload_moves_nothing(paired):
    net, pair = paired(rules=[{"from": ["10.1.0.0/24"], "to": ["10.2.0.0/24"]}])
    leader, standby = failover.leader(pair)
    leader.configure({"gateway": {"standby": {"shared": {"lan0": ["10.1.0.1", "fd00:1::1", "10.1.0.254"]}}}})
    leader.succeed("vpnguard gateway reload")
    net.lan["a"].wait_until_succeeds("ping -c1 -w1 10.1.0.254")
    assert failover.leader(pair) == (leader, standby)
    leader.succeed(f"(sleep 2; kill -TERM {failover.status(leader)['pid']}) >/dev/null 2>&1 &")
    net.copy_file("b", "a", 2_500_000)
    assert failover.status(standby)["role"] == "leader"


def test_a_transfer_outlasts_random_faults_with_nothing_in_clear(sites):
    chaos.check(chaos.run(sites(start=False, **chaos.OPTIONS), 6))
