"""How clients find pods and reach them. Each test leaves the cluster as it was."""

import contextlib
import json
import shlex

from harness import etcd, kubernetes, probes, tenants
from harness.kubernetes import container, pod
from harness.shell import ROOT
from harness.tenants import OUTSIDE
from harness.topology import ROUTER

from .shop import ECHO, address, evaluate, server, service, until

NODES = "192.0.2.1", "192.0.2.2"
# Node b, inside the cluster's encryption.
INNER = "240.255.0.2"


def made(kind, identity, version="v1", **fields):
    where, name = identity.split("/")
    return {"apiVersion": version, "kind": kind, "metadata": {"namespace": where, "name": name}, **fields}


def node_port(identity, app, port, to, **more):
    ports = [{"port": 70, "targetPort": to, "nodePort": port}]
    return service(identity, "", app, type="NodePort", ports=ports, **more)


@contextlib.contextmanager
def applied(k8s, *objects):
    k8s.apply(*objects)
    try:
        yield
    finally:
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        k8s.control(f"delete -f - <<<{shlex.quote(listed)}")


def wait_for_answer(node, port, expected):
    tenants.wait_for(OUTSIDE, f"assert outcome(ask, '{node}', {port}, 1, 5).startswith('{expected}')")


def test_a_node_port_leads_to_its_pods_from_any_node(k8s):
    objects = node_port("shop/any", "echo", 30100, 7), node_port("bank/shut", "far", 30101, 7)
    with applied(k8s, *objects, node_port("shop/near", "echo", 30102, 7, externalTrafficPolicy="Local")):
        wait_for_answer(NODES[0], 30100, "echo-1")
        for port in 30100, 30102:
            wait_for_answer(NODES[1], port, f"echo-1 {ROUTER}")
        closed = [(NODES[0], 30102), *((node, 30101) for node in NODES)]
        found = tenants.evaluate(OUTSIDE, f"[outcome(ask, *to, 1, 5) for to in {closed}]")
        assert set(found) <= {"silence", "ECONNREFUSED"}
        assert "set containers.tenants.blue.podClients" in str(k8s.hosts[1].status()["warnings"])
        asking = f"[outcome(ask, node, 30100, 1, 5) for node in {NODES}]"
        assert evaluate(k8s, asking) == [f"echo-1 {address(k8s, 'shop/client')}"] * 2
        assert "echo" not in str(evaluate(k8s, asking, "bank/victim", "server"))
        # Only a node that has judged a client may pass it on.
        inner = f"[outcome(ask, '{INNER}', port, 1, 5) for port in (30100, 30101)]"
        assert tenants.evaluate(k8s.hosts[1].machine, inner) == ["silence"] * 2
        assert evaluate(k8s, inner) == ["ENETUNREACH"] * 2

        published = {"red": {"containers": {"idle": {"publish": [{"port": 30100}]}}}}
        k8s.hosts[1].reload(tenants=published)
        assert "node port 30100" in str(k8s.hosts[1].status()["warnings"])
        assert tenants.evaluate(OUTSIDE, f"ask('{NODES[0]}', 30100, 1, 5)") in ("silence", "ECONNREFUSED")
        k8s.hosts[1].reload(tenants={"red": {"containers": {"idle": {"publish": []}}}})
    wait_for_answer(NODES[1], 30100, "ECONNREFUSED")


def test_port_forward_reaches_the_pods_own_loopback(k8s):
    for port, target, to in (7001, "pod/client", 80), (7002, "service/echo", 70), (7003, "pod/client", 7):
        forwarding = k8s.kubectl(f"port-forward -n shop {target} {port}:{to}")
        OUTSIDE.succeed(f"setsid --fork timeout 120 {forwarding} &>>{kubernetes.HOME}/{port}.log")
    assert OUTSIDE.wait_until_succeeds("sleep 1; busybox wget -qO- 127.0.0.1:7001/hostname") == "client\n"
    wait_for_answer("127.0.0.1", 7002, "echo-1 127.0.0.1")
    # Another tenant's pod on that node listens on port 7.
    assert "victim" not in str(tenants.evaluate(OUTSIDE, "ask('127.0.0.1', 7003)"))


