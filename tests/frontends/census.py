"""Counts the real compilers that work at once, by watching them from outside."""

import contextlib
import itertools
import subprocess
import tempfile
import time

import psutil

COMPILERS = {"cc1", "cc1plus", "cudafe++", "cicc", "ptxas"}
# A process that waits at the gate, or a stub, has a compiler's name but uses no CPU time.
WORKING_SECONDS = 0.03


def most_compilers_at_once(command, **options):
    """Runs the command. A compiler counts only between two sightings, so never too many do."""
    first_seen, last_seen = {}, {}
    with tempfile.TemporaryFile("w+") as output:
        words = [str(word) for word in command]
        with psutil.Popen(words, stdout=output, stderr=subprocess.STDOUT, **options) as build:
            for sample in itertools.count():
                if build.poll() is not None:
                    break
                for process in filter(_is_compiling, build.children(recursive=True)):
                    first_seen.setdefault(process, sample)
                    last_seen[process] = sample
                time.sleep(0.05)
        output.seek(0)
        assert build.returncode == 0, output.read()
    spans = [range(first_seen[process], last_seen[process]) for process in first_seen]
    return max(sum(moment in span for span in spans) for moment in range(sample))


def _is_compiling(process):
    with contextlib.suppress(psutil.NoSuchProcess), process.oneshot():
        return (
            process.name() in COMPILERS
            and process.status() != psutil.STATUS_ZOMBIE
            and sum(process.cpu_times()[:2]) >= WORKING_SECONDS
        )
    return False
