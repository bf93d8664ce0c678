"""Splits a shell command, or a file of options, into words."""

import os
import re
from collections.abc import Sequence

_SHELL_WORD = re.compile(r"""(?:[^\s'"\\]+|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+""", re.DOTALL)
_NVCC_FILE_OPTIONS = ("--options-file", "-optf")
_MOST_FILES = 16  # one may name itself
# Those of a descriptor would be ours, and reading a pipe would take the program's input away.
_STREAM = re.compile(r"/dev/(?:stdin|tty)|(?:/dev|/proc/[^/\0]+)/fd/(?![12](?:\0|$))")


def split(text: str) -> list[str]:
    # shlex takes a millisecond on a PyTorch command line; few words need it.
    if not any(quote in text for quote in "'\"\\"):
        return text.split()
    return [_unquote(word) for word in _SHELL_WORD.findall(text)]


def names_a_stream(words: Sequence[str]) -> bool:
    """Any descriptor but stdout and stderr, which the stub buffers."""
    return bool(_STREAM.search("\0".join(words)))


def with_options_files(words: Sequence[str], cwd: str) -> tuple[list[str], bool]:
    """Each `@FILE` and nvcc's `--options-file` followed by its words, and whether all were read."""
    expanded, files, is_whole = list(words), 0, True
    for index, word in enumerate(expanded):
        if word.startswith("@"):
            names = [word[1:]]
        elif index and expanded[index - 1] in _NVCC_FILE_OPTIONS:
            names = word.split(",")
        elif word.startswith(_NVCC_FILE_OPTIONS) and "=" in word:
            names = word.partition("=")[2].split(",")
        else:
            continue
        for name in reversed(names):
            text = _read(os.path.join(cwd, name)) if (files := files + 1) <= _MOST_FILES else None
            is_whole &= text is not None
            expanded[index + 1 : index + 1] = split(text or "")
    return expanded, is_whole


def _read(path: str) -> str | None:
    if names_a_stream([path]) or not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).replace("\0", " ")
    except OSError:
        return None


def _unquote(word: str) -> str:
    if word.startswith("-D") or not any(quote in word for quote in "'\"\\"):
        return word
    import shlex

    return "".join(shlex.split(word))
