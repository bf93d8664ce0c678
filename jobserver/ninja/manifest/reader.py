"""Parse a manifest, with the files that it includes, as ninja's manifest_parser.cc does."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from typing import BinaryIO

from jobserver.errors import JobserverError
from jobserver.ninja.manifest import syntax
from jobserver.ninja.manifest.model import (
    BINDING,
    RULE_VARIABLES,
    Edge,
    Manifest,
    Rule,
    Scope,
    expand,
)
from jobserver.ninja.manifest.syntax import GAP, JOINT, NAME, BadSyntax

MAX_BYTES = 1 << 30  # of all files, and again of all that their variables expand to
MAX_FILES = 100_000
MAX_NESTING = 64
_PIECE_BYTES = 1 << 16

_WORD_END = r"(?![a-zA-Z0-9_.-])"
_BODY = rf"((?:\n {GAP}{NAME}{GAP}=[^\n]*|\n *#[^\n]*)*)"
# Each statement starts with the newline before it.
_EDGE = re.compile(rf"\nbuild{_WORD_END}([^\n:]*):{GAP}({NAME})([^\n]*){_BODY}")
_NEXT_STATEMENT = re.compile(r"\n(?! *[#\n])")
_WORD = re.compile(rf"\n({NAME}){GAP}([^\n]*)")
_BLOCK = re.compile(_BODY)
_BLOCK_NAME = re.compile(rf"({NAME}){GAP}")
_LEADING_NUMBER = re.compile(r"[ \t]*[+-]?[0-9]{1,18}")
_INPUT_GROUPS = re.compile(r"[^|]*(?:\|(?![|@])[^|]*)?(?:\|\|[^|]*)?(?:\|@[^|]*)?")
_PATH_WITH_VARIABLE = re.compile(r"(?<![^ |])[^ |$]*\$[^ |]*")


def read_manifest(path: str, directory: str = ".") -> Manifest:
    """Read `path` as `ninja -C directory -f path` would."""
    reader = _Reader(Manifest(os.path.abspath(directory)), directory)
    reader.read_file(path, reader.manifest.scopes[0])
    return reader.manifest


class _Reader:
    """Fills in one manifest, and bounds the time and memory that a faulty one can take."""

    def __init__(self, manifest: Manifest, shown_directory: str) -> None:
        self.manifest = manifest
        self.shown_directory = shown_directory
        self.open_files: dict[tuple[int, int], str] = {}
        self.bytes_read = 0
        self.bytes_expanded = 0
        self.files_set_pool_or_dyndep = False
        self.inputs: set[str] = set()  # filled only if a default target is no edge's output
        self.edges_in_inputs = 0

    def read_file(self, path: str, scope: Scope) -> None:
        shown = os.path.normpath(os.path.join(self.shown_directory, path))
        try:
            identity = self.admit(path, shown)
            self.manifest.files.append(path)
            self.open_files[identity] = shown
            with open(os.path.join(self.manifest.directory, path), "rb") as file:
                lines_before = 0
                for piece in _pieces(file):
                    self.read_piece(scope, os.fsdecode(piece), shown, lines_before)
                    lines_before += piece.count(b"\n")
        except OSError as error:
            raise BadSyntax(f"cannot read {shown}: {error.strerror}") from None
        del self.open_files[identity]

    def read_piece(self, scope: Scope, text: str, shown: str, lines_before: int) -> None:
        start = position = 0
        try:
            text = syntax.mask_file(text)
            while (found := _NEXT_STATEMENT.search(text, position)) and found.end() < len(text):
                start = found.start()
                if match := _EDGE.match(text, start):
                    self.read_edge(scope, *match.groups())
                    position = match.end()
                else:
                    position = self.read_declaration(scope, text, start)
        except BadSyntax as error:
            line = error.line or syntax.line_at(text, start + 1)
            raise JobserverError(f"{shown}:{lines_before + line}: {error}") from None

    def admit(self, path: str, shown: str) -> tuple[int, int]:
        """Checks that the file may be read, and returns its identity."""
        if len(self.manifest.files) >= MAX_FILES:
            raise BadSyntax(f"more than {MAX_FILES} files are included")
        if len(self.open_files) >= MAX_NESTING:
            raise BadSyntax(f"includes are nested more than {MAX_NESTING} deep")
        status = os.stat(os.path.join(self.manifest.directory, path))
        if not stat.S_ISREG(status.st_mode):
            raise BadSyntax(f"cannot read {shown}: it is not a regular file")
        identity = (status.st_dev, status.st_ino)
        if identity in self.open_files:
            raise BadSyntax("include cycle: " + " -> ".join([*self.open_files.values(), shown]))
        self.bytes_read += status.st_size
        if self.bytes_read > MAX_BYTES:
            raise BadSyntax(f"with {shown}, the manifest is over {MAX_BYTES >> 20} MiB")
        return identity

    def read_declaration(self, scope: Scope, text: str, position: int) -> int:
        """Read any statement but a well-formed edge. Return where it ends."""
        match = _WORD.match(text, position)
        if not match:
            raise BadSyntax(_why_no_statement(text[position + 1 : text.index("\n", position + 1)]))
        word, rest = match.groups()
        if word in ("rule", "pool"):
            name, block = _BLOCK_NAME.fullmatch(rest), _BLOCK.match(text, match.end())
            if not name or not block:
                raise BadSyntax(f"expected one name after '{word}'")
            if text.startswith("\n\t", block.end()):
                raise BadSyntax(_why_no_statement("\t"), syntax.line_at(text, block.end() + 1))
            read = self.read_rule if word == "rule" else self.read_pool
            read(scope, name[1], BINDING.findall(block[0]))
            return block.end()
        if word == "build":
            raise BadSyntax("expected 'build OUTPUTS: RULE INPUTS'")
        if word == "default":
            self.read_default(self.paths(scope, word, rest))
        elif word in ("include", "subninja"):
            path, *others = self.paths(scope, word, rest)
            if others:
                raise BadSyntax(f"expected one path after '{word}'; write a space as '$ '")
            if word == "subninja":
                scope = Scope(scope)
                self.manifest.scopes.append(scope)
            self.read_file(path, scope)
        elif rest.startswith("="):
            scope.variables[word] = self.value(rest[1:].lstrip(" " + JOINT), scope.lookup)
            self.files_set_pool_or_dyndep |= word in ("pool", "dyndep")
        else:
            raise BadSyntax(f"expected '=' after '{word[:80]}'")
        return match.end()

    def read_rule(self, scope: Scope, name: str, bindings: list[tuple[str, str]]) -> None:
        if name in scope.rules:
            raise BadSyntax(f"duplicate rule '{name}'")
        # Checking that these two come together defines them, empty, in every rule.
        templates = {"rspfile": [""], "rspfile_content": [""]}
        for variable, value in bindings:
            if variable not in RULE_VARIABLES:
                raise BadSyntax(f"unexpected variable '{variable}' in rule '{name}'")
            templates[variable] = syntax.parse_template(value)
        if templates.get("command", [""]) == [""]:
            raise BadSyntax(f"rule '{name}' needs an indented 'command =' line")
        if (templates["rspfile"] == [""]) != (templates["rspfile_content"] == [""]):
            raise BadSyntax(f"rule '{name}' needs both rspfile and rspfile_content, or neither")
        scope.rules[name] = Rule(name, templates)

    def read_pool(self, scope: Scope, name: str, bindings: list[tuple[str, str]]) -> None:
        if name in self.manifest.pools or name == "console":
            raise BadSyntax(f"duplicate pool '{name}'")
        if {variable for variable, _ in bindings} != {"depth"}:
            raise BadSyntax(f"pool '{name}' needs an indented 'depth =' line, and no other")
        # As C's atol, which ninja uses up to 1.13: "4 # four" is 4, and "four" is no limit.
        number = _LEADING_NUMBER.match(self.value(bindings[-1][1], scope.lookup))
        depth = int(number[0]) if number else 0
        if depth < 0:
            raise BadSyntax(f"the depth of pool '{name}' is below zero")
        self.manifest.pools[name] = depth

    def read_default(self, targets: list[str]) -> None:
        for target in map(syntax.canonical, targets):
            if target not in self.manifest.producers:
                for edge in self.manifest.edges[self.edges_in_inputs :]:
                    self.inputs.update(edge.dependencies(), edge.validations())
                self.edges_in_inputs = len(self.manifest.edges)
                if target not in self.inputs:
                    raise BadSyntax(f"unknown target '{target}'")
            self.manifest.defaults.append(target)

    def read_edge(self, scope: Scope, outputs: str, rule_name: str, inputs: str, body: str) -> None:
        rule = scope.rules.get(rule_name) or scope.rule(rule_name)
        if not rule:
            raise BadSyntax(f"unknown build rule '{rule_name}'")
        if ":" in inputs:
            raise BadSyntax("a second ':'; write one in a path as '$:'")
        if "|" in inputs and not _INPUT_GROUPS.fullmatch(inputs):
            raise BadSyntax("'|', '||' and '|@' may each come once, in that order")
        if "|" in outputs and (outputs.count("|") > 1 or "|@" in outputs):
            raise BadSyntax("only one '|' may come before the ':'")
        if "$" in body:
            body = "".join(
                f"\n  {name} = {syntax.mask_value(self.value(value, scope.lookup))}"
                for name, value in BINDING.findall(body)
            )
        body = body.replace(JOINT, "")
        if "$" in outputs or "$" in inputs:
            outputs, inputs = self.expand_paths(f"{outputs}:{inputs}", scope, body)
        edge = Edge(rule, scope, outputs.replace(JOINT, ""), inputs.replace(JOINT, ""), body)
        if not edge.outputs:
            raise BadSyntax("expected an output before the ':'")
        producers = self.manifest.producers
        for output in edge.outputs:
            if output in producers:
                raise BadSyntax(f"multiple rules generate {output}")
            producers[output] = edge
        self.settle_pool_and_dyndep(edge, body)
        self.manifest.edges.append(edge)

    def settle_pool_and_dyndep(self, edge: Edge, body: str) -> None:
        templates, anywhere = edge.rule.templates, self.files_set_pool_or_dyndep
        if anywhere or "pool" in templates or "pool" in body:
            edge.pool = edge.evaluate("pool")
            if edge.pool not in self.manifest.pools and edge.pool not in ("", "console"):
                raise BadSyntax(f"unknown pool name '{edge.pool}'")
        if anywhere or "dyndep" in templates or "dyndep" in body:
            edge.dyndep = edge.evaluate("dyndep", quote=str)
            if edge.dyndep and syntax.canonical(edge.dyndep) not in edge.dependencies():
                raise BadSyntax(f"dyndep '{edge.dyndep}' is not an input")

    def expand_paths(self, line: str, scope: Scope, body: str) -> list[str]:
        """Expand the paths on each side of the ':'. They see the edge's own bindings."""
        bindings = dict(BINDING.findall(body))

        def lookup(name: str) -> str:
            return syntax.plain(bindings[name]) if name in bindings else scope.lookup(name)

        def expand_path(match: re.Match[str]) -> str:
            return syntax.mask_path(self.path(match[0], lookup))

        return [_PATH_WITH_VARIABLE.sub(expand_path, side) for side in line.split(":")]

    def paths(self, scope: Scope, keyword: str, masked: str) -> list[str]:
        words = [word for word in masked.split(" ") if word.strip(JOINT)]
        if not words or ":" in masked or "|" in masked:
            raise BadSyntax(f"expected a path after '{keyword}', with no bare ':' or '|'")
        return [self.path(word, scope.lookup) for word in words]

    def path(self, masked: str, lookup: Callable[[str], str]) -> str:
        if not (path := self.value(masked, lookup)):
            raise BadSyntax(f"the path {masked.replace(JOINT, '')} is empty")
        return path

    def value(self, masked: str, lookup: Callable[[str], str]) -> str:
        value = expand(syntax.parse_template(masked), lookup)
        self.bytes_expanded += len(value)
        if self.bytes_expanded > MAX_BYTES:
            raise BadSyntax(f"the variables expand to more than {MAX_BYTES >> 20} MiB")
        return value


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    """The file in runs of whole statements, so that it is never all in memory."""
    lines = [file.read(_PIECE_BYTES) + file.readline()]
    while line := file.readline():
        if line[:1].isalpha() and not lines[-1].endswith((b"$\n", b"$\r\n")):
            yield b"".join(lines)
            lines, line = [], line + file.read(_PIECE_BYTES) + file.readline()
        lines.append(line)
    yield b"".join(lines)


def _why_no_statement(line: str) -> str:
    if line.lstrip(" ").startswith("\t"):
        return "tabs are not allowed, use spaces"
    if line.startswith(" "):
        return "an indented line must be 'NAME = VALUE', directly under a rule, pool or build"
    return f"unexpected '{syntax.spell(line).replace(JOINT, '$')[:20]}'"
