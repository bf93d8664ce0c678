"""Finds out how many compiles other machines can take, through distcc or sccache-dist."""

import contextlib
import os
import sys
import time

from jobserver.system import processes
from jobserver.units import format_count
from jobserver.wrapper.proc import all_pids

_SECONDS_TO_ANSWER = 2.0
_SECONDS_BETWEEN_QUESTIONS = 2.0
_DAEMON_ADDRESS = ("SCCACHE_SERVER_PORT", "SCCACHE_SERVER_UDS")
_SYSTEM_HOSTS = ("/etc/distcc/hosts", "/usr/local/etc/distcc/hosts")
_PACKAGED_HOSTS = {b"127.0.0.1", b"localhost", b"+zeroconf"}  # there when nobody has set distcc up


class Cluster:
    """A thread of its own asks, so that the event loop never waits for another machine."""

    def __init__(self, ask: bool) -> None:
        self.scheduler_url = _scheduler_url() if ask else ""  # from sccache's configuration
        self._distcc_slots = self._servers = self._cpus = 0
        self._has_answered = False
        self._uses_distcc = ask and _distcc_has_hosts()
        if self.scheduler_url or self._uses_distcc:
            import threading

            self._first_answers = threading.Event()
            with contextlib.suppress(RuntimeError):  # no thread to spare
                threading.Thread(target=self._keep_asking, daemon=True).start()
                self._first_answers.wait(_SECONDS_TO_ANSWER)

    @property
    def sccache_slots(self) -> int:
        """sccache's scheduler gives each server at least one compile more than it has CPUs."""
        return self._cpus + self._servers

    @property
    def slots(self) -> int:
        return max(self.sccache_slots, self._distcc_slots)

    def describe(self) -> str:
        """For the end of the build's first line."""
        text = f", {format_count(self._distcc_slots, 'distcc slot')}" if self._distcc_slots else ""
        if self._servers:
            servers = format_count(self._servers, "sccache-dist server")
            return f"{text}, {servers} with {format_count(self._cpus, 'CPU')}"
        if self.scheduler_url:
            problem = "has no servers" if self._has_answered else "does not answer"
            return f"{text}, no cluster yet (sccache's scheduler {problem})"
        return text

    def _keep_asking(self) -> None:
        if self._uses_distcc:
            self._distcc_slots = _ask_distcc()
        while self.scheduler_url:
            answer = _ask_scheduler(self.scheduler_url)
            self._has_answered = answer is not None
            self._servers, self._cpus = answer or (0, 0)
            self._first_answers.set()
            time.sleep(_SECONDS_BETWEEN_QUESTIONS)
        self._first_answers.set()


def has_ungated_daemon(gate: str) -> bool:
    """Whether the sccache daemon that this build will use is already running, without `gate`."""
    for pid in all_pids():
        if processes.program_of(pid) == "sccache":
            its = processes.environment_of(pid)
            is_ours = all(its.get(name) == os.environ.get(name) for name in _DAEMON_ADDRESS)
            if is_ours and os.fsencode(gate) not in processes.read(f"/proc/{pid}/maps", whole=True):
                return True
    return False


def _distcc_has_hosts() -> bool:
    folder = os.environ.get("DISTCC_DIR", os.path.expanduser("~/.distcc"))
    if "DISTCC_HOSTS" in os.environ or os.path.exists(os.path.join(folder, "hosts")):
        return True
    lines = (line for path in _SYSTEM_HOSTS for line in processes.read(path).splitlines())
    return any(set(line.partition(b"#")[0].split()) - _PACKAGED_HOSTS for line in lines)


def _ask_distcc() -> int:
    import subprocess

    try:
        return int(subprocess.check_output(["distcc", "-j"], stderr=subprocess.DEVNULL))
    except (OSError, ValueError, subprocess.SubprocessError):
        return 0


def _scheduler_url() -> str:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    path = os.environ.get("SCCACHE_CONF", os.path.join(folder, "sccache/config"))
    if not (config := processes.read(path, whole=True)):  # the parsers are slow to import
        return ""
    import json

    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        text = config.decode("utf-8-sig")
        settings = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        url = str(settings["dist"]["scheduler_url"])
    except (ValueError, LookupError, TypeError):
        return ""
    return url if url.startswith(("http://", "https://")) else ""


def _ask_scheduler(url: str) -> tuple[int, int] | None:
    """Its servers and their CPUs.

    `sccache --dist-status` makes the same request, but first starts a daemon, which would then
    have our environment and not the build's.
    """
    import json
    from base64 import b64encode
    from http.client import HTTPException
    from urllib.parse import unquote_to_bytes, urljoin, urlsplit
    from urllib.request import ProxyHandler, Request, build_opener

    try:
        address = urljoin(url, "/api/v1/scheduler/status")
        request = Request(address, headers={"Accept": "application/json"})
        if name := _sccaches_proxy(request.type, urlsplit(url).hostname or ""):
            proxy = urlsplit(name if "://" in name else f"http://{name}")
            login, _, host = proxy.netloc.rpartition("@")
            request.set_proxy(host, proxy.scheme)
            if login:
                secret = b64encode(unquote_to_bytes(login)).decode()
                request.add_header("Proxy-Authorization", f"Basic {secret}")
        with build_opener(ProxyHandler({})).open(request, timeout=_SECONDS_TO_ANSWER) as answer:
            status = json.load(answer)
        return int(status["num_servers"]), int(status["num_cpus"])
    except (OSError, HTTPException, ValueError, LookupError, TypeError):
        return None


def _sccaches_proxy(scheme: str, host: str) -> str:
    """Unlike urllib, it prefers names in capitals, reads ALL_PROXY, and exempts whole networks."""
    from ipaddress import ip_address, ip_network

    def variable(name: str) -> str:
        return os.environ.get(name.upper(), os.environ.get(name, ""))

    def exempts(entry: str) -> bool:
        try:
            address = ip_address(host)
        except ValueError:
            return entry == "*" or f".{host}".endswith(f".{entry.lower().removeprefix('.')}")
        with contextlib.suppress(ValueError):
            return address in ip_network(entry, strict=False)
        return False

    is_exempt = any(exempts(entry.strip()) for entry in variable("no_proxy").split(","))
    return "" if is_exempt else variable(f"{scheme}_proxy") or variable("all_proxy")
