"""We find the hosts that distcc does, and reach the scheduler the way that sccache does."""

import contextlib
import http.server
import os
import threading

import pytest

from tests.e2e.cluster import free_port
from tests.e2e.harness import JOBSERVER
from tests.toolchain import need, unavailable, versioned


@pytest.mark.parametrize(
    ("hosts", "is_cluster"),
    [("# ours\n127.0.0.1/200 localhost/3\n", True), ("# as installed\n127.0.0.1\n", False)],
)
def test_distccs_hosts_for_the_whole_system(project, hosts, is_cluster):
    if os.geteuid() != 0:
        unavailable("a mount namespace needs root")
    project.write("etc/hosts", hosts)
    mounted = ["unshare", "-m", "sh", "-c", 'mount --bind etc /etc/distcc && exec "$@"', "sh"]
    home = {"HOME": str(project.root)}
    slots = int(project.run(*mounted, need("distcc"), "-j", env=home))
    line = project.run(*mounted, *JOBSERVER, "true", env=home)
    assert (f"{slots} distcc slots" in line) == ("distcc slot" in line) == is_cluster


@contextlib.contextmanager
def scheduler_and_proxy(routes):
    """One server on loopback plays both, and notes how each request came."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            routes.add((self.path.startswith("http:"), self.headers["Proxy-Authorization"]))
            self.send_error(503)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize(
    ("host", "variables", "is_proxied"),
    [
        ("127.0.0.1", "http_proxy=http://{} no_proxy=example.org,127.0.0.0/8", False),
        ("127.0.0.1", "http_proxy=http://{} no_proxy=10.0.0.0/8,::1", True),
        ("127.0.0.1", "http_proxy={} no_proxy=*", True),
        ("127.0.0.1", "ALL_PROXY=http://me:a%40b@{}", True),
        ("127.0.0.1", "https_proxy=http://{}", False),
        ("127.0.0.1", "HTTP_PROXY=http://{} NO_PROXY=other no_proxy=127.0.0.1", True),
        ("localhost", "http_proxy=http://{} no_proxy=*", False),
        ("localhost", "http_proxy=http://{} no_proxy=.localhost", False),
        ("localhost", "http_proxy=http://{} no_proxy=host,127.0.0.0/8", True),
    ],
)
def test_the_scheduler_is_asked_by_sccaches_route(
    project, monkeypatch, host, variables, is_proxied
):
    sccache, routes = versioned("sccache-dist"), set()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with scheduler_and_proxy(routes) as port:
        config = project.write(
            "config",
            f'[dist]\nscheduler_url = "http://{host}:{port}"\ncache_dir = "{project.root}/dist"\n'
            'auth = { type = "token", token = "test" }\n',
        )
        project.env |= dict(v.split("=") for v in variables.format(f"127.0.0.1:{port}").split())
        project.env |= {
            "SCCACHE_CONF": str(project.root / config),
            "SCCACHE_DIR": str(project.root / "cache"),
            "SCCACHE_SERVER_PORT": str(free_port()),
        }
        project.run(sccache, "--dist-status")
        project.run(sccache, "--stop-server")
        sccaches = routes.pop()
        project.wrap("true")
    assert routes == {sccaches} and sccaches[0] == is_proxied
