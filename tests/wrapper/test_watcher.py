"""The watcher turns readings into the scheduler's room, and scans when memory goes unexplained."""

from types import SimpleNamespace

import pytest

from jobserver.costs.curve import Curve
from jobserver.scheduler import Phase, Scheduler
from jobserver.system.limits import MemoryLimit
from jobserver.system.limits.chosen import ChosenMemory
from jobserver.wrapper.clock import Clock
from jobserver.wrapper.guards import Guards
from jobserver.wrapper.log import Log
from jobserver.wrapper.tree import Tree
from jobserver.wrapper.usage import OomKills, Temporaries
from jobserver.wrapper.watcher import Watcher

MIB = 1 << 20
LIMIT = 10_000 * MIB


class Machine:
    """Stands in for the meter, the scan and one phase's process."""

    id, mapped = "1", 0

    def __init__(self, cap_mib=None):
        self.others = self.phase_size = self.rest_of_tree = self.swap = self.kills = self.scans = 0
        self.phase_is_in_cgroup = True
        self.clock = Clock(0.0)
        self.scheduler, self.phase = Scheduler(), Phase("cc")
        tree = Tree(self.scheduler, self.clock)
        self.scheduler.adopt(self.phase, 0.0, age=0.0)
        tree.handlers[self.phase] = self
        services = SimpleNamespace(
            launch=SimpleNamespace(meter=self, gate="gate.so"),
            settings=SimpleNamespace(memory=ChosenMemory(cap_mib and cap_mib * MIB, "--memory")),
            capacity=SimpleNamespace(cap=2, real_cpus=2),
            scheduler=self.scheduler,
            tree=tree,
            clock=self.clock,
            log=Log(None, self.clock, 0),
            ungated=self,
            daemons=self,
            temporaries=Temporaries(tree.is_live),
            guards=Guards(self, self.scheduler),
        )
        self.watcher = Watcher(services)

    def read(self):
        used = self.others + self.rest_of_tree + self.phase_size * self.phase_is_in_cgroup
        return MemoryLimit(LIMIT - used, LIMIT, "cgroup limit")

    def read_host(self):
        return None

    def free_swap_bytes(self):
        return self.swap

    def oom_kills(self):
        return self.kills

    def measure(self):
        self.scheduler.observe(self.phase, self.phase_size, self.clock.now)

    def scan(self, _step_bytes):
        self.scans += 1
        return self.rest_of_tree

    def note_sizes(self):
        pass

    def note_outside_memory(self, _size, _now):
        pass

    def abandon(self):
        raise AssertionError("the phase could not be measured")

    def room(self):
        self.clock.now += 1e-6
        self.watcher.read()
        return self.watcher.room


def test_the_budget_is_what_others_leave_less_a_margin():
    machine = Machine()
    machine.others, machine.phase_size = 3000 * MIB, 2000 * MIB
    assert 6500 * MIB < machine.room().budget < 7000 * MIB


def test_a_phase_in_another_cgroup_does_not_raise_the_budget():
    machine = Machine()
    machine.phase_size, machine.phase_is_in_cgroup = 4000 * MIB, False
    assert machine.room().budget < LIMIT


def test_a_chosen_cap_counts_the_build_alone_and_has_no_swap():
    machine = Machine(cap_mib=2000)
    machine.others, machine.rest_of_tree, machine.swap = 3000 * MIB, 500 * MIB, LIMIT
    machine.phase_size = 1490 * MIB
    room = machine.room()
    assert (room.free, room.limit, room.may_swap) == (10 * MIB, 2000 * MIB, False)


@pytest.mark.parametrize("holder", ["others", "rest_of_tree"])
def test_only_processes_outside_the_build_are_outside_pressure(holder):
    machine = Machine(cap_mib=20_000)
    setattr(machine, holder, 5000 * MIB)
    machine.phase_size, machine.swap = 4990 * MIB, LIMIT
    assert (machine.room().outside_pressure, machine.room().may_swap) == (holder == "others", True)


@pytest.mark.parametrize("swap", [0, LIMIT])
def test_a_phases_pages_on_their_way_to_swap_are_no_outside_pressure(swap):
    machine = Machine()
    machine.phase_size, machine.swap = LIMIT, swap
    machine.room()
    machine.phase_size, machine.others = 7000 * MIB, 3000 * MIB
    assert machine.room().outside_pressure == (not swap)


def test_unexplained_memory_is_looked_for_at_the_second_sight():
    machine = Machine()
    machine.room()
    machine.phase_size = 5000 * MIB
    machine.room(), machine.room()
    machine.rest_of_tree = 1000 * MIB
    machine.room()
    assert machine.scans == 0
    machine.room()
    assert machine.scans == 1


def test_each_of_the_kernels_kills_explains_one_death_and_only_for_a_while():
    machine = Machine()
    machine.kills = 7
    kills = OomKills(machine, at_start=7)
    assert not kills.claim_one()
    machine.kills += 1
    assert kills.claim_one() and not kills.claim_one()
    machine.kills += 1
    kills.forget_old(100), kills.forget_old(200)
    assert not kills.claim_one() and kills.since_start() == 2


def test_a_compile_that_runs_far_longer_than_its_history_is_named_once(capsys):
    machine = Machine()
    machine.phase.source, machine.phase.remembered = "k3.cu", Curve.flat(MIB, 10)
    said = []
    for machine.clock.now in (70, 90, 200):
        machine.room()
        said.append(capsys.readouterr().err)
    assert said[0] == said[2] == ""
    assert "k3.cu (cc) is still running after 1m 30s, and took 10s before" in said[1]
