import json
import random
import subprocess
import sys

import pytest

from jobserver.costs.classes import ATTENTION, CUDA, CXX, C, class_of_source
from jobserver.costs.history import History
from jobserver.ninja import ROLES
from jobserver.ninja.manifest.reader import read_manifest
from jobserver.ninja.places import Places
from jobserver.ninja.request import ReorderRequest
from tests.ninja.manifest.ninja_judge import assert_nothing_to_do, commands, ninja
from tests.toolchain import NINJAS, versioned

RULES = "rule run\n  command = echo $out >> log; touch $out\n"


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "private").mkdir()
    (tree := tmp_path / "tree").mkdir()
    return tree


def compiles(tree, *names, after=""):
    for name in names:
        (tree / name).touch()
    return "".join(f"build {name}.o: run {name}{after}\n" for name in names)


def reorder(tree, text, version="ninja-system", most_heavy=0):
    (tree / "build.ninja").write_text(text)
    output, file = tree.parent / "private/a b.ninja", tree.parent / "private/request.json"
    request = ReorderRequest(
        "build.ninja", str(output), "", versioned(version), most_heavy=most_heavy
    )
    file.write_text(json.dumps(request))
    command = [sys.executable, "-m", "jobserver.ninja.reorder", file]
    return output, subprocess.run(command, cwd=tree, capture_output=True, text=True)


def table(result):
    return Places(bytes.fromhex(json.loads(result.stdout)["places"]))


def restarts(result):
    return json.loads(result.stdout)["restart"]


def start_order(tree, manifest, version="ninja-system"):
    ninja(tree, "-f", manifest, "-j1", version=version)
    order = (tree / "log").read_text().split()
    (tree / "log").unlink()
    return [name.removesuffix(".o") for name in order]


def test_compiles_go_by_class_and_steps_stay_where_they_are(tree):
    names = ["a.c", "b.cpp", "c.cu", "flash_fwd.cu"]
    before = set(tree.iterdir()) | {tree / name for name in [*names, "build.ninja"]}
    output, result = reorder(tree, RULES + compiles(tree, *names) + "build z: run\nbuild y: run\n")
    places = [table(result).get(f"echo {name}.o >> log; touch {name}.o") for name in names]
    assert restarts(result) and [place[0] for place in places] == [0, 1, 2, 3]
    assert set(tree.iterdir()) == before
    assert start_order(tree, output) == [*reversed(names), "z", "y"]


@pytest.mark.parametrize(
    ("name", "text", "seconds", "useful"),
    [
        ("small.c", "", None, False),
        ("large.c", "x" * 40_000, None, True),
        ("unknown.cpp", "", None, True),
        ("quick.cpp", "", 0.1, False),
        ("slow.c", "", 5, True),
    ],
    ids=lambda value: str(value)[:12],
)
def test_only_short_compiles_keep_their_order(tree, remember, name, text, seconds, useful):
    manifest = RULES + compiles(tree, "a.c", name)
    (tree / name).write_text(text)
    if seconds:
        remember(tree / name, gib=0.1, seconds=seconds)
    output, result = reorder(tree, manifest)
    assert (restarts(result), output.exists()) == (useful, useful)


def test_our_pools_are_lifted_even_from_short_compiles(tree):
    text = "pool jobserver_compile\n  depth = 1\n" + RULES + compiles(tree, "a.c")
    output, _ = reorder(tree, text)
    assert read_manifest(str(output)).pools == {"jobserver_compile": 0}


def test_no_compile_passes_a_generator_that_waits_for_its_own_compile(tree, remember):
    seconds = {"tool.c": 1, "quick.cu": 2, "middle.cpp": 9, "other.c": 3, "slow.c": 90}
    for name in seconds:
        remember(tree / name, gib=1, seconds=seconds[name])
    text = RULES + compiles(tree, "tool.c") + "build made.h: run tool.c.o\n"
    text += compiles(tree, *list(seconds)[1:])
    output, _ = reorder(tree, text)
    expected = ["tool.c", "made.h", "slow.c", "middle.cpp", "quick.cu", "other.c"]
    assert start_order(tree, output) == expected


