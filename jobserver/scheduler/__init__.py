"""All policy. It is pure: events, readings and the time go in, and orders come out."""

from jobserver.scheduler.budget import MemoryReading, Room
from jobserver.scheduler.core import Decision, Scheduler
from jobserver.scheduler.guard import Fault
from jobserver.scheduler.model import Job, Kind, Node, Order, Phase, Place, Role, Standing, State
from jobserver.scheduler.slots import Supply
from jobserver.scheduler.stalls import Activity

__all__ = [
    "Activity",
    "Decision",
    "Fault",
    "Job",
    "Kind",
    "MemoryReading",
    "Node",
    "Order",
    "Phase",
    "Place",
    "Role",
    "Room",
    "Scheduler",
    "Standing",
    "State",
    "Supply",
]
