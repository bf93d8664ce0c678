"""Reads ninja's command line, so that we can override its -j and -l and change nothing else."""

import re
from collections.abc import Sequence

# Flags may share a word, as in -vj4. Only the last letter can take a value.
_SHORT_OPTION = re.compile(r"-(v*)([dfjklwC])(.*)", re.DOTALL)
_FLAG = re.compile(r"-v+|--verbose|--quiet")
_BUILDS_NOTHING = re.compile(r"-v*[nth].*|--vers(i|io|ion)?|--h(e|el|elp)?", re.DOTALL)
_NUMBER = re.compile(r"[-+]?[0-9]{1,9}")


class NinjaOptions:
    """What a command line asks of ninja. Words that we do not know stay where they are."""

    def __init__(self, words: Sequence[str]) -> None:
        self.jobs: int | None = None  # -j; 0 is unbounded
        self.most_failures = 1  # -k; 0 is unbounded
        self.folder = ""  # -C
        self.manifest = "build.ninja"  # -f
        self.targets: list[str] = []
        self.builds = True  # it is no dry run, tool, -h or --version
        # An unknown option may take the next word as its value. Then the targets, the folder and
        # the manifest are only our best guess.
        self.may_reorder = True
        self.words = list(words)
        self._override_at = 0  # after the user's last -j or -l, since the last one wins
        self._limits_load = False
        self._portable: list[str] = []  # the options other than -C and -f
        self._read()

    def arguments(self, jobs: int) -> list[str]:
        """The same command line, with this -j and no limit on the load."""
        ours = [f"-j{jobs}", "-l0"] if self._limits_load else [f"-j{jobs}"]
        return [*self.words[: self._override_at], *ours, *self.words[self._override_at :]]

    def for_derived(self, manifest: str) -> "NinjaOptions":
        """The same build from another manifest, for a ninja that starts in the build's folder."""
        assert self.may_reorder
        return NinjaOptions([*self._portable, "-f", manifest, "--", *self.targets])

    def for_target(self, manifest: str, target: str) -> "NinjaOptions":
        """Another target of another manifest, in the same folder."""
        folder = ["-C", self.folder] if self.folder else []
        return NinjaOptions([*self._portable, *folder, "-f", manifest, "--", target])

    def _read(self) -> None:
        words = enumerate(self.words, start=1)
        for end, word in words:
            if word == "--":
                self.targets += (target for _, target in words)
            elif _BUILDS_NOTHING.fullmatch(word):
                self.builds = False
            elif _FLAG.fullmatch(word):
                self._portable.append(word)
            elif match := _SHORT_OPTION.fullmatch(word):
                verbose, letter, value = match.groups()
                if not value:
                    end, value = next(words, (0, ""))
                if verbose:
                    self._portable.append("-v")
                if end:
                    self._set(letter, value, end)
                else:  # its value is missing, which is for ninja to report
                    self.may_reorder = False
            elif word.startswith("-") and word != "-":
                self.may_reorder = False
            else:
                self.targets.append(word)

    def _set(self, letter: str, value: str, end: int) -> None:
        if letter == "C":
            self.folder = value
        elif letter == "f":
            self.manifest = value
        else:
            self._portable += (f"-{letter}", value)
        if letter in "jl":
            self._override_at = end
            self._limits_load |= letter == "l"
        if letter in "jk":
            # ninja reads an empty value as 0, and refuses any other that is no number.
            number = max(0, int(value)) if _NUMBER.fullmatch(value) else 0
            if letter == "j":
                self.jobs = number
            else:
                self.most_failures = number


def parse_ninja_arguments(words: Sequence[str]) -> NinjaOptions | None:
    """None for a ninja that builds nothing, which must run untouched."""
    options = NinjaOptions(words)
    return options if options.builds else None
