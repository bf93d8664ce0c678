"""ninja's escapes.

A character-by-character lexer is too slow in Python, so each file is first *masked*: an escape
becomes a NUL and a letter, and a line continuation becomes a carriage return. Neither may occur in
a valid manifest. In masked text every space, colon, pipe, dollar and newline is syntax, so
`str.split` can take it apart.
"""

import posixpath
import re

from jobserver.errors import JobserverError

NAME = r"[a-zA-Z0-9_.-]+"
JOINT = "\r"  # where a line was continued: it ends a name, and is nothing inside a path or value
GAP = r"[ \r]*"
PIPE_VARIABLE = "jobserver.pipe"  # ninja has no escape for "|" in a path
MAX_VALUE_BYTES = 64 << 20

# The character, its mask, and how a manifest spells it.
_ESCAPES = (
    ("$", "\0d", "$$"),
    (" ", "\0s", "$ "),
    (":", "\0c", "$:"),
    ("\n", "\0n", "$^"),
    ("|", "\0p", f"${{{PIPE_VARIABLE}}}"),
)
_MASKS = {spelling: mask for _, mask, spelling in _ESCAPES}
_SPELLINGS = {mask: spelling for _, mask, spelling in _ESCAPES}
_ESCAPE = re.compile(r"\$[$ :^]")
_MASK = re.compile("\0.")
_COMMENT_OR_LINE_BREAK = re.compile(r"\n *#[^\n]*|\$\n *|\r")
_REFERENCE = re.compile(rf"\$([a-zA-Z0-9_-]+|\{{{NAME}\}}|)")
_SHELL_SAFE = re.compile(r"[a-zA-Z0-9_+./-]*")

Template = list[str]
"""Plain text at the even indices, and the names of variables between."""


class BadSyntax(JobserverError):
    """The cause alone. The reader adds the file and the line."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


def mask_file(text: str) -> str:
    """Mask a file, or some whole statements of one. The result starts with an added newline."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadSyntax("a NUL byte; a manifest is text, and not in UTF-16", line)
    if text.startswith("\ufeff"):
        raise BadSyntax("ninja does not accept a byte order mark; save the file without it", 1)
    text = "\n" + text
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    text = _ESCAPE.sub(lambda match: _MASKS[match[0]], text)
    if "\r" in text or "$\n" in text:
        text = _COMMENT_OR_LINE_BREAK.sub(_mask_line_break, text)
    if not text.endswith("\n"):
        raise BadSyntax("the last line must end with a newline", line_at(text, len(text)))
    return text


def _mask_line_break(match: re.Match[str]) -> str:
    first = match[0][0]
    if first == "\r":
        line = match.string.count("\n", 0, match.start())
        raise BadSyntax("a carriage return with no newline after it", line)
    # A "$" at the end of a comment continues nothing.
    return JOINT if first == "$" else "\n#"


def line_at(masked_file: str, offset: int) -> int:
    return masked_file.count("\n", 0, offset) + masked_file.count(JOINT, 0, offset)


def plain(masked: str) -> str:
    """What masked text with no variables in it stands for."""
    if "\0" in masked:
        for character, mask, _ in _ESCAPES:
            masked = masked.replace(mask, character)
    return masked


def spell(masked: str) -> str:
    """Masked text as a manifest has it."""
    return _MASK.sub(lambda match: _SPELLINGS[match[0]], masked) if "\0" in masked else masked


def mask_path(path: str) -> str:
    for character, mask, _ in _ESCAPES:
        path = path.replace(character, mask)
    return path


def mask_value(value: str, first: bool = True) -> str:
    value = value.replace("$", "\0d").replace("\n", "\0n")
    return "\0s" + value[1:] if first and value.startswith(" ") else value


def split_paths(masked: str) -> list[str]:
    """The canonical paths in masked text with no variables."""
    if masked.isprintable():
        paths = masked.split()
    else:  # it has masks, or a tab, which is part of a path
        paths = [plain(path) for path in masked.split(" ") if path]
    if len(paths) == 1:
        return [canonical(paths[0])]
    masked += " "
    if "./" in masked or "//" in masked or "/ " in masked or ". " in masked:
        return [canonical(path) for path in paths]
    return paths


def parse_template(masked: str) -> Template:
    parts = _REFERENCE.split(masked)
    for index, part in enumerate(parts):
        if index % 2 == 0:
            parts[index] = plain(part.replace(JOINT, ""))
        elif part:
            parts[index] = part.strip("{}")
        else:
            raise BadSyntax("bad $-escape; write a literal $ as $$")
    return parts


def mask_template(template: Template) -> str:
    return "".join(
        f"${{{part}}}" if index % 2 else mask_value(part, first=not index)
        for index, part in enumerate(template)
    )


def join_within_limit(parts: list[str]) -> str:
    if sum(map(len, parts)) > MAX_VALUE_BYTES:
        raise BadSyntax(f"a value expands to more than {MAX_VALUE_BYTES >> 20} MiB")
    return "".join(parts)


def canonical(path: str) -> str:
    """The spelling under which ninja knows a path."""
    if "./" in path or "//" in path or path[-1] in "/.":
        return posixpath.normpath(path).replace("//", "/")
    return path


def shell_quote(path: str) -> str:
    """Quote exactly as ninja does in $in and $out."""
    return path if _SHELL_SAFE.fullmatch(path) else "'" + path.replace("'", "'\\''") + "'"
