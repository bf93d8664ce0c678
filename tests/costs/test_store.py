"""The history's file: its format, its bounds, and what a bad one costs."""

import contextlib
import json
import resource
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from jobserver.cli import main
from jobserver.costs.curve import Curve
from jobserver.costs.history import History
from jobserver.costs.records import Record, Variant
from jobserver.costs.store import Store

ENTRY = dict.fromkeys(("source", "tool", *Variant._fields), "") | {"width": 1, "finished": True}


def record(source, peak=100, finished=True):
    return Record(source, "cc1plus", Variant(), Curve((0.0, 2.0), (0, peak)), finished)


def remember(path, *records):
    with contextlib.closing(History(str(path))) as history:
        for each in records:
            history.add(each)


def peaks(path):
    with contextlib.closing(History(str(path))) as history:
        return {cost.source: cost.peak_bytes for cost in history.costliest(10_000)}


def run_sql(path, script):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def test_a_phase_that_was_cut_short_only_raises_the_record(tmp_path):
    remember(tmp_path / "h", record("a.cpp"), record("b.cpp"))
    remember(tmp_path / "h", record("a.cpp", 50, False), record("b.cpp", 200, False))
    assert peaks(tmp_path / "h") == {"a.cpp": 100, "b.cpp": 200}


def test_the_oldest_records_go_first(tmp_path):
    remember(tmp_path / "h", *(record(f"{number}.cpp") for number in range(5)))
    remember(tmp_path / "h", record("0.cpp"))
    with contextlib.closing(Store(str(tmp_path / "h"), False, 1)) as store:
        store.prune(keep=2)
    assert set(peaks(tmp_path / "h")) == {"0.cpp", "4.cpp"}


def test_builds_that_write_at_once_lose_nothing(tmp_path):
    writer = """
import sys
from tests.costs.test_store import History, record
history = History(sys.argv[1])
for number in range(100):
    history.add(record(f"{sys.argv[2]}/{number}.cpp"))
    history.save()
history.close()
"""
    commands = ([sys.executable, "-c", writer, tmp_path / "h", name] for name in "abc")
    writers = [subprocess.Popen(command, cwd=Path(__file__).parents[2]) for command in commands]
    assert [process.wait() for process in writers] == [0, 0, 0]
    assert len(peaks(tmp_path / "h")) == 300


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b"not a database" * 100), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "malformed"),
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "newer release"),
        (lambda path: run_sql(path, "PRAGMA application_id = 7"), "another program"),
        (lambda path: run_sql(path, "UPDATE phases SET curve = '[[1]]'"), "damaged record"),
    ],
    ids=["garbage", "truncated", "newer", "foreign", "damaged"],
)
def test_a_bad_history_costs_one_warning_and_is_left_alone(project, spoil, cause):
    sources = project.sources(2, "to 5 0.05")
    project.ninja_file(sources)
    project.write("setup.py", "")
    path = project.root / "history.sqlite"
    remember(path, record(sources[0]))
    spoil(path)
    before = path.read_bytes()
    output = project.wrap("-q", "--history", path, "ninja")
    assert output.count("jobserver:") == 1 and cause in output
    assert path.read_bytes() == before
    project.assert_built(sources)


def test_a_full_disk_costs_one_warning_and_no_record(tmp_path, capsys):
    remember(tmp_path / "h", record("old.cpp"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "h").stat().st_size, limits[1]))
    try:
        remember(tmp_path / "h", *(record(f"{number}.cpp") for number in range(2000)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert capsys.readouterr().err.count("cannot write the history") == 1
    assert peaks(tmp_path / "h") == {"old.cpp": 100}


def test_export_import_and_clear(tmp_path, monkeypatch, capsys):
    remember(tmp_path / "a", record("small.cpp"), record("we\x1b[2Jird é.cpp", 900))
    export = str(tmp_path / "export.jsonl")
    assert main(["history", "export", "--all", export, "--history", str(tmp_path / "a")]) == 0
    monkeypatch.setenv("JOBSERVER_HISTORY", str(tmp_path / "b"))
    assert main(["history", "import", export]) == main(["history", "--json"]) == 0
    assert [cost["peak_bytes"] for cost in json.loads(capsys.readouterr().out)] == [900, 100]
    assert main(["history"]) == 0 and "\x1b" not in capsys.readouterr().out
    assert main(["history", "clear"]) == 0 and peaks(tmp_path / "b") == {}


@pytest.mark.parametrize(
    ("last_line", "cause"),
    [
        ('{"source": "a"', "export.jsonl:3: this line is not JSON."),
        ("[1]", "this line is no record"),
        ("[" * 100_000, "this line is no record"),
        (json.dumps(ENTRY | {"curve": [[1]]}), "curve must list"),
        (json.dumps(ENTRY | {"finished": "false"}), "finished must be"),
        ('{"source": "a"}', "'tool' is missing"),
        ('{"jobserver_history": 2}', "newer release"),
        ("x" * 200_000, "the limit is"),
    ],
    ids=["cut", "list", "nested", "curve", "flag", "incomplete", "newer", "huge"],
)
def test_a_bad_import_changes_nothing(tmp_path, capsys, last_line, cause):
    remember(tmp_path / "a", record("a.cpp"))
    export = tmp_path / "export.jsonl"
    main(["history", "export", "--all", str(export), "--history", str(tmp_path / "a")])
    export.write_text(export.read_text() + last_line)
    assert main(["history", "import", str(export), "--history", str(tmp_path / "b")]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "b").exists()
