"""Try the scheduler's policy on the replay workloads in seconds, with no process and no cgroup.

python -m tools.simulate flash-attn pytorch --seeds 8
python -m tools.simulate nccl-host flash-four --limits
python -m tools.simulate --scale
python -m tools.simulate --save      (the scores that tests/scheduler/test_scores.py holds us to)

Each workload runs cold (no history), warm (its exact curves), stale (the same files with another
seed's costs) and lifelike (warm, but each phase takes up to 15% more or less than last time, and
there are assemblers and a link). With no workload named, it runs those that are for tuning, but for
the slow `large`. --offline also gives each time against the plan of tools/offline.py.

--limits runs at life size against the best fixed -j, at five limits from one file's peak to ample
and at the workload's own. There each run has a pace of its own, which changes as a phase goes on.
"""

import argparse
import functools
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from jobserver.costs.curve import Curve
from jobserver.costs.history import History
from jobserver.costs.records import Record, Variant
from jobserver.costs.store import MOST_RECORDS
from jobserver.report.fixed import FixedCount
from jobserver.report.work import Step, Work
from jobserver.system.limits import FILL_RATE
from tools.offline import best_seconds
from tools.replay.options import add_machine_options, chosen_machine
from tools.replay.tree import Machine, Replayed, Tree
from tools.replay.workloads import WORKLOADS
from tools.simulation import Outcome, Simulation

_MIB = 1 << 20
SCORES_FILE = Path(__file__).parent.parent / "tests/scheduler/scores.json"
_RUNS = ("cold", "warm", "stale", "lifelike")
_DRIFT = 0.15
# As measured in replays on two CPUs: the seconds from one phase of a job to the next, and before
# and after all of them; the memory of each job's shell and driver; and the CPUs behind the margin.
_HANDOVER, _START_AND_END, _JOB_BYTES, _REAL_CPUS = 0.009, 0.6, _MIB // 4, 2
# At life size, as measured in real builds: make and the wrapper, and a compiler's mapped code.
_TOOLS_BYTES, _CODE_BYTES = 30 * _MIB, 25 * _MIB
_UNEVEN_PACE = 0.25  # each piece of a curve takes about this much more or less than it did before
_LIMITS = (1.0, 1.25, 1.5, 1.75, 2.5)  # beside the tools and a margin, in peaks of the largest file
_SCALE_MACHINE = Machine(cpus=256, gib=512)
_SCALE_JOBS = (700, 7_000, 70_000)


def works_of(tree: Tree, unevenness: float = 0.0) -> list[Work]:
    rng = random.Random(str(tree.sources))

    def step_of(phase: Replayed) -> Step:
        piece = phase.seconds / len(phase.mib)
        pieces = (piece * rng.uniform(1 - unevenness, 1 + unevenness) for _ in phase.mib)
        times = list(itertools.accumulate(pieces, initial=0.0))
        return Step(phase.tool, Curve(times, [0.0, *(mib * _MIB for mib in phase.mib)]))

    works = []
    for position, source in enumerate(tree.sources, start=1):
        stages = [
            [[step_of(phase) for phase in phases]] * (source.architectures if each else 1)
            for each, phases in itertools.groupby(source.phases, lambda p: p.each_architecture)
        ]
        works.append(Work(source.path, stages, source.architectures, position))
    return works


def lifelike(works: list[Work]) -> list[Work]:
    rng = random.Random(len(works))

    def drifted(lane: Sequence[Step]) -> Iterator[Step]:
        for step in lane:
            pace, curve = rng.uniform(1 - _DRIFT, 1 + _DRIFT), step.curve
            yield Step(step.tool, Curve([time * pace for time in curve.times], curve.sizes))
            if step.tool in ("cc1", "cc1plus"):
                brief = Curve((0, curve.seconds / 30), (0, curve.peak / 10))
                yield Step("as", brief, restartable=False)

    changed = [
        w._replace(stages=[[list(drifted(lane)) for lane in s] for s in w.stages]) for w in works
    ]
    curves = [step.curve for work in works for step in work.steps()]
    seconds = statistics.median(curve.seconds for curve in curves)
    link = Step("ld", Curve((0, seconds), (0, max(curve.peak for curve in curves) / 2)))
    return [*changed, Work("all.so", [[[link]]], position=len(works) + 1, after=len(works))]


