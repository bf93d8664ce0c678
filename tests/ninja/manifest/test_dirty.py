"""Our reading of what is out of date, judged by what ninja then runs."""

import os
import random
import subprocess
import time

import pytest

from jobserver.ninja.manifest.dirty import dirty_edges, needed_edges, read_deps
from jobserver.ninja.manifest.reader import read_manifest
from tests.toolchain import versioned

RULES = """builddir = logs
rule plain
  command = touch $out && echo $out >> ran
rule scan
  command = echo $out: $header > $out.d && touch $out && echo $out >> ran
  depfile = $out.d
  deps = gcc
rule same
  command = (test -e $out || touch $out) && echo $out >> ran
  restat = 1
"""


def random_graph(rng, folder):
    files = [f"in{index}" for index in range(6)]
    for name in files:
        (folder / name).touch()
    text, made = RULES, []
    for index in range(20):
        rule = rng.choice(["plain", "plain", "scan", "same", "phony"])
        inputs = rng.choice(files + made) + rng.choice(["", " | ", " || "])
        inputs += rng.choice(files + made) if inputs.endswith(" ") else ""
        text += f"build out{index}: {rule} {inputs}\n  header = {rng.choice(files)}\n"
        made.append(f"out{index}")
    (folder / "build.ninja").write_text(text)
    return files, made


def predicted(folder, targets, began):
    manifest = read_manifest("build.ninja", str(folder))
    return {
        edge.outputs[0] for edge in dirty_edges(manifest, needed_edges(manifest, targets), began)
    }


@pytest.mark.parametrize("ninja", ["ninja-system", "ninja-1.13.2"])
@pytest.mark.parametrize("seed", range(4))
def test_the_edges_are_those_that_ninja_runs(tmp_path, ninja, seed):
    rng = random.Random(seed)
    files, made = random_graph(rng, tmp_path)
    for targets in ([], rng.sample(made, 6), [], []):
        (tmp_path / "ran").write_text("")
        time.sleep(0.02)  # file times are coarse
        began = time.time()
        before = predicted(tmp_path, targets, began)
        time.sleep(0.02)
        subprocess.run([versioned(ninja), *targets], cwd=tmp_path, check=True, capture_output=True)
        ran = set((tmp_path / "ran").read_text().split())
        assert before == ran
        # Asked late, it still knows of each edge that wrote its output.
        rewritten = {name for name in ran if (tmp_path / name).stat().st_mtime > began}
        assert rewritten <= predicted(tmp_path, targets, began) <= ran
        time.sleep(0.02)
        os.utime(tmp_path / rng.choice(files))


def test_a_damaged_deps_log_gives_what_is_whole(tmp_path):
    (tmp_path / "h").touch()
    (tmp_path / "build.ninja").write_text(RULES + "build a: scan\n  header = h\n")
    subprocess.run([versioned("ninja-system")], cwd=tmp_path, check=True, capture_output=True)
    log, rng = tmp_path / "logs/.ninja_deps", random.Random(0)
    whole = log.read_bytes()
    assert read_deps(str(log))("a") == ["h"]
    for at in range(len(whole)):
        log.write_bytes(whole[:at])
        assert read_deps(str(log))("a") == []
        log.write_bytes(whole[:at] + rng.randbytes(1) + whole[at + 1 :])
        assert len(read_deps(str(log))("a")) <= 1
