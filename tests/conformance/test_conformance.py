"""Kubernetes' conformance cases for networking. Those whose pods are refused would only wait, and are skipped."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import conformance, kubernetes

REFUSED = {
    "node-pod communication": "a tenant's pod cannot have hostNetwork",
    "HostPort": "a tenant's pod cannot have a hostPort",
}


def expecting(case):
    marks = [pytest.mark.skip(reason=why) for words, why in REFUSED.items() if words in case]
    return pytest.param(case, marks=marks)


@pytest.fixture(scope="module")
def results(request):
    """Three run at a time, since they mostly wait."""
    own = (item for item in request.session.items if item.module is request.module)
    chosen = [item.callspec.params["case"] for item in own if not item.get_closest_marker("skip")]
    with kubernetes.running(conformance.OPTIONS, conformance.save_image) as k8s, ThreadPoolExecutor(3) as pool:
        conformance.prepare(k8s)
        yield {case: pool.submit(conformance.check, k8s, case) for case in chosen}


@pytest.mark.parametrize("case", [expecting(case) for case in conformance.cases()])
def test_conformance(results, case):
    has_passed, log = results[case].result()
    assert has_passed, f"see {log}"
