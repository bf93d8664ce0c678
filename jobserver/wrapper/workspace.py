"""The private folder that holds one run's socket, fifos and derived manifests."""

import os
import re
import shutil

from jobserver.errors import JobserverError
from jobserver.system.folders import temporary_roots

_LONGEST_ROOT = 64  # a socket's whole path must fit in 108 bytes
_PLAIN_PATH = re.compile(r"[\w./+-]+", re.ASCII)  # it goes into MAKEFLAGS unquoted
_FILES_NEEDED = 3


def make_workspace() -> str:
    for root in temporary_roots():
        if len(root) <= _LONGEST_ROOT and _PLAIN_PATH.fullmatch(root):
            # Hidden, so that a step's `rm -rf $TMPDIR/*` spares it.
            folder = os.path.join(root, f".jobserver-{os.urandom(6).hex()}")
            try:
                os.mkdir(folder, 0o700)
                trials = [os.path.join(folder, str(number)) for number in range(_FILES_NEEDED)]
                for path in trials:
                    os.mkfifo(path)
                for path in trials:
                    os.unlink(path)
                return folder
            except OSError:
                shutil.rmtree(folder, ignore_errors=True)
    raise JobserverError("no temporary folder has room; set TMPDIR to a short path that has")
