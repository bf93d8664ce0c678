"""Only compiles change places."""

import random

import pytest

from jobserver.scheduler import Activity, Order, Place, Role, State
from tests.scheduler.timeline import Timeline, curve


class Line(Timeline):
    """One tool's jobs. A number is a compile of that many seconds, and a Role is any other job."""

    def __init__(self, cpus, *jobs, budget=1000):
        super().__init__(cpus, budget)
        self.places, self.jobs, self._kinds, stretch = [], {}, jobs, 0
        for rank, kind in enumerate(jobs):
            cuts = kind is Role.STEP
            role = kind if isinstance(kind, Role) else Role.COMPILE
            self.places.append(Place(rank, stretch + cuts, role))
            stretch += 2 * cuts

    def show(self, *ranks):
        for rank in ranks or range(len(self.places)):
            traits = {"spawner": "ninja", "place": self.places[rank]}
            if self.places[rank].role is Role.COMPILE:
                traits |= {"source": f"{rank}.c", "remembered": curve((self._kinds[rank], 10))}
            self.jobs[rank] = self.job(**traits)
        return self

    def running(self):
        return {rank for rank, job in self.jobs.items() if job.state is State.RUNNING}

    def end(self, *ranks, sub_build_compiles=False):
        """Returns the ranks that start then."""
        for rank in ranks:
            self.scheduler.remove(self.jobs.pop(rank), self.now)
        before = self.running()
        has_step = any(self.places[rank].role is Role.STEP for rank in before)
        self.supply = self.supply._replace(step_under_way=has_step and not sub_build_compiles)
        self.decide()
        return self.running() - before


def test_compiles_keep_their_order_until_the_step_before_them_has_ended():
    line = Line(2, Role.STEP, 1, 1, 1, 50).show()
    assert [line.end(), line.end(1), line.end(0)] == [{0, 1}, {2}, {4}]


def test_a_step_does_not_leave_cpus_idle():
    assert Line(4, Role.STEP, 1, 2, 3, 50).show().end() == {0, 1, 2, 3}


def test_a_sub_build_that_compiles_is_no_barrier():
    line = Line(2, Role.STEP, 1, 1, 50).show()
    assert [line.end(), line.end(1, sub_build_compiles=True)] == [{0, 1}, {3}]


def test_no_compile_passes_a_step_that_is_not_ready_yet():
    line = Line(2, 1, Role.STEP, 1, 1, 1, 50).show(0, 2, 3, 4, 5)
    assert [line.end(), line.end(2)] == [{0, 2}, {3}]
    assert [line.show(1).end(0), line.end(1)] == [{1}, {5}]


def test_a_step_passes_no_compile_and_waits_for_one_that_we_put_off():
    line = Line(2, 1, 40, 50, Role.STEP, Role.STEP).show()
    assert [line.end(), line.end(1), line.end(2), line.end(0)] == [{1, 2}, {0}, set(), {3, 4}]


def test_a_link_waits_for_a_library_that_we_put_off_but_not_for_a_program():
    line = Line(3, Role.LIBRARY, Role.PROGRAM, Role.PROGRAM, 1, 1, 1, 50).show(3, 4, 5, 6)
    assert line.end() == {3, 4, 6}
    assert line.show(0, 1, 2).end(3, 4, 6) == {0, 5}
    assert line.end(0) == {1, 2}


@pytest.mark.parametrize(("step_ends", "started"), [(False, set()), (True, {3, 4})])
def test_a_slot_is_lent_only_when_no_step_runs(step_ends, started):
    line, heavy = Line(3, Role.STEP, 9, 9, 1, 1), curve((1, 900), (9, 900))
    assert line.show().end() == {0, 1, 2}
    for rank in (1, 2):
        line.phase(f"{rank}.c", heavy, heavy, parent=line.jobs[rank])
    assert line.end(*[0] * step_ends) == started


def test_a_stall_starts_the_job_that_is_next_in_the_tools_own_order():
    line = Line(1, Role.STEP, 1, 50).show(0, 2, 1)
    for job in line.jobs.values():
        job.typed_width = 2
    line.end()
    line.run(2, Activity.BLOCKED)
    assert line.sources(Order.START) == ["", "1.c"]


@pytest.mark.parametrize("seed", range(40))
def test_on_random_lines_nothing_passes_a_step_and_every_job_ends(seed):
    rng = random.Random(seed)
    roles = [Role.STEP, Role.LIBRARY, Role.PROGRAM]
    kinds = [rng.choice(roles) if rng.random() < 0.25 else rng.randint(1, 99) for _ in range(40)]
    needs = [set(rng.sample(range(rank), min(rank, rng.choice([0, 0, 1])))) for rank in range(40)]
    line, ended, begun, last = Line(rng.randint(1, 5), *kinds), set(), set(), ()
    while len(ended) < len(kinds):
        ready = [r for r in range(40) if needs[r] <= ended and r not in {*ended, *line.jobs}]
        rng.shuffle(ready)
        for rank in ready:
            line.show(rank)
        begun |= (started := line.end(*last))
        for rank in started:
            if any(other < rank for other in line.jobs.keys() - begun):
                assert line.places[rank].role is Role.COMPILE
                assert all(kinds[r] is not Role.STEP or r in ended for r in range(rank))
        assert line.running()
        last = [rng.choice(sorted(line.running()))]
        ended.update(last)
