"""Which edges a running ninja has to run, found without touching its folder.

`ninja -n` cannot be asked: it deletes the response files of the jobs that are running.
This goes by times alone, so it misses an edge whose command has changed. That is good enough to
forecast a build, but not to decide what may run.
"""

import contextlib
import functools
import math
import os
import struct
from array import array
from collections.abc import Callable, Sequence
from typing import BinaryIO

from jobserver.ninja.manifest.model import Edge, Manifest
from jobserver.ninja.manifest.syntax import canonical, split_paths

_DEPS_HEADER = b"# ninjadeps\n" + struct.pack("=i", 4)
_IS_DEPS = 1 << 31


def needed_edges(manifest: Manifest, targets: Sequence[str]) -> list[Edge]:
    """Those that the targets need, each after the ones that make its inputs."""
    producers = manifest.producers
    wanted = [canonical(target) for target in targets] or manifest.defaults or list(producers)
    stack = [(producers[path], False) for path in reversed(wanted) if path in producers]
    seen: set[Edge] = set()
    ordered = []
    while stack:
        edge, expanded = stack.pop()
        if expanded:
            ordered.append(edge)
        elif edge not in seen:
            seen.add(edge)
            stack += ((producers[path], False) for path in edge.validations() if path in producers)
            stack.append((edge, True))
            stack += ((producers[path], False) for path in edge.dependencies() if path in producers)
    return ordered


def dirty_edges(manifest: Manifest, needed: Sequence[Edge], began: float) -> list[Edge]:
    """Those that were out of date when ninja `began`, whether it has run them since or not."""
    logged = logged_times(manifest)
    through_phony: dict[str, float] = {}
    changing: set[str] = set()

    @functools.lru_cache(maxsize=8192)
    def modified(path: str) -> float | None:
        try:
            return os.stat(os.path.join(manifest.directory, path)).st_mtime
        except (OSError, ValueError):
            return None

    def newest(paths: Sequence[str]) -> float:
        if not changing.isdisjoint(paths):
            return math.inf
        return max((through_phony.get(p) or modified(p) or math.inf for p in paths), default=1.0)

    headers_of = read_deps(_state_file(manifest, ".ninja_deps"))
    dirty = []
    for edge in needed:
        inputs = split_paths(
            edge.input_text.partition("|@")[0].partition("||")[0].replace("|", " ")
        )
        if edge.is_phony:
            if edge.dependencies():
                through_phony.update(dict.fromkeys(edge.outputs, newest(inputs)))
            continue
        first = edge.outputs[0]
        made = min(modified(path) or 0.0 for path in edge.outputs)
        # Such an edge may leave its output alone, and then what follows it does not run.
        restats = bool(made and edge.evaluate("restat"))
        checked = max(made, logged.get(first, 0) / 10**9) if restats else made
        unlogged = first not in logged and not edge.evaluate("generator")
        if (
            not made
            or unlogged
            or checked >= began
            or newest([*inputs, *headers_of(first)]) > checked
        ):
            dirty.append(edge)
            if not restats:
                changing.update(edge.outputs)
    return dirty


def _state_file(manifest: Manifest, name: str) -> str:
    return os.path.join(manifest.directory, manifest.scopes[0].lookup("builddir"), name)


def logged_times(manifest: Manifest) -> dict[str, int]:
    """The time that .ninja_log has for each output, in nanoseconds."""
    times = {}
    with contextlib.suppress(OSError), open(_state_file(manifest, ".ninja_log"), "rb") as file:
        for line in file:
            fields = line.split(b"\t")
            if len(fields) == 5 and fields[2].isdigit() and len(fields[2]) < 20:
                times[os.fsdecode(fields[3])] = int(fields[2])
    return times


def read_deps(path: str) -> Callable[[str], list[str]]:
    """A function that gives the headers which an output was made from.

    It knows as much of a .ninja_deps as is whole, since ninja is still writing it. The lists are
    most of the file, and stay there until they are wanted.
    """
    paths: list[str] = []
    lists: dict[str, int] = {}  # the offset of each output's record

    def headers_of(output: str) -> list[str]:
        if output in lists:
            with contextlib.suppress(OSError, struct.error), open(path, "rb") as file:
                file.seek(lists[output])
                indices = array("I", _next_record(file)[1])[3:]
                return [paths[index] for index in indices if index < len(paths)]
        return []

    with contextlib.suppress(OSError, struct.error, IndexError), open(path, "rb") as file:
        is_known = file.read(len(_DEPS_HEADER)) == _DEPS_HEADER
        while is_known:
            offset, (is_deps, record) = file.tell(), _next_record(file)
            if is_deps:  # the output's index, its time in two words, then its inputs
                lists[paths[struct.unpack_from("=I", record)[0]]] = offset
            else:  # a padded path, then a checksum
                paths.append(os.fsdecode(record[:-4].rstrip(b"\0")))
    return headers_of


def _next_record(file: BinaryIO) -> tuple[bool, bytes]:
    (word,) = struct.unpack("=I", file.read(4))
    size = word & ~_IS_DEPS
    if size % 4 or size >= 1 << 19 or len(record := file.read(size)) < size:
        raise struct.error("the record is not whole")
    return bool(word & _IS_DEPS), record
