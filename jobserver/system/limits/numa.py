"""The memory of the NUMA nodes that we may use, where a cpuset closes others to us."""

import os
import re

from jobserver.system.limits.probe import Probe

_FREE = (b"MemFree", b"Active(file)", b"Inactive(file)", b"SReclaimable")


def open_nodes(probe: Probe) -> list[str]:
    """The meminfo file of each. Empty if every node that has memory is open to us."""
    folder = os.path.normpath(f"{probe.proc}/../sys/devices/system/node")
    with_memory = probe.read(f"{folder}/has_memory", _parse_list) or set()
    allowed = probe.read(f"{probe.proc}/self/status", _parse_allowed) if with_memory else None
    if not allowed or with_memory <= allowed:
        return []
    return [f"{folder}/node{number}/meminfo" for number in sorted(with_memory & allowed)]


def free_and_total(nodes: list[str], probe: Probe) -> tuple[int, int] | None:
    figures = [each for path in nodes if (each := probe.read(path, _parse_meminfo))]
    if len(figures) < len(nodes):
        return None
    return sum(free for free, _ in figures), sum(total for _, total in figures)


def _parse_list(text: bytes) -> set[int]:
    """As in "0-3,8"."""
    spans = re.findall(rb"(\d{1,4})(?:-(\d{1,4}))?", text)
    return {node for first, last in spans for node in range(int(first), int(last or first) + 1)}


def _parse_allowed(status: bytes) -> set[int]:
    return _parse_list(status.partition(b"Mems_allowed_list:")[2].partition(b"\n")[0])


def _parse_meminfo(text: bytes) -> tuple[int, int]:
    kib = dict(re.findall(rb"(\S+): +(\d+) kB", text))
    if b"MemTotal" not in kib:
        raise ValueError("a line is missing")
    return sum(int(kib.get(name, 0)) for name in _FREE) << 10, int(kib[b"MemTotal"]) << 10
