"""What a manifest declares, and how ninja looks up a variable for an edge."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable

from jobserver.errors import JobserverError
from jobserver.ninja.manifest import syntax
from jobserver.ninja.manifest.syntax import GAP, NAME, BadSyntax, Template, split_paths

# What a rule may set, which is also what ninja itself asks of an edge.
RULE_VARIABLES = frozenset(
    (
        *("command", "depfile", "deps", "description", "dyndep", "generator"),
        *("msvc_deps_prefix", "pool", "restat", "rspfile", "rspfile_content"),
    )
)
PATH_VARIABLES = frozenset(("in", "in_newline", "out"))
BINDING = re.compile(rf"\n {GAP}({NAME}){GAP}={GAP}([^\n]*)")
# Any binding gives an edge its own scope, so that no variable of the file overrides its rule.
_OWN_SCOPE = "\n  jobserver.added = 1"


class Rule:
    """A `rule` statement. It `references` variables with `$`, and `mentions` those or sets them."""

    def __init__(self, name: str, templates: dict[str, Template]) -> None:
        self.name = name
        self.templates = templates
        self.references = frozenset(name for parts in templates.values() for name in parts[1::2])
        self.mentions = self.references.union(templates)


PHONY = Rule("phony", {})


class Scope:
    """The top file, or one `subninja`, with the files that it includes."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.parent = parent
        self.variables: dict[str, str] = {}
        self.rules: dict[str, Rule] = {} if parent else {"phony": PHONY}

    def owner(self, variable: str) -> Scope | None:
        scope: Scope | None = self
        while scope and variable not in scope.variables:
            scope = scope.parent
        return scope

    def lookup(self, variable: str) -> str:
        owner = self.owner(variable)
        return owner.variables[variable] if owner else ""

    def rule(self, name: str) -> Rule | None:
        return self.rules.get(name) or (self.parent.rule(name) if self.parent else None)


class Edge:
    """One `build` statement.

    Its text is kept masked, with the variables already expanded, so it means the same wherever it
    is written. It is taken apart only on demand: most of a large manifest is never looked at.
    """

    __slots__ = (
        "_lines",
        "dyndep",
        "input_text",
        "output_text",
        "outputs",
        "pool",
        "rule",
        "scope",
    )

    def __init__(
        self, rule: Rule, scope: Scope, output_text: str, input_text: str, body: str
    ) -> None:
        self.rule = rule
        self.scope = scope
        self.output_text = output_text
        self.input_text = input_text
        # CMake repeats a target's flags for each of its files, so equal lines are kept once.
        self._lines = tuple(map(sys.intern, body.split("\n")))
        self.outputs = split_paths(output_text.replace("|", " "))  # implicit ones too
        # ninja evaluates these two as it reads the edge, and all others once it has read all.
        self.pool = ""
        self.dyndep = ""

    @property
    def body(self) -> str:
        """Each line of it starts with its newline."""
        return "\n".join(self._lines)

    @property
    def is_phony(self) -> bool:
        return self.rule is PHONY

    def explicit_inputs(self) -> list[str]:
        return split_paths(self.input_text.partition("|")[0])

    def dependencies(self) -> list[str]:
        """Explicit, implicit and order-only inputs. Nothing waits for a validation."""
        return split_paths(self.input_text.partition("|@")[0].replace("|", " "))

    def validations(self) -> list[str]:
        return split_paths(self.input_text.partition("|@")[2])

    def add_order_only(self, paths: list[str]) -> None:
        inputs, separator, validations = self.input_text.partition("|@")
        opening = "" if "||" in inputs else " ||"
        added = " ".join(map(syntax.mask_path, paths))
        self.input_text = f"{inputs}{opening} {added} {separator}{validations}"

    def bindings(self) -> dict[str, str]:
        found = BINDING.findall(body := self.body)
        if "\0" in body:
            return {name: syntax.plain(value) for name, value in found}
        return dict(found)

    def command(self) -> str:
        return self.evaluate("command")

    def evaluate(self, variable: str, quote: Callable[[str], str] = syntax.shell_quote) -> str:
        bindings = self.bindings()
        # An edge with no bindings has no scope of its own, so there the file's beat the rule's.
        nearest = bindings or self.scope.variables
        expanded: dict[str, str | None] = {}

        def lookup(name: str) -> str:
            if name in PATH_VARIABLES:
                text = self.output_text if name == "out" else self.input_text
                paths = map(quote, split_paths(text.partition("|")[0]))
                return ("\n" if name == "in_newline" else " ").join(paths)
            if name in nearest:
                return nearest[name]
            if name not in self.rule.templates:
                return self.scope.lookup(name)
            if name not in expanded:
                expanded[name] = None
                expanded[name] = expand(self.rule.templates[name], lookup)
            if (value := expanded[name]) is None:
                raise BadSyntax(f"in rule '{self.rule.name}', '{name}' refers to itself")
            return value

        return lookup(variable)


class Manifest:
    """A top file and all that it includes."""

    def __init__(self, directory: str) -> None:
        self.directory = directory  # where ninja runs; absolute
        self.files: list[str] = []  # the top one first, as ninja would name them
        self.scopes = [Scope()]
        self.pools: dict[str, int] = {}  # depths; 0 is no limit
        self.edges: list[Edge] = []
        self.producers: dict[str, Edge] = {}
        self.defaults: list[str] = []

    def refuse_to_overwrite(self, path: str) -> None:
        real = os.path.realpath(path)
        if any(real == os.path.realpath(os.path.join(self.directory, f)) for f in self.files):
            raise JobserverError(f"{path} is part of the original manifest; name another file")

    def add_rule(self, name: str, **values: str) -> Rule:
        rule = Rule(name, {variable: [value] for variable, value in values.items()})
        self.scopes[0].rules[name] = rule
        return rule

    def add_edge(self, rule: Rule, outputs: list[str], inputs: list[str]) -> Edge:
        output_text, input_text = (" ".join(map(syntax.mask_path, p)) for p in (outputs, inputs))
        edge = Edge(rule, self.scopes[0], output_text, input_text, _OWN_SCOPE)
        self.edges.append(edge)
        self.producers.update(dict.fromkeys(edge.outputs, edge))
        return edge


def expand(template: Template, lookup: Callable[[str], str]) -> str:
    if len(template) == 1:
        return template[0]
    parts = template.copy()
    parts[1::2] = map(lookup, template[1::2])
    return syntax.join_within_limit(parts)
