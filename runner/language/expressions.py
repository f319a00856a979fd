"""Expressions, and their values in three-valued logic."""

import operator
from collections.abc import Iterable
from typing import Protocol

from runner.language.syntax import ELEMENT, ExpressionNode, parse
from runner.language.values import UNKNOWN, Json, is_number, number_kept_as_text, truthy

_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Scope(Protocol):
    def root(self, name: str) -> Json:
        """The value of `inputs`, `item`, `with` or `run`."""

    def step(self, step_id: str, field: str) -> Json:
        """The value of `steps.ID.FIELD`."""


class Expression:
    """A parsed expression. Making one raises ValueError if the source is not valid."""

    __slots__ = ("calls_always", "source", "step_paths", "steps_read", "tree")

    def __init__(self, source: str) -> None:
        self.source = source.strip()
        self.tree = parse(self.source)
        nodes = list(self.tree.walk())
        paths = [node.value[1:] for node in nodes if node.op == "read" and node.value[0] == "steps"]
        self.steps_read: frozenset[str] = frozenset(path[0] for path in paths)
        # Each read of a step, as far as a name in its field: ("test", "log"), ("a", "outputs", "n")
        self.step_paths: frozenset[tuple[Json, ...]] = frozenset(tuple(path[:3]) for path in paths)
        self.calls_always = any(node.op == "always" for node in nodes)

    def evaluate(self, scope: Scope) -> Json:
        return evaluate(self.tree, scope)


def evaluate(node: ExpressionNode, scope: Scope, element: Json = None) -> Json:
    op = node.op
    if op == "literal":
        return node.value
    if op == "read":
        return _read(node.value, scope, element)
    if op == "always":
        return True
    values = (evaluate(each, scope, element) for each in node.operands)
    if op in ("&&", "||"):
        return _decide(values, op == "||")
    first = next(values)
    if first is UNKNOWN:
        return UNKNOWN
    if op == "!":
        return not truthy(first)
    if op == "select":
        return _select(first, node.value)
    if op in ("==", "!=", *_ORDER):
        return _compare(op, first, next(values))
    return _of_list(node, first, scope) if isinstance(first, list) else None


def _read(path: tuple[Json, ...], scope: Scope, element: Json) -> Json:
    if path[0] == "steps":
        return _select(scope.step(path[1], path[2]), path[3:])
    return _select(element if path[0] == ELEMENT else scope.root(path[0]), path[1:])


def _select(value: Json, path: tuple[str | int, ...]) -> Json:
    for part in path:
        if value is UNKNOWN:
            break
        if isinstance(part, int):
            value = value[part] if isinstance(value, list) and part < len(value) else None
        else:
            value = value.get(part) if isinstance(value, dict) else None
    return value


def _decide(values: Iterable[Json], decisive: bool) -> Json:
    """`or` when one true value decides, `and` when one false value does."""
    result: Json = not decisive
    for value in values:
        if value is UNKNOWN:
            result = UNKNOWN
        elif truthy(value) == decisive:
            return decisive
    return result


def _compare(op: str, left: Json, right: Json) -> Json:
    if right is UNKNOWN:
        return UNKNOWN
    if isinstance(left, str) and is_number(right):
        left = number_kept_as_text(left)
    elif isinstance(right, str) and is_number(left):
        right = number_kept_as_text(right)
    if op in _ORDER:
        return is_number(left) and is_number(right) and _ORDER[op](left, right)
    same = equal(left, right)
    return same if same is UNKNOWN else same == (op == "==")


def equal(left: Json, right: Json) -> Json:
    """True, false or UNKNOWN. Python's own == would take 1 for true."""
    result: Json = True
    pairs = [(left, right)]
    while pairs:
        left, right = pairs.pop()
        if left is UNKNOWN or right is UNKNOWN:
            result = UNKNOWN
        elif isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
            pairs.extend(zip(left, right, strict=True))
        elif isinstance(left, dict) and isinstance(right, dict) and left.keys() == right.keys():
            pairs.extend((value, right[key]) for key, value in left.items())
        elif isinstance(left, bool) != isinstance(right, bool) or left != right:
            return False
    return result


def _of_list(call: ExpressionNode, items: list[Json], scope: Scope) -> Json:
    if call.op == "length":
        return len(items)
    tests = (evaluate(call.operands[1], scope, item) for item in items)
    if call.op != "filter":
        return _decide(tests, call.op == "any")
    kept = []
    for item, test in zip(items, tests, strict=True):
        if test is UNKNOWN:
            return UNKNOWN
        if truthy(test):
            kept.append(item)
    return kept
