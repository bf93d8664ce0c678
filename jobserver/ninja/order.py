"""Works out ninja's own order of edges, and moves long compiles ahead as far as is safe."""

import heapq
import os
from collections.abc import Sequence

from jobserver.costs.classes import LINK
from jobserver.ninja import COMPILE, LIBRARY, PROGRAM, STEP
from jobserver.ninja.jobs import OBJECT_SUFFIXES, SizedEdge
from jobserver.ninja.manifest.dirty import needed_edges
from jobserver.ninja.manifest.model import Edge, Manifest
from jobserver.toolchains.drivers import is_compile, runs_driver

MAX_SPACERS = 5000

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_LONG = 2  # a compile is long at this many times the median


class EdgeOrder:
    """Steps cut ninja's own order into stretches, and a compile stays inside its stretch.

    `by_chains`: the ninja is 1.12 or later. `steps_run` are commands that will not run again.
    """

    def __init__(
        self,
        manifest: Manifest,
        jobs: list[SizedEdge],
        first: Sequence[SizedEdge] = (),
        targets: Sequence[str] = (),
        steps_run: Sequence[str] = (),
        by_chains: bool = False,
    ) -> None:
        self.manifest = manifest
        producers = manifest.producers
        self._needs = {
            edge: [producers[path] for path in edge.dependencies() if path in producers]
            for edge in manifest.edges
        }
        self._length, self._dependent = self._chain_lengths(needed_edges(manifest, targets))
        self._own = self._own_order(by_chains)

        compiling = {job.edge for job in jobs if job.kind is not LINK}
        self.roles = {edge: _role(edge, edge in compiling) for edge in self._own}
        self.stretches: dict[Edge, int] = {}  # in ninja's own order
        stretch, done = 0, set(steps_run)
        for edge, role in self.roles.items():
            cuts = role == STEP and edge in self._length and not (done and edge.command() in done)
            self.stretches[edge] = stretch + cuts
            stretch += 2 * cuts

        by_length = _longest_first([job for job in jobs if self.roles.get(job.edge) == COMPILE])
        first = [job for job in first if self.roles.get(job.edge) == COMPILE]
        self.compiles = list(dict.fromkeys([*first, *by_length]))
        median = by_length[len(by_length) // 2].seconds if by_length else 0
        urgent = [*first, *(job for job in by_length if job.seconds > _LONG * median)]
        # While a step runs, these wait at the gate. A pool must keep them from filling ninja's -j.
        self.early = {j.edge for j in urgent if self.stretches[j.edge] and j.may_change_pool}
        self._urgent = [job.edge for job in urgent if self._may_move(job.edge)]

    def _may_move(self, edge: Edge) -> bool:
        return edge in self.early or not self.stretches[edge]

    def sort_edges(self) -> None:
        """Before the first step, every compile goes by its length. After it only the urgent ones
        move, so that the others can go on in their own order for as long as a step runs.
        """
        moved = filter(self._may_move, (job.edge for job in self.compiles))
        rank = {edge: index for index, edge in enumerate(moved)}
        for edge in reversed(self._own):  # a compile that a longer one waits for moves with it
            if edge in rank:
                for need in filter(rank.__contains__, self._needs[edge]):
                    rank[need] = min(rank[need], rank[edge])
        ordered = sorted(self._own, key=lambda e: (self.stretches[e], rank.get(e, len(rank))))
        self.manifest.edges = [e for e in self.manifest.edges if e not in self.roles] + ordered

    def lengthen_chains(self, folder: str) -> None:
        """Make ninja 1.12 and later start the urgent compiles first in their stretch too.

        These versions go by the manifest's order only among edges with equally long chains of
        dependents. So between such a compile and an edge that already waits for it, this puts a
        chain of spacers. A spacer has only order-only inputs, and its output is a file made here in
        `folder`, so it is always up to date: it never runs, and makes nothing else run.
        """
        longest: dict[int, int] = {}
        for edge, stretch in self.stretches.items():
            longest[stretch] = max(longest.get(stretch, 0), self._length.get(edge, 0))
        groups: dict[tuple[Edge, int], list[Edge]] = {}
        for edge in dict.fromkeys(filter(self._dependent.__contains__, self._urgent)):
            if count := longest[self.stretches[edge]] - self._length[edge]:
                groups.setdefault((self._dependent[edge], count), []).append(edge)
        if not groups:
            return
        os.makedirs(folder, exist_ok=True)
        # A generator edge needs no entry in .ninja_log to be up to date.
        rule = self.manifest.add_rule("jobserver.spacer", command=":", generator="1")
        made = 0
        for (waiter, count), edges in groups.items():
            if made + count > MAX_SPACERS:
                break
            inputs = [edge.outputs[0] for edge in edges]
            for number in range(made, made + count):
                path = os.path.join(folder, str(number))
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
                self.manifest.add_edge(rule, [path], []).add_order_only(inputs)
                inputs = [path]
            waiter.add_order_only(inputs)
            made += count

    def _chain_lengths(self, needed: list[Edge]) -> tuple[dict[Edge, int], dict[Edge, Edge]]:
        """ninja's priority of each needed edge, and the dependent that gives it."""
        length = {edge: int(not edge.is_phony) for edge in needed}
        dependent: dict[Edge, Edge] = {}
        for edge in reversed(needed):
            for need in self._needs[edge]:
                candidate = length[edge] + (not need.is_phony)
                if need not in dependent or candidate > length[need]:
                    length[need], dependent[need] = candidate, edge
        return length, dependent

    def _own_order(self, by_chains: bool) -> list[Edge]:
        """As `ninja -j1` would run them. It leaves out a cycle, which is for ninja to report."""
        users: dict[Edge, list[Edge]] = {}
        for edge, needs in self._needs.items():
            for need in needs:
                users.setdefault(need, []).append(edge)
        entries = {
            edge: (not edge.is_phony, -self._length.get(edge, 0) * by_chains, index, edge)
            for index, edge in enumerate(self._needs)
        }
        missing = {edge: len(needs) for edge, needs in self._needs.items()}
        ready = sorted(entries[edge] for edge, count in missing.items() if not count)
        order = []
        while ready:
            order.append(edge := heapq.heappop(ready)[-1])
            for user in users.get(edge, ()):
                missing[user] -= 1
                if not missing[user]:
                    heapq.heappush(ready, entries[user])
        return [edge for edge in order if not edge.is_phony]


def _role(edge: Edge, names_source: bool) -> str:
    """Whatever might write a file that a compile reads is a step."""
    output = edge.outputs[0]
    if names_source:
        return COMPILE if output.endswith(OBJECT_SUFFIXES) or is_compile(edge.command()) else STEP
    inputs = edge.explicit_inputs()
    # CMake adds a target's own commands to its link.
    has_extras = any(edge.evaluate(name) not in ("", ":") for name in ("PRE_LINK", "POST_BUILD"))
    if has_extras or not (inputs and inputs[0].endswith(OBJECT_SUFFIXES)):
        return STEP
    if output.rstrip(".0123456789").endswith((".a", ".so")):
        return LIBRARY
    return PROGRAM if runs_driver(edge.command()) else STEP


def _longest_first(jobs: list[SizedEdge]) -> list[SizedEdge]:
    """Jobs with equal estimates are drawn evenly from the whole manifest.

    Similar files are neighbours in a manifest. Heavy ones that we took for ordinary would otherwise
    all run at the same time.
    """
    equals: dict[float, list[SizedEdge]] = {}
    for job in jobs:
        equals.setdefault(job.seconds, []).append(job)
    return [
        group[index]
        for _, group in sorted(equals.items(), reverse=True)
        for index in sorted(range(len(group)), key=lambda index: index * _GOLDEN_RATIO % 1)
    ]