@pytest.mark.parametrize("version", NINJAS)
@pytest.mark.parametrize("seed", range(4))
def test_on_random_graphs_we_know_ninjas_order_and_no_edge_passes_a_step(tree, version, seed):
    rng, lines, outputs, steps = random.Random(seed), [], [], []
    for number in range(30):
        kind = rng.choice(["step", "library", *["c", "cpp", "attention.cu"] * 2, "c", "c"])
        objects = [name for name in outputs if name.endswith(".o")]
        if kind == "library" and objects:
            lines.append(f"build l{number}.a: run {rng.choice(objects)}\n")
        elif kind in ("step", "library"):
            steps.append(f"s{number}")
            needs = rng.sample(outputs, min(len(outputs), rng.randint(0, 2)))
            lines.append(f"build s{number}: run {' '.join(needs)}\n")
        else:
            after = f" || {rng.choice(steps)}" if steps and rng.random() < 0.2 else ""
            lines.append(compiles(tree, f"f{number}.{kind}", after=after))
        outputs.append(lines[-1].split()[1].rstrip(":"))
    rng.shuffle(lines)
    output, result = reorder(tree, RULES + "".join(lines), version=version)
    own = start_order(tree, "build.ninja", version)
    places = table(result)
    outputs.sort(key=lambda name: places.get(f"echo {name} >> log; touch {name}"))
    assert [name.removesuffix(".o") for name in outputs] == own

    ninja(tree, "-t", "clean", version=version)
    ours = start_order(tree, output, version)
    for step in steps:
        assert set(ours[: ours.index(step)]) == set(own[: own.index(step)])


@pytest.mark.parametrize(
    ("edge", "role"),
    [
        ("a.o: run a.c\n  line = unknown-compiler a.c", "compile"),
        ("a.gz: run a.c\n  line = gzip -c a.c > a.gz", "step"),
        ("a.h: run a.c\n  line = gcc a.c -o gen && ./gen > a.h", "step"),
        ("a.h: run a.o\n  line = nm a.o > a.h", "step"),
        ("liba.so.1.2: run a.o\n  line = gcc -shared a.o", "library"),
        ("app: run a.o\n  line = gcc a.o -o app\n  POST_BUILD = :", "program"),
        ("app: run a.o\n  line = gcc a.o -o app\n  POST_BUILD = ./app > a.h", "step"),
    ],
)
def test_whatever_might_write_a_header_is_a_step(tree, edge, role):
    _, result = reorder(tree, f"rule run\n  command = $line\nbuild {edge}\n")
    assert [ROLES[place[2]] for place in table(result)] == [role]


def test_compiles_that_move_up_to_a_step_cannot_fill_the_look_ahead(tree, remember):
    names = [f"{number}.c" for number in range(9)]
    for number, name in enumerate(names):
        remember(tree / name, gib=1, seconds=90 + number if number > 5 else 1)
    text = RULES + "build step: run\n" + compiles(tree, *names)
    output, _ = reorder(tree, text, most_heavy=2)
    derived = read_manifest(str(output))
    assert [derived.pools.get(edge.pool) for edge in derived.edges] == [None, 2, 2, 2] + [None] * 6
    assert [edge.outputs[0][0] for edge in derived.edges] == list("s876012345")


def test_a_run_at_the_end_is_spread_over_the_whole_build(tree):
    output, _ = reorder(tree, RULES + compiles(tree, *(f"{n}.cpp" for n in range(400))))
    order = [int(edge.outputs[0].split(".")[0]) for edge in read_manifest(str(output)).edges]
    for start in range(0, 400, 50):
        assert 4 <= sum(number >= 360 for number in order[start : start + 50]) <= 6


def test_only_our_pools_are_lifted(tree):
    text = "pool jobserver_compile\n  depth = 1\npool mine\n  depth = 2\n" + RULES
    for name, pool in (("a.c", "jobserver_compile"), ("b.c", "mine"), ("c.c", "console")):
        text += compiles(tree, name, after=f"\n  pool = {pool}")
    derived = read_manifest(str(reorder(tree, text)[0]))
    assert derived.pools == {"jobserver_compile": 0, "mine": 2}
    assert [derived.producers[name].pool for name in ("b.c.o", "c.c.o")] == ["mine", "console"]


