import platform
import sys

import pytest

from tests.installing import copy_checkout, run
from tests.toolchain import need


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    return copy_checkout(tmp_path_factory.mktemp("source") / "checkout")


@pytest.fixture(scope="session")
def release(tmp_path_factory, checkout):
    """The folder that `tools/build-wheels` fills."""
    for program in ("x86_64-linux-gnu-gcc", "aarch64-linux-gnu-gcc", "auditwheel", "patchelf"):
        need(program)
    folder = tmp_path_factory.mktemp("release")
    run("env", f"PYTHON={sys.executable}", checkout / "tools/build-wheels", folder)
    return folder


@pytest.fixture(scope="session")
def native_wheel(release):
    [wheel] = release.glob(f"*_{platform.machine()}.whl")
    return wheel
