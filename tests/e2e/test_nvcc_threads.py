"""The threads that we give the real nvcc change nothing but its speed."""

import contextlib
import os
import shlex
import signal
import subprocess

import psutil
import pytest

from jobserver.toolchains.commands import describe_command
from tests.e2e.harness import JOBSERVER, wait_until
from tests.toolchain import need

TARGETS = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)]
KERNEL = "__global__ void fill(int *out) { *out = 1; }\n"


def had_threads(project):
    """Only then do two phases come to the gate before either has ended."""
    ids = {phase["id"] for phase in project.journal("phase")}
    events = [e for kind in ("phase", "end") for e in project.journal(kind) if e["id"] in ids]
    kinds = [event["event"] for event in sorted(events, key=lambda e: (e["t"], e["event"]))]
    return "phase phase" in " ".join(kinds)


def compile_with(*options):
    return [need("nvcc"), *options, "-c", "k.cu", "-o", "k.o"]


@pytest.mark.parametrize(
    "options",
    [TARGETS, [*TARGETS, "--threads", "1"], ["--options-file", "targets.txt"]],
    ids=["no count", "one thread", "options file"],
)
def test_the_architectures_compile_side_by_side(project, options):
    project.write("k.cu", KERNEL)
    project.write("targets.txt", "\n".join(TARGETS))
    command = compile_with(*options, "-MD", "-MF", "k.d")

    def outputs():
        project.run("objcopy", "-O", "binary", "--only-section=.nv_fatbin", "k.o", "fatbin")
        return [(project.root / name).read_bytes() for name in ("fatbin", "k.d")]

    assert project.wrap("-q", "--cpus", 2, "--keep-j", *command) == ""
    assert not had_threads(project)
    as_typed = outputs()
    assert project.wrap("-q", "--cpus", 2, *command) == ""
    assert had_threads(project)
    assert outputs() == as_typed


@pytest.mark.parametrize(
    "variable",
    [
        "TMPDIR={}/My Job",
        "TMPDIR={}/job(1)",
        "TMPDIR={}/My;Job",
        "NVCC_APPEND_FLAGS=--threads=1",
        "NVCC_PREPEND_FLAGS=-t 1",
        "NVCC_APPEND_FLAGS=-optf threads.txt",
    ],
)
def test_nvccs_own_environment_can_rule_them_out(project, variable):
    project.write("k.cu", KERNEL)
    project.write("threads.txt", "--threads 1")
    project.write("My", "precious")
    variable = variable.format(project.root)
    if variable.startswith("TMPDIR="):
        os.mkdir(variable.partition("=")[2])
    assert project.wrap("-q", "--cpus", 2, "env", variable, *compile_with(*TARGETS)) == ""
    assert not had_threads(project)
    assert (project.root / "My").read_text() == "precious"


def test_our_own_environment_does_not(project):
    project.write("k.cu", KERNEL)
    command = ["env", "-u", "NVCC_APPEND_FLAGS", *compile_with(*TARGETS)]
    project.wrap("--cpus", 2, *command, env={"NVCC_APPEND_FLAGS": "-t1"})
    assert had_threads(project)


@pytest.mark.parametrize(
    ("text", "options", "status"),
    [
        ("#error no\n", [], 1),
        ("#warning first\nint x = ;\n", ["-t1"], 2),
        ("#if __CUDA_ARCH__ == 900\nint x = ;\n#endif\n", [], 1),
    ],
)
def test_an_error_reads_and_ends_as_without_us(project, text, options, status):
    project.write("k.cu", text)
    command = compile_with(*TARGETS, *options)
    unwrapped = project.run(*command, status=status)
    assert project.wrap("-q", "--cpus", 2, *command, status=status) == unwrapped
    assert had_threads(project)


def test_an_error_on_a_terminal_is_printed_once(project):
    project.write("k.cu", "#error no\n")
    in_terminal = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) >> 8)"
    command = [*JOBSERVER, "-q", "--cpus", 2, *compile_with(*TARGETS)]
    output = project.run(JOBSERVER[0], "-c", in_terminal, *command, status=1)
    assert output.count("k.cu:1:2") == 1


def test_a_compile_that_the_user_kills_stays_dead(project):
    project.write("k.cu", '#include "never.h"\n')
    os.mkfifo(project.root / "never.h")
    build = project.start(*JOBSERVER, "--cpus", 2, *compile_with(*TARGETS))

    def preprocessors():
        """Each is below its stub."""
        with contextlib.suppress(psutil.Error):
            below = psutil.Process(build.pid).children(recursive=True)
            found = [p for p in below if p.name() == p.parent().name() == "cc1plus"]
            return found if len(found) == 2 else None

    for process in wait_until(preprocessors, "both wait for the header"):
        process.send_signal(signal.SIGKILL)
    assert "Killed" in project.finish(build, status=255)


@pytest.mark.parametrize(
    "options",
    [
        "-arch=all",
        "-arch all-major",
        "-arch=sm_86 -DOTHER=sm_90",
        "-gencode arch=compute_80,code=sm_86",
        "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=compute_80",
        "'--generate-code=arch=compute_80,code=[compute_80,sm_80,sm_86]'",
        "-arch compute_80 -code sm_80,sm_86,compute_80",
        "-gencode arch=compute_80,code=sm_86 -gencode arch=compute_86,code=sm_86",
        "-arch=sm_80 -gencode arch=compute_90,code=sm_90",
    ],
)
def test_we_count_the_architectures_that_nvcc_compiles(options):
    command = f"{need('nvcc')} {options} --threads=0 -c k.cu"
    steps = subprocess.run([*shlex.split(command), "--dryrun"], capture_output=True, text=True)
    compiled = describe_command(command, "/p")
    assert compiled.architectures == compiled.threads == steps.stderr.count("#$ ptxas ")
