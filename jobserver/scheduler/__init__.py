"""All policy. It is pure: events, readings and the time go in, and orders come out."""

from jobserver.scheduler.budget import MemoryReading, Room
from jobserver.scheduler.core import Demand, Scheduler
from jobserver.scheduler.nodes import Job, Kind, Node, Order, Phase, Place, Role, State
from jobserver.scheduler.retries import Fault
from jobserver.scheduler.stalls import Activity

__all__ = [
    "Activity",
    "Demand",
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
    "State",
]
