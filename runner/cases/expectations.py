"""A case's `expect`: parses each expression, and refuses one that is wrong or cannot fail."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from runner.cases.paths import step_hint
from runner.cases.step_types import STATUS, StepFields, Types
from runner.cases.yaml_values import is_null
from runner.language.always_false import is_always_false
from runner.language.diagnostics import DiagnosticCode, SourceLocation
from runner.language.event import EVENT
from runner.language.expression_checks import FIXED_TYPES
from runner.language.expressions import (
    CASE_FUNCTIONS,
    NAME,
    Expression,
    ExpressionNode,
    ReadPath,
    format_path,
)
from runner.language.type_inference import TypeInference, describe_operand
from runner.language.types import BOOLEAN, JSON, Type, describe

_EXAMPLE = "\"steps.test.outcome == 'success'\""
_INVALID = DiagnosticCode.INVALID_EXPRESSION
_LACKS = {
    "prompt": "is not a prompt",
    "post": "has no `post`",
    "deliver": "has no `deliver`",
    "pr": "has no `deliver`",
    "env": "is not a command",
    "end": "runs no workflow; the workflow's own end is run.end",
    "limit": "has no `on_limit`",
    **dict.fromkeys(("choice", "note"), "has no `approve` or `choose`"),
    **dict.fromkeys(("items", "results", "branches"), "has no `for_each`"),
}


class Expectation(NamedTuple):
    line: int
    source: str
    tree: ExpressionNode


def read_expectations(location: SourceLocation, types: Types) -> list[Expectation]:
    given = location.value
    if isinstance(given, dict) and given:
        location.error(_INVALID, f"must be a list of expressions, each like {_EXAMPLE}")
        return []
    if is_null(given) or not given:
        message = f"must list what is to be true, or the case could never fail; add {_EXAMPLE}"
        location.error(DiagnosticCode.MISSING_KEY, message)
        return []
    listed = map(location.at, range(len(given))) if isinstance(given, list) else [location]
    return list(filter(None, (read_expectation(each, types) for each in listed)))


def read_expectation(location: SourceLocation, types: Types) -> Expectation | None:
    if not isinstance(location.value, str) or is_null(location.value):
        location.error(_INVALID, f"must be an expression; put quotes around it, as in {_EXAMPLE}")
        return None
    source, before = location.value.strip(), len(location.found)
    try:
        tree = Expression(_with_items(source), CASE_FUNCTIONS).tree
    except ValueError as error:
        hint = ". In YAML ` #` starts a comment, so put double quotes around the whole line"
        location.error(_INVALID, str(error) + hint * (source.count("'") % 2))
        return None
    checker = _Checker(location, types)
    tree = checker.spell_out(tree)
    checker.check_test(tree)
    if len(location.found) == before and (problem := _cannot_fail(tree)):
        location.error(_INVALID, problem)
    return Expectation(location.line, source, tree) if len(location.found) == before else None


def _with_items(source: str) -> str:
    """The parser wants a field after `steps.ID`, and a path has an item's index there."""
    pattern = rf"'[^']*+'|(?<!\.)(?<!{NAME})(steps\s*\.{NAME}++)(?=\s*\[)"
    return re.sub(pattern, lambda found: f"{found[1]}.items" if found[1] else found[0], source)


def _cannot_fail(tree: ExpressionNode) -> str | None:
    nodes = list(tree.walk())
    if any(node.op in ("always", "markdown") for node in nodes):
        return "always() and markdown() have no meaning here; remove the call"
    if not any(n.op == "read" and n.value[0] in ("steps", "run", "inputs") for n in nodes):
        return f"reads nothing of the run, so no edit could make it fail; write one like {_EXAMPLE}"
    if is_always_false(_negated(tree)) or any(map(_is_trivial, _alternatives(tree))):
        return "is always true, so it could never fail; correct it, or remove it"
    return None


def _negated(node: ExpressionNode) -> ExpressionNode:
    if node.op in ("&&", "||"):
        return ExpressionNode(
            "||" if node.op == "&&" else "&&", tuple(map(_negated, node.operands))
        )
    if node.op in ("==", "!="):
        return node._replace(op="!=" if node.op == "==" else "==")
    return node.operands[0] if node.op == "!" else ExpressionNode("!", (node,))


def _alternatives(node: ExpressionNode) -> Iterator[ExpressionNode]:
    if node.op != "||":
        yield node
    for each in node.operands if node.op == "||" else ():
        yield from _alternatives(each)


def _is_trivial(node: ExpressionNode) -> bool:
    if node.op == ">=" and node.operands[0].op == "length":
        return node.operands[1] == ExpressionNode("literal", value=0)
    return node.op in ("==", "contains") and node.operands[0] == node.operands[1]


