"""What the tests share: the objects that they make, and ways to look inside a pod."""

import json

from harness import probes, tenants
from harness.kubernetes import container
from harness.topology import ROUTER

ECHO, EMPTY, FOREIGN, WEB = (f"10.96.1.{number}" for number in range(1, 5))
# Red may go anywhere, so nothing below is refused merely for lack of a rule.
OPTIONS = {
    "tenants": {"red": {"outbound": [{"networks": ["0.0.0.0/0"]}], "podClients": [ROUTER]}, "blue": {}},
    "quarantine": "1s",
}
FIRST = "/busybox ifconfig | /busybox grep -o 'inet addr:[0-9.]*'"


def server(name):
    ready = {"tcpSocket": {"port": 7}, "periodSeconds": 3, "timeoutSeconds": 20}
    return container("server", *probes.command("server", name).split(), readinessProbe=ready)


def namespace(name, tenant=None):
    labels = {"vpnguard.tenant": tenant} if tenant else {}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def service(identity, address, app, to=7, **more):
    where, name = identity.split("/")
    ports = [{"name": kind.lower(), "protocol": kind, "port": 70, "targetPort": to} for kind in ("TCP", "UDP")]
    spec = {"clusterIP": address, "selector": {"app": app}, "ports": ports} | more
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": where, "name": name}, "spec": spec}


def address(k8s, identity):
    return k8s.get(identity)["status"]["podIP"]


def inside(k8s, identity="shop/client", name="main"):
    """The machine and what `crun exec` takes, which is far quicker than going by the kubelet."""
    found = k8s.get(identity)
    (known,) = (one["containerID"] for one in found["status"]["containerStatuses"] if one["name"] == name)
    return k8s.hosts[" ab".index(found["spec"]["nodeName"])].machine, known.removeprefix("containerd://")


def evaluate(k8s, expression, *where):
    machine, known = inside(k8s, *where)
    script = tenants.python(f"print(json.dumps(outcome(lambda: {expression})))")
    return json.loads(machine.succeed(f"crun --root /run/containerd/runc/k8s.io exec {known} {script}", timeout=180))


def until(k8s, expression, expected):
    for _ in range(30):
        if (found := evaluate(k8s, expression)) == expected:
            break
    assert found == expected
