"""Write a recorded case as YAML that a person would have written."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from runner.cases.assumptions import OUTCOMES, Assumption, default_for, is_long_form
from runner.cases.paths import name_of_run
from runner.engine.actions import HANDLERS
from runner.engine.node import Node
from runner.language.definition import Definitions
from runner.language.expressions import equal
from runner.language.values import Json, Scalar, resolve

Given = Mapping[str, list[tuple[Node, Assumption]]]


def written_assumptions(given: Given, definitions: Definitions) -> dict[str, Json]:
    """Return `assume`, without what a case assumes anyway."""
    by_node = {node: assumed for passes in given.values() for node, assumed in passes}
    written: dict[str, Json] = {}
    for path, passes in sorted(given.items(), key=lambda each: each[1][0][0].order):
        if any(_is_needed(node, assumed, by_node) for node, assumed in passes):
            forms = [_form(node, assumed) for node, assumed in passes]
            while forms[1:] and _same(forms[-1], forms[-2]):
                forms.pop()
            written[path or name_of_run(definitions)] = {"passes": forms} if forms[1:] else forms[0]
    return _joined(written, given)


def _is_needed(node: Node, assumed: Assumption, by_node: Mapping[Node, Assumption]) -> bool:
    if node.is_container and not node.step.gate:
        return assumed != Assumption()
    return assumed != default_for(node, by_node)


def _form(node: Node, assumed: Assumption) -> Json:
    usual = Assumption()._asdict()
    fields = {k: v for k, v in assumed._asdict().items() if v != usual[k]}
    if node.has_action and assumed.outcome == "failed":
        default = HANDLERS[node.step.action.kind].failure_code
        fields = {key: value for key, value in fields.items() if (key, value) != ("code", default)}
    options = node.step.gate.options if node.step.gate else ()
    if fields.keys() <= {"outcome"} and assumed.outcome not in options:
        return assumed.outcome
    if fields.keys() == {"choice"} and assumed.choice not in OUTCOMES:
        return assumed.choice
    outputs, type = assumed.outputs, node.step.output
    is_plain = isinstance(outputs, dict | list) and not is_long_form(outputs, type)
    if fields.keys() == {"outputs"} and is_plain:
        return outputs
    return fields if is_long_form(fields, type) else {"outcome": assumed.outcome} | fields


def _joined(written: dict[str, Json], given: Given) -> dict[str, Json]:
    """Where all the items of a fan-out did the same, one path with no index stands for them."""
    groups: dict[str, list[str]] = {}
    for path, passes in given.items():
        if "[" in path and not passes[0][0].is_fan_out:
            groups.setdefault(re.sub(r"\[[0-9]+\]", "", path), []).append(path)
    renamed: dict[str, str] = {}
    for name, paths in groups.items():
        is_whole = any(each.covers_all_items for path in paths for _, each in given[path])
        is_taken = name in written or any(node.step.gate for node, _ in given[paths[0]])
        is_same = all(p in written and _same(written[p], written[paths[0]]) for p in paths)
        if paths[1:] and is_same and not (is_whole or is_taken):
            renamed |= dict.fromkeys(paths, name)
    return {renamed.get(path, path): form for path, form in written.items()}


def _same(one: Json, other: Json) -> bool:
    return equal(one, other) is True


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def text(self, text: str) -> yaml.ScalarNode:
        # PyYAML follows YAML 1.1, which takes fewer forms for numbers, and more for line breaks.
        is_odd = not text.replace("\n", "").isprintable() or isinstance(resolve(text), Scalar)
        style = '"' if is_odd or " == " in text or " != " in text else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_multi_representer(str, lambda dumper, text: dumper.text(str(text)))
_Dumper.add_representer(str, _Dumper.text)


def as_yaml(document: Json) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)