class _Checker(TypeInference):
    def __init__(self, location: SourceLocation, types: Types) -> None:
        super().__init__(location, self._root)
        self._types = types
        self._flow = types.definitions.workflows[types.definitions.name]

    def spell_out(self, node: ExpressionNode) -> ExpressionNode:
        """Write the index of an inner fan-out, as in `steps.a.b[0]`, as `steps.a.b.items[0]`."""
        if node.op != "read":
            return node._replace(operands=tuple(map(self.spell_out, node.operands)))
        path = node.value
        if path[0] != "steps" or path[1] not in self._flow.steps:
            return node
        type, spelt = self._types.of_step(self._flow.steps[path[1]]), list(path[:2])
        for part in path[2:]:
            if (
                isinstance(part, int)
                and isinstance(type.fields, StepFields)
                and type.fields.is_fan_out
            ):
                type = type.fields["items"]
                spelt.append("items")
            type = (type.element if isinstance(part, int) else type.fields.get(part)) or JSON
            spelt.append(part)
        return node._replace(value=tuple(spelt))

    def check_test(self, node: ExpressionNode, element: Type = JSON) -> None:
        """Check an expression that is taken as true or false."""
        type = self.of(node, element)
        if type.element or type is STATUS or type is FIXED_TYPES["outcome"]:
            hint = "count it with length()" if type.element else "compare it with =="
            message = f"{describe_operand(node)} counts as true whatever it holds; {hint}"
            self._location.error(_INVALID, message)

    def of(self, node: ExpressionNode, element: Type = JSON) -> Type:
        if node.op in ("!", "&&", "||"):
            for each in node.operands:
                self.check_test(each, element)
            return BOOLEAN
        if node.op in ("==", "!=", "contains"):
            self._check_comparison(node, [self.of(each, element) for each in node.operands])
            return BOOLEAN
        if node.op in ("any", "all", "filter"):
            items = self.of(node.operands[0], element)
            self.expect("list", node.operands[0], items, f"{node.op} takes a list")
            self.check_test(node.operands[1], items.element or JSON)
            return Type("list", element=items.element or JSON) if node.op == "filter" else BOOLEAN
        type = super().of(node, element)
        if _holds_steps(type):
            name = describe_operand(node)
            self._location.error(_INVALID, f"{name} is not a value; read a field, such as outcome")
            return JSON
        return type

    def _check_comparison(self, node: ExpressionNode, types: list[Type]) -> None:
        (left, right), operands = types, list(node.operands)
        if any(each.element and _holds_steps(each.element) for each in types):
            message = "a list of items or passes cannot be compared; use length, any or all"
            self._location.error(DiagnosticCode.TYPE_MISMATCH, message)
            return
        if node.op == "contains" and not left.is_text:
            self.expect("list", operands[0], left, _CONTAINS + _field_hint(left))
            left = left.element or JSON
        elif node.op == "contains":
            left = Type("string")
            if operands[1].op == "literal" and operands[1].value in ("", None):
                self._location.error(_INVALID, "contains needs some text to look for")
        before = len(self._location.found)
        self._check_word(operands[0], left, operands[1])
        self._check_word(operands[1], right, operands[0])
        kinds = {"string" if each.is_text else each.kind for each in (left, right)}
        # Text such as 007 equals its number.
        may_equal = (
            len(kinds) == 1
            or "json" in kinds
            or (kinds == {"string", "number"} and node.op != "contains")
        )
        if not may_equal and len(self._location.found) == before:
            hint = _field_hint(left) or _field_hint(right) or "; correct one of them"
            message = f"compares {describe(left)} with {describe(right)}, which are never equal"
            self._location.error(DiagnosticCode.TYPE_MISMATCH, message + hint)

    def _root(self, path: ReadPath) -> Type:
        if path[0] == "steps" and path[1] in self._flow.steps:
            return self._select(self._types.of_step(self._flow.steps[str(path[1])]), path[:3], 2)
        roots = {"inputs": Type("map", fields=self._flow.inputs), "event": EVENT}
        if type := self._types.of_run() if path[0] == "run" else roots.get(str(path[0])):
            return type
        if path[0] == "steps":
            message = f'there is no step "{path[1]}"{step_hint(str(path[1]), self._flow)}'
        else:
            message = f"only a step reads `{path[0]}`; read its prompt, or steps.ID[N].item"
        self._location.error(DiagnosticCode.INVALID_READ, message)
        return JSON

    def _report_missing(self, type: Type, path: ReadPath) -> None:
        part, fields = path[-1], type.fields
        if type.kind != "map" or isinstance(part, int):
            super()._report_missing(type, path)
            return
        holder = format_path(path[:-1])
        cause = f'has no "{part}"{self._location.suggest(part, fields) or "; declare it"}'
        if isinstance(fields, StepFields):
            if fields.is_fan_out and part in fields["items"].element.fields:  # type: ignore[union-attr]
                cause = f"is a fan-out; name an item, as in {holder}[0].{part}"
            elif part in _LACKS:
                cause = _LACKS[part]
            elif (output := fields.get("outputs")) and part in output.fields:
                cause = f'has no "{part}"; did you mean {holder}.outputs.{part}?'
        message = f"reads {format_path(path)}, but {holder} {cause}"
        self._location.error(DiagnosticCode.INVALID_READ, message)


_CONTAINS = "contains looks in text or in a list"


def _holds_steps(type: Type) -> bool:
    """Whether it is a step, or a workflow's `steps`."""
    if isinstance(type.fields, StepFields):
        return True
    return any(isinstance(each.fields, StepFields) for each in type.fields.values())


def _field_hint(type: Type) -> str:
    return f"; read a field, such as .{next(iter(type.fields))}" if type.fields else ""
