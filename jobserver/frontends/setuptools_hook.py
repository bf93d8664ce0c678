"""Recognises a setuptools build by its Python's command line."""

import os
from collections.abc import Sequence

_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_BUILDING_HOOKS = ("build_wheel", "build_editable")
_NO_HOOK_OPTIONS = "EISm"  # the first three keep sitecustomize from loading; -m runs no setup.py
_OPTIONS_WITH_VALUE = "cWX"


def hook_folder_for(argv: Sequence[str]) -> str | None:
    """The folder to put first in this process's PYTHONPATH, if it may compile with setuptools."""
    return _FOLDER if os.pathsep not in _FOLDER and _may_run_setuptools(argv) else None


def _may_run_setuptools(argv: Sequence[str]) -> bool:
    words = iter(argv[1:])
    for word in words:
        if word in ("-", "--") or not word.startswith("-"):
            script = os.path.basename(next(words, "") if word == "--" else word)
            # pip and `python -m build` call a backend through the second.
            calls_backend = script == "_in_process.py" and next(words, "") in _BUILDING_HOOKS
            return script == "setup.py" or calls_backend
        if word == "--check-hash-based-pycs":
            next(words, "")
        elif not word.startswith("--"):
            for end, letter in enumerate(word, start=1):
                if letter in _NO_HOOK_OPTIONS:
                    return False
                if letter in _OPTIONS_WITH_VALUE:
                    value = word[end:] or next(words, "")
                    if letter == "c":
                        return _builds(value)
                    break
    return False


def _builds(code: str) -> bool:
    """pip runs a legacy setup.py with -c, and uv any backend."""
    runs_setup = "setuptools" in code and ("setup.py" in code or "setup(" in code)
    return runs_setup or any(f"backend.{hook}" in code for hook in _BUILDING_HOOKS)
