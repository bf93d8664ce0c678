"""The samples were written by release 0.1.0: a small CMake project, configured and built."""

import json
from pathlib import Path

from jobserver.cli import main

SAMPLES = Path(__file__).parent / "release-0.1"
JOURNAL, REPORT = str(SAMPLES / "journal.jsonl"), SAMPLES / "report.json"
CORRECTED = {"jobs", "held_back", "predictions", "files"}


def test_its_journal_gives_every_field_of_its_report(capsys):
    assert main(["report", JOURNAL, "--json"]) == 0
    new, old = json.loads(capsys.readouterr().out), json.loads(REPORT.read_text())
    for tool in new["tools"]:
        assert not tool.pop("cut_short")
    for field in old.keys() - CORRECTED:
        assert new[field] == old[field], field
    assert new["held_back"].keys() >= old["held_back"].keys()
    for now, before in zip(new["predictions"], old["predictions"], strict=True):
        assert now.keys() >= before.keys()
    assert new["least_memory_bytes"] is None  # it did not record the rest of the tree
    files = {file["name"]: file for file in new["files"]}
    assert files.keys() == {"configure tests", "main.cpp", "table.cpp", "build/demo"}
    assert {file["result"] for file in new["files"]} == {"done"}
    assert "failed" in {file["result"] for file in old["files"]}
    for file in old["files"]:
        assert file["name"] not in files or file.items() <= files[file["name"]].items()


def test_its_report_is_a_baseline(capsys):
    assert main(["report", JOURNAL, "--compare", str(REPORT), "--threshold", "1%", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["files_compared"] == 3
