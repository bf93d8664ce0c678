"""Tells which compiles cannot affect each other, nor be affected by what runs between them."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Container, Iterable, Sequence
from typing import Any

_C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu", ".hip", ".m", ".mm")
_DRIVER = re.compile(r"(?:(?:\w+-){2,4})?(?:g?cc|[gc]\+\+|clang(?:\+\+)?|nvcc|hipcc)(?:-[\d.]+)?")
_CACHES = ("ccache", "sccache")
# With one of these, a compile may write a file that another one reads or also writes.
_SHARES_FILES = (
    *("@", "-MF", "-MJ", "-Wp,-M", "-Wa,-a", "-save-temps", "--save-temps", "-keep", "--keep"),
    *("-fmodule", "-fcxx-modules", "-fprebuilt-", "-fdump-", "-fopt-info", "-aux-info", "-dump"),
    *("-wrapper", "-optf", "--options-file"),
)
_STOCK_PACKAGES = ("distutils", "setuptools", "Cython", "torch")  # torch's picks nvcc for .cu files
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*["<]([^">\n\0]+)')


def is_stock(thing: object, names: Container[str]) -> bool:
    """Whether the project has replaced none of these methods, so none of its code runs in them."""
    for owner in (thing, *type(thing).__mro__):
        for name, value in vars(owner).items():
            if name in names:
                # Not __module__, which functools.wraps copies.
                home = getattr(getattr(value, "__func__", value), "__globals__", {})
                if home.get("__name__", "").partition(".")[0] not in (
                    *_STOCK_PACKAGES,
                    __package__,
                ):
                    return False
    return True


def object_of(argv: Sequence[str]) -> str | None:
    """The object, if all that this command does is have a real compiler make that from a source."""
    if "-c" not in argv or argv.count("-o") != 1 or not _is_real_compiler(argv):
        return None
    if any(word.startswith(_SHARES_FILES) or word.endswith("-header") for word in argv):
        return None
    at = argv.index("-o")
    is_plain = argv[at - 1].endswith((*_C_SUFFIXES, ".S", ".s")) and at + 1 < len(argv)
    return os.path.realpath(argv[at + 1]) if is_plain else None


def are_only_compiled(extensions: Iterable[Any]) -> bool:
    """No source is for Cython or SWIG, which may write headers that a later extension reads."""
    sources = (os.fspath(source) for extension in extensions for source in extension.sources)
    return all(source.endswith((*_C_SUFFIXES, ".S", ".s")) for source in sources)


def may_embed_a_file(commands: Iterable[Sequence[str]]) -> bool:
    """That is how a source reads an object or a library. It may do so in any of its headers."""
    seen = set()
    for argv in commands:
        joined = (word[2:] for word in argv if word.startswith("-I"))
        paths = [*joined, *(word for word in argv[1 : argv.index("-o")] if word[:1] != "-")]
        paths += argv[argv.index("-o") + 2 :]
        folders = [path for path in paths if os.path.isdir(path)]
        for path in paths:
            real = os.path.realpath(path)
            if real in seen or not os.path.isfile(real) or _is_installed(real):
                continue
            seen.add(real)
            with open(real, "rb") as file:
                text = file.read()
            if b"incbin" in text.lower() or re.search(rb"#[ \t]*embed\b", text):
                return True
            for name in map(os.fsdecode, set(_INCLUDE.findall(text))):
                paths += (
                    os.path.join(folder, name) for folder in (os.path.dirname(path), *folders)
                )
    return False


def _is_installed(path: str) -> bool:
    """Such headers are many, and know nothing of this project."""
    is_ours = path.startswith(os.getcwd() + "/")
    return "/site-packages/" in path or (path.startswith("/usr/") and not is_ours)


def _is_real_compiler(argv: Sequence[str]) -> bool:
    """A script may keep its work in one fixed file, and a cache runs whatever comes after it."""
    program, name = argv[0], os.path.basename(argv[0])
    places = [shutil.which(program), *(shutil.which(name, path=f) for f in os.get_exec_path())]
    for path in map(os.path.realpath, filter(None, places)):
        with open(path, "rb") as file:
            if file.read(4) != b"\x7fELF":
                return False
        if name in _CACHES:
            return _is_real_compiler(argv[1:])
        if os.path.basename(path) not in _CACHES:  # under a driver's name, it runs the next on PATH
            return bool(_DRIVER.fullmatch(name))
    return False