def simulate(
    tree: Tree, works: list[Work], earlier: Tree | None = None, life_size: bool = False
) -> Outcome:
    """`earlier` is the build that left the history."""
    machine = tree.machine
    remembered = works_of(earlier, _UNEVEN_PACE * life_size) if earlier else []
    known = {(w.source, s.tool): s.curve.simplified() for w in remembered for s in w.steps()}
    seconds = {w.source: sum(step.curve.seconds for step in w.steps()) for w in remembered}
    # As the derived manifest has them: longest first, or with no history an even mix.
    if earlier and not tree.under_make:
        works.sort(key=lambda work: -seconds.get(work.source, 0))
    elif not tree.under_make:
        works.sort(key=lambda work: work.position * (5**0.5 - 1) / 2 % 1)
    simulation = Simulation(
        sorted(works, key=lambda work: work.after),
        machine.cpus,
        machine.replayed_mib * _MIB,
        lambda work, step: known.get((work.source, step.tool)),
        _HANDOVER,
        fill_rate=FILL_RATE * (machine.cpus if life_size else _REAL_CPUS),
        code=_CODE_BYTES / machine.memory_scale,
        other_bytes=_TOOLS_BYTES / machine.memory_scale,
        job_bytes=_JOB_BYTES,
        busy_loops=machine.busy_loops or 0,
        under_make=tree.under_make,
    )
    outcome = simulation.run()
    outcome.seconds += _START_AND_END
    if outcome.too_large:
        sys.exit(f"{outcome.too_large[0]} does not fit; raise --gib")
    return outcome


class Figures(NamedTuple):
    """Of one simulated build."""

    seconds: float
    floors: float
    restarts: int
    redone: float  # a share of the work
    killed: bool  # it passed the limit


def build_of(name: str, machine: Machine, run: str, seed: int, life_size: bool) -> list[Work]:
    works = works_of(WORKLOADS[name].tree(machine, seed), _UNEVEN_PACE * life_size)
    return lifelike(works) if run == "lifelike" else works


def measure(name: str, machine: Machine, run: str, seed: int, life_size: bool = False) -> Figures:
    workload = WORKLOADS[name]
    tree = workload.tree(machine, seed)
    earlier = None if run == "cold" else workload.tree(machine, seed, stale=run == "stale")
    outcome = simulate(tree, build_of(name, machine, run, seed, life_size), earlier, life_size)
    work = sum(phase.seconds for source in tree.sources for phase in source.runs())
    return Figures(
        outcome.seconds,
        outcome.seconds / tree.floor_seconds(),
        outcome.restarts,
        outcome.redone_seconds / work,
        outcome.peak_bytes > machine.replayed_mib * _MIB,
    )


def waste_of(runs: Sequence[Figures]) -> str:
    kills = sum(run.killed for run in runs)
    return (
        f"{statistics.mean(run.restarts for run in runs):.1f} restarts, "
        f"{statistics.mean(run.redone for run in runs):.1%} redone"
    ) + f", {kills} OVER THE LIMIT" * bool(kills)


def scored_runs(name: str) -> dict[str, Figures]:
    runs = ("warm",) if name == "large" else _RUNS
    return {run: measure(name, WORKLOADS[name].machine, run, seed=1) for run in runs}


def save_scores() -> None:
    scores = {n: {run: round(f.floors, 3) for run, f in scored_runs(n).items()} for n in WORKLOADS}
    SCORES_FILE.write_text(json.dumps(scores, indent=2) + "\n")


def compare(name: str, machine: Machine, seeds: Sequence[int], with_offline: bool) -> None:
    @functools.cache
    def offline_seconds(run: str, seed: int) -> float:
        works = build_of(name, machine, run, seed, life_size=False)
        return best_seconds(works, machine.cpus, machine.replayed_mib * _MIB)

    for run in _RUNS:
        runs = [measure(name, machine, run, seed) for seed in seeds]
        floors = [figures.floors for figures in runs]
        line = (
            f"{name:<11}{run:<9} mean {statistics.mean(floors):.3f} floors, worst {max(floors):.3f}"
        )
        if with_offline:
            best = sum(offline_seconds(run if run == "lifelike" else "", seed) for seed in seeds)
            line += f", {sum(figures.seconds for figures in runs) / best:.3f} offline plans"
        print(f"{line}, {waste_of(runs)}{' (held out)' * WORKLOADS[name].held_out}", flush=True)


