"""Real make, ninja, nvcc and g++ of the guest's own architecture, at the least cost."""

from pathlib import Path

from elftools.elf.elffile import ELFFile

from tests.cgroups import MemoryCgroup
from tests.guest import kernels
from tests.guest.users import as_builder

LIMIT_MIB = 300  # nvcc's front end fits once, and not twice
MAKEFILE = """libfill.so: host.o kernels
\tg++ -shared host.o fill1.o fill2.o -o $@
host.o: host.cpp
\tg++ -fPIC -c $< -o $@
kernels:
\t+ninja -j2
"""
NINJA_FILE = """rule nvcc
  command = nvcc -gencode arch=compute_90,code=sm_90 --no-compress -Xcompiler -fPIC -c $in -o $out
build fill1.o: nvcc fill1.cu
build fill2.o: nvcc fill2.cu
"""


def peak_of(project, source):
    ids = {phase["id"] for phase in project.journal("phase") if phase["source"].endswith(source)}
    ends = [end for end in project.journal("end") if end["id"] in ids]
    return max(size for end in ends for _, size in end.get("curve", ()))


def test_a_user_builds_two_kernels_that_do_not_fit_together(project):
    kernel = (Path(__file__).parent / "kernels-project/fill.cu.in").read_text()
    sources = [project.write(f"fill{n}.cu", kernel.replace("@NUMBER@", n)) for n in "12"]
    project.write("host.cpp", "int host() { return 0; }\n")
    project.write("Makefile", MAKEFILE)
    project.write("build.ninja", NINJA_FILE)
    builder = as_builder(f"XDG_STATE_HOME={project.root}/state")

    with MemoryCgroup(LIMIT_MIB) as cgroup:
        build = project.start(*builder, "jobserver", "--cpus", 3, "make", "-j3", cgroup=cgroup)
        output = project.finish(build, seconds=600)
        assert cgroup.oom_kills() == 0
    assert "jobserver: warning" not in output, output
    with (project.root / "libfill.so").open("rb") as file:
        library = ELFFile(file)
        assert library["e_machine"] == kernels.HOST_MACHINE
        assert sorted(kernels.device_functions(library)) == ["fill1", "fill2"]
    assert kernels.gated_phases(project) >= {
        ("cc1plus", "host.cpp"),
        *((tool, source) for tool in kernels.NVCC_PHASES for source in sources),
    }
    assert sum(peak_of(project, source) for source in sources) > LIMIT_MIB << 20
