"""Divides CPUs and memory between the builds of a named pool."""

from collections.abc import Sequence
from typing import NamedTuple

UNBOUNDED = 1 << 60


class Share(NamedTuple):
    """What one build has and wants."""

    cap: int
    slots: int
    slots_wanted: int
    memory: int
    memory_wanted: int


def divide(before: Sequence[Share], own: Share, after: Sequence[Share], budget: float) -> Share:
    """Our slots and memory. Every member sorts alike, so they agree on what does not divide."""
    others, members = [*before, *after], [*before, own, *after]
    cap = min(member.cap for member in members)
    slots = fair_share(cap, [member.slots_wanted for member in members], len(before))
    # With more members than CPUs, one whose share is nothing still takes a slot that is free.
    slots = min(max(slots, 1), cap - sum(member.slots for member in others))
    # Our budget is what is free plus what we hold, so the pool's is that plus what they hold.
    whole = round(budget) + sum(member.memory for member in others)
    memory = fair_share(whole, [member.memory_wanted for member in members], len(before))
    return own._replace(slots=max(0, slots), memory=memory)


def fair_share(whole: int, wants: Sequence[int], mine: int) -> int:
    """Equal parts, with what a member does not want shared among the others."""
    order = sorted(range(len(wants)), key=lambda index: wants[index])
    shares = {}
    for done, index in enumerate(order):
        shares[index] = min(wants[index], whole // (len(order) - done))
        whole -= shares[index]
    return shares[mine] + whole
