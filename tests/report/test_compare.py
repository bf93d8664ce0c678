import json

import pytest

from jobserver.cli import main
from tests.journal.scripted import GIB, HOSTILE, Script

BEFORE = {"kernel.cu": (100, 3), "slow.cpp": (10, 1), "tiny.c": (0.1, 0.001), "gone.c": (5, 1)}
AFTER = {"kernel.cu": (101, 3.9), "slow.cpp": (12, 1), "tiny.c": (0.5, 0.005), "new.c": (50, 1)}


def night(files, waited=0):
    script = Script(cpus=4)
    for name, (seconds, gib) in files.items():
        script.phase(f"1.{name}", 0, waited, waited + seconds, name, gib * GIB)
    return script.finish(max(seconds for seconds, _ in files.values()) + waited)


@pytest.fixture
def compare(tmp_path, capsys):
    def run(*options, after=None, before=None, status=0):
        after = (after or night(AFTER, waited=60)).save(tmp_path, "after")
        before = before or night(BEFORE).save(tmp_path, "before")
        assert main(["report", after, "--compare", str(before), *options]) == status
        return capsys.readouterr()

    return run


def test_totals_and_the_files_that_grew(compare):
    found = json.loads(compare("--json").out)
    assert found["totals"]["seconds"] == {"before": 100, "after": 161, "growth": 0.61}
    assert [(c["name"], c["measure"], c["growth"]) for c in found["grown"]] == [
        ("kernel.cu", "peak_bytes", 0.3),
        ("slow.cpp", "seconds", 0.2),
        ("kernel.cu", "seconds", 0.01),
    ]
    assert (found["added"], found["removed"]) == (["new.c"], ["gone.c"])


@pytest.mark.parametrize(("threshold", "status"), [("20%", 1), ("30%", 1), ("30", 1), ("31%", 0)])
def test_the_threshold(compare, threshold, status):
    printed = compare("--threshold", threshold, status=status)
    assert "kernel.cu 3 GiB 3.9 GiB +30%" in " ".join(printed.out.split())
    assert ("grew by" in printed.err) == bool(status)


def test_markdown_keeps_names_as_text(compare, tmp_path):
    before = night({HOSTILE: (10, 1)}).save(tmp_path, "before")
    text = compare("--markdown", after=night({HOSTILE: (20, 1)}), before=before).out
    assert "</code> | 10s | 20s | +100% |" in text and "<img" not in text


def test_a_cache_hit_or_an_interrupted_file_is_no_baseline(compare, tmp_path):
    script = Script()
    script.job(0, 0, 0.1, "kernel.cu")
    script.phase("1.1", 0, 0, 1, "slow.cpp", end={"status": -2, "interrupted": True})
    before = script.finish(1, status=-2, interrupted=True).save(tmp_path, "before")
    assert "no compiled file in common" in compare(before=before).out
    assert "could compare nothing" in compare("--threshold", "1%", before=before, status=2).err


def test_a_file_that_was_cut_short_can_fail_the_threshold_but_not_pass_it(compare):
    def stopped_at(gib):
        script = Script()
        script.phase("1.1", 0, 0, 1, "slow.cpp", gib * GIB, end={"status": -15})
        return script.finish(1, status=124, time_limit=True)

    assert "over 2 GiB" in compare("--threshold", "30%", after=stopped_at(2), status=1).out
    assert "compare nothing" in compare("--threshold", "30%", after=stopped_at(1), status=2).err


def test_a_saved_report_serves_as_well_as_its_journal(compare, tmp_path):
    text = json.dumps(night(BEFORE).facts(tmp_path), indent=2)
    (tmp_path / "report.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert compare(before=tmp_path / "report.json") == compare()


@pytest.mark.parametrize("damage", [{"format": 2}, {"files": [{}]}, {"seconds": "1"}, {"files": 1}])
def test_a_damaged_report_is_refused(compare, tmp_path, damage):
    (tmp_path / "report.json").write_text(json.dumps(night(BEFORE).facts(tmp_path) | damage))
    assert "is not a report" in compare(before=tmp_path / "report.json", status=2).err


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--threshold", "0.3"], "--threshold: '0.3' is not a percentage"),
        (["--threshold", "nan%"], "is not a percentage"),
        (["--html", "page.html"], "--html describes one run"),
        (["--compare", "missing"], "no run 'missing'"),
    ],
)
def test_bad_options(compare, options, complaint):
    assert complaint in compare(*options, status=2).err
