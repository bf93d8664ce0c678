"""Runs the independent compiles of a setuptools build side by side.

The build still asks for each compile in turn, on its own thread, and finds it begun or done. This
package runs in the build's Python, from 3.8 on, where jobserver need not be installed.
"""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from .extensions import build_each
from .independence import are_only_compiled, is_stock, may_embed_a_file, object_of
from .pool import EarlyCompiles

# The methods that run between two sources of one compile(), and between two extensions.
_PER_SOURCE = (
    *("_setup_compile", "_get_cc_args", "_compile", "object_filenames", "detect_language"),
    *("mkpath", "spawn", "call"),
)
_PER_EXTENSION = (
    *("compile", "link", "link_shared_object", "build_extension", "swig_sources"),
    *("get_ext_fullpath", "get_ext_filename", "get_libraries", "get_export_symbols"),
)

_pool: EarlyCompiles | None = None  # while the main thread is inside such a list
_noted: list[list[str]] | None = None  # while it only notes commands, and runs none


def hook(module: ModuleType, cap: int) -> None:
    """Wrap the method that runs a command, and those that run through a list of compiles."""
    names = vars(module)
    if os.environ.get("JOBSERVER_SHARD"):
        if "build_ext" in names:
            names["build_ext"].build_extensions = build_each
        return
    if "build_ext" in names:
        plan = functools.partial(_extensions, names["newer_group"])
        _begin_early(names["build_ext"], "_build_extensions_serial", plan, cap)
        return
    compiler = names.get("Compiler") or names["CCompiler"]
    # Newer setuptools keeps the old module as an alias, and the project may have come first.
    if compiler.__module__ == module.__name__ and is_stock(compiler, ("compile",)):
        _answer(compiler, "call" if hasattr(compiler, "call") else "spawn", module)
        _begin_early(compiler, "compile", functools.partial(_sources, compiler.compile), cap)


def _is_main_thread() -> bool:
    """A build that compiles on other threads has its own scheme."""
    return threading.current_thread() is threading.main_thread()


def _answer(compiler: type, name: str, module: ModuleType) -> None:
    original = getattr(compiler, name)
    join = subprocess.list2cmdline if "setuptools" in str(module.__file__) else " ".join

    @functools.wraps(original)
    def run_command(self: Any, cmd: Any, *arguments: Any, **options: Any) -> Any:
        if not (_pool and _is_main_thread()):
            return original(self, cmd, *arguments, **options)
        argv = [os.fsdecode(word) for word in cmd]
        if _noted is not None:
            return _noted.append(argv)
        if (printed := _pool.take(argv)) is None:
            return original(self, cmd, *arguments, **options)
        module.log.info(join(argv))
        for descriptor, text in enumerate(printed, start=1):
            with contextlib.suppress(OSError), open(descriptor, "wb", closefd=False) as stream:
                stream.write(text)

    setattr(compiler, name, run_command)


def _begin_early(
    owner: type, name: str, plan: Callable[..., dict[str, list[str]]], cap: int
) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def run_list(*arguments: Any, **options: Any) -> Any:
        if _noted is not None or not _is_main_thread():
            return original(*arguments, **options)
        with _shared_pool(cap) as pool:
            try:
                if len(commands := plan(*arguments, **options)) > 1:
                    pool.begin(commands)
            except Exception:  # the build meets any error of its own by itself, below
                pool.drop()
            return original(*arguments, **options)

    setattr(owner, name, run_list)


@contextlib.contextmanager
def _shared_pool(cap: int) -> Iterator[EarlyCompiles]:
    global _pool
    outer, _pool = _pool, _pool or EarlyCompiles(cap)
    try:
        yield _pool
    except BaseException:
        _pool.drop()
        raise
    finally:
        if not outer:
            _pool.drop()
        _pool = outer


def _sources(compile: Any, compiler: Any, *arguments: Any, **options: Any) -> dict[str, list[str]]:
    """The commands of one compile(), by their objects. Empty unless all are independent."""
    global _noted
    if getattr(compiler, "dry_run", False) or not is_stock(compiler, _PER_SOURCE):
        return {}
    noted: list[list[str]] = []
    _noted = noted
    try:
        compile(compiler, *arguments, **options)
    finally:
        _noted = None
    commands = {output: argv for argv in noted if (output := object_of(argv))}
    return commands if len(commands) == len(noted) else {}


def _extensions(newer_group: Any, build: Any) -> dict[str, list[str]]:
    """Only compiles begin early. Links keep their turn, so one may use another's library."""
    extensions, compiler = build.extensions, build.compiler
    are_stock = is_stock(build, _PER_EXTENSION) and is_stock(compiler, _PER_EXTENSION)
    if len(extensions) < 2 or not are_stock or not are_only_compiled(extensions):
        return {}
    if "compile" in vars(compiler) or getattr(build, "shlibs", None):
        return {}  # torch's ninja, or setuptools' second compiler
    commands: dict[str, list[str]] = {}
    objects: set[str] = set()
    outputs: set[str] = set()  # the names of the earlier libraries
    for extension in extensions:
        library, inputs = build.get_ext_fullpath(extension.name), extension.depends
        sources = sorted(extension.sources)
        if any(os.path.basename(path) in outputs for path in inputs):
            break
        if not (build.force or newer_group(sources + inputs, library, "newer")):
            continue
        its = _sources(
            type(compiler).compile,
            compiler,
            sources,
            output_dir=build.build_temp,
            macros=extension.define_macros + [(name,) for name in extension.undef_macros],
            include_dirs=extension.include_dirs,
            debug=build.debug,
            extra_postargs=extension.extra_compile_args or [],
            depends=inputs,
        )
        words = "\0".join(word for argv in its.values() for word in argv)
        if not its or any(name in words for name in outputs):
            break
        if objects.isdisjoint(its):  # a source that they share is compiled to the same object
            commands.update(its)
        objects.update(its)
        outputs.add(os.path.basename(library))
    return {} if may_embed_a_file(commands.values()) else commands
