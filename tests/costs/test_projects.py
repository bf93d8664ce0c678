"""The history keeps projects apart, and takes up the costs that one ships."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from jobserver.cli import main
from jobserver.costs.alike import family_names
from jobserver.costs.curve import Curve
from jobserver.costs.exchange import export_lines
from jobserver.costs.history import History
from jobserver.costs.keys import SHIPPED_COSTS, locate
from jobserver.costs.records import MOST_NEIGHBOURS, STEP, Record, Variant
from jobserver.scheduler import Phase
from jobserver.wrapper.history_lookup import HistoryLookup

HEADER = '{"jobserver_history": 1}\n'


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBSERVER_HISTORY", str(tmp_path / "history"))
    return lambda: contextlib.closing(History.open(None))


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def named(parent, name):
    return tree(parent / name, {"pyproject.toml": f'[project]\nname = "{name}"', "src/a.cpp": ""})


def record(source, peak, tool="cc1plus"):
    return Record(source, tool, Variant(), Curve.flat(peak, 1))


def remember(opened, path, peak, tool="cc1plus"):
    with opened() as history:
        history.add(record(history.key_of(str(path)), peak, tool))


def peaks(opened, path):
    with opened() as history:
        return {r.tool: r.curve.peak for r in history.recall(history.key_of(str(path)))}


@pytest.mark.parametrize(
    ("folder", "files", "name"),
    [
        ("x", {"pyproject.toml": "\ufeff[project]\r\nversion = '1'\r\nname='A_b'\r\n"}, "a-b"),
        ("x", {"pyproject.toml": "[project]\n[tool.y]\nname = 'y'\n"}, "x"),
        ("x", {"pyproject.toml": "project = { 'name' = 'inline' }"}, "inline"),
        ("x", {"pyproject.toml": "[project]\nreadme = '''\nname = 'y'\n'''"}, "x"),
        ("x", {"pyproject.toml": "[project]\nname = 7"}, "x"),
        ("x", {"pyproject.toml": "[project\n", "PKG-INFO": "Name: y\n"}, "y"),
        ("pip-req-build-k3j2", {"setup.py": "", "PKG-INFO": "Name: flash_attn\n"}, "flash-attn"),
        ("x", {".git/config": "[remote]\n\turl = git@example.org:me/nccl.git\n"}, "nccl"),
        ("x", {".git": "", "CMakeLists.txt": "# project(no)\nPROJECT(leveldb C)\n"}, "leveldb"),
        ("brotli-1.2.1", {"setup.py": ""}, "brotli"),
        ("brotli_" + "0a" * 16, {"setup.py": ""}, "brotli"),
        ("pip-req-build-k3j2", {"setup.py": ""}, ""),
        ("x", {"CMakeLists.txt": "project(top C)", "src/CMakeLists.txt": "project(in C)"}, "top"),
        ("xz-5.6.2", {"configure": ""}, "xz"),
        ("lua-5.4.7", {"Makefile": "", "README": "", "src/Makefile": ""}, "lua"),
        ("build", {"Makefile": ""}, ""),
    ],
)
def test_a_projects_name(tmp_path, folder, files, name):
    root = tree(tmp_path / folder, files)
    assert locate(f"{root}/src")[0].name == name


def test_two_projects_with_one_layout_are_kept_apart(opened, tmp_path, capsys):
    small, large = named(tmp_path, "small"), named(tmp_path, "large")
    remember(opened, small / "src/a.cpp", 1)
    remember(opened, "/nowhere/src/a.cpp", 5)
    assert peaks(opened, large / "src/a.cpp") == {}
    with opened() as history:
        assert history.neighbours(history.key_of(f"{large}/src/b.cpp")) == []
    remember(opened, large / "src/a.cpp", 9)
    assert peaks(opened, small / "src/a.cpp") == {"cc1plus": 1}
    with opened() as history:
        assert [cost.peak_bytes for cost in history.costliest(9, str(small))] == [1]

    assert main(["history"]) == 0
    assert [line.split()[-2:] for line in capsys.readouterr().out.splitlines()[1:]] == [
        ["large", "src/a.cpp"],
        ["-", "/nowhere/src/a.cpp"],
        ["small", "src/a.cpp"],
    ]
    assert main(["history", "export", "--project", "small"]) == 0
    assert json.loads(capsys.readouterr().out.removeprefix(HEADER))["project"] == "small"
    assert main(["history", "export", "--project", "typo"]) == 2
    assert "Its projects: large, small" in capsys.readouterr().err


def test_a_renamed_tree_with_no_name_of_its_own_is_known_by_its_files(opened, tmp_path):
    root = tree(tmp_path / "before", dict.fromkeys(["setup.py", "a.c", "b.c", "main.c"], ""))
    for name in ("a.c", "b.c", "main.c"):
        remember(opened, root / name, 7)
    assert peaks(opened, root.rename(tmp_path / "after") / "main.c") == {"cc1plus": 7}
    other = tree(tmp_path / "other", {"setup.py": "", "main.c": ""})
    assert peaks(opened, other / "main.c") == {}


def test_a_failure_is_remembered_until_the_file_compiles(opened, tmp_path):
    ours, theirs = (f"{named(tmp_path, name)}/src/a.cpp" for name in ("ours", "theirs"))
    with opened() as history:
        history.note_success(history.key_of(ours))
        assert not history.has_unsaved
        history.note_failure(history.key_of(ours))
    with opened() as history:
        assert not history.failed_last_time(history.key_of(theirs))
        assert history.failed_last_time(history.key_of(ours))
        history.note_success(history.key_of(ours))
    with opened() as history:
        assert not history.failed_last_time(history.key_of(ours))


def test_a_generator_is_remembered_but_is_no_cost_of_compiling_its_output(opened):
    with opened() as history:
        history.add(Record("made.cpp", "protoc", Variant(compiler=STEP), Curve.flat(9, 1)))
        history.add(record("made.cpp", 2))
        history.save()
        assert (history.step_programs(), history.cost_of("made.cpp").peak_bytes) == ({"protoc"}, 2)


def test_shipped_costs_fill_in_what_the_users_own_history_lacks(opened, tmp_path, capsys):
    records = [record("src/a.cu", 5, "cudafe++"), record("src/a.cu", 6, "cicc")]
    records += [record("/elsewhere/gen/b.cu", 7), record("lib/c.cu", 8), record("app", 9, "ld")]
    text = "\ufeff" + "".join(export_lines(records)).replace("\n", "\r\n")
    root = tree(tmp_path / "pip-req-build-a1b2", {SHIPPED_COSTS: text, "sub/.git": ""})
    assert peaks(opened, root / "src/a.cu") == {"cudafe++": 5, "cicc": 6}
    assert peaks(opened, root / "gen/b.cu") == {"cc1plus": 7}
    assert peaks(opened, root / "sub/lib/c.cu") == {"cc1plus": 8}
    with opened() as history:
        assert len(history.neighbours(history.key_of(f"{root}/src/new.cu"))) == 2
        assert history.cost_of(history.key_of("/build/outside/app")).peak_bytes == 9
        assert history.cost_of(history.key_of(f"{named(tmp_path, 'other')}/src/a.cu")) is None
    assert not (tmp_path / "history").exists()

    remember(opened, root / "src/a.cu", 1, "cudafe++")
    assert peaks(opened, root / "src/a.cu") == {"cudafe++": 1, "cicc": 6}
    assert (root / SHIPPED_COSTS).read_bytes() == text.encode()
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_text("".join(export_lines([record("a.c", 1)])) + "<<<<<<< HEAD"),
        lambda path: path.write_text('{"jobserver_history": 2}'),
        lambda path: path.write_text(HEADER + "[" * 100_000),
        lambda path: path.write_bytes(b"\xff\xfe\0"),
        lambda path: (path.touch(), os.truncate(path, 33 << 20)),
        lambda path: path.symlink_to("gone"),
        os.mkfifo,
        os.mkdir,
    ],
    ids=["conflict", "newer", "nested", "binary", "huge", "dangling", "fifo", "folder"],
)
def test_bad_shipped_costs_get_one_warning(opened, tmp_path, capsys, spoil):
    root = named(tmp_path, "p")
    spoil(root / SHIPPED_COSTS)
    with opened() as history:
        assert not any(history.recall(history.key_of(f"{root}/{n}")) for n in ("a.c", "src/b.c"))
    (warning,) = capsys.readouterr().err.splitlines()
    assert str(root / SHIPPED_COSTS) in warning


@pytest.mark.parametrize(
    ("points", "times", "sizes"),
    [
        ([[0, 0], [2**59, 2**59]], [0, 1e6], [1, 2**44]),
        ([[0, 0], [1e-300, 0]], [0, 0.0001], [1, 1]),
        ([[5, 2], [7, 9], [7, 3], [8, 4]], [0, 7, 8], [2, 9, 4]),
        ([[n, n + 1] for n in range(1000)], [0, 999], [1, 1000]),
    ],
)
@pytest.mark.parametrize("imported", [False, True], ids=["shipped", "imported"])
def test_an_absurd_curve_is_made_plausible(opened, tmp_path, imported, points, times, sizes):
    entry = json.loads(list(export_lines([record("a.c", 1)]))[1]) | {"curve": points}
    root = tree(tmp_path / "p", {SHIPPED_COSTS: HEADER + json.dumps(entry)})
    if imported:
        assert main(["history", "import", str(root / SHIPPED_COSTS)]) == 0
    with opened() as history:
        (found,) = history.recall(history.key_of(f"{root}/a.c"))
    assert found.shipped != imported
    assert (found.curve.times, found.curve.sizes) == (times, sizes)


def test_a_bad_shipped_record_is_found_when_it_is_wanted(opened, tmp_path, capsys):
    text = "".join(export_lines([record("gr\u00f6\u00dfe.c", 1)])) + '{"source": "b.c"}\n'
    root = tree(tmp_path / "p", {SHIPPED_COSTS: text})
    with opened() as history:
        names = ("gr\u00f6\u00dfe.c", "b.c", "b.c", "gr\u00f6\u00dfe.c")
        found = [len(history.recall(history.key_of(f"{root}/{name}"))) for name in names]
    (warning,) = capsys.readouterr().err.splitlines()
    assert found == [1, 0, 0, 0] and f"{SHIPPED_COSTS}:3: 'tool' is missing" in warning


def test_the_costliest_shipped_files_come_with_all_their_records(opened, tmp_path):
    records = [record(f"f{n}.cu", 100 + n * 7 % 50) for n in range(50)]
    records.append(record("f7.cu", 1, "ptxas"))
    root = tree(tmp_path / "p", {SHIPPED_COSTS: "".join(export_lines(records))})
    with opened() as history:
        found = [(c.source, c.peak_bytes, c.seconds) for c in history.costliest(2, str(root))]
    assert found == [("f7.cu", 149, 2), ("f14.cu", 148, 1)]


def test_a_name_that_stdout_cannot_encode_is_listed(opened, tmp_path):
    remember(opened, named(tmp_path, "p") / "gr\u00f6\u00dfe.c", 7)
    listing = subprocess.check_output(
        [sys.executable, "-m", "jobserver", "history"],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert rb"gr\xf6\xdfe.c" in listing


def test_pools_use_shipped_costs(opened, tmp_path, capsys):
    root = tree(tmp_path / "p", {SHIPPED_COSTS: "".join(export_lines([record("fmha.cu", 99)]))})
    tree(tmp_path, {"out/build.ninja": f"rule c\n  command = c\nbuild o.o: c {root}/fmha.cu\n"})
    assert main(["pools", str(tmp_path / "out"), "--json"]) == 0
    (group,) = json.loads(capsys.readouterr().out)["pools"][0]["groups"]
    assert (group["basis"], group["largest_bytes"]) == ("the project's costs", 99)


def test_two_projects_in_one_run_keep_their_own_curves(opened, tmp_path):
    paths = [f"{named(tmp_path, name)}/src/a.cpp" for name in ("one", "two")]
    with opened() as history:
        one, two = map(history.key_of, paths)
        history.add(record(one, 1))
        history.add(record(two, 2))
        lookup = HistoryLookup(history, lambda *_: None)
        lookup.catch_up()
        assert [lookup.curves_of_job(key)["cc1plus"].peak for key in (one, two)] == [1, 2]
        assert set(family_names(one)) & set(family_names(two)) == {".cpp"}


def test_a_large_project_does_not_hide_a_small_one(opened, tmp_path):
    small, large = named(tmp_path, "small"), named(tmp_path, "large")
    remember(opened, small / "src/a.cpp", 1)
    with opened() as history:
        for number in range(MOST_NEIGHBOURS + 1):
            history.add(record(history.key_of(f"{large}/src/{number}.cpp"), 9))
            history.add(record(history.key_of(f"{large}/{number}/a.cpp"), 9))
    assert peaks(opened, small / "moved/a.cpp") == {"cc1plus": 1}
    with opened() as history:
        assert len(history.neighbours(history.key_of(f"{small}/src/b.cpp"))) == 1
        assert [cost.peak_bytes for cost in history.costliest(2, str(small))] == [1]


def test_an_export_has_all_of_this_project_and_nothing_else(opened, tmp_path, capsys, monkeypatch):
    root = tree(named(tmp_path, "p"), {"sub/.git": "", "clone/.git/HEAD": ""})
    installed = tree(tmp_path / "env/site-packages/lib", {"setup.py": ""})
    for foreign in (named(tmp_path, "private") / "a.c", "/home/me/loose.c", root / "clone/c.c"):
        remember(opened, foreign, 1)
    with opened() as history:
        lookup = HistoryLookup(history, lambda *_: None)
        paths = [f"{installed}/i.c", f"{root}/a.c", "/home/me/out/gen/g.c", "/home/me/out/app"]
        paths += [f"{root}/sub/s.c", f"{root}/conftest.c", "/tmp/tmpa1b2c3d4/flagcheck.c"]
        paths.append(f"{root}/CMakeFiles/CMakeScratch/TryCompile-a1/src.c")
        for path in paths:
            source = history.key_of(path, str(root))
            lookup.keep(Phase("cc1", source, Variant()), Curve.flat(7, 1), finished=True)
    monkeypatch.chdir(root / "src")
    assert main(["history", "export", str(root / SHIPPED_COSTS)]) == 0
    lines = (root / SHIPPED_COSTS).read_text().splitlines()[1:]
    sources = {json.loads(line)["source"] for line in lines}
    assert sources == {"site-packages/lib/i.c", "a.c", ".../gen/g.c", ".../app", "s.c"}
    assert "5 files of p, sub" in capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    assert main(["history", "export", str(root / SHIPPED_COSTS)]) == 2
    assert "--project NAME or --all" in capsys.readouterr().err
    assert main(["history", "clear"]) == 0
    locate.cache_clear()
    with opened() as history:
        for path in ("/other/site-packages/lib/i.c", "/other/build/gen/g.c"):
            assert history.cost_of(history.key_of(path, str(root))).shipped


@pytest.mark.parametrize(
    ("tool", "finished", "mib", "planned"),
    [("cc1plus", False, 100, 1024), ("cc1plus", False, 900, 1800), ("cudafe++", True, 100, 1024)],
)
def test_a_compile_that_was_cut_short_is_a_lower_bound(
    opened, tmp_path, capsys, tool, finished, mib, planned
):
    root = tree(named(tmp_path, "p"), {"build.ninja": "rule c\n  command = c\nbuild o.o: c a.cc\n"})
    with opened() as history:
        whole = record(history.key_of(f"{root}/a.cc"), mib << 20, tool)
        history.add(whole._replace(finished=finished))
    assert main(["pools", str(root), "--json"]) == 0
    (group,) = json.loads(capsys.readouterr().out)["pools"][0]["groups"]
    assert group["largest_bytes"] == planned << 20 and "cut short" in group["basis"]
    assert main(["history"]) == main(["history", "export", f"{root}/x", "--project", "p"]) == 0
    said = capsys.readouterr()
    assert f">{mib} MiB" in said.out and "lower bound" in said.err


@pytest.mark.parametrize("name", ["", "Makefile"])
def test_pools_say_that_they_read_no_makefile(tmp_path, capsys, name):
    tree(tmp_path, {"Makefile": "all:\n\tcc a.c\n"})
    assert main(["pools", str(tmp_path / name)]) == 2
    assert "reads only ninja files" in capsys.readouterr().err
