"""The series' selftests, on the booted kernel."""

import pytest

from harness import containers, crun, guest, hooks


@pytest.fixture(scope="module")
def machine():
    with guest.booted(paths=[guest.beside_kernel("selftests")]) as machine:
        yield machine


@pytest.mark.parametrize("suite", hooks.SUITES)
def test_selftests(machine, suite):
    assert hooks.selftest(machine, guest.beside_kernel("selftests"), suite) == []


def test_a_container_has_no_network_before_the_agent_has_ever_run(machine):
    host = crun.CrunHost(machine, [])
    host.prepare()
    machine.succeed("ip netns add vpnguard")

    def refusal(attempt):
        config = host.spec("early", f"python3 -c 'import socket; {attempt}'")
        return host.refusal(containers.in_empty_namespace(config))

    assert "Network is unreachable" in refusal('socket.create_connection(("192.0.2.254", 7))')
    assert "Address family not supported" in refusal("socket.socket(socket.AF_VSOCK)")


def test_no_suite_is_left_out():
    assert {path.name for path in guest.beside_kernel("selftests").glob("*_test")} == {
        f"{suite}_test" for suite in hooks.SUITES
    }
