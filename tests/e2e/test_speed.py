"""What we do to keep CPUs busy changes no output, and is off under --keep-j."""

import pytest

from tests.toolchain import need

TARGETS = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)]


def most_phases_at_the_gate_or_running(project, tools):
    ids = {phase["id"] for phase in project.journal("phase") if phase["tool"] in tools}
    changes = [(e["t"], 1) for e in project.journal("phase") if e["id"] in ids]
    changes += [(e["t"], -1) for e in project.journal("end") if e["id"] in ids]
    return max(sum(change for at, change in changes if at <= time) for time, _ in changes)


@pytest.mark.parametrize("threads", [[], ["--threads", "1"]], ids=["no count", "one thread"])
def test_nvcc_compiles_its_architectures_side_by_side(project, threads):
    project.write("k.cu", "#include <cuda_fp16.h>\n__global__ void fill(int *out) { *out = 1; }")
    command = [need("nvcc"), *TARGETS, *threads, "-MD", "-MF", "k.d", "-c", "k.cu", "-o", "k.o"]

    def outputs():
        project.run("objcopy", "-O", "binary", "--only-section=.nv_fatbin", "k.o", "fatbin")
        return [(project.root / name).read_bytes() for name in ("fatbin", "k.d")]

    tools = ("preprocessor", "cudafe++", "cicc", "ptxas")
    assert project.wrap("-q", "--cpus", 2, "--keep-j", *command) == ""
    assert most_phases_at_the_gate_or_running(project, tools) == 1
    as_typed = outputs()
    assert project.wrap("-q", "--cpus", 2, *command) == ""
    assert most_phases_at_the_gate_or_running(project, tools) > 1
    assert outputs() == as_typed


@pytest.mark.parametrize(("threads", "warnings"), [(4, 1), (1, 0)])
def test_a_front_end_that_divides_max_jobs_is_named(project, threads, warnings):
    edges = "".join(f"build o{n}: run\n  line = true\n  pool = compile\n" for n in range(12))
    project.ninja_file([], extra=f"pool compile\n  depth = {4 // threads}\n{edges}")
    front_end = ["sh", "-c", "ninja -j$((MAX_JOBS / NVCC_THREADS))"]
    output = project.wrap("--cpus", 4, *front_end, env={"NVCC_THREADS": str(threads)})
    assert output.count("divides MAX_JOBS by NVCC_THREADS") == warnings


def test_the_file_that_failed_last_time_goes_first(project):
    sources = project.sources(5, "to 5 0.05")
    project.write(sources[3], "exit 1")
    project.ninja_file(sources)
    project.wrap("--cpus", 1, "ninja", "-k0", status=1)
    project.forget()
    project.wrap("--cpus", 1, "ninja", status=1)
    assert project.starts() == [sources[3]]
