"""nvcc's architectures, and the threads that compile them side by side."""

import re
from collections.abc import Iterator, Mapping, Sequence

from jobserver.system.executables import contains
from jobserver.toolchains.words import names_a_stream, split, with_options_files

_THREADS = re.compile(r"(--threads=|-t=?)([0-9]{1,6})")
_TARGET = re.compile(r"(?:sm|compute|lto)_\w+")
_TARGETS_IN_SET = {"all": 12, "all-major": 6}  # in CUDA 13; other versions have about as many
# These print the steps, which differ with threads. sccache and CMake read them.
_SHOWS_STEPS = {"--dryrun", "-dryrun", "--verbose", "-v", "--time", "-time"}
_NEEDS_NO_QUOTES = re.compile(r"[\w@%+=:,./-]*")


def count_architectures(words: Sequence[str]) -> int:
    """How many can compile at once: each machine code, and each PTX that leads to none."""
    architecture = "".join(list(_values(words, "-arch", "--gpu-architecture"))[-1:])
    if architecture in _TARGETS_IN_SET:
        return _TARGETS_IN_SET[architecture]
    codes = ",".join(_values(words, "-code", "--gpu-code")) or architecture
    machine_codes: dict[str, set[str]] = {}  # by the PTX that they are made from
    for option in (f"{architecture},{codes}", *_values(words, "-gencode", "--generate-code")):
        if targets := _TARGET.findall(option):
            ptx = next((name for name in targets if name.startswith("compute_")), targets[0])
            made = machine_codes.setdefault(ptx.partition("_")[2], set())
            made.update(name for name in targets if name.startswith("sm_"))
    return sum(max(1, len(made)) for made in machine_codes.values())


def threads_in(words: Sequence[str]) -> int | None:
    """The count that these words give. 0 means one for each CPU."""
    counts = [int(number) for _, _, number in _thread_counts(words)]
    return counts[-1] if counts else None


def words_if_threads_are_safe(
    exe: str, argv: Sequence[str], cwd: str, environment: Mapping[str, str]
) -> list[str]:
    """All of its options, wherever they are given. None at all if we must not add threads."""
    before, after = (split(environment.get(f"NVCC_{at}PEND_FLAGS", "")) for at in ("PRE", "AP"))
    words, is_whole = with_options_files([*before, *argv[1:], *after], cwd)
    is_safe = (
        is_whole
        and not names_a_stream(words)
        and _SHOWS_STEPS.isdisjoint(word.partition("=")[0] for word in words)
        # We can overwrite a count only on the command line, and nvcc warns of a second.
        and len(list(_thread_counts(words))) == len(list(_thread_counts(argv)))
        # Its threads redirect their output to that folder, and do not quote it for the shell.
        and _NEEDS_NO_QUOTES.fullmatch(environment.get("TMPDIR", ""))
        and contains(exe, b"Argument for --threads")  # CUDA 11.2 and later
    )
    return words if is_safe else []


def arguments_for_threads(argv: Sequence[str], threads: int) -> dict[int, str]:
    """The words to overwrite, by index. There are none if the command gives no count."""
    return {index: f"{prefix}{threads}" for index, prefix, _ in _thread_counts(argv)}


def _thread_counts(words: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """The index of each word that has one, what comes before it in that word, and the count."""
    for index, word in enumerate(words):
        is_apart = index and words[index - 1] in ("--threads", "-t")
        if found := _THREADS.fullmatch(f"-t{word}" if is_apart else word):
            yield index, "" if is_apart else found[1], found[2]


def _values(words: Sequence[str], *options: str) -> Iterator[str]:
    for index, word in enumerate(words):
        if word.startswith(options):
            option, _, value = word.partition("=")
            if option in options:
                yield value or "".join(words[index + 1 : index + 2])
