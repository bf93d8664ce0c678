"""Journals of builds that never ran."""

import heapq
import itertools
import json

from jobserver.journal.events import event_of
from jobserver.journal.recording import Recording
from jobserver.journal.tally import Tally
from jobserver.report.facts import facts_of
from jobserver.report.whatif import WhatIf

GIB = 1 << 30
HOSTILE = "</script><img src=x onerror=alert(1)>|`[red]\x1b[2J\n$name\udcff.cpp"


class Script:
    def __init__(self, cpus=2, memory=8 * GIB, command="ninja", deadline=None, **header):
        self.events = []
        self.cpus, self.memory = cpus, memory
        self._ids = map(str, itertools.count(1))
        header = {"format": 1, "command": command, "project": "demo", "started": 1.7e9, **header}
        self.add(0, "run", **header, cpus=cpus, memory_bytes=memory, deadline=deadline)

    def add(self, time, event, **fields):
        self.events.append((time, event, fields))

    def reading(self, time, short=False, phases=None, **more):
        phases, budget = phases or {}, self.memory - more.get("rest", 0)
        sizes = {"held": sum(phases.values()), "budget": budget, "limit": self.memory, **more}
        self.add(time, "memory", **sizes, source="host", cpus=self.cpus, short=short, phases=phases)

    def job(self, arrives, starts, ends, source="", status=0):
        name = next(self._ids)
        self.add(arrives, "job", id=name, ninja="n", source=source, program="sh")
        if starts is not None:
            self.add(starts, "start", id=name)
        if ends is not None:
            self.add(ends, "end", id=name, status=status)
        return name

    def phase(self, job, arrives, starts, ends, source, size=GIB, tool="cc1plus", end=None, **more):
        name = next(self._ids)
        about = {"tool": tool, "source": source, "architecture": "", "restartable": True}
        forecast = {"forecast_bytes": GIB, "forecast_seconds": 1}
        self.add(arrives, "phase", id=name, job=job, **about, **forecast, **more)
        if starts is not None:
            self.add(starts, "start", id=name)
        if ends is not None:
            ending = {"status": 0, "curve": [[0, size], [ends - starts, size]], **(end or {})}
            self.add(ends, "end", id=name, **ending)
        return name

    def compile(self, arrives, starts, ends, source, size=GIB, **more):
        job = self.job(arrives, starts, None, source)
        self.phase(job, starts, starts, ends, source, size, **more)
        self.add(ends, "end", id=job, status=0)

    def compiles(self, durations, size=GIB, at_once=None, begin=0, **more):
        """All ready at `begin`, and run in turn. Returns when the last one ends."""
        free = [begin] * (at_once or self.cpus)
        for index, seconds in enumerate(durations):
            start = heapq.heappop(free)
            self.compile(begin, start, start + seconds, f"src/f{index}.cpp", size, **more)
            heapq.heappush(free, start + seconds)
        return max(free)

    def finish(self, time, status=0, cpu_seconds=0, **more):
        self.add(time, "finish", status=status, cpu_seconds=cpu_seconds, oom_kills=0, **more)
        return self

    def in_order(self):
        return sorted(self.events, key=lambda event: event[0])

    def text(self):
        lines = ({"t": time, "event": name, **fields} for time, name, fields in self.in_order())
        return "".join(json.dumps(line) + "\n" for line in lines)

    def save(self, folder, name="run.jsonl"):
        (folder / name).write_text(self.text())
        return str(folder / name)

    def recording(self, folder):
        return Recording.load(self.save(folder))

    def entries(self):
        return [(time, event_of(name, fields)) for time, name, fields in self.in_order()]

    def tally(self, kind=Tally):
        tally = kind()
        for entry in self.entries():
            tally.add(*entry)
        return tally

    def facts(self, folder):
        return facts_from(self.recording(folder))


def facts_from(recording):
    return facts_of(WhatIf(recording))


def eventful():
    """A wait, a pause, a restart, two lanes, a make's job, a failure and a hostile name."""
    script = Script(cpus=4)
    job = script.job(0, 1, None, "kernel.cu")
    paused = script.phase(job, 1, 3, 10, "kernel.cu", 3 * GIB, "cicc")
    script.add(4, "pause", id=paused)
    script.add(6, "resume", id=paused)
    killed = script.phase(job, 1, 3, 9, "kernel.cu", 2 * GIB, "cicc")
    script.add(4, "retry", id=killed, cause="us", bytes=GIB)
    script.add(6, "start", id=killed)
    script.add(10, "end", id=job, status=0)
    script.reading(3.5, phases={paused: 3 * GIB, killed: GIB})
    script.compile(0, 0, 2, HOSTILE)
    script.phase("7.100", 0, 0, 1, "made.c", GIB // 2)
    script.job(0, 2, 3, status=1)
    return script.finish(10, status=1)
