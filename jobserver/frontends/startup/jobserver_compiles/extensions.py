"""In a shard, takes setuptools on to each extension's ninja, though none can be linked."""

from __future__ import annotations

import os
import socket
import time
from typing import Any

_IN_EXTENSION = "JOBSERVER_IN_EXTENSION"


def build_each(build: Any) -> None:
    """Stands for build_ext.build_extensions. The wrapper fails each ninja that it has narrowed."""
    build.check_extensions_list(build.extensions)
    os.environ[_IN_EXTENSION] = "1"
    try:
        for extension in build.extensions:
            try:
                build.build_extension(extension)
            except (Exception, SystemExit):
                if _tell_wrapper("failed") != "go":
                    raise
    finally:
        del os.environ[_IN_EXTENSION]
    if _tell_wrapper("last") == "wait":
        time.sleep(60)  # for the wrapper to end us
        raise SystemExit("jobserver: a shard builds no wheel")


def _tell_wrapper(news: str) -> str:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as wrapper:
        wrapper.connect(os.environ["JOBSERVER_SOCKET"])
        wrapper.send(f"{os.getpid()}\0extension\0{news}\0".encode())
        return wrapper.recv(16).decode().rstrip("\0")
