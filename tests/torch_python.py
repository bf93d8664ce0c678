"""Find an interpreter that has torch, which is too large for the test extra."""

import importlib.util
import os
import shutil
import sys

from tests.toolchain import unavailable


def torch_python():
    """The running interpreter if it has torch, or else JOBSERVER_TEST_TORCH_PYTHON."""
    if importlib.util.find_spec("torch"):
        return sys.executable
    return shutil.which(os.environ.get("JOBSERVER_TEST_TORCH_PYTHON", "")) or unavailable(
        "torch is not installed, and JOBSERVER_TEST_TORCH_PYTHON names no interpreter"
    )
