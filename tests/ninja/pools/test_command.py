import json
import random

import pytest

from jobserver.cli import main
from jobserver.ninja.manifest.reader import read_manifest
from tests.ninja import overlap
from tests.ninja.manifest.ninja_judge import assert_nothing_to_do, commands, ninja

GIB = 1 << 30
# As torch.utils.cpp_extension writes it.
EXTENSION = """ninja_required_version = 1.3
cxx = c++
nvcc = /usr/local/cuda/bin/nvcc
cuda_post_cflags = -O3 -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 $
  --threads 4
rule compile
  command = $cxx -MMD -MF $out.d $cflags -c $in -o $out $post_cflags
  depfile = $out.d
  deps = gcc
rule cuda_compile
  depfile = $out.d
  deps = gcc
  command = $nvcc --dependency-output $out.d $cuda_cflags -c $in -o $out $cuda_post_cflags
rule link
  command = $cxx $in $ldflags -o $out
"""


def edges(rule, pattern, count, binding=""):
    names = (pattern.format(number) for number in range(count))
    return "".join(f"build {name}.o: {rule} {name}\n{binding}" for name in names)


@pytest.fixture
def plan(tmp_path, capsys):
    def run(text, *options):
        (tmp_path / "build.ninja").write_text(text)
        assert main(["pools", str(tmp_path), "--json", *map(str, options)]) == 0
        output = capsys.readouterr()
        return {**json.loads(output.out), "warning": output.err}

    return run


def groups(facts):
    return [group for pool in facts["pools"] for group in pool["groups"]]


def test_only_the_kernels_are_held_back_and_they_come_first(plan, tmp_path):
    text = EXTENSION + edges("compile", "a{}.cpp", 900) + edges("cuda_compile", "fmha/{}.cu", 8)
    facts = plan(text, "-j16", "--memory=48G", "-o", tmp_path / "pooled.ninja")
    assert [(pool["depth"], pool["worst_bytes"]) for pool in facts["pools"]] == [
        (2, 26 * GIB),
        (16, 16 * GIB),
    ]
    assert groups(facts)[0]["threads"] == 2
    assert (tmp_path / "build.ninja").read_text() == text
    assert commands(tmp_path, "pooled.ninja") == commands(tmp_path, "build.ninja")
    first = read_manifest("pooled.ninja", str(tmp_path)).edges[:9]
    assert [edge.pool for edge in first] == ["jobserver_large"] * 8 + ["jobserver_small"]


@pytest.mark.parametrize(
    ("options", "at_once"),
    [
        ("-arch=all -t0", 12),
        ("-arch=all-major -t4", 4),
        ("-gencode arch=compute_80,code=sm_86 -t4", 1),
    ],
)
def test_a_cuda_file_counts_once_for_each_architecture_under_way(plan, options, at_once):
    text = EXTENSION + edges("cuda_compile", "k{}.cu", 1, f"  cuda_post_cflags = {options}\n")
    [group] = groups(plan(text, "--memory=64G"))
    assert group["largest_bytes"] == at_once * 1.5 * GIB