def compare_with_fixed(name: str, usual: Machine, seeds: Sequence[int]) -> None:
    usual = usual._replace(time_scale=1, memory_scale=1)
    loops = usual.busy_loops or 0
    builds = [works_of(WORKLOADS[name].tree(usual, seed), _UNEVEN_PACE) for seed in seeds]
    peak = max(step.curve.peak for works in builds for work in works for step in work.steps())
    limits = [(peak * peaks + _TOOLS_BYTES) * 1.02 for peaks in _LIMITS]
    for limit in sorted([*limits, usual.gib * (1 << 30)]):
        machine = usual._replace(gib=limit / (1 << 30))
        fixed = []
        for build in map(FixedCount, builds):
            jobs = build.best(machine.cpus, limit - _TOOLS_BYTES) or 1
            fixed.append(build.seconds(jobs) * max(1, (jobs + loops) / machine.cpus))
        for run in ("cold", "stale"):
            runs = [measure(name, machine, run, seed, life_size=True) for seed in seeds]
            speeds = [best / ours.seconds for best, ours in zip(fixed, runs, strict=True)]
            print(
                f"{name:<11}{limit / _MIB:>6.0f} MiB {run:<6} {statistics.mean(speeds):.3f} times "
                f"the best fixed -j, worst {min(speeds):.3f}, {waste_of(runs)}",
                flush=True,
            )


def show_scale() -> None:
    for jobs in _SCALE_JOBS:
        tree = Tree(_SCALE_MACHINE, random.Random(1), random.Random(1))
        for kind, suffix, share in (("c++", "cpp", 0.85), ("cuda", "cu", 0.14)):
            tree.add_family(f"{kind}/{{trace}}_{{index}}.{suffix}", kind, round(jobs * share))
        tree.add_family("attention/{trace}_{index}.cu", "attention", jobs - len(tree.sources))
        began = time.process_time()
        outcome = simulate(tree, works_of(tree))
        each = (time.process_time() - began) / outcome.decisions
        print(
            f"{jobs:>6} jobs: {outcome.decisions} decisions of {each * 1000:.2f} ms, "
            f"{outcome.seconds / tree.floor_seconds():.2f} floors",
            flush=True,
        )


def show_history_scale() -> None:
    curve = Curve((0.0, 1.0), (0, _MIB))
    for count in (1_000, MOST_RECORDS):
        names = [f"folder{number % 97}/file{number}.cpp" for number in range(count)]
        with tempfile.TemporaryDirectory() as folder, closing(History(f"{folder}/h")) as history:
            for name in names:
                history.add(Record(name, "cc1plus", Variant(), curve))
            history.save()
            asked = random.Random(1).sample(names, 1000)
            began = time.process_time()
            found = sum(len(history.recall(name)) for name in asked)
            each = (time.process_time() - began) / found
            print(f"{count:>6} records: {each * 1000:.3f} ms to look one up")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    add_machine_options(parser)
    parser.add_argument("--seeds", type=int, default=3, help="how many, from 1")
    parser.add_argument("--limits", action="store_true", help="against the best fixed -j")
    parser.add_argument("--scale", action="store_true", help="time a decision on 256 CPUs")
    parser.add_argument("--offline", action="store_true", help="also against the offline plan")
    parser.add_argument("--save", action="store_true", help="write the scores for the tests")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload is called {min(unknown)}; choose from {', '.join(WORKLOADS)}")
    if options.save:
        return save_scores()
    if options.scale:
        show_history_scale()
        return show_scale()
    for_tuning = [name for name in WORKLOADS if not WORKLOADS[name].held_out and name != "large"]
    for name in options.workloads or for_tuning:
        machine = chosen_machine(WORKLOADS[name].machine, options)
        seeds = range(1, options.seeds + 1)
        if options.limits:
            compare_with_fixed(name, machine, seeds)
        else:
            compare(name, machine, seeds, options.offline)


if __name__ == "__main__":
    main()
