"""The nightly recipe, with real CMake, ninja and nvcc of the guest's own architecture."""

from tests.cgroups import MemoryCgroup
from tests.guest import kernels
from tests.guest.users import as_builder


def test_a_user_builds_a_wheel_under_a_limit_that_kills_the_plain_build(project):
    kernels.copy_project(project.root)
    builder = as_builder(f"XDG_STATE_HOME={project.root}/state")
    # Page cache counts against the cgroup that reads a file first. One that held nvcc's own code
    # would evict and reread it for minutes before it killed anything.
    configure = project.start(*builder, "cmake", "-G", "Ninja", "-B", "cmake-build")
    project.finish(configure, seconds=600)

    with MemoryCgroup(kernels.LIMIT_MIB) as plain:
        (plain.path / "memory.oom.group").write_text("1")  # spares us the survivors' time
        command = ["python", "-m", "build", "--wheel", "--no-isolation"]
        project.finish(project.start(*builder, *command, cgroup=plain), status=-9, seconds=600)
        assert plain.oom_kills() > 0
    assert not list(project.root.glob("cmake-build/**/*.cu.o"))

    with MemoryCgroup(kernels.LIMIT_MIB) as wrapped:
        # With a CPU for each file, only memory can keep them apart.
        command = ["JOBSERVER_CPUS=3", "ci/build-wheel"]
        output = project.finish(project.start(*builder, *command, cgroup=wrapped), seconds=600)
        assert wrapped.oom_kills() == 0
    assert "jobserver: warning" not in output
    kernels.assert_wheel_and_report(project.root / "nightly")
    expected = {(tool, f"fill{n}.cu") for tool in kernels.NVCC_PHASES for n in (1, 2, 3)}
    assert kernels.gated_phases(project) >= expected