def test_a_headless_service_has_all_its_addresses_and_others_their_aliases(k8s):
    addresses = [f"198.18.{number // 250}.{1 + number % 250}" for number in range(600)]
    endpoints = [{"addresses": [one]} for one in addresses]
    slices = made("EndpointSlice", "shop/many", "discovery.k8s.io/v1", addressType="IPv4", endpoints=endpoints)
    slices["metadata"]["labels"] = {"kubernetes.io/service-name": "many"}
    alias = {"type": "ExternalName", "externalName": "echo.shop.svc.cluster.local"}
    services = made("Service", "shop/many", spec={"clusterIP": "None"}), made("Service", "shop/alias", spec=alias)
    with applied(k8s, slices, *services):
        until(k8s, "sorted(socket.gethostbyname_ex('many')[2])", sorted(addresses))
        until(k8s, "socket.gethostbyname('alias')", ECHO)
        assert evaluate(k8s, f"socket.gethostbyaddr('{ECHO}')[0]") == "echo.shop.svc.cluster.local"


def test_a_client_keeps_its_pod_while_others_come_and_go(k8s):
    sticky, loose = "10.96.1.10", "10.96.1.11"
    services = service("shop/sticky", sticky, "echo", sessionAffinity="ClientIP"), service("shop/loose", loose, "echo")

    def answers(at):
        return f"sorted({{ask('{at}', 70).split()[0] for _ in range(32)}})"

    with applied(k8s, *services):
        until(k8s, answers(sticky), ["echo-1"])
        # On the other node, so one of the two pods comes first in the list.
        with applied(k8s, *(pod(f"shop/echo-{name}", "a", server(f"echo-{name}")) for name in "ab")):
            k8s.wait_until_ready("shop/echo-a", "shop/echo-b")
            until(k8s, answers(loose), ["echo-1", "echo-a", "echo-b"])
            assert evaluate(k8s, answers(sticky)) == ["echo-1"]
    until(k8s, answers(ECHO), ["echo-1"])


def test_a_host_port_is_refused(k8s):
    with applied(k8s, pod("shop/ported", "a", container("main", ports=[{"containerPort": 7, "hostPort": 7007}]))):
        events = k8s.kubectl("get events -n shop --field-selector involvedObject.name=ported")
        OUTSIDE.wait_until_succeeds(f"sleep 2; {events} | grep 'hostPort.*NodePort'", timeout=300)


