"""What a run is called. A command line may hold secrets, so very little of it is kept."""

import os
from collections.abc import Sequence

_MOST_WORDS = 4
_LONGEST_WORD = 24


def label_of(command: Sequence[str]) -> str:
    """The program and its first plain words, as in "python setup.py develop" or "make ..."."""
    words = list(command)
    if os.path.basename(words[0]) == "env":
        rest = [word for word in words[1:] if "=" not in word]
        words = rest if rest and not rest[0].startswith("-") else words
    values = {*os.environ.values(), *(word.partition("=")[2] for word in command)}
    kept = [os.path.basename(words[0]).partition("=")[0][:64]]
    for word in words[1:]:
        if len(kept) == _MOST_WORDS or word in values or not _is_plain(word):
            return " ".join([*kept, "..."])
        kept.append(word)
    return " ".join(kept)


def _is_plain(word: str) -> bool:
    letters = word.replace("_", "").replace("-", "").replace(".", "")
    is_name = letters.isalpha() and letters.islower() and not word.startswith("-")
    return word in ("-m", ".") or (is_name and len(word) <= _LONGEST_WORD)
