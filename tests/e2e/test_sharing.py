"""Several builds in one pool, and the ranks of one job."""

import os
import signal

import pytest

from jobserver.scheduler.sharing import fair_share
from tests.cgroups import MemoryCgroup
from tests.e2e.harness import JOBSERVER, wait_until
from tests.frontends.census import most_compilers_at_once
from tests.torch_python import torch_python


def start_member(project, part, sources, tool="ninja", cpus=4, **options):
    project.ninja_file(sources, name=f"{part}.ninja")
    project.makefile(sources, name=f"{part}.make")
    pool = {"JOBSERVER_POOL_DIR": str(project.root / "pools")}
    command = [*JOBSERVER, "--pool", "ci", "--cpus", cpus, tool, "-j4", "-f", f"{part}.{tool}"]
    return project.start(*command, env=pool, **options)


def running(project, part):
    alive = set(project.running())
    return sum(pid in alive and name.startswith(part) for _, pid, name in project.events())


@pytest.mark.parametrize(
    ("wants", "shares"), [([9, 9], [2, 2]), ([1, 9], [1, 3]), ([9, 9, 9], [1, 1, 2])]
)
def test_fair_shares(wants, shares):
    assert [fair_share(4, wants, member) for member in range(len(wants))] == shares


@pytest.mark.parametrize("tool", ["ninja", "make"])
@pytest.mark.parametrize("victim", ["a", "b"])
def test_members_split_the_cpus_and_either_may_be_killed(project, tool, victim):
    builds = {}
    for part in "ab":
        sources = project.sources(600, "to 0 0.15", part + "{}.cpp")
        builds[part] = start_member(project, part, sources, tool)
        wait_until(lambda: running(project, part) == (4 if part == "a" else 2), "it has its share")  # noqa: B023
    wait_until(lambda: running(project, "a") == running(project, "b") == 2, "they are even")
    assert project.most_at_once() == 4
    os.killpg(builds.pop(victim).pid, signal.SIGKILL)
    (survivor,) = builds
    wait_until(lambda: running(project, survivor) == 4, "the other has every CPU")


def test_members_share_the_memory(project):
    sources = {part: project.sources(3, "to 160 0.8 to 160 0.1", part + "{}.cpp") for part in "ab"}
    with MemoryCgroup(320) as cgroup:
        for build in [start_member(project, part, sources[part], cgroup=cgroup) for part in "ab"]:
            project.finish(build)
        assert cgroup.oom_kills() == 0
    project.assert_built(sources["a"] + sources["b"])


RANK = """
import os, sys, torch, torch.utils.cpp_extension as extension
rank = os.environ["RANK"]
os.mkdir(rank)
if sys.argv[1] == "load":
    extension.load(f"rank{rank}", sys.argv[2:], build_directory=rank, is_python_module=False)
else:
    assert torch.compile(lambda x: x.sin() * int(rank))(torch.zeros(8)).sum() == 0
"""


@pytest.mark.parametrize("compiler", ["load", pytest.param("compile", marks=pytest.mark.slow)])
@pytest.mark.timeout(600)
def test_the_ranks_of_torchrun_share_one_cap(project, compiler):
    sources = [project.write(f"{name}.cpp", "#include <regex>\n") for name in "ab"]
    launcher = [torch_python(), "-m", "torch.distributed.run", "--nproc-per-node", 4]
    loopback = ["--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    script = project.write("rank.py", RANK)
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(project.root / "inductor")}
    logged = ["sh", "-c", '"$@" > output 2>&1 || { cat output; false; }', "sh"]
    command = [*logged, *JOBSERVER, "--cpus", 2, *launcher, *loopback, script, compiler, *sources]
    assert most_compilers_at_once(command, cwd=project.root, env=os.environ | cache) == 2
    output = (project.root / "output").read_text()
    assert output.count("of memory (") == 1 >= output.count("jobserver: done in")


POOL_OF_A_RANK = """
import os
from torch._inductor.async_compile import AsyncCompile, get_compile_threads
workers = {os.getpid()}
if get_compile_threads() > 1:
    pool = AsyncCompile.process_pool()
    job = "__import__('time').sleep(0.3) or __import__('os').getpid()"
    workers = {future.result() for future in [pool.submit(eval, job) for _ in range(12)]}
open(f"workers{os.environ['RANK']}", "w").write(str(len(workers)))
"""


@pytest.mark.timeout(600)
def test_so_do_their_pools_of_inductors_workers(project):
    launcher = [torch_python(), "-m", "torch.distributed.run", "--nproc-per-node", 2]
    loopback = ["--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command = [*JOBSERVER, "--cpus", 3, *launcher, *loopback, project.write("r.py", POOL_OF_A_RANK)]
    project.finish(project.start(*command), seconds=500)
    assert [(project.root / f"workers{rank}").read_text() for rank in (0, 1)] == ["2", "1"]
