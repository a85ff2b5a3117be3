"""Real servers under podman, names, published ports and outbound rules."""

import os
import re
import shlex

from harness import containers, probes, tenants
from harness.containers import DATABASE, PUBLISHED, WEB
from harness.shell import ROOT, run
from harness.tenants import OUTSIDE, evaluate


def test_two_tenants_run_nginx_and_postgres_at_the_same_addresses(host):
    names = []
    for tenant in PUBLISHED:
        for name, script in ("web", containers.NGINX), ("db", containers.POSTGRES):
            host.machine.succeed(host.podman(f"{tenant}/{name}", script.replace("TENANT", tenant)), timeout=300)
            names.append(f"{tenant}-{name}")
        host.start(f"{tenant}/client")
    containers.each_tenant_reaches_its_own_web_server(host)
    query = "select current_setting('cluster_name'), inet_server_addr(), inet_client_addr()"
    for tenant, port in PUBLISHED.items():
        command = host.inside(
            f"{tenant}/client", f'/usr/lib/postgresql/*/bin/psql -At -h {DATABASE} -U postgres -c "{query}"'
        )
        client = host.inspect(f"{tenant}/client")["addresses"][0]
        assert host.machine.wait_until_succeeds(command, timeout=180) == f"{tenant}|{DATABASE}|{client}\n"
        assert (
            OUTSIDE.succeed(f"exec 3<>/dev/tcp/192.0.2.1/{port}; echo 'GET /' >&3; cat <&3")
            == f"{tenant} {WEB} 192.0.2.254"
        )
    seen = host.machine.succeed(host.inside("red/web", "uname -n; cat /etc/hostname; ip -brief -4 address"))
    assert seen.split() == ["web", "web", "lo", "UNKNOWN", "127.0.0.1/8", "eth0", "UP", f"{WEB}/24"]
    assert ["red/web", "running", WEB] in [
        row.split()[:3] for row in host.machine.succeed("vpnguard containers").splitlines()
    ]

    host.machine.succeed(f"podman rm --force --time 0 {' '.join(names)}", timeout=300)
    host.delete("red/client", "blue/client")
    assert not host.inspect("red/web")["running"]


def test_names_resolve_within_a_tenant(host):
    look_up = (
        "[outcome(socket.gethostbyname, name) for name in ('b', 'B.red.internal', 'victim', 'victim.blue.internal')]"
    )
    found = evaluate(host.machine, look_up, "red-a")
    assert found[:2] == ["10.88.0.21"] * 2 and all("not known" in failure for failure in found[2:])
    assert evaluate(host.machine, "socket.gethostbyaddr('fd88::15')[0]", "red-a") == "b.red.internal"
    assert host.machine.succeed(host.inside("red/a", "RES_OPTIONS=use-vc getent hosts b")).split()[0] == "fd88::15"

    tenants.serve_names()
    host.reload(tenants={"red": {"nameservers": ["192.0.2.254"]}})
    outside = "socket.gethostbyname('example.org.')"
    assert evaluate(host.machine, outside, "red-a") == "198.51.100.7"
    assert "failure" in evaluate(host.machine, outside, "blue-victim")
    host.reload(tenants={"red": {"nameservers": []}})


def test_published_ports(host):
    asking = "[ask(to, 7007, kind) for to in {} for kind in (1, 2)]"
    assert (
        evaluate(OUTSIDE, asking.format(["192.0.2.1", "2001:db8::1"]))
        == ["b 192.0.2.254"] * 2 + ["b 2001:db8::254"] * 2
    )
    assert evaluate(host.machine, asking.format(["127.0.0.1", "192.0.2.1"])) == ["b 10.88.0.1"] * 4
    host.machine.succeed("nft flush ruleset")
    tenants.wait_for(OUTSIDE, "ask('192.0.2.1', 7007)")


