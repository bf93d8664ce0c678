"""Looks for evidence that a ninja can be started again without changing what it builds.

A second ninja reads the manifest and the files' times afresh. So it could run a step again, skip
one that the first would have run, or load a manifest that a step has since rewritten.
"""

import contextlib
import copy
import os
import subprocess
from collections.abc import Sequence

from jobserver.ninja.jobs import OBJECT_SUFFIXES
from jobserver.ninja.manifest.dirty import logged_times, needed_edges
from jobserver.ninja.manifest.model import Edge, Manifest
from jobserver.ninja.manifest.syntax import canonical
from jobserver.ninja.manifest.writer import write_manifest
from jobserver.ninja.request import ReorderRequest
from jobserver.system.subprocesses import share_allowance


def why_not_restart(manifest: Manifest, first: ReorderRequest) -> str:
    """An empty string if a ninja on the derived manifest would go on just where `first` stands."""
    commands = set(first.steps_run)
    edges = (edge for edge in manifest.edges if not edge.is_phony) if commands else ()
    ran = {edge: command for edge in edges if (command := edge.command()) in commands}
    if changed := _changed_since_loaded(manifest, first.loaded_at, ran):
        return f"{changed} has changed since ninja loaded it"
    if commands - set(ran.values()):
        return "a step that has run is not in the manifest"
    steps = _without_regeneration(manifest, first.targets, list(ran))
    if any(_left_an_old_time(step, first.loaded_at) for step in steps):
        return "a step left an output with an old time, so a second ninja could skip its users"
    if steps and not _are_up_to_date(first.exe, manifest, f"{first.derived}.trial", steps):
        return "starting ninja again could repeat a step"
    return ""


def _changed_since_loaded(manifest: Manifest, loaded_at: float, ran: dict[Edge, str]) -> str:
    top = canonical(manifest.files[0])
    status = os.stat(top)
    # After regenerating its manifest, ninja logs the file's new time and loads it again.
    if manifest.producers.get(top) in ran and logged_times(manifest).get(top) == status.st_mtime_ns:
        loaded_at = max(loaded_at, status.st_ctime)
    # Unlike mtime, ctime cannot be set back. lstat shows a link that now points elsewhere.
    changed = (
        path
        for path in manifest.files
        if max(os.stat(path).st_ctime, os.lstat(path).st_ctime) > loaded_at
    )
    return next(changed, "")


def _without_regeneration(
    manifest: Manifest, targets: Sequence[str], ran: list[Edge]
) -> list[Edge]:
    """A derived manifest never regenerates, so a step that only serves that cannot run again.

    CMake's check of its globs is such a step, and it is always out of date.
    """
    regeneration = set(needed_edges(manifest, manifest.files[:1])).intersection(ran)
    if regeneration and all(canonical(target) in manifest.producers for target in targets):
        regeneration.difference_update(needed_edges(manifest, targets))
        return [edge for edge in ran if edge not in regeneration]
    return ran


def _left_an_old_time(step: Edge, loaded_at: float) -> bool:
    """As `cp -p` or `tar` does. The first ninja knows that the step ran; a second goes by times."""
    may_be_untouched = bool(step.evaluate("restat"))
    statuses = (os.stat(path) for path in step.outputs if os.path.exists(path))
    return any(
        status.st_mtime < loaded_at and (status.st_ctime >= loaded_at or not may_be_untouched)
        for status in statuses
    )


def _are_up_to_date(exe: str, manifest: Manifest, trial: str, steps: list[Edge]) -> bool:
    """Ask ninja itself, and only about these steps.

    Even a dry run makes the folders and response files of every step that it would start. It would
    also delete those that the first ninja's waiting jobs need, unless it is told to keep them.
    """
    outputs = [step.outputs[0] for step in steps]
    # This ninja's memory counts as ours, so it is spared the objects that the steps do not need.
    needed, part = set(needed_edges(manifest, outputs)), copy.copy(manifest)
    part.edges = [
        e for e in manifest.edges if e in needed or not e.outputs[0].endswith(OBJECT_SUFFIXES)
    ]
    part.defaults = []
    write_manifest(part, trial, "For a dry run.")
    response_files = (step.evaluate("rspfile", quote=str) for step in steps)
    litter = [path for path in response_files if path and not os.path.exists(path)]
    dry_run = [exe, "-n", "-d", "keeprsp", "-d", "keepdepfile", "-f", trial, "--", *outputs]
    answer = subprocess.run(dry_run, capture_output=True, preexec_fn=share_allowance())
    for path in (trial, *litter):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
    return answer.returncode == 0 and answer.stdout.endswith(b"ninja: no work to do.\n")
