"""Pods on two nodes, under a real control plane, kubelet and containerd. The tests build on each other."""

import json

from harness import probes, tenants
from harness.kubernetes import container, pod
from harness.tenants import OUTSIDE

from .shop import ECHO, EMPTY, FOREIGN, WEB, address, evaluate, inside, namespace, server, until


def test_a_pod_is_isolated_from_its_first_instruction_with_no_namespace_of_its_own(k8s):
    own, node = address(k8s, "shop/client"), k8s.hosts[1]
    assert sorted(k8s.control("logs -n shop client -c first").split()[1::2]) == ["addr:127.0.0.1", f"addr:{own}"]
    seen = k8s.control("exec -n shop client -c main -- sh -c 'readlink /proc/self/ns/net; hostname; ls /sys/class/net'")
    assert seen.split() == [
        f"net:[{node.machine.succeed('stat -c %i /run/netns/vpnguard').strip()}]",
        "client",
        "eth0",
        "lo",
    ]
    found = node.inspect("shop/client")
    assert (found["tenant"], found["pod"], found["addresses"][0]) == ("red", "shop/client", own)


def test_a_pods_containers_share_a_loopback_that_is_theirs_alone(k8s):
    fetching = "output('curl -s 127.0.0.1/hostname || echo nothing')"
    assert evaluate(k8s, fetching) == ["client"]
    assert evaluate(k8s, fetching, "bank/victim", "server") == ["nothing"]
    assert evaluate(k8s, "ask('127.0.0.1')") == "ECONNREFUSED"


def test_two_pods_on_two_nodes_talk_by_the_fast_path(k8s):
    own, other = address(k8s, "shop/client"), address(k8s, "shop/echo-1")
    before = k8s.hosts[1].inspect("shop/client")
    assert evaluate(k8s, f"[ask('{other}', 7, kind) for kind in (1, 2)]") == [f"echo-1 {own}"] * 2
    after = k8s.hosts[1].inspect("shop/client")
    assert (after["fastPath"] - before["fastPath"], after["overlay"]) == (2, before["overlay"])
    assert evaluate(k8s, f"ping('{other}')") == other


def test_a_service_leads_to_its_pods_and_answers_in_its_own_name(k8s):
    own, other = address(k8s, "shop/client"), address(k8s, "shop/echo-1")
    until(k8s, f"[ask('{ECHO}', 70, kind) for kind in (1, 2)]", [f"echo-1 {own}"] * 2)
    assert evaluate(k8s, f"socket.create_connection(('{ECHO}', 70)).getpeername()") == [ECHO, 70]
    places = [[ECHO, 70], [other, 7], [ECHO, 70]]
    asking = f"[[each.sendto(b'?', tuple(to)), each.recvfrom(99)[1]][1] for each in [new('', 2)] for to in {places}]"
    assert evaluate(k8s, asking) == places
    assert evaluate(k8s, f"ask('::ffff:{ECHO}', 70)") == f"echo-1 {own}"
    assert evaluate(k8s, f"ask('{EMPTY}', 70)") == "ECONNREFUSED"
    assert evaluate(k8s, "output('curl -s web:70/hostname')") == ["client"]


def test_a_tenant_knows_only_its_own_services_by_name(k8s):
    names = "echo echo.shop echo.shop.svc.cluster.local all victim.bank"
    found = evaluate(k8s, f"output('for name in {names}; do getent ahostsv4 $name | grep STREAM || echo none; done')")
    assert [line.split()[0] for line in found] == [ECHO, ECHO, ECHO, address(k8s, "shop/echo-1"), "none"]


