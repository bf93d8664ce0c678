"""A small CUDA project, set up as the manual's nightly recipe asks, and a check of its wheel."""

import io
import platform
import shutil
from pathlib import Path
from zipfile import ZipFile

from elftools.elf.elffile import ELFFile

from tests.guest.users import BUILDER
from tests.installing import ROOT, run

# One nvcc fits beside Python, CMake and ninja. The project starts three.
LIMIT_MIB = 400
HOST_MACHINE = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}[platform.machine()]
NVCC_PHASES = ("cudafe++", "cicc", "ptxas", "cc1plus")


def copy_project(folder):
    shutil.copytree(ROOT / "tests/guest/kernels-project", folder, dirs_exist_ok=True)
    (folder / "ci").mkdir()
    shutil.copy(ROOT / "tools/nightly/build-wheel", folder / "ci")
    run("chown", "-R", f"{BUILDER}:", folder)


def device_functions(library):
    fatbin = library.get_section_by_name(".nv_fatbin").data()
    for rest in fatbin.split(b"\x7fELF")[1:]:
        cubin = ELFFile(io.BytesIO(b"\x7fELF" + rest))
        assert cubin["e_machine"] == "EM_CUDA"
        for section in cubin.iter_sections():
            if section.name.startswith(".text.") and section.data_size:
                yield section.name.removeprefix(".text.")


def gated_phases(project):
    """(tool, file name) of each phase that waited at the gate."""
    phases = [phase for phase in project.journal("phase") if phase["restartable"]]
    return {(phase["tool"], Path(phase["source"]).name) for phase in phases}


def assert_wheel_and_report(output):
    [wheel] = (output / "wheels").iterdir()
    assert "manylinux" in wheel.name and wheel.name.endswith(f"_{platform.machine()}.whl")
    with ZipFile(wheel) as archive:
        library = ELFFile(io.BytesIO(archive.read("kernels/libfill.so")))
    assert library["e_machine"] == HOST_MACHINE
    assert sorted(device_functions(library)) == ["fill1", "fill2", "fill3"]
    [report] = (output / "report").glob("*.md")
    assert "fill1.cu" in report.read_text()
