"""Decides what runs. Pure: events, readings and the time go in, and orders come out."""

from jobserver.scheduler.core import Scheduler
from jobserver.scheduler.nodes import Job, Node, Order, Phase, State

__all__ = ["Job", "Node", "Order", "Phase", "Scheduler", "State"]
