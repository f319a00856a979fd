"""List the values that an expectation compared, each under the words that read it."""

from collections.abc import Iterator

from runner.cases.step_values import CaseScope, StepList, StepValue
from runner.language.expressions import ELEMENT, ExpressionNode, evaluate, format_path
from runner.language.values import UNKNOWN, Json, to_text

_MAX_ELEMENTS = 10
_ON_LISTS = ("any", "all", "filter")


def compared_values(tree: ExpressionNode, scope: CaseScope) -> dict[str, Json]:
    return {name: _plain(value) for name, value in _values(tree, scope)}


def _values(node: ExpressionNode, scope: CaseScope) -> Iterator[tuple[str, Json]]:
    if node.op in ("read", "select", "length"):
        yield written(node), evaluate(node, scope)
    elif node.op in _ON_LISTS:
        name, elements = written(node.operands[0]), evaluate(node.operands[0], scope)
        reads = list(_reads(node.operands[1]))
        if not (isinstance(elements, list) and elements):
            yield name, elements
            elements = []
        # Those that made it fail come first.
        wanted = node.op != "all"
        tests = (bool(evaluate(node.operands[1], scope, each)) == wanted for each in elements)
        order = sorted(zip(tests, range(len(elements)), strict=True), key=lambda each: not each[0])
        for _, index in order[:_MAX_ELEMENTS]:
            for read in (each for each in reads if each.value[0] == ELEMENT):
                path = (f"{name}[{index}]", *read.value[1:])
                yield format_path(path), evaluate(read, scope, elements[index])
        yield from ((written(r), evaluate(r, scope)) for r in reads if r.value[0] != ELEMENT)
    else:
        for each in node.operands:
            yield from _values(each, scope)


def _reads(node: ExpressionNode) -> Iterator[ExpressionNode]:
    """Yield the reads of a test, but not those of a test inside it, whose `.` is another."""
    if node.op == "read":
        yield node
    for each in node.operands[:1] if node.op in _ON_LISTS else node.operands:
        yield from _reads(each)


def written(node: ExpressionNode) -> str:
    if node.op == "read":
        return format_path(node.value)
    if node.op == "literal":
        return literal(node.value)
    if node.op == "select":
        return format_path((written(node.operands[0]), *node.value))
    if node.op.isalpha():
        return f"{node.op}({', '.join(map(written, node.operands))})"
    parts = [f"({written(n)})" if n.op in ("&&", "||") else written(n) for n in node.operands]
    return f"!({parts[0]})" if node.op == "!" else f" {node.op} ".join(parts)


def literal(value: Json) -> str:
    """Write a value as an expression would have it. Maps and lists are JSON."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "null" if value is None else to_text(value)


def _plain(value: Json) -> Json:
    if isinstance(value, StepValue):
        return value.path
    if isinstance(value, list | StepList):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return "(unknown)" if value is UNKNOWN else value
