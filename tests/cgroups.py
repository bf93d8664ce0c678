"""The cgroups of tools/cgroups.py, which skip the test where none can be made."""

from tests.toolchain import unavailable
from tools import cgroups


class Cgroup(cgroups.Cgroup):
    unavailable = staticmethod(unavailable)


class MemoryCgroup(Cgroup, cgroups.MemoryCgroup):
    pass


class CpuCgroup(Cgroup, cgroups.CpuCgroup):
    pass
