"""What a compiler's command line says: the file, the architecture, and whether it can repeat."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobserver.toolchains import nvcc
from jobserver.toolchains.table import LINKERS, SOURCE_SUFFIXES, Tool
from jobserver.toolchains.words import names_a_stream, split, with_options_files

PREPROCESSOR = "preprocessor"  # the tool of a phase that only preprocesses, or lists dependencies

_OUTPUT_OPTIONS = ("--gen_c_file_name", "--stub_file_name", "--gen_device_file_name")  # besides -o
_OPTIONS_WITH_VALUE = {
    *("-o", "--output", "-MF", "-MT", "-MQ", "-I", "-include", "-imacros", "-isystem"),
    *("-dumpbase", "-dumpbase-ext", "-dumpdir", "-auxbase", "-auxbase-strip"),
    *("-main-file-name", "-dependency-file", "-soname", "--soname", *_OUTPUT_OPTIONS),
}
# Not -object-file-name=, -opt-level, -oformat and their like.
_JOINED_OUTPUT = re.compile(r"\0-o(?!bj|pt|ffload|mit|rphan|format|utput)([^\0=]+)(?![^\0])")
_MAKES_NO_OBJECT = {"-E", "-S", "-M", "-MM", "-emit-llvm", "-fsyntax-only"}
_COMPILE_OPTIONS = ("-c", "-dc", "--compile", "--device-c")
_COMPILE_OPTION = re.compile(rf"\s(?:{'|'.join(_COMPILE_OPTIONS)})(?![^\s;&|)<>])")
_STDOUT = ("-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
_PROBE = re.compile(
    r"/conftest\b[^/]*$|/(?:CMake(?:Tmp|Scratch)|CompilerId\w*|_CMakeLTOTest-\w+|meson-private)/"
)
_PLAIN_PATH = re.compile(r"[\w./+-]{1,200}")

_NVCC_TEMPORARY = re.compile(r"tmpxft_[0-9a-f]+_[0-9a-f]+(?:-\d+)?_?([^.]*)")
# With --keep, or under sccache, nvcc's intermediate files have no prefix.
_NVCC_INTERMEDIATE = re.compile(r"([^.]*)\.(?:.*\.)?(?:ptx|cudafe1\.cpp|cpp[14]\.ii)$")
_OTHER_TEMPORARY = re.compile(r"(?:cc\w{6}|distccd?_\w+|cpp_stdout\.\w+)\.")
_ARCHITECTURE = re.compile(r"(?:sm|compute|lto)_(\d+[af]?)|(gfx[0-9a-f]+)")
_OPTIMISATION = re.compile(r"-O[0-3sgz]?|-Ofast|-g[1-3]?|(?:-C)?opt-level=\w")
_OFFLOAD_TARGETS = ("--offload-arch=", "--cuda-gpu-arch=", "--amdgpu-target=")


class Invocation(NamedTuple):
    """One run of a phase program."""

    tool: str
    source: str  # absolute; a link's output; empty if the command names only temporaries
    stem: str = ""  # of the source behind one of nvcc's temporaries
    architecture: str = ""
    optimisation: str = ""
    label: str = ""  # a better name than the source's, as for a Rust crate
    outputs: Sequence[str] = ()
    inputs: Sequence[str] = ()  # as typed
    libraries: Sequence[str] = ()  # the names of the files that its -l options may find
    is_query: bool = False  # it compiles nothing
    consumes_input: bool = False  # it reads a stream
    prints_result: bool = False  # to stdout
    cwd: str = ""


class Compile(NamedTuple):
    """A build step that compiles one source file."""

    source: str
    architectures: int
    threads: int  # architectures that compile at once


def describe_phase(tool: Tool, arguments: Sequence[str], cwd: str) -> Invocation:
    line = "\0" + "\0".join(arguments)
    inputs = list(_positional(arguments))
    output = _value_of(line, "-o") or (_output_of_link(line) if tool.links else "")
    source = _value_of(line, tool.source_option) or _first_source(inputs)
    preprocesses = "-E" in arguments and bool(source or not tool.links or "-" in inputs)
    if not source and tool.links:
        source = output
    elif not source and tool.any_input and not preprocesses:
        source = next((word for word in reversed(inputs) if "." in word), "")
    outputs = [output or _default_output(tool, arguments, source)]
    outputs += (_value_of(line, option) for option in _OUTPUT_OPTIONS)
    searched = re.findall(r"\0(?:-l|--library=?)\0?([^\0]+)", line) if tool.links else []
    # As `mold -run make`, or a compiler that is asked for its version or a path.
    is_query = arguments[:1] in (["-run"], ["--run"]) or not (source or inputs or output)
    path = _absolute(source, cwd)
    stem, name = "", os.path.basename(source)
    if temporary := _NVCC_TEMPORARY.match(name) or _NVCC_INTERMEDIATE.match(name):
        path, stem = "", temporary[1]
    elif _OTHER_TEMPORARY.match(name) and "/tmp" in source:
        path = ""
    return Invocation(
        PREPROCESSOR if preprocesses else tool.name,
        path,
        stem,
        _architecture(line, tool),
        " ".join(filter(_OPTIMISATION.fullmatch, arguments)),
        label=_value_of(line, "--crate-name"),
        outputs=[_absolute(name, cwd) for name in outputs if name not in ("", "-")],
        inputs=inputs + re.findall(r"\0(?:-T|--script=|--just-symbols=)([^\0]+)", line),
        libraries=[f for name in searched for f in (f"lib{name}.so", f"lib{name}.a", name[1:])],
        is_query=is_query,
        consumes_input="-" in inputs or names_a_stream(arguments),
        prints_result=output in _STDOUT or (not output and (preprocesses or tool.prints_result)),
        cwd=cwd,
    )


def describe_step(argv: Sequence[str], cwd: str) -> str:
    """The file that tells one run of an unlisted program from another: its output, at a guess."""
    words = [*argv[:1], *_positional(argv[1:]), _value_of("\0" + "\0".join(argv), "-o")]
    return _absolute(next(filter(_PLAIN_PATH.fullmatch, reversed(words)), "step"), cwd)


def device_link_output(words: Sequence[str], cwd: str) -> str:
    """The file that this `nvcc -dlink` writes, or "". Its phases name only temporaries."""
    if "-dlink" not in words and "--device-link" not in words:
        return ""
    line = "\0" + "\0".join(words)
    return _absolute(_value_of(line, "-o") or _value_of(line, "--output-file") or "a_dlink.o", cwd)


def is_probe(path: str) -> bool:
    """Whether this file is a configure script's test, which may well be meant to fail."""
    return bool(_PROBE.search(path))