def test_the_explanation(tmp_path, capsys, monkeypatch):
    text = EXTENSION + edges("cuda_compile", "flash_fwd_{}.cu", 3) + "build \x1b.so: link a.o\n"
    (tmp_path / "build.ninja").write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JOBSERVER_MEMORY", "32G")
    assert main(["pools", "--cpus", "8"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "For 8 CPUs and 32 GiB" in output
    assert "3 attention kernel up to 13 GiB (default size, 2 nvcc threads)" in output
    assert "1 link up to 2 GiB (default size), such as \\x1b.so" in output


def test_history_beats_the_class_and_a_pattern_beats_both(plan, remember, tmp_path):
    for number in range(3):
        remember(tmp_path / f"a{number}.cpp", gib=3, seconds=9)
    remember(tmp_path / "gemm/0.cpp", gib=3, seconds=9)
    remember(tmp_path / "lib.so", gib=7, seconds=9)
    text = EXTENSION + edges("compile", "a{}.cpp", 5) + edges("compile", "gemm/{}.cpp", 2)
    text += "build lib.so: link a0.cpp.o\nrule step\n  command = make\nbuild nccl.stamp: step\n"
    facts = plan(text, "--memory=64G", "--size", "gemm/*=9G", "--size=nccl.stamp = 5G")
    assert {(g["basis"], g["edges"], g["largest_bytes"] / GIB) for g in groups(facts)} == {
        ("history", 3, 3),
        ("history of their class", 2, 3),
        ("history", 1, 7),
        ("--size gemm/*", 2, 9),
        ("--size nccl.stamp", 1, 5),
    }


def test_an_empty_manifest_says_so(tmp_path, capsys):
    (tmp_path / "build.ninja").touch()
    assert main(["pools", str(tmp_path)]) == 0
    assert "No compile or link among 0 steps" in capsys.readouterr().out


def test_existing_pools_stay_and_count(plan, tmp_path):
    text = EXTENSION + "pool mine\n  depth = 3\n" + edges("compile", "a{}.cpp", 50)
    text += edges("compile", "b{}.cpp", 5, "  pool = mine\n")
    text += edges("compile", "c{}.cpp", 2, "  pool = console\n")
    text += "rule nosy\n  command = cc $pool -c $in\nbuild n.o: nosy n.c\n"
    facts = plan(text, "-j64", "--memory=10G", "-o", tmp_path / "pooled.ninja")
    pooled = read_manifest("pooled.ninja", str(tmp_path))
    assert pooled.pools == {"mine": 3, "jobserver_all": 5}
    pools = [pooled.producers[name].pool for name in ("b0.cpp.o", "c0.cpp.o", "n.o")]
    assert pools == ["mine", "console", ""]
    assert not facts["warning"]
    assert "own pool mine may take 3 GiB" in plan(text, "--memory=3G")["warning"]
    assert "a0.cpp alone may take 1 GiB" in plan(text, "--memory=1G")["warning"]


def test_all_pools_together_fit(plan, tmp_path):
    for seed in range(40):
        rng = random.Random(seed)
        sizes = {f"f{n}_": int(2 ** rng.uniform(4, 13)) for n in range(rng.randrange(1, 9))}
        text = "".join(edges("compile", name + "{}.cpp", rng.randrange(1, 40)) for name in sizes)
        memory = rng.randrange(9200, 60000)
        options = [f"--size={name}*.cpp={mib}M" for name, mib in sizes.items()]
        options += [f"-j{rng.randrange(1, 40)}", f"--memory={memory}M", f"-o{tmp_path}/p"]
        plan(EXTENSION + text, *options)
        pooled = read_manifest("p", str(tmp_path))
        members = {name: [] for name in pooled.pools}
        for output, edge in pooled.producers.items():
            if output.endswith(".o"):
                members[edge.pool].append(sizes[output[:3]])
        worst = sum(sum(sorted(members[name])[-depth:]) for name, depth in pooled.pools.items())
        assert worst <= memory * 0.9, seed


def test_ninja_keeps_to_the_depths_and_fills_them(plan, tmp_path):
    (tmp_path / "job").write_text(overlap.SCRIPT)
    job = "sh job $log $count; touch $out"
    text = f"rule cc\n  command = {job}\n" + edges("cc", "a{}.c", 8, "  log = light\n  count = 5\n")
    text += edges("cc", "big{}.c", 4, "  log = heavy\n  count = 2\n")
    for name in (f"{stem}{number}.c" for stem in ("a", "big") for number in range(8)):
        (tmp_path / name).touch()
    plan(text, "-j6", "--memory=10600M", "--size=big*=4G", "-o", tmp_path / "p")
    ninja(tmp_path, "-f", "p", "-j20")
    assert [overlap.most_at_once(tmp_path / log) for log in ("heavy", "light")] == [2, 5]
    assert_nothing_to_do(tmp_path)


def test_a_sized_file_or_an_included_one_may_leave_the_project(plan, tmp_path):
    (tmp_path / "part").write_text("build gone: touch\n")
    rule = "rule touch\n  command = touch $out\n"
    plan(rule + "subninja part\n", "--size=gone=1G", "-o", tmp_path / "p")
    (tmp_path / "part").unlink()
    (tmp_path / "build.ninja").write_text(rule + "build new: touch\n")
    ninja(tmp_path, "-f", tmp_path / "p")
    assert (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "build.ninja"], "part of the original manifest"),
        (["-o", "a0.cpp"], "was not made by jobserver pools"),
        (["-o", "a0.cpp.o"], "the build itself writes"),
        (["-o", "no/such"], "cannot write no/such"),
        (["pooled"], "name the original"),
        (["absent/build.ninja"], "cannot read absent/build.ninja"),
        (["--size", "8G"], "is not PATTERN=SIZE"),
        (["--size", "*.cpp=8"], "--size: '8' has no unit"),
        (["--size", "*.cu=8G"], "matches no compiled source"),
        (["--memory", "lots"], "--memory: 'lots' is not a size"),
    ],
)
def test_mistakes(plan, tmp_path, capsys, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a0.cpp").write_text("precious")
    plan(EXTENSION + edges("compile", "a{}.cpp", 1), "-o", "pooled")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["pools", *options]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
