"""What we do to keep CPUs busy changes no output, and is off under --keep-j."""

import pytest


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
