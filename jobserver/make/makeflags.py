"""Reads make's options, from its command line or MAKEFLAGS, as make's getopt does."""

import re
from collections.abc import Sequence
from typing import NamedTuple

UNBOUNDED = 0
FILLER = "-b"  # make accepts and ignores it, so it can overwrite a word in place

_SHORT_WITH_VALUE = "CEfIoW"
_LONG_WITH_VALUE = (
    *("--directory", "--eval", "--file", "--makefile", "--include-dir"),
    *("--old-file", "--assume-old", "--what-if", "--new-file", "--assume-new"),
)
_AUTH_OPTIONS = ("--jobserver-auth", "--jobserver-fds")
_WORD = re.compile(r"(?:[^ \t\\]|\\.?)+", re.DOTALL)
_COUNT = re.compile(r"[0-9]{1,9}")
_LOAD = re.compile(r"[0-9.]")


class MakeOptions(NamedTuple):
    jobs: int | None  # the last -j
    auths: list[str]  # the values of --jobserver-auth
    reads_stdin: bool  # -f -
    stripped: list[str]  # the same words, with FILLER for every -j, -l and --jobserver-auth


class MakeFlags(NamedTuple):
    jobs: int | None
    auths: list[str]
    flags: list[str]  # without -j, -l and --jobserver-auth
    variables: list[str]

    def text(self, *added: str) -> str:
        return " ".join([*self.flags, *added, *(["--", *self.variables] if self.variables else [])])


def parse_arguments(words: Sequence[str]) -> MakeOptions:
    """`words` is the command line after the program's name."""
    stripped = list(words)
    jobs, auths, reads_stdin = None, [], False
    index = 0
    while index < len(words) and words[index] != "--":
        word, following = words[index], words[index + 1] if index + 1 < len(words) else ""
        option, value, kept = _split_option(word)
        optional = _COUNT.fullmatch if option == "j" else _LOAD.match
        takes_next = value is None and (option not in ("j", "l") or bool(optional(following)))
        if takes_next:
            value = following
        if option == "f":
            reads_stdin |= value == "-"
        # A count that make would refuse stays, so that make refuses it.
        valid_jobs = option == "j" and (value is None or _is_count(value))
        if valid_jobs:
            jobs = int(value or UNBOUNDED)
        if option == "auth":
            auths.append(value or "")
        if valid_jobs or option in ("l", "auth"):
            stripped[index] = kept or FILLER
            if takes_next and index + 1 < len(words):
                stripped[index + 1] = FILLER
        index += 1 + takes_next
    return MakeOptions(jobs, auths, reads_stdin, stripped)


def _is_count(text: str) -> bool:
    return bool(_COUNT.fullmatch(text)) and int(text) > 0


def _split_option(word: str) -> tuple[str, str | None, str]:
    """The option in `word` that takes a value, that value if attached, and the options before."""
    if word.startswith("--"):
        name, equals, attached = word.partition("=")
        value = attached if equals else None
        if name == "--jobs":
            return "j", value, ""
        if name in _AUTH_OPTIONS:
            return "auth", value, ""
        if len(name) > 3 and name != "--ma":
            if any(full.startswith(name) for full in ("--load-average", "--max-load")):
                return "l", value, ""
            for full in _LONG_WITH_VALUE:
                if full.startswith(name):
                    return "f" if full in ("--file", "--makefile") else "other", value, ""
    elif word.startswith("-"):
        for at, letter in enumerate(word[1:], start=1):
            if letter == "O":
                break
            if letter in "jl" or letter in _SHORT_WITH_VALUE:
                return letter, word[at + 1 :] or None, word[:at] if at > 1 else ""
    return "", "", ""


def parse_makeflags(text: str) -> MakeFlags:
    words = _WORD.findall(text)
    if words and not words[0].startswith("-") and "=" not in words[0]:
        words[0] = "-" + words[0]
    end = words.index("--") if "--" in words else len(words)
    # Our own value ends in "-- --jobserver-auth=fifo:PATH", so flags appended to it land there.
    late_flags = [word for word in words[end + 1 :] if word.startswith("-") and word != "--"]
    variables = [word for word in words[end + 1 :] if not word.startswith("-")]
    options = parse_arguments([*words[:end], *late_flags])
    flags = [word for word in options.stripped if word != FILLER]
    return MakeFlags(options.jobs, options.auths, flags, variables)


def with_offer(text: str, fifo: str, *flags: str) -> str:
    """MAKEFLAGS with more flags, and with our pool on offer.

    make takes a word after "--" for a variable, and stays serial. Readers of the fifo form, such
    as ninja, take the last --jobserver-auth wherever it stands.
    """
    words = _WORD.findall(text)
    end = words.index("--") if "--" in words else len(words)
    offer = f"--jobserver-auth=fifo:{fifo}"
    return " ".join([*words[:end], *flags, "--", *words[end + 1 :], offer])


def unescape(word: str) -> str:
    """make puts a backslash before each blank."""
    return re.sub(r"\\(.)", r"\1", word, flags=re.DOTALL)


def jobs_flag(jobs: int) -> list[str]:
    """-j1 would mean serial for good, where a cap of 1 may be lent or raised."""
    return [f"-j{jobs}"] if jobs > 1 else []