def test_heavy_jobs_can_be_kept_from_filling_the_look_ahead(tree):
    text = RULES + compiles(tree, *(f"{n}.cpp" for n in range(9)), *(f"fmha{n}.cu" for n in "abc"))
    assert not read_manifest(str(reorder(tree, text, most_heavy=3)[0])).pools
    derived = read_manifest(str(reorder(tree, text, most_heavy=2)[0]))
    assert [derived.pools.get(edge.pool) for edge in derived.edges] == [2] * 3 + [None] * 9


@pytest.mark.parametrize("version", NINJAS)
def test_long_work_with_a_short_chain_starts_first_in_every_ninja(tree, version):
    text = RULES + compiles(tree, "a.cpp", "b.cpp", "c.cpp", "attention.cu", "unwanted.cpp")
    text += (
        "build base.so: run a.cpp.o b.cpp.o\nbuild cpu.so: run c.cpp.o | base.so\n"
        "build cuda.so: run attention.cu.o | cpu.so |@ check\nbuild check: run\ndefault cuda.so\n"
    )
    output, _ = reorder(tree, text, version=version)
    order = start_order(tree, output, version)
    assert order[0] == "attention.cu"
    assert "unwanted.cpp" not in order
    assert commands(tree, output, version) == commands(tree, "build.ninja", version)
    assert "spacers" not in (tree / ".ninja_log").read_text()
    assert_nothing_to_do(tree, version=version)

    for manifest, other in ((output, "build.ninja"), ("build.ninja", output)):
        (tree / "attention.cu.o").unlink()
        assert start_order(tree, manifest, version) == ["attention.cu", "cuda.so"]
        assert_nothing_to_do(tree, "-f", other, version=version)


@pytest.mark.parametrize("version", NINJAS)
def test_the_file_that_failed_last_time_goes_first(tree, version):
    history = History.open(None)
    history.note_failure(history.key_of(str(tree / "broken.c")))
    history.close()
    text = RULES + compiles(tree, "a.c", "b.c", "broken.c")
    text += "build base.so: run a.c.o b.c.o\nbuild app.so: run broken.c.o | base.so\n"
    output, _ = reorder(tree, text, version=version)
    assert start_order(tree, output, version)[0] == "broken.c"


def test_dyndep_still_orders_the_build(tree):
    (tree / "order.dd").write_text(
        "ninja_dyndep_version = 1\nbuild user.cu.o: dyndep | m.mod\n"
        "build module.c.o | m.mod: dyndep\n"
    )
    text = RULES + compiles(tree, "module.c", "user.cu", after=" || order.dd\n  dyndep = order.dd")
    assert start_order(tree, reorder(tree, text)[0]) == ["module.c", "user.cu"]


def test_a_dependency_cycle_is_left_for_ninja_to_report(tree):
    output, _ = reorder(tree, RULES + "build a: run b\nbuild b: run a\ndefault a\n")
    assert "dependency cycle" in ninja(tree, "-f", output, check=False).stderr


def test_a_problem_is_one_line(tree):
    output, result = reorder(tree, "build a: nope\n")
    assert result.stderr == "jobserver: build.ninja:1: unknown build rule 'nope'\n"
    assert (result.returncode, result.stdout, output.exists()) == (2, "", False)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/t/transformers/cuda/mem_eff_attention/kernels/cutlassB_f16.cu", ATTENTION),
        ("/t/hopper/instantiations/flash_bwd_hdim64.cu", ATTENTION),
        ("/home/attention/torch/native/cuda/Sort.cu", CUDA),
        ("/t/flash_attn/flash_api.cpp", CXX),
        ("/t/ggml-cuda/template-instances/fattn-mma-f16.cu", CUDA),
        ("/t/csrc/flash_attn/src/k.cu", ATTENTION),
        ("x.c", C),
        ("x.h", None),
        ("c", None),
    ],
)
def test_classes(path, expected):
    assert class_of_source(path) == expected
