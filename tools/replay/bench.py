"""Runs a replayed build inside a real memory cgroup."""

import contextlib
import mmap
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tools.cgroups import MemoryCgroup
from tools.replay.tree import Machine
from tools.replay.workloads import WORKLOADS

TOOLS_MIB = 48  # added to the limit: Python, ninja and the shells do not shrink with the scale
_TIME_LIMIT = 540
_CPUS, _WORK_US, _STARTS, _FINISHES, _SEATS_USED, _HEARTBEATS = range(6)  # `struct board`
_SEATS, _AWAKE_US = 4096, 35_000
_INHERITED_LIMITS = ("MAX_JOBS", "MAKEFLAGS", "MFLAGS", "CMAKE_BUILD_PARALLEL_LEVEL")
_PROGRAMS = {"bin": ("nvcc", "g++"), "libexec": ("cc1", "cc1plus", "cudafe++", "cicc", "ptxas")}


class Result(NamedTuple):
    built: bool  # exit status 0, every object written, every phase run to its end
    seconds: float
    floors: float
    oom_kills: int
    peak_gib: float  # at real scale
    busy_p99: int  # phases computing at once, 99th percentile
    redone: float  # share of the work done more than once


@contextlib.contextmanager
def _sharing_real_cpus(machine: Machine) -> Iterator[None]:
    """If the stand-ins compete, keep what we start to the machine's CPUs, beside its busy loops."""
    if machine.busy_loops is None:
        yield
        return
    allowed = os.sched_getaffinity(0)
    with contextlib.ExitStack() as stack:
        os.sched_setaffinity(0, sorted(allowed)[: machine.cpus])
        stack.callback(os.sched_setaffinity, 0, allowed)
        for _ in range(machine.busy_loops):
            # It stops by itself if we are killed.
            loop = ["sh", "-c", "while kill -0 $PPID; do :; done 2>/dev/null"]
            stack.callback(stack.enter_context(subprocess.Popen(loop)).kill)
        yield


def _touch_memory(mib: float) -> None:
    """A virtual machine gets idle pages back slowly, which would cost only the first run."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    with mmap.mmap(-1, round(mib) << 20, flags) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)  # as the stand-ins do
        memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)


class Bench:
    """Builds one workload again and again, with the history that its runs leave in `scratch`."""

    def __init__(self, scratch: Path, workload: str, machine: Machine, seed: int) -> None:
        self.scratch = scratch
        self._workload, self.machine, self._seed = workload, machine, seed
        binary, source = scratch / "fakecc", Path(__file__).with_name("fakecc.c")
        define = f'-DREPLAY_ROOT="{scratch}"'
        subprocess.run(["cc", "-O2", define, "-o", binary, source], check=True)
        for folder, names in _PROGRAMS.items():
            (scratch / folder).mkdir()
            for name in names:
                os.link(binary, scratch / folder / name)

    def run(self, wrapper: Sequence[str], max_jobs: int = 0, stale: bool = False) -> Result:
        """With no wrapper it builds as people do: a fixed MAX_JOBS, and one nvcc thread."""
        tree = WORKLOADS[self._workload].tree(
            self.machine, self._seed, stale=stale, toolchain=self.scratch, wrapped=bool(wrapper)
        )
        root = Path(tempfile.mkdtemp(prefix="pip-req-build-", dir=self.scratch))
        tree.save(root)
        environment = {k: v for k, v in os.environ.items() if k not in _INHERITED_LIMITS}
        environment |= {f"XDG_{kind}_HOME": str(self.scratch) for kind in ("CACHE", "STATE")}
        environment |= {"MAX_JOBS": str(max_jobs)} if max_jobs else {}
        _touch_memory(self.machine.replayed_mib + TOOLS_MIB)
        log, board, busy = root / "build.log", self._new_board(), []
        with (
            _sharing_real_cpus(self.machine),
            MemoryCgroup(self.machine.replayed_mib + TOOLS_MIB) as cgroup,
            log.open("w") as out,
        ):
            started = time.monotonic()
            build = subprocess.Popen(
                [*wrapper, sys.executable, "setup.py"],
                cwd=root,
                env=environment,
                stdout=out,
                stderr=out,
                preexec_fn=cgroup.enter,
            )
            while build.poll() is None and time.monotonic() - started < _TIME_LIMIT:
                if not wrapper and cgroup.oom_kills():
                    break
                time.sleep(0.02)
                beats = board[_HEARTBEATS : _HEARTBEATS + board[_SEATS_USED]]
                awake_since = time.monotonic() * 1e6 - _AWAKE_US
                busy.append(sum(beat > awake_since for beat in beats))
            seconds = time.monotonic() - started
            kills, peak = cgroup.oom_kills(), cgroup.peak_mib()
        runs = [run for source in tree.sources for run in source.runs()]
        written = all((root / f"{source.path}.o").exists() for source in tree.sources)
        built = build.wait() == 0 and written and board[_FINISHES] >= len(runs)
        if wrapper and not built:
            print(log.read_text(errors="replace")[-2000:], file=sys.stderr)
        return Result(
            built,
            round(seconds, 2),
            round(seconds / tree.floor_seconds(), 2),
            kills,
            round(peak * self.machine.memory_scale / 1024, 2),
            sorted(busy)[len(busy) * 99 // 100] if busy else 0,
            round(max(0, board[_WORK_US] / 1e6 / sum(run.seconds for run in runs) - 1), 3),
        )

    def forget_history(self) -> None:
        for file in self.scratch.glob("jobserver/history.sqlite*"):
            file.unlink()

    def _new_board(self) -> memoryview:
        with open(self.scratch / "board", "w+b") as file:
            file.truncate(8 * (_HEARTBEATS + _SEATS))
            board = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        board[_CPUS] = self.machine.cpus if self.machine.busy_loops is None else 0
        return board
