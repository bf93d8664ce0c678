"""Drives the pure scheduler by hand. Sizes are in MiB, and times in seconds."""

from jobserver.costs.curve import Curve
from jobserver.scheduler import (
    Activity,
    Fault,
    Job,
    Kind,
    Order,
    Phase,
    Room,
    Scheduler,
    State,
    Supply,
)

MIB = 1 << 20


def curve(*points):
    """From (seconds, MiB) pairs, after a start from nothing."""
    return Curve([0.0, *(time for time, _ in points)], [0.0, *(mib * MIB for _, mib in points)])


class Timeline:
    def __init__(self, cpus, budget):
        self.scheduler = Scheduler()
        self.supply = Supply(cpus)
        self.decision = None
        self.budget = budget
        self.outside_pressure = False
        self.temporaries = 0
        self.overdraft = 0
        self.now = 0.0
        self.log = []  # (when, order, source)
        self._actual = {}

    def job(self, source="", parent=None, remembered=None, **traits):
        job = Job(source=source, remembered=remembered and {"cc": remembered}, **traits)
        self.scheduler.add(job, parent or self.scheduler.slots.root, self.now)
        return job

    def phase(self, source, actual, remembered=None, parent=None, **traits):
        phase = Phase("cc", source, remembered=remembered, **traits)
        self._actual[phase] = actual
        self.scheduler.add(phase, parent or self.scheduler.slots.root, self.now)
        return phase

    def found_step(self, source, actual):
        """A step that did not pass the gate, and is already running."""
        phase = Phase(source, source, kind=Kind.STEP, restartable=False, gated=False)
        self._actual[phase] = actual
        self.scheduler.adopt(phase, self.now, age=0.0)

    def decide(self):
        scheduler = self.scheduler
        room = Room(
            self.budget * MIB,
            outside_pressure=self.outside_pressure,
            temporaries=self.temporaries * MIB,
            overdraft=self.overdraft * MIB,
        )
        self.decision = scheduler.decide(self.now, room, self.supply)
        orders = self.decision.orders
        for order, node in orders:
            self.log.append((self.now, order, node.source))
            if order is Order.RESTART:
                assert scheduler.retry(node, Fault.OUR_KILL, self.now)
        return [node.source for order, node in orders if order is Order.START]

    def run(self, seconds, activity=Activity.WORKING, tick=0.02, wants_token=False):
        """Returns the most MiB that were held at once."""
        scheduler, most = self.scheduler, 0
        for _ in range(round(seconds / tick)):
            self.decide()
            self.now += tick
            if self.now >= scheduler.stall.next_look:
                scheduler.stall.observe(activity, wants_token, self.now)
            for phase in [phase for phase in scheduler.started if phase.state is State.RUNNING]:
                actual = self._actual[phase]
                if phase.age + tick > actual.seconds:
                    scheduler.conclude(phase, self.now)
                    scheduler.remove(phase, self.now)
                else:
                    scheduler.observe(phase, actual.at(phase.age + tick), self.now)
            most = max(most, sum(phase.size for phase in scheduler.started) / MIB)
        return most

    def times(self, order, source):
        return [when for when, given, name in self.log if (given, name) == (order, source)]

    def sources(self, order):
        return [name for _, given, name in self.log if given is order]
