"""Builds through a real sccache-dist scheduler and real servers, all on loopback."""

import contextlib
import json
import tarfile
from pathlib import Path

import psutil
import pytest

from tests.cgroups import MemoryCgroup
from tests.e2e.cluster import Cluster, free_port, kill_tree
from tests.e2e.harness import JOBSERVER, wait_until
from tests.toolchain import need

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def toolchains(tmp_path_factory):
    """Packing a compiler takes sccache seconds, so the tests share the results."""
    return tmp_path_factory.mktemp("toolchains")


@pytest.fixture
def cluster(project, toolchains, request):
    """sccache remembers a compiler by its path, so the stand-in must not meet the real one."""
    is_real = "stand_in" not in request.fixturenames
    return Cluster(project, toolchains if is_real else project.root / "toolchains")


def write_build(project, compiler, sources):
    """For both ninja and make."""
    commands = {name: f"{compiler} -c {name} -o {name}.o" for name in sources}
    edges = (f"build {name}.o: run\n  line = {line}\n" for name, line in commands.items())
    project.ninja_file([], extra="".join(edges))
    rules = "".join(f"{name}.o:\n\t@{line}\n" for name, line in commands.items())
    project.write("Makefile", f"all: {' '.join(f'{name}.o' for name in sources)}\n{rules}")


def cpp_sources(project, count):
    return [project.write(f"f{n}.cpp", f"int f{n}() {{ return {n}; }}\n") for n in range(count)]


def objects(project, sources):
    return [(project.root / f"{name}.o").read_bytes() for name in sources]


def local_compiles(project):
    return [phase for phase in project.journal("phase") if phase["tool"] != "preprocessor"]


def history(project):
    records = map(json.loads, project.wrap("history", "export", "--all").splitlines())
    return {(record["source"], record["tool"]) for record in records if "tool" in record}


@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_a_build_is_as_wide_as_the_cluster_and_follows_it(project, cluster, tool):
    sources = cpp_sources(project, 7)
    write_build(project, need("g++"), sources)
    project.run("make")
    expected = objects(project, sources)
    project.forget()

    write_build(project, f"{cluster.sccache} g++", sources)
    cluster.add_server()
    cluster.warm_up(cluster.sccache, "g++")
    cluster.hold()
    build = project.start(*JOBSERVER, "--cpus", 1, "sh", "-c", f"{tool} -j$MAX_JOBS")
    cluster.wait_for_held(2)
    cluster.add_server()
    cluster.wait_for_held(4)
    cluster.release()
    output = project.finish(build)
    assert output.splitlines()[0].endswith(", 1 sccache-dist server with 1 CPU")
    assert "ld.so" not in output
    assert objects(project, sources) == expected
    # A server may be full for a moment. Only the compiles that then ran here teach the history.
    local = {(phase["source"], phase["tool"]) for phase in local_compiles(project)}
    assert cluster.remote_compiles() == 7 - len(local) >= 4
    assert history(project) == local
    assert json.loads(project.wrap("report", "--json"))["remote_seconds"] > 0

    project.forget()
    assert "ld.so" not in project.wrap(tool, "-j8"), (
        "the first build's daemon serves the second too"
    )
    assert len(project.journal("phase")) >= 7


def device_code(project, name):
    project.run("objcopy", "-O", "binary", "-j", ".nv_fatbin", f"{name}.o", "fatbin")
    return (project.root / "fatbin").read_bytes()


def test_nvcc_gives_the_same_device_code_and_the_servers_learn_it(project, cluster):
    nvcc = project.run(need("nvcc"), "--dryrun", "-E", "x.cu").partition("_HERE_=")[2].split()[0]
    kernel = "__global__ void k{0}(float *x) {{ x[threadIdx.x] *= {0}.5f; }}\n"
    sources = [project.write(f"k{n}.cu", kernel.format(n)) for n in range(2)]
    write_build(project, f"{nvcc}/nvcc", sources)
    project.run("ninja")
    expected = [device_code(project, name) for name in sources]
    assert len(set(expected)) == 2
    project.forget()

    write_build(project, f"{cluster.sccache} {nvcc}/nvcc", sources)
    servers = [cluster.add_server(*JOBSERVER) for _ in range(2)]
    cluster.start_daemon()  # with no gate in it, it needs LD_AUDIT
    cluster.hold()
    build = project.start(*JOBSERVER, "--cpus", 1, "ninja")
    cluster.wait_for_held(2)
    cluster.release()
    assert "ld.so" not in project.finish(build, seconds=240)
    assert [device_code(project, name) for name in sources] == expected
    for server in servers:
        server.terminate()
        project.finish(server, status=None)
    learned = history(project)
    assert {source for source, _ in learned} == {*sources}
    assert {tool for _, tool in learned} == {"cudafe++", "cicc", "ptxas", "cc1plus"}


@pytest.mark.parametrize("lost", ["a server", "the scheduler", "everything"])
def test_a_failure_in_mid_build_loses_nothing(project, cluster, lost):
    sources = cpp_sources(project, 10)
    write_build(project, f"{cluster.sccache} g++", sources)
    servers = [cluster.add_server()]
    cluster.warm_up(cluster.sccache, "g++")
    servers.append(cluster.add_server())
    cluster.hold()
    build = project.start(*JOBSERVER, "--cpus", 1, "ninja")
    cluster.wait_for_held(4)
    failing = {"a server": servers[:1], "the scheduler": [cluster.scheduler]}
    for process in failing.get(lost, [cluster.scheduler, *servers]):
        kill_tree(process)
    cluster.release()
    project.finish(build)
    assert all(objects(project, sources))
    fallbacks = {phase["id"] for phase in local_compiles(project)}
    assert len(fallbacks) >= {"a server": 2, "the scheduler": 6, "everything": 10}[lost]
    starts, ends = (
        sorted(event["t"] for event in project.journal(kind) if event["id"] in fallbacks)
        for kind in ("start", "end")
    )
    assert all(end <= start for end, start in zip(ends, starts[1:], strict=False)), "one at a time"