def deployment(one):
    """It names no runtime class."""
    del one["spec"]["runtimeClassName"]
    labels = one["metadata"].pop("labels")
    template = {"metadata": {"labels": labels}, "spec": one["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": one["metadata"], "spec": spec}


def site(where):
    """A Deployment that answers with its pod's name, at /WHERE."""
    serving = f"mkdir /w; cp /etc/hostname /w/{where}; exec /busybox httpd -f -h /w"
    backend = {"service": {"name": "site", "port": {"number": 70}}}
    rules = [{"http": {"paths": [{"path": f"/{where}", "pathType": "Prefix", "backend": backend}]}}]
    return [
        deployment(pod(f"{where}/site", "b", container("main", "sh", "-c", serving))),
        service(f"{where}/site", "", "site", 80),
        made("Ingress", f"{where}/site", "networking.k8s.io/v1", spec={"rules": rules}),
    ]


def test_an_ingress_controller_serves_its_own_tenants_deployment(k8s):
    node = k8s.hosts[1].machine
    # As kube-proxy would.
    rule = f"type nat hook output priority -100; ip daddr {etcd.KUBERNETES} tcp dport 443 dnat to {ROUTER}:6443"
    node.succeed(f"nft 'table ip api {{ chain out {{ {rule}; }}; }}'")
    node.succeed(f"ln -f {kubernetes.program('traefik')} {probes.FOLDER}")
    resources = "ingresses,ingressclasses,services,secrets,nodes,endpointslices"
    k8s.control(f"create clusterrole ingress --verb get,list,watch --resource {resources}")
    k8s.control("create clusterrolebinding ingress --clusterrole ingress --serviceaccount shop:default")
    flags = "--providers.kubernetesingress", "--entrypoints.web.address=:8000", "--global.checknewversion=false"
    controller = pod(
        "shop/ingress", "a", container("main", f"{probes.FOLDER}/traefik", *flags), automountServiceAccountToken=True
    )
    optional = ROOT / "pkgs/kubernetes/optional"
    k8s.control(f"apply -f {optional}")
    with applied(
        k8s, deployment(controller), node_port("shop/ingress", "ingress", 30080, 8000), *site("shop"), *site("bank")
    ):
        for where in "shop", "bank":
            k8s.control(f"wait deployment -n {where} --all --for condition=Available --timeout 10m", 660)
        own = k8s.control("get pod -n shop -l app=site -o jsonpath={..metadata.name}")
        for entry in NODES:
            asking = f"sleep 2; busybox wget -qO- {entry}:30080/shop"
            assert OUTSIDE.wait_until_succeeds(asking, timeout=600).strip() == own
        # The controller knows of the other tenant's Ingress, and cannot reach its pod.
        OUTSIDE.wait_until_succeeds(f"sleep 2; (busybox wget -qO- {NODES[0]}:30080/bank 2>&1 || true) | grep '502 Bad'")
        other = k8s.control("get pod -n bank -l app=site -o jsonpath={..metadata.name}")
        fetching = f"output('curl -s {address(k8s, f'bank/{other}')}/bank')"
        assert evaluate(k8s, fetching, "bank/victim", "server") == [other]
    k8s.control(f"delete -f {optional}")
    node.succeed("nft delete table ip api")


def test_pods_that_wait_for_their_tenant_wait_side_by_side(k8s):
    node, count = k8s.hosts[1].machine, 10
    cgroups = " ".join(f"/sys/fs/cgroup/stray-u{number}" for number in range(count))
    script = f"""mkdir {cgroups}; SECONDS=0
    for n in $(seq 0 {count - 1}); do
      echo '{{"runtimeConfig": {{"cgroupPath": "/stray-u'$n'"}}}}' | CNI_COMMAND=ADD CNI_CONTAINERID=stray$n \\
        CNI_ARGS="K8S_POD_NAMESPACE=nobody;K8S_POD_NAME=stray$n;K8S_POD_UID=u$n" vpnguard containers cni &
    done; wait; rmdir {cgroups}; echo $SECONDS"""
    *answers, seconds = node.succeed(script, timeout=300).splitlines()
    assert len(answers) == count and all("has no pod nobody/stray" in answer for answer in answers)
    assert int(seconds) < 3 * count, "each waits for 3 s, so this is the least that taking turns would take"


def test_an_agent_backs_off_from_a_server_that_it_distrusts_and_reads_its_new_authority(k8s):
    node, keys = k8s.hosts[1], k8s.etcd.keys
    etcd.certify(other := kubernetes.HOME / "old-pki", "old")
    node.machine.succeed(f"echo {shlex.quote((other / 'ca.pem').read_text())} >/run/api-ca.pem")
    node.stop_agent()
    node.configure(kubernetes={"certificate": {"caFile": "/run/api-ca.pem"}})
    # The kubelet keeps the connection that it has.
    rule = "type filter hook output priority 0; tcp dport 6443 tcp flags syn / syn,ack counter"
    node.machine.succeed(f"nft 'table ip calls {{ chain out {{ {rule}; }}; }}'")
    node.start_agent()
    node.machine.wait_until_succeeds("sleep 1; vpnguard status | grep 'cannot be followed.*certificate'")
    calls = node.machine.succeed(
        "sleep 30; nft list table ip calls | grep -oP 'packets \\K\\d+'; nft delete table ip calls"
    )
    assert 5 * 2 <= int(calls) <= 5 * 10, "five kinds of object, each asked for ever more rarely"
    pid = node.status()["pid"]
    node.machine.succeed(f"cp {keys}/ca.pem /run/api-ca.pem")
    k8s.wait_until_joined(node)
    assert node.status()["pid"] == pid