def test_tenants_are_kept_apart_even_by_way_of_a_proxy(k8s):
    near, far, node = address(k8s, "bank/victim"), address(k8s, "bank/far"), k8s.hosts[1].machine
    asking = f"[outcome(ask, *to) for to in [('{near}', 7), ('{far}', 7), ('{FOREIGN}', 70)]]"
    assert evaluate(k8s, asking) == ["EHOSTUNREACH", "EHOSTUNREACH", "ENETUNREACH"]
    assert evaluate(k8s, f"ask('{far}')", "bank/victim", "server") == f"far {near}"

    # As kube-proxy would for a Service that the agent has yet to hear of, and for an ordinary pod's.
    OUTSIDE.succeed(f"setsid --fork {probes.command('server', 'ordinary')} &>/dev/null")
    rules = f"ip daddr 10.96.2.1 dnat to {near}; ip daddr 10.96.2.2 dnat to 192.0.2.254"
    node.succeed(f"nft 'table ip proxy {{ chain out {{ type nat hook output priority -100; {rules}; }}; }}'")
    until(k8s, "ask('10.96.2.2')", "ordinary 192.0.2.1")
    assert evaluate(k8s, "ask('10.96.2.1', patience=5)") == "silence"
    port = f"type nat hook prerouting priority -100; tcp dport 30007 dnat to {near}:7"
    node.succeed(f"nft 'table ip proxy {{ chain node_port {{ {port}; }}; }}'")
    asking = "ask('192.0.2.1', 30007, patience=5)"
    assert tenants.evaluate(OUTSIDE, asking) == "silence"
    k8s.hosts[1].reload(tenants={"blue": {"podClients": ["192.0.2.254"]}})
    assert tenants.evaluate(OUTSIDE, asking) == "victim 192.0.2.254"


def test_a_router_that_is_no_client_can_tell_a_pod_the_paths_mtu(k8s):
    near, node = address(k8s, "bank/victim"), k8s.hosts[1]
    node.machine.succeed(f"nft add rule ip proxy node_port udp dport 30007 dnat to {near}:7")
    node.reload(tenants={"blue": {"podClients": ["198.18.0.5"]}})
    script = """
import struct, vxlan
client = new('', 2); client.bind(('198.18.0.5', 4000)); client.sendto(b'?', ('192.0.2.1', 30007))
print(json.dumps(client.recv(99).decode()))
quoted = vxlan.datagram('192.0.2.1', '198.18.0.5', 4000, b'')[:20] + struct.pack('!4H', 30007, 4000, 8, 0)
checksum = 0xFFFF - (0x0304 + 1300 + sum(struct.unpack('!14H', quoted))) % 0xFFFF
new('', 3, 1).sendto(struct.pack('!4H', 0x0304, checksum, 0, 1300) + quoted, ('192.0.2.1', 0))"""
    assert tenants.printed(OUTSIDE, script) == "victim 198.18.0.5"
    node.machine.wait_until_succeeds("sleep 1; ip route get 198.18.0.5 | grep 'mtu 1300'", timeout=30)
    node.reload(tenants={"blue": {"podClients": ["192.0.2.254"]}})


def test_an_ordinary_pod_reaches_no_tenant_and_cannot_join_one(k8s):
    near, node = address(k8s, "bank/victim"), k8s.hosts[1].machine
    plain = pod("nobody/plain", "a", runtimeClassName=None)
    plain["metadata"]["annotations"] = {"vpnguard.container": "blue/plain"}
    k8s.apply(plain)
    k8s.wait_until_ready("nobody/plain")
    node.succeed(f"nft add rule ip proxy node_port ip daddr {FOREIGN} tcp dport 70 dnat to {near}:7")
    node.succeed(f"setsid --fork {probes.command('server', 'node')} &>/dev/null")
    tenants.wait_for(node, "ask('::1')")
    asking = f"[outcome(ask, *to, 1, 5).split()[0] for to in [('192.0.2.1', 7), ('{FOREIGN}', 70), ('{near}', 7)]]"
    assert evaluate(k8s, asking, "nobody/plain") == ["node", "silence", "silence"]
    k8s.control("delete pod -n nobody plain")


def test_a_pods_annotation_picks_no_tenant(k8s):
    chooser = pod("shop/chooser", "a")
    chooser["metadata"]["annotations"] = {"vpnguard.container": "blue/chooser"}
    k8s.apply(chooser)
    k8s.wait_until_ready("shop/chooser")
    assert evaluate(k8s, f"ask('{address(k8s, 'bank/victim')}')", "shop/chooser") == "EHOSTUNREACH"
    assert k8s.hosts[1].inspect("shop/chooser")["tenant"] == "red"
    k8s.control("delete pod -n shop chooser")


