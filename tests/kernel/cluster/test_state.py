"""Containers that move, and the loss of etcd or of a host."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness import probes, tenants
from harness.shell import eventually
from harness.tenants import evaluate, hold


def serve(host, identity, name):
    host.start(identity, probes.command("server", name))


def reaches(host, to, name):
    tenants.wait_for(host.machine, f"assert ask('{to}', patience=3) == '{name} 10.88.0.20'", "red-a")


def compact(both):
    both.etcd.control("put /other key")
    revision = json.loads(both.etcd.control("put /other key -w json"))["header"]["revision"]
    both.etcd.control(f"compact --physical {revision}")


def test_a_watch_that_has_been_compacted_away_is_made_anew(both, a):
    resyncs = a.status()["cluster"]["resyncs"]

    def has_resynced():
        # A write to a watched key, as when a slot is freed, carries the watch past an earlier compaction.
        compact(both)
        return a.status()["cluster"]["resyncs"] > resyncs

    assert eventually(has_resynced, 60)
    both.wait_until_joined(a)


def test_progress_notices_carry_a_watch_past_a_compaction(both, a):
    # By default they come every ten minutes, which is why the last test's watch was lost.
    both.etcd.stop()
    both.etcd.start("--experimental-watch-progress-notify-interval 1s")
    both.wait_until_joined(a)
    resyncs = a.status()["cluster"]["resyncs"]
    compact(both)
    # Longer than the silence after which a watch is made anew.
    a.machine.succeed("sleep 25")
    assert a.status()["cluster"]["resyncs"] == resyncs


def test_hosts_log_in_to_an_etcd_that_has_users(both, a, b):
    def administer(*commands):
        for command in commands:
            both.etcd.control(command, "root")

    def restart(host, user, certificate, password):
        host.stop_agent()
        host.machine.succeed(f"umask 077; printf '{password}\\r\\n' >/run/password")
        files = {"certFile": f"{both.etcd.keys}/{certificate}.pem", "keyFile": f"{both.etcd.keys}/{certificate}.key"}
        host.configure(cluster={"etcd": {"certificate": files, "user": user, "passwordFile": user and "/run/password"}})
        host.start_agent()

    administer("user add root --no-password", "user grant-role root root", "user add hosts:sesame", "role add hosts")
    administer(
        "role grant-permission hosts --prefix readwrite /vpnguard/", "user grant-role hosts hosts", "auth enable"
    )
    restart(a, "hosts", "nameless", "guessed")
    assert "cannot log in as cluster.etcd.user" in a.refusal(a.isolated("red/late"))
    for host in a, b:
        restart(host, "hosts", "nameless", "sesame")
        both.wait_until_joined(host)
    # The second time, their tokens have ended.
    for name in "first", "second":
        serve(b, f"red/{name}", name)
        reaches(a, name, name)
        b.delete(f"red/{name}")
        administer("user passwd hosts --interactive=false <<<sesame")
    a.machine.fail("grep -e sesame -e guessed /log")
    administer("auth disable")
    for host in a, b:
        restart(host, None, "client", "")
        both.wait_until_joined(host)


def test_a_container_moves_with_its_name_and_address(both, a, b):
    serve(b, "red/mover", "first")
    address = b.inspect("red/mover")["addresses"][0]
    reaches(a, address, "first")
    assert "already running, on node 2" in a.refusal(a.isolated("red/mover"))
    b.delete("red/mover")
    both.wait_to_see(a, "red/mover", "stopped")
    serve(a, "red/mover", "second")
    reaches(a, address, "second")
    assert evaluate(b.machine, "ask('mover')", "red-b") == "second 10.88.0.21"
    a.delete("red/mover")


def test_hosts_that_start_containers_at_once_give_out_no_address_twice(both):
    names = {host: [f"red/n{number}-{at}" for at in range(6)] for number, host in both.hosts.items()}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda host: [host.start(name) for name in names[host]], names))
    addresses = [host.inspect(name)["addresses"][0] for host in names for name in names[host]]
    assert len(set(addresses)) == 12
    for host in names:
        host.delete(*names[host])


def test_traffic_outlasts_etcd_and_the_loss_of_its_data(both, a, b):
    ask, greetings = hold(a, "10.88.0.21"), [f"b {a.inspect('red/holder')['addresses'][0]}"] * 2
    assert ask() == greetings
    both.etcd.stop()
    a.stop_agent("KILL")
    a.start_agent()
    assert ask() == greetings and evaluate(a.machine, "ask('b')", "red-a") == "b 10.88.0.20"
    assert "etcd does not answer" in a.refusal(a.isolated("red/late"))
    assert not a.status()["cluster"]["joined"]
    both.etcd.start()
    for host in a, b:
        both.wait_until_joined(host)

    both.etcd.stop()
    both.etcd.machine.succeed(f"rm -r {both.etcd.data}")
    b.signal_agent("STOP")
    try:
        both.etcd.start()
        both.wait_until_joined(a)
        assert ask() == greetings
    finally:
        b.signal_agent("CONT")
    a.machine.wait_until_succeeds("sleep 1; vpnguard status | grep 'node 2 .*alive'")
    assert "/vpnguard/default/v1/containers/red/" in both.etcd.control("get --prefix --keys-only /")
    assert ask() == greetings
    a.delete("red/holder")


def test_a_host_that_was_cut_off_catches_up_after_a_compaction(both, a, b):
    serve(a, "red/db", "old")
    resyncs = a.status()["cluster"]["resyncs"]
    a.machine.succeed("ip route add blackhole 192.0.2.254")
    try:
        b.machine.wait_until_succeeds("sleep 1; vpnguard status | grep 'node 1 .*lease has ended'")
        assert evaluate(a.machine, "ask('b')", "red-a") == "b 10.88.0.20"
        serve(b, "red/db", "new")
        compact(both)
        # Until it has given up its watch, TCP could still deliver the events.
        a.machine.wait_until_fails("sleep 1; ss -Htn state established dport 2379 | grep .")
    finally:
        a.machine.succeed("ip route delete blackhole 192.0.2.254")
    reaches(a, "db", "new")
    status = a.status()
    assert status["cluster"]["resyncs"] > resyncs and "red/db: cut off" in status["problems"][0]
    assert (
        evaluate(a.machine, "[outcome(ask, to) for to in ('10.88.0.20', '10.88.0.21')]", "red-db")
        == ["EHOSTUNREACH"] * 2
    )
    for host in a, b:
        host.delete("red/db")
    both.wait_until_joined(a)


def test_a_host_that_disagrees_or_has_the_wrong_key_is_told(both, b):
    b.configure(cluster={"etcd": {"certificate": {"keyFile": f"{both.etcd.keys}/etcd.key"}}})
    assert "it is not the key of certFile" in b.machine.fail("vpnguard check --keys 2>&1")
    assert "restart the agent" in b.machine.fail("vpnguard containers reload 2>&1")
    b.configure(cluster={"etcd": both.etcd.options()})
    key = "/vpnguard/default/v1/settings"
    settings = both.etcd.control(f"get --print-value-only {key}").strip()
    both.etcd.control(f"put {key} '{settings.replace('8473', '8474')}'")
    b.machine.wait_until_succeeds("sleep 1; vpnguard status | grep 'overlayPort = 8473: the cluster has 8474'")
    both.etcd.control(f"put {key} '{settings}'")
    both.wait_until_joined(b)


def test_a_killed_hosts_containers_start_elsewhere_and_it_comes_back(both, a, b):
    assert "still holds its lease" in a.machine.fail("vpnguard containers forget 2 2>&1")
    b.machine.crash()
    a.machine.wait_until_succeeds("sleep 1; vpnguard status | grep 'node 2 .*lease has ended'")
    serve(a, "red/b", "moved")
    reaches(a, "10.88.0.21", "moved")
    assert a.inspect("blue/victim")["node"] == 2
    a.machine.succeed("vpnguard containers forget 2")
    a.machine.wait_until_fails(
        "sleep 1; vpnguard containers inspect blue/victim || ip route show table local | grep vgoverlay"
    )

    b = both.boot(2)
    serve(b, "red/back", "back")
    reaches(a, "back", "back")
