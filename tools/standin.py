"""Builds the stand-in toolchain of standin.c."""

import os
import subprocess
from pathlib import Path

NAMES = ("g++", "nvcc", "cc1plus", "cicc", "generator")


def build_toolchain(folder: Path, *flags: str, compiler: str = "cc") -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    source, work = Path(__file__).with_name("standin.c"), folder / "work"
    subprocess.run([compiler, "-O1", *flags, "-o", work, source], check=True)
    for name in NAMES:
        os.link(work, folder / name)
    return folder
