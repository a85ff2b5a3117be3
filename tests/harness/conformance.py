"""Kubernetes' own tests of networking, with every namespace that they make in one tenant."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

from . import etcd, images, kubernetes, topology
from .kubernetes import HOME, Kubernetes
from .network import Tree
from .shell import BUILD, ROOT, run

LOGS = BUILD / "conformance"
OPTIONS = {"tenants": {"red": {"outbound": [{"networks": ["0.0.0.0/0"]}], "podClients": [topology.ROUTER]}}}
# One image stands for all that these cases name.
IMAGES = "agnhost:2.56", "jessie-dnsutils:1.7", "nginx:1.14-4", "pause:3.10.1"
TOOLS = "bash", "sh", "curl", "dig", "nslookup", "nc", "getent", "cat", "seq", "sleep", "grep", "hostname", "awk", "sed"
POLICY = {"apiVersion": "admissionregistration.k8s.io/v1beta1", "metadata": {"name": "tenant"}}


def program(name: str) -> Path:
    return Path(os.environ["VPNGUARD_CONFORMANCE"]) / name


def cases() -> list[str]:
    LOGS.mkdir(exist_ok=True)
    report = LOGS / "cases.json"
    flags = "--ginkgo.dry-run", r"--ginkgo.focus=\[sig-network\].*\[Conformance\]", f"--ginkgo.json-report={report}"
    run(program("e2e.test"), *flags)
    found = (one for one in json.loads(report.read_text())[0]["SpecReports"] if one["State"] == "passed")
    names = (
        " ".join([*one["ContainerHierarchyTexts"], one["LeafNodeText"]]) for one in found if one["LeafNodeType"] == "It"
    )
    return sorted(name.split("] ", 1)[1].split(" [")[0] for name in names if name.startswith("[sig-network]"))


def save_image(file: Path) -> None:
    etcd.certify(keys := HOME / "porter", "localhost")
    contents = {
        "agnhost": program("agnhost"),
        "localhost.crt": keys / "localhost.pem",
        "localhost.key": keys / "localhost.key",
    }
    for name in TOOLS:
        contents[f"usr/bin/{name}"] = path = Path(shutil.which(name) or name)
        libraries = re.findall(r"/lib\S+", run("ldd", path))
        contents |= {f"usr{library}": Path(library) for library in libraries}
    process = {"Entrypoint": ["/agnhost"], "Cmd": ["pause"]}
    images.save(file, [f"localhost/{name}" for name in IMAGES], process, contents)


def labelling() -> list[Tree]:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["namespaces"]}
    label = {"expression": "Object{metadata: Object.metadata{labels: {'vpnguard.tenant': 'red'}}}"}
    spec = {
        "reinvocationPolicy": "Never",
        "matchConstraints": {"resourceRules": [rule]},
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": label}],
    }
    binding = {"kind": "MutatingAdmissionPolicyBinding", "spec": {"policyName": "tenant"}}
    return [POLICY | {"kind": "MutatingAdmissionPolicy", "spec": spec}, POLICY | binding]


def let_the_api_server_in(k8s: Kubernetes) -> None:
    """The cases read their results by its proxy. A client reaches a pod only at a translated address."""

    def translate(hook: str, source: str, target: str) -> str:
        rule = f"ip daddr {source}/20 dnat to ip daddr & 0.0.15.255 | {target}"
        return f"nft 'table ip proxy {{ chain pods {{ type nat hook {hook} priority -100; {rule}; }}; }}'"

    k8s.outside.succeed(translate("output", "240.0.0.0", "198.19.0.0"))
    k8s.outside.succeed("ip route add 240.0.0.0/20 dev br0")
    for number, host in k8s.hosts.items():
        host.machine.succeed(translate("prerouting", "198.19.0.0", "240.0.0.0"))
        k8s.outside.succeed(f"ip route add 198.19.{number // 2}.{number % 2 * 128}/25 via {host.site.wan}")


def prepare(k8s: Kubernetes) -> None:
    k8s.control(f"apply -f {ROOT}/pkgs/kubernetes/optional")
    # Nodes are known by their pods, and a real one always has some.
    k8s.apply(kubernetes.pod("default/resident", "a", runtimeClassName=None))
    k8s.wait_until_ready("default/resident")
    k8s.apply(*labelling())
    let_the_api_server_in(k8s)
    (HOME / "registries").write_text("promoterE2eRegistry: localhost\ngcRegistry: localhost\n")


def check(k8s: Kubernetes, case: str) -> tuple[bool, Path]:
    """Whether it passes, and where its log is."""
    log = LOGS / (re.sub(r"\W+", "-", case) + ".log")
    focus = shlex.quote(rf"\[sig-network\] {re.escape(case)} \[.*Conformance\]".replace("\\ ", " "))
    flags = f"--kubeconfig {k8s.config} --kubectl-path {kubernetes.program('kubectl')} --provider skeleton"
    flags += f" --ginkgo.focus {focus} --ginkgo.fail-on-empty --ginkgo.no-color --ginkgo.v --ginkgo.timeout 15m"
    command = f"HOME={HOME} KUBE_TEST_REPO_LIST={HOME}/registries {program('e2e.test')} {flags} &>{log}"
    return k8s.outside.execute(command, timeout=1000)[0] == 0, log
