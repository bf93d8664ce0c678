"""Compiler launchers that move the work elsewhere: distcc to other hosts, sccache to a daemon."""

import contextlib
import functools
import os

from jobserver.gate.protocol import Hello
from jobserver.scheduler import Job
from jobserver.scheduler.pacing import look_ahead
from jobserver.wrapper.build import Build
from jobserver.wrapper.server import Connection
from jobserver.wrapper.sessions.base import Session


class RemoteSession(Session):
    """distcc holds no local CPU. Its preprocessor and a local fallback are ordinary phases."""

    def __init__(self, build: Build, connection: Connection, hello: Hello) -> None:
        super().__init__(build, connection)
        # Past what the hosts can take it keeps its slot, so that no more jobs start behind it.
        self._is_remote = build.remote_jobs < (remote_slots() or look_ahead(build.cap))
        build.remote_jobs += self._is_remote
        self.enter(Job(cpus=0 if self._is_remote else 1, eager=True), hello.job)

    def leave(self) -> None:
        self.build.remote_jobs -= self._is_remote
        super().leave()


@functools.cache
def remote_slots() -> int:
    """How many compiles distcc's hosts take at once, or 0 if we cannot tell."""
    hosts_file = os.path.join(
        os.environ.get("DISTCC_DIR", os.path.expanduser("~/.distcc")), "hosts"
    )
    if "DISTCC_HOSTS" not in os.environ and not os.path.exists(hosts_file):
        return 0
    import subprocess

    try:
        answer = subprocess.run(["distcc", "-j"], capture_output=True, timeout=2, check=True)
        return int(answer.stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        return 0


@functools.cache
def check_sccache_daemon(build: Build) -> None:
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.name() != "sccache":
                continue
            environment = process.environ()
            if (
                _is_our_daemon(environment)
                and environment.get("JOBSERVER_SOCKET") != build.server.path
            ):
                build.warn_once(
                    "warning: the sccache daemon was started outside this build, so its compiles "
                    "may run under other limits. Run `sccache --stop-server` before the build."
                )


def _is_our_daemon(environment: dict[str, str]) -> bool:
    address = ("SCCACHE_SERVER_PORT", "SCCACHE_SERVER_UDS")
    same_address = all(environment.get(name) == os.environ.get(name) for name in address)
    return same_address and "SCCACHE_START_SERVER" in environment