def test_outbound_access_is_declared(host):
    def reached():
        places = ["192.0.2.254", "2001:db8::254", "10.88.0.1", "192.0.2.1"]
        asking = f"[outcome(ask, to, 7, kind) for to in {places} for kind in (1, 2)]"
        asking += f" + [outcome(ping, to, 3) for to in {places[::3]}]"
        return evaluate(host.machine, asking, "red-a")

    def declare(tenant, own, ports):
        host.reload(tenants={"red": {"outbound": tenant, "containers": {"a": {"outbound": own, "hostPorts": ports}}}})

    no, closed, everywhere = "ENETUNREACH", "ECONNREFUSED", [{"networks": ["0.0.0.0/0", "::/0"]}]
    four, six = "outside 192.0.2.1", "outside 2001:db8::1"
    declare(everywhere, [], {})
    assert reached() == [four, four, six, six, closed, no, closed, closed, "192.0.2.254", no]
    # Even the whole internet does not hold another tenant.
    victim = host.inspect("blue/victim")["realAddresses"][0]
    assert evaluate(host.machine, f"ask('{victim}')", "red-a") == no
    refusal = {"action": "refuse", "networks": ["192.0.2.0/24"], "protocols": ["udp", "ping"]}
    declare([{"networks": ["0.0.0.0/0"], "ports": ["5-9"]}], [refusal], {"tcp": [7]})
    found = reached()
    assert found[4].startswith("host 240.0.0.") and found[:4] + found[5:] == [four, no, no, no, no, closed, no, no, no]
    declare([], [], {"tcp": []})


def test_tracked_connections_end_before_an_address_is_used_again(host):
    host.reload(tenants={"blue": {"outbound": [{"networks": ["0.0.0.0/0", "::/0"]}]}})
    host.start("blue/caller")
    asked = evaluate(host.machine, "[ask(to, 7, 2) for to in ('192.0.2.254', '2001:db8::254')]", "blue-caller")
    assert [answer.split()[0] for answer in asked] == ["outside"] * 2
    # Its timeout would otherwise end the test's wait.
    host.machine.succeed("conntrack -U -p udp --dport 7 -t 3600")
    tracked = [f"conntrack -L | grep -F 'src={address} '" for address in host.inspect("blue/caller")["realAddresses"]]
    host.machine.succeed(*tracked)
    host.delete("blue/caller")
    for command in tracked:
        host.machine.wait_until_fails(f"sleep 1; {command}")
    host.reload(tenants={"blue": {"outbound": []}})


def test_a_namespace_of_its_own_is_left_alone(host):
    script = f"ip link set lo up; ip link add own type bridge; ip -brief link; {probes.command('server', 'inner')} &"
    script += f" until {tenants.python('''print(ask('127.9.9.9'))''')}\ndo sleep 1; done; kill $!"
    config = host.isolated("red/nested")
    config["process"]["args"] = ["unshare", "--user", "--map-root-user", "--net", "sh", "-ec", script]
    config["process"]["capabilities"] = {key: ["CAP_SETFCAP"] for key in ("bounding", "effective", "permitted")}
    lines = host.machine.succeed(f"crun run {host.bundle('red-nested', config)} 2>/dev/null", timeout=180).splitlines()
    assert [line.split()[0] for line in lines] == ["lo", "own", "inner"] and lines[2] == "inner 127.0.0.1"


def test_the_alerts_and_the_dashboard_use_metrics_that_exist(host):
    metrics = host.machine.succeed("vpnguard metrics")
    run(*shlex.split(os.environ["VPNGUARD_PROMTOOL"]), "check", "metrics", stdin=metrics)
    texts = [(ROOT / "pkgs/monitoring" / name).read_text() for name in ("alerts.yml", "dashboard.json")]
    used = set(re.findall(r"vpnguard_container\w+", "".join(texts)))
    assert len(used) > 3 and used <= set(re.findall(r"# TYPE (\w+)", metrics))
