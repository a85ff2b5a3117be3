import pytest

from harness import kubernetes
from harness.kubernetes import container, pod

from .shop import ECHO, EMPTY, FIRST, FOREIGN, OPTIONS, WEB, namespace, server, service


@pytest.fixture(scope="package")
def k8s():
    asking = {"httpGet": {"port": 80, "path": "/hostname"}, "periodSeconds": 3, "timeoutSeconds": 20}
    web = container("web", "/busybox", "httpd", "-f", "-h", "/etc", readinessProbe=asking)
    with kubernetes.running(OPTIONS) as k8s:
        k8s.apply(namespace("shop", "red"), namespace("bank", "blue"), namespace("nobody"))
        k8s.apply(
            pod("shop/client", "a", container("main"), web, initContainers=[container("first", "sh", "-c", FIRST)]),
            pod("bank/victim", "a", server("victim")),
            pod("shop/echo-1", "b", server("echo-1")),
            pod("bank/far", "b", server("far")),
            service("shop/echo", ECHO, "echo"),
            service("shop/all", "None", "echo"),
            service("shop/empty", EMPTY, "none"),
            service("shop/web", WEB, "client", 80),
            service("bank/victim", FOREIGN, "victim"),
        )
        k8s.wait_until_ready("shop/client", "bank/victim", "shop/echo-1", "bank/far")
        yield k8s