@pytest.mark.parametrize(
    "text",
    [
        '[dist]\nscheduler_url = "{}"\n',
        "\ufeff[dist]\r\n# scheduler_url = 'http://'\r\nscheduler_url='{}/'\r\n",
        '{{"dist": {{"scheduler_url": "{}"}}}}',
    ],
    ids=["plain", "with a BOM and a comment", "json"],
)
def test_the_first_line_says_why_there_is_no_cluster(project, cluster, text):
    project.write("client.toml", text.format(cluster.url))
    assert "scheduler has no servers" in project.wrap("true")
    project.write("client.toml", text.format(f"http://127.0.0.1:{free_port()}"))
    assert "scheduler does not answer" in project.wrap("true")


@pytest.fixture
def stand_in(project, cluster):
    """Has the servers run sandboxed.c in place of g++."""
    project.run("gcc", "-static", Path(__file__).with_name("sandboxed.c"), "-o", "sandboxed")
    with tarfile.open(project.root / "toolchain.tar.gz", "w:gz") as archive:
        archive.add(project.root / "sandboxed", "g++")
    with open(project.root / "client.toml", "a") as config:
        config.write(
            f'[[dist.toolchains]]\ntype = "path_override"\ncompiler_executable = "{need("g++")}"\n'
            f'archive = "{project.root}/toolchain.tar.gz"\narchive_compiler_executable = "/g++"\n'
        )
    return f"{cluster.sccache} {need('g++')}"


def release_full_compiles(server):
    for process in psutil.Process(server.pid).children(recursive=True):
        with contextlib.suppress(OSError, psutil.Error):
            if process.name() == "g++" and Path(f"/proc/{process.pid}/root/full").exists():
                Path(f"/proc/{process.pid}/root/go").touch()


def test_an_unwrapped_server_runs_out_of_memory(project, cluster, stand_in):
    """Nothing releases the two compiles, so together they must reach twice their size."""
    write_build(project, f"{stand_in} -fmax-errors=200", cpp_sources(project, 2))
    with MemoryCgroup(330) as cgroup:
        cluster.add_server(cgroup=cgroup)
        cluster.warm_up(*stand_in.split())
        cluster.start_daemon()
        project.start("ninja", "-j2")
        wait_until(cgroup.oom_kills, "the kernel kills a compile", seconds=60)


def test_a_wrapped_server_does_not_and_learns_for_the_next_client(project, cluster, stand_in):
    with MemoryCgroup(330) as cgroup:
        server = cluster.add_server(*JOBSERVER, "--cpus", 2, cgroup=cgroup)
        cluster.warm_up(*stand_in.split())
        cluster.start_daemon()
        for client in ("first", "second"):
            sources = [project.write(f"{client}/src/f{n}.cpp", "int x;\n") for n in range(2)]
            write_build(project, f"{stand_in} -fmax-errors=200", sources)
            cluster.hold()
            build = project.start("ninja", "-j2")
            cluster.wait_for_held(2)
            cluster.release()
            wait_until(
                lambda build=build: release_full_compiles(server) or build.poll() is not None,
                "the build ends",
                seconds=60,
            )
            assert "sccache:" not in project.finish(build)
        server.terminate()
        project.finish(server, status=None)
        assert cgroup.oom_kills() == 0
    assert cluster.remote_compiles() == 4
    remembered = [phase["remembered"] for phase in project.journal("phase")]
    assert remembered[1:] == [False, False, True, True]


def test_nothing_of_ours_enters_the_sandbox(project, cluster, stand_in):
    """Through a shell, the server is not recognised at the start, and so inherits the pool."""
    write_build(project, stand_in, cpp_sources(project, 1))
    server = cluster.add_server(
        "sh", "-c", 'exec "$0" "$1" "$2" sh -c "exec $3 $4 $5 $6"', *JOBSERVER
    )
    project.run("ninja")
    server.terminate()
    project.finish(server, status=None)
    assert [phase["tool"] for phase in project.journal("phase")] == ["cc1plus"]
    seen = (project.root / "f0.cpp.o").read_text().splitlines()
    assert [line for line in seen if line.startswith("fd ")] == [f"fd {n}" for n in range(5)]
    ours = ("JOBSERVER_", "LD_PRELOAD", "/gate-", "/.jobserver-")
    seen = [line for line in seen if not line.startswith("JOBSERVER_TEST_")]
    assert [line for line in seen if any(mark in line for mark in ours)] == []


def test_a_server_looks_at_no_file_that_a_client_names(project, cluster, stand_in):
    """For a build of its own, the wrapper would read these costs and warn that they are bad."""
    project.write("jobserver-costs.jsonl", "not costs\n")
    source = project.write("f.cpp", "int x;\n")
    write_build(project, stand_in, [str(project.root / source)])
    server = cluster.add_server(*JOBSERVER)
    project.run("ninja")
    server.terminate()
    assert "warning" not in project.finish(server, status=None)
    assert len(project.journal("phase")) == 1
