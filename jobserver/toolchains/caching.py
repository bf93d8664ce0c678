"""How ccache must be run for a compile, so that a hit is never stale."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

DRIVERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc")
OTHER_CACHES = ("ccache", "sccache")

# ccache reads neither these nor the files that they bring in.
_NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "NVCC_CUDA_FLAGS")
# ccache 4.7 knows only the short forms.
_SHORT_FORMS = {
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--output-file": "-o",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
}
# The list of headers would be short, or there is an input or an output that ccache would miss.
_NOT_FOR_NVCC = re.compile(
    r"-MMD|(?:-arch|--gpu-architecture)=native|native|--?(?:keep|save-temps|time|fdevice-time).*"
)
_OFFLOADS = re.compile(r"--(?:offload|cuda-gpu)-arch=.*|-fopenmp-targets=.*|hip|cuda|.*\.(cu|hip)")


class Caching(NamedTuple):
    """The compiler's arguments, and ccache's settings."""

    arguments: list[str]
    # Its object and its list of headers, if it is cached by that list, with no preprocessing.
    outputs: tuple[str, str] | None
    also_hashed: list[str]  # what the object depends on, and ccache cannot see


def how_to_cache(
    arguments: Sequence[str],
    all_words: Sequence[str],
    source: str,
    is_nvcc: bool,
    environment: Mapping[str, str],
    spare_depfile: str,
) -> Caching | None:
    """None if it cannot be cached safely. `all_words` has those of its options files too."""
    also_hashed = [_processor()] if any("=native" in word for word in all_words) else []
    if not is_nvcc:
        # A preprocessor's output shows every header, also one that newly hides another. But for a
        # GPU it shows only one of the passes.
        offloads = any(map(_OFFLOADS.fullmatch, all_words))
        return None if offloads else Caching(list(arguments), None, also_hashed)
    # So does nvcc's. Its list of dependencies has the headers of them all.
    flags = [environment.get(name, "") for name in _NVCC_VARIABLES]
    words = [_SHORT_FORMS.get(word, word) for word in (*all_words, *" ".join(flags).split())]
    if any(map(_NOT_FOR_NVCC.fullmatch, words)):
        return None
    added = [] if "-MD" in words else ["-MD", "-MF", spare_depfile]
    short = [_SHORT_FORMS.get(word, word) for word in arguments]
    values = dict(itertools.pairwise(part for word in words + added for part in word.split("=", 1)))
    output = values.get("-o") or f"{os.path.splitext(os.path.basename(source))[0]}.o"
    depfile = values.get("-MF") or f"{os.path.splitext(output)[0]}.d"
    return Caching(short + added, (output, depfile), also_hashed + flags)


def _processor() -> str:
    """Runners of one kind differ in their CPUs, which -march=native compiles for."""
    with open("/proc/cpuinfo") as file:
        first = file.read().partition("\n\n")[0]
    kept = re.findall(r"(?m)^(?:model|flags|Features|CPU (?:part|implementer))\b.*", first)
    return os.uname().machine + "".join(kept)
