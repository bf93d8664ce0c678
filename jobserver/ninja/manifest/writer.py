"""Write a manifest as one flat file, so that its edges can stand in any order.

Edges of a `subninja` lose their scope that way. Each is given, as bindings of its own, the
variables that it would otherwise miss.
"""

import os
import re
from collections.abc import Iterator, Mapping

from jobserver.errors import JobserverError
from jobserver.ninja.manifest import syntax
from jobserver.ninja.manifest.model import (
    BINDING,
    PATH_VARIABLES,
    PHONY,
    RULE_VARIABLES,
    Edge,
    Manifest,
    Rule,
    Scope,
)
from jobserver.system.drafts import draft_of

_REQUIRED_VERSION = "ninja_required_version"


def write_manifest(
    manifest: Manifest, path: str, comment: str, pools: Mapping[Edge, str] | None = None
) -> None:
    """Replace `path` in one step. `pools` moves edges to other pools of the manifest."""
    try:
        with draft_of(path) as draft, open(draft, "xb") as file:
            file.write(os.fsencode(f"# {comment}\n"))
            for masked in _Writer(manifest, pools or {}).pieces():
                file.write(os.fsencode(syntax.spell(masked)))
    except syntax.BadSyntax as error:
        raise JobserverError(f"{manifest.files[0]}: {error}") from None
    except OSError as error:
        raise JobserverError(f"cannot write {path}: {error.strerror}") from None


class _Writer:
    """Produces the flat file piece by piece, as masked text (see `syntax`)."""

    def __init__(self, manifest: Manifest, pools: Mapping[Edge, str]) -> None:
        self.manifest = manifest
        self.pools = pools
        self.top = manifest.scopes[0]
        self.scope_numbers = {scope: number for number, scope in enumerate(manifest.scopes)}
        # Leave out those that ninja looks up for each edge: at the top they would reach all edges.
        self.variables = {
            name: value for name, value in self.top.variables.items() if name not in RULE_VARIABLES
        }
        self.rule_names = self.unique_rule_names()
        self.inherited: dict[tuple[Rule, Scope, bool], dict[str, str]] = {}
        self.sets_rule_variables = not RULE_VARIABLES.isdisjoint(self.top.variables)

    def pieces(self) -> Iterator[str]:
        edges = self.manifest.edges
        # This also adds to the variables, so it comes before they are written.
        lost = {
            edge: self.lost_variables(edge)
            for edge in edges
            if edge.scope is not self.top or self.sets_rule_variables
        }
        yield "".join(self.declarations())
        yield from (self.edge(edge, lost.get(edge, "")) for edge in edges)
        yield "".join(f"default {syntax.mask_path(t)}\n" for t in self.manifest.defaults)

    def unique_rule_names(self) -> dict[Rule, str]:
        names: dict[str, Rule] = {}
        for number, scope in enumerate(self.manifest.scopes):
            for name, rule in scope.rules.items():
                while name in names:
                    name += f".{number}"
                names[name] = rule
        return {rule: name for name, rule in names.items()}

    def declarations(self) -> Iterator[str]:
        versions = {scope.variables.get(_REQUIRED_VERSION, "") for scope in self.manifest.scopes}
        if newest := max(versions, key=lambda text: [*map(float, re.findall("[0-9]+", text))]):
            # It must come before the syntax that it allows.
            self.variables.pop(_REQUIRED_VERSION, None)
            yield f"{_REQUIRED_VERSION} = {syntax.mask_value(newest)}\n"
        yield f"{syntax.PIPE_VARIABLE} = |\n"
        for name, value in self.variables.items():
            yield f"{name} = {syntax.mask_value(value)}\n"
        for name, depth in self.manifest.pools.items():
            yield f"pool {name}\n  depth = {depth}\n"
        for rule, name in self.rule_names.items():
            if rule is not PHONY:
                yield f"rule {name}\n"
                for variable, template in rule.templates.items():
                    if template != [""]:
                        yield f"  {variable} = {syntax.mask_template(template)}\n"

    def edge(self, edge: Edge, lost_variables: str) -> str:
        body = lost_variables + edge.body  # of two bindings, the later one wins
        mentions = edge.rule.mentions
        if edge.dyndep or "dyndep" in mentions:
            body += self.settled(edge, "dyndep", edge.dyndep)
        pool = self.pools.get(edge, edge.pool)
        if pool or "pool" in mentions or pool != edge.pool:
            body += self.settled(edge, "pool", pool)
        return f"build {edge.output_text}: {self.rule_names[edge.rule]} {edge.input_text}{body}\n"

    def settled(self, edge: Edge, name: str, value: str) -> str:
        if name in edge.rule.references and edge.evaluate(name) != value:
            raise syntax.BadSyntax(f"cannot move {edge.outputs[0]}, as its rule uses ${name}")
        return f"\n  {name} = {syntax.mask_value(value)}"

    def lost_variables(self, edge: Edge) -> str:
        key = rule, scope, has_bindings = edge.rule, edge.scope, bool(BINDING.search(edge.body))
        if key not in self.inherited:
            self.inherited[key] = {}
            wanted = rule.references | (RULE_VARIABLES - {"pool", "dyndep"})
            for name in sorted(wanted - PATH_VARIABLES):
                owner = scope.owner(name)
                if name in rule.templates and (has_bindings or owner is not scope):
                    continue
                if owner is None:
                    continue
                if owner is not self.top or name in RULE_VARIABLES:
                    alias = f"jobserver.{self.scope_numbers[owner]}.{name}"
                    self.variables[alias] = owner.variables[name]
                    self.inherited[key][name] = alias
        return "".join(f"\n  {name} = ${{{alias}}}" for name, alias in self.inherited[key].items())