def test_only_the_clusters_administrator_decides_on_tenants(k8s):
    def refusal(arguments):
        return OUTSIDE.fail(k8s.kubectl(arguments) + " 2>&1")

    k8s.control("create clusterrole owner --verb get,create,patch,update --resource namespaces,namespaces/status")
    k8s.control("create clusterrolebinding owner --clusterrole owner --user mallory")
    OUTSIDE.wait_until_succeeds(k8s.kubectl("--as mallory label namespace shop colour=any"))
    joining = json.dumps({"metadata": {"labels": {"vpnguard.tenant": "blue"}}})
    for arguments in [
        "label namespace nobody vpnguard.tenant=blue",
        "label --overwrite namespace shop vpnguard.tenant=blue",
        "label namespace shop vpnguard.tenant-",
        f"patch namespace shop --subresource status -p '{joining}'",
        f"create -f - <<<'{json.dumps(namespace('own', 'blue'))}'",
    ]:
        assert "only an administrator of the cluster" in refusal(f"--as mallory {arguments}")
    rule = {"apiGroups": ["vpnguard"], "resources": ["tenants"], "resourceNames": ["blue"], "verbs": ["assign"]}
    k8s.control(
        f"patch clusterrole owner --type json -p '{json.dumps([{'op': 'add', 'path': '/rules/-', 'value': rule}])}'"
    )
    OUTSIDE.wait_until_succeeds(k8s.kubectl(f"--as mallory create -f - <<<'{json.dumps(namespace('own', 'blue'))}'"))
    assert "only an administrator" in refusal("--as mallory label --overwrite namespace shop vpnguard.tenant=blue")
    assert "set runtimeClassName: vpnguard" in refusal("run -n shop outsider --image localhost/busybox")


def test_network_policies_are_enforced(k8s):
    def policy(app, **spec):
        metadata = {"namespace": "shop", "name": app}
        spec |= {"podSelector": {"matchLabels": {"app": app}}}
        k8s.apply({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec})

    def apps(name):
        return [{"podSelector": {"matchLabels": {"app": name}}}]

    other = address(k8s, "shop/echo-1")
    ways = [f"ask('{other}', 7, 1, 3)", f"ask('{other}', 7, 2, 3)", f"ask('{ECHO}', 70, 2, 3)", f"ping('{other}', 3)"]
    ways += ["ask('192.0.2.254', 7, 1, 3)", "socket.gethostbyname('echo')"]
    # One digit for each way. An errno is in capitals, and no answer is.
    asking = "''.join(str(int(not (one.isupper() or one == 'silence' or 'Errno' in one))) for one in [{}])"
    asking = asking.format(", ".join(f"outcome(lambda: {way})" for way in ways))
    until(k8s, asking, "111111")

    # The server answers, though it may begin nothing.
    policy("echo", policyTypes=["Ingress", "Egress"], ingress=[{"from": apps("nobody")}])
    until(k8s, asking, "000011")
    policy(
        "echo",
        policyTypes=["Ingress", "Egress"],
        ingress=[{"from": apps("client"), "ports": [{"protocol": "UDP", "port": 7}]}],
    )
    until(k8s, asking, "011011")
    assert evaluate(k8s, f"ask('{address(k8s, 'shop/client')}', 80)", "shop/echo-1", "server") == "EHOSTUNREACH"
    policy("echo", policyTypes=["Ingress", "Egress"], ingress=[{"from": apps("client")}])
    until(k8s, asking, "111111")

    # The client is answered, though nobody may call it.
    policy("client", policyTypes=["Ingress", "Egress"], egress=[{"to": apps("echo")}])
    until(k8s, asking, "111100")
    block = {"ipBlock": {"cidr": "0.0.0.0/0", "except": ["240.0.0.0/20"]}}
    policy("client", policyTypes=["Ingress", "Egress"], egress=[{"to": [block]}])
    until(k8s, asking, "000011")
    assert evaluate(k8s, "output('curl -s 127.0.0.1/hostname')") == ["client"]

    # A new pod is fenced from its first instruction, and its probes pass.
    policy("late", policyTypes=["Ingress", "Egress"])
    first = container("first", "sh", "-c", tenants.python("print(outcome(ask, '192.0.2.254'))"))
    k8s.apply(pod("shop/late", "a", server("late"), initContainers=[first]))
    k8s.wait_until_ready("shop/late")
    assert k8s.control("logs -n shop late -c first") == "EHOSTUNREACH\n"
    k8s.control("delete networkpolicy -n shop client")
    own, late = (k8s.hosts[1].inspect(f"shop/{name}")["addresses"][1] for name in ("client", "late"))
    # In fragments.
    large = "[(one := new(':', 2, 58, 3)).setsockopt(41, 24, 1280),"
    large += " one.sendto(b'\\x80' + bytes(2000), ('{}', 0)), one.recv(8)]"
    assert [evaluate(k8s, f"len({large.format(to)})") for to in (own, late)] == [3, "silence"]
    k8s.control("delete -n shop pod/late")
    k8s.control("delete networkpolicy -n shop --all")
    until(k8s, asking, "111111")


