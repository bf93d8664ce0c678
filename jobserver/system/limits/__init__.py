"""The CPUs, memory and processes that this process may really use.

A missing or malformed file is no error: that limit is skipped, and the reason goes into the
`Probe`'s notes. The `chosen` module adds the limits that the user asked for.
"""

from jobserver.system.limits.cpu import CpuLimit, cpu_limit, cpu_limits
from jobserver.system.limits.memory import (
    FILL_RATE,
    STARTING_BYTES,
    WAITING_BYTES,
    MemoryLimit,
    MemoryMeter,
    memory_limit,
    memory_limits,
)
from jobserver.system.limits.pids import free_pids
from jobserver.system.limits.probe import Probe

__all__ = [
    "FILL_RATE",
    "STARTING_BYTES",
    "WAITING_BYTES",
    "CpuLimit",
    "MemoryLimit",
    "MemoryMeter",
    "Probe",
    "cpu_limit",
    "cpu_limits",
    "free_pids",
    "memory_limit",
    "memory_limits",
]
