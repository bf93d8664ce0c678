"""A renamed test must not wait for a guest to boot, or for the long form, to be missed."""

import os
import sys

import pytest

from tests.installing import ROOT, run


def collect(form):
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", ""]
    in_a_guest = os.environ | {"JOBSERVER_TEST_GUEST": "1"}
    output = run(*command, "-pno:cacheprovider", f"@tools/vm/{form}.txt", cwd=ROOT, env=in_a_guest)
    return {line for line in output.stdout.splitlines() if "::" in line}


@pytest.mark.parametrize("machine", ["aarch64", "x86-64"])
def test_the_listed_tests_exist_and_the_long_form_includes_the_short(machine):
    assert set() < collect(f"short-{machine}") < collect(f"long-{machine}")
