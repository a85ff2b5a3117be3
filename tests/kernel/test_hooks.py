"""The series' selftests, on the booted kernel."""

import pytest

from harness import guest, hooks


@pytest.fixture(scope="module")
def machine():
    with guest.booted(paths=[guest.beside_kernel("selftests")]) as machine:
        yield machine


@pytest.mark.parametrize("suite", hooks.SUITES)
def test_selftests(machine, suite):
    assert hooks.selftest(machine, guest.beside_kernel("selftests"), suite) == []


def test_no_suite_is_left_out():
    assert {path.name for path in guest.beside_kernel("selftests").glob("*_test")} == {
        f"{suite}_test" for suite in hooks.SUITES
    }
