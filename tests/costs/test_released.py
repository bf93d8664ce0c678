"""What the releases stored still opens. They wrote the files in samples/ themselves."""

import contextlib
import json
import os
import shutil
import sqlite3
import sys
from pathlib import Path

from jobserver.cli import main
from jobserver.costs.curve import Curve
from jobserver.costs.history import History
from jobserver.costs.records import Record, Variant
from jobserver.ninja.manifest.reader import read_manifest
from tests.ninja.manifest.ninja_judge import ninja

SAMPLES = Path(__file__).with_name("samples")
EXPORT = SAMPLES / "export-1.jsonl"
RECORDS = [json.loads(line) | {"project": ""} for line in EXPORT.read_text().splitlines()[1:]]


def exported(path, capsys):
    assert main(["history", "export", "--all", "--history", str(path)]) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()[1:]]


def version_of(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_a_history_is_upgraded_whole_as_it_is_opened(tmp_path, capsys):
    path = Path(shutil.copy(SAMPLES / "history-1.sqlite", tmp_path))
    (tmp_path / "PKG-INFO").write_text("Name: demo\n")
    (tmp_path / "setup.py").touch()
    with contextlib.closing(History(str(path))) as history:
        source = history.key_of(f"{tmp_path}/src/a.cpp")
        assert history.cost_of(source).peak_bytes == 25112576
        assert history.cost_of(history.key_of("/tmp/sample/loose/b.cpp")).peak_bytes == 25042944
        assert not history.failed_last_time(source) and not history.step_programs()
        assert exported(path, capsys) == RECORDS
        assert version_of(path) == 2
        history.add(Record(source, "as", Variant(), Curve.flat(1, 1)))
    assert exported(path, capsys)[:2] == [RECORDS[0] | {"project": "demo"}, RECORDS[1]]


def test_a_read_only_history_is_read_whole_and_left_alone(tmp_path, capsys, monkeypatch):
    path = Path(shutil.copy(SAMPLES / "history-1.sqlite", tmp_path))
    connect = sqlite3.connect

    def read_only(name, **options):  # a file's mode would not stop root
        return connect(name and f"file:{name}?mode=ro", uri=True, **options)

    monkeypatch.setattr(sqlite3, "connect", read_only)
    assert exported(path, capsys) == RECORDS
    with contextlib.closing(History(str(path))) as history:
        assert history.cost_of("/tmp/sample/loose/b.cpp").peak_bytes == 25042944
        history.add(Record("c.cpp", "as", Variant(), Curve.flat(1, 1)))
    assert capsys.readouterr().err.count("cannot write the history") == 1
    assert path.read_bytes() == (SAMPLES / path.name).read_bytes()


def test_a_history_of_format_2_opens_whole(tmp_path, capsys):
    path = Path(shutil.copy(SAMPLES / "history-2.sqlite", tmp_path))
    assert exported(path, capsys) == [record | {"project": "demo"} for record in RECORDS]
    assert path.read_bytes() == (SAMPLES / path.name).read_bytes()


def test_an_export_imports_whole(tmp_path, capsys):
    assert main(["history", "import", str(EXPORT), "--history", str(tmp_path / "h")]) == 0
    assert exported(tmp_path / "h", capsys) == RECORDS


def test_a_pooled_manifest_still_regenerates(tmp_path):
    text = (SAMPLES / "pooled-1.ninja").read_text()
    text = text.replace("/tmp/sample/venv/bin/python", sys.executable)
    text = text.replace("/tmp/sample/demo", str(tmp_path)).replace("/tmp/sample", str(tmp_path))
    (tmp_path / "pooled.ninja").write_text(text)
    os.utime(tmp_path / "pooled.ninja", (1, 1))
    (tmp_path / "new.cpp").touch()
    (tmp_path / "build.ninja").write_text(
        "rule cxx\n  command = touch $out\nbuild n.o: cxx new.cpp\n"
    )
    ninja(tmp_path, "-f", "pooled.ninja")
    assert (tmp_path / "n.o").exists()
    assert read_manifest("pooled.ninja", str(tmp_path)).producers["n.o"].pool == "jobserver_all"