def describe_command(command: str, cwd: str) -> Compile | None:
    """Recognise a shell command line that compiles one source file."""
    if not _COMPILE_OPTION.search(command):
        return None
    return describe_compile(split(_COMPILE_OPTION.sub(r"\g<0> ", command)), cwd)


def describe_compile(words: Sequence[str], cwd: str) -> Compile | None:
    if list(words[:1]) == ["cd"] and "&&" in words[2:3]:
        cwd = os.path.join(cwd, words[1])
    words = with_options_files(words, cwd)[0]
    source = _first_source(list(_positional(words)))
    if not source or not any(option in words for option in _COMPILE_OPTIONS):
        return None
    offloads = ",".join(word for word in words if word.startswith(_OFFLOAD_TARGETS))
    architectures = (
        nvcc.count_architectures(words) or len(set(_ARCHITECTURE.findall(offloads))) or 1
    )
    threads = nvcc.threads_in(words) if architectures > 1 else 1
    at_once = 1 if threads is None else min(architectures, threads or architectures)
    return Compile(_absolute(source, cwd), architectures, at_once)


def _positional(arguments: Sequence[str]) -> Iterator[str]:
    previous = ""
    for word in arguments:
        if previous not in _OPTIONS_WITH_VALUE and (word == "-" or not word.startswith("-")):
            yield word
        previous = word


def _first_source(inputs: Sequence[str]) -> str:
    return next((word for word in inputs if word.endswith(SOURCE_SUFFIXES)), "")


def _absolute(path: str, cwd: str) -> str:
    return os.path.normpath(os.path.join(cwd, path)) if path else ""


def _value_of(line: str, option: str) -> str:
    """`line` has a NUL before each word: one search is far quicker than a loop over hundreds."""
    found = option and re.search(f"\0{option}[\0=]([^\0]*)", line)
    return found[1] if found else ""


def _output_of_link(line: str) -> str:
    joined = _JOINED_OUTPUT.search(line)
    return _value_of(line, "--output") or (joined[1] if joined else "")


def _default_output(tool: Tool, arguments: Sequence[str], source: str) -> str:
    if tool.name in LINKERS:
        return "a.out"
    makes_object = tool.links and "-c" in arguments and _MAKES_NO_OBJECT.isdisjoint(arguments)
    return f"{os.path.splitext(os.path.basename(source))[0]}.o" if makes_object else ""


def _architecture(line: str, tool: Tool) -> str:
    for option in tool.architecture_options:
        if value := _value_of(line, option):
            found = _ARCHITECTURE.search(value)
            return value if not found else f"sm_{found[1]}" if found[1] else found[2]
    return ""