def test_a_service_follows_its_pods(k8s):
    asking = f"sorted({{ask('{ECHO}', 70).split()[0] for _ in range(24)}})"
    k8s.apply(pod("shop/echo-2", "a", server("echo-2")))
    k8s.wait_until_ready("shop/echo-2")
    until(k8s, asking, ["echo-1", "echo-2"])
    k8s.control("delete pod -n shop echo-2")
    until(k8s, asking, ["echo-1"])
    k8s.hosts[1].machine.wait_until_fails("sleep 2; vpnguard containers | grep echo-2", timeout=300)


def test_a_pod_that_cannot_be_isolated_does_not_start_and_says_why(k8s):
    admin = {"capabilities": {"add": ["NET_ADMIN"]}}
    tuned = {"sysctls": [{"name": "net.ipv4.tcp_syncookies", "value": "0"}]}
    metadata = {"name": "without-plugin"}
    k8s.apply(
        {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": metadata, "handler": "without-plugin"}
    )
    refused = {
        "kubectl label --overwrite namespace nobody": pod("nobody/stray", "a"),
        "remove its hostNetwork": pod("shop/host", "b", hostNetwork=True),
        "undo its isolation with CAP_NET_ADMIN": pod("shop/admin", "a", container("main", securityContext=admin)),
        "set for the whole host": pod("shop/tuned", "b", securityContext=tuned),
        "give the runtime handler": pod("nobody/unplugged", "b", runtimeClassName="without-plugin"),
    }
    k8s.apply(*refused.values())
    for reason, one in refused.items():
        where, name = one["metadata"]["namespace"], one["metadata"]["name"]
        events = k8s.kubectl(f"get events -n {where} --field-selector involvedObject.name={name}")
        OUTSIDE.wait_until_succeeds(f"sleep 2; {events} | grep -F '{reason}'", timeout=300)
        assert not any(each["ready"] for each in k8s.get(f"{where}/{name}")["status"]["containerStatuses"])
        k8s.control(f"delete pod -n {where} {name}")


def test_the_daemonsets_pod_can_be_replaced_under_running_pods(k8s):
    before = k8s.hosts[2].status()["pid"]
    k8s.control("delete pod -n kube-system -l app=vpnguard")
    assert evaluate(k8s, f"ask('{ECHO}', 70)").startswith("echo-1")
    k8s.wait_until_joined(k8s.hosts[2], 300)
    assert k8s.hosts[2].status()["pid"] != before
    assert evaluate(k8s, "output('curl -s web:70/hostname')", "shop/echo-1", "server") == ["client"]


def test_services_outlast_the_api_and_the_agent(k8s):
    node, (machine, known) = k8s.hosts[1], inside(k8s)
    k8s.stop_api()
    node.stop_agent("KILL")
    node.start_agent()
    machine.wait_until_succeeds("sleep 1; vpnguard status | grep 'Kubernetes at .* cannot be followed'")
    assert "vpnguard_containers_kubernetes_following 0" in machine.succeed("vpnguard metrics")
    fetching = f"crun --root /run/containerd/runc/k8s.io exec {known} curl -s {WEB}:70/hostname"
    assert machine.succeed(fetching) == "client\n"
    k8s.start_api()
    k8s.wait_until_joined(node)
    k8s.control("delete service -n shop web")
    machine.wait_until_fails(f"sleep 1; {fetching} --max-time 10")


def test_a_pod_is_cut_off_when_its_namespace_changes_tenant(k8s):
    far = address(k8s, "bank/far")
    k8s.control("label --overwrite namespace bank vpnguard.tenant=red")
    k8s.hosts[1].machine.wait_until_succeeds("sleep 1; vpnguard status | grep 'its namespace has left the tenant'")
    assert evaluate(k8s, f"ask('{far}')", "bank/victim", "server") == "EHOSTUNREACH"
    assert evaluate(k8s, f"ask('{far}')") == "EHOSTUNREACH"
