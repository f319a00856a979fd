"""Parses and evaluates expressions, such as `steps.test.outcome == 'success'`.

The logic is three-valued: in a dry run, a result may be UNKNOWN.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from runner.language.diagnostics import suggest
from runner.language.values import (
    MAX_DEPTH,
    TOO_DEEP,
    UNKNOWN,
    Json,
    is_number,
    number_kept_as_text,
    truthy,
)

ReadPath = tuple[str | int, ...]  # such as ("inputs", "tags", 0)

ROOTS = ("inputs", "steps", "item", "with", "run", "event")
ELEMENT = "."
FUNCTIONS = {"length": 1, "any": 2, "all": 2, "filter": 2, "always": 0, "markdown": 1}
CASE_FUNCTIONS = {**FUNCTIONS, "contains": 2}  # for the `expect` of a test case
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
NAME = r"[^\x00-,./:-@\[-^`{-\x7f\s]"  # ASCII letters, digits, _ and -, and all other scripts

_CONSTANTS = {"true": True, "false": False, "null": None}
_NOT = 3
_PRECEDENCE = {"||": 1, "&&": 2, "==": 4, "!=": 4, **dict.fromkeys(ORDERINGS, 5)}
_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?"
_TOKEN = rf"'(?>[^']|'')*+'|{_NUMBER}(?!{NAME})|\.?{NAME}+|[=!<>]=|&&|\|\||\S"
_HINTS = {
    '"': "text goes in single quotes",
    "'": "the text has no closing quote",
    "=": "compare with ==",
    "&": "write &&",
    "|": "write ||; there are no filters",
    "and": "write &&",
    "or": "write ||",
    "not": "write !",
    "!": "put parentheses around ! and what it negates",
    **dict.fromkeys("${", "write the expression bare, with no braces around it"),
    **dict.fromkeys("+-*/%", "there is no arithmetic"),
}


class ExpressionNode(NamedTuple):
    """A syntax tree node. `op` is an operator, a function name, "literal", "read" or "select".

    For a read, `value` is the path from its root. For a select, it is the path into the operand.
    """

    op: str
    operands: tuple[ExpressionNode, ...] = ()
    value: Json = None
    height: int = 0

    def walk(self) -> Iterator[ExpressionNode]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(node.operands)


def _parse(source: str, functions: Mapping[str, int]) -> ExpressionNode:
    parser = _ExpressionParser(source, functions)
    tree = parser.expression(0, 0)
    parser.expect("")
    return tree


def format_path(path: ReadPath) -> str:
    """Format a path as it is written in an expression."""
    rest = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path[1:])
    return rest if path[0] == ELEMENT and rest.startswith(".") else f"{path[0]}{rest}"


def _node(op: str, operands: list[ExpressionNode], value: Json = None) -> ExpressionNode:
    height = 1 + max((each.height for each in operands), default=0)
    if height > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    return ExpressionNode(op, tuple(operands), value, height)


def _unexpected(token: str, wanted: str) -> ValueError:
    hint = f"; {_HINTS[token]}" if token in _HINTS else ""
    actual = f"`{token}`" if token else "no more"
    return ValueError(f"expected {wanted}, but found {actual}{hint}")


class _ExpressionParser:
    def __init__(self, source: str, functions: Mapping[str, int]) -> None:
        self._functions = functions
        self._tokens = (match[0] for match in re.finditer(_TOKEN, source))
        self._next = next(self._tokens, "")
        self._predicates = 0

    def _take(self) -> str:
        token, self._next = self._next, next(self._tokens, "")
        return token

    def expect(self, token: str) -> None:
        if self._next != token:
            raise _unexpected(self._next, f"`{token}`" if token else "an operator or the end")
        self._take()

    def expression(self, floor: int, depth: int) -> ExpressionNode:
        """Parse for as long as the operators have a higher precedence than `floor`."""
        if depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if self._next == "!" and floor <= _NOT:
            left = _node(self._take(), [self.expression(_NOT, depth + 1)])
        else:
            left = self._operand(depth)
        while (precedence := _PRECEDENCE.get(self._next, 0)) > floor:
            op, operands = self._next, [left]
            while _PRECEDENCE.get(self._next) == precedence:
                self._take()
                operands.append(self.expression(precedence, depth + 1))
            if precedence > _NOT and len(operands) > 2:
                raise ValueError("comparisons do not chain; join them with &&")
            left = _node(op, operands)
        return left

    def _operand(self, depth: int) -> ExpressionNode:
        token = self._take()
        if token in ROOTS:
            return _read_node((token, *self._path()))
        if token.startswith(ELEMENT):
            if not self._predicates:
                raise ValueError("`.` is the element only in the test of any, all or filter")
            return _read_node((ELEMENT, *filter(None, [token[1:]]), *self._path()))
        if token == "(":
            node = self.expression(0, depth + 1)
            self.expect(")")
        elif token in self._functions:
            node = self._call(token, depth)
        else:
            node = ExpressionNode("literal", value=self._literal(token))
        path = self._path()
        return _node("select", [node], path) if path else node

    def _literal(self, token: str) -> Json:
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if token == "[":
            if self._take() != "]":
                raise ValueError("the only list that can be written is []; take one from an input")
            return []
        if len(token) > 1 and token[0] == "'":
            return token[1:-1].replace("''", "'")
        if re.fullmatch(_NUMBER, token):
            if len(token) > 400 or not math.isfinite(float(token)):
                raise ValueError("a number in it is too large")
            return float(token) if "." in token else int(token)
        if token in _HINTS or not re.match(NAME, token):
            raise _unexpected(token, "a value")
        if self._next == "(":
            raise ValueError(f'there is no function "{token}"{suggest(token, self._functions)}')
        hint = f"a read starts from one of {', '.join(ROOTS)}, and text goes in single quotes"
        raise ValueError(f'"{token}" is unknown{suggest(token, [*ROOTS, *_CONSTANTS], hint)}')

    def _call(self, name: str, depth: int) -> ExpressionNode:
        self.expect("(")
        operands = [self.expression(0, depth + 1)] if self._functions[name] else []
        if name == "contains":
            self.expect(",")
            operands.append(self.expression(0, depth + 1))
        elif self._functions[name] == 2:
            if self._take() != ",":
                raise ValueError(f"{name} takes a list and a test, as in {name}(xs, .size > 0)")
            self._predicates += 1
            operands.append(self.expression(0, depth + 1))
            self._predicates -= 1
        self.expect(")")
        return _node(name, operands)

    def _path(self) -> ReadPath:
        path: list[str | int] = []
        while self._next == "[" or self._next.startswith("."):
            token = self._take()
            if token == ".":
                raise _unexpected(self._next, "a name right after `.`")
            if token != "[":
                path.append(token[1:])
            elif re.fullmatch(r"-?[0-9]{1,18}", self._next):
                path.append(int(self._take()))
                self.expect("]")
            else:
                raise ValueError("an index is a whole number, as in [0], or [-1] for the last")
        return tuple(path)


def _read_node(path: ReadPath) -> ExpressionNode:
    if path[0] == "steps" and [type(part) for part in path[1:3]] != [str, str]:
        raise ValueError(
            f"{format_path(path)} is not a value; read a field, as in steps.ID.outcome"
        )
    return ExpressionNode("read", value=path)


class Scope(Protocol):
    def root(self, name: str) -> Json:
        """Return the value of `inputs`, `item`, `with`, `run` or `event`."""

    def step(self, step_id: str, field: str) -> Json:
        """Return the value of `steps.ID.FIELD`."""


class Expression:
    """A parsed expression. The constructor raises ValueError on a syntax error."""

    __slots__ = ("calls_always", "event_paths", "source", "step_paths", "steps_read", "tree")

    def __init__(self, source: str, functions: Mapping[str, int] = FUNCTIONS) -> None:
        self.source = source.strip()
        self.tree = _parse(self.source, functions)
        nodes = list(self.tree.walk())
        reads = [node.value for node in nodes if node.op == "read"]
        paths = [path[1:] for path in reads if path[0] == "steps"]
        self.event_paths = frozenset(path[1:] for path in reads if path[0] == "event")
        self.steps_read: frozenset[str] = frozenset(path[0] for path in paths)
        # Reads of steps, cut to three parts: ("test", "log"), ("a", "outputs", "n")
        self.step_paths: frozenset[tuple[Json, ...]] = frozenset(tuple(path[:3]) for path in paths)
        self.calls_always = any(node.op == "always" for node in nodes)

    def evaluate(self, scope: Scope) -> Json:
        return evaluate(self.tree, scope)


def evaluate(node: ExpressionNode, scope: Scope, element: Json = None) -> Json:
    """Evaluate a syntax tree. `element` is the value of `.` in any, all and filter."""
    op = node.op
    if op == "literal":
        return node.value
    if op == "read":
        return _read(node.value, scope, element)
    if op == "always":
        return True
    values = (evaluate(each, scope, element) for each in node.operands)
    if op in ("&&", "||"):
        return _combine(values, op == "||")
    first = next(values)
    if first is UNKNOWN or op == "markdown":  # which only changes how a body shows the value
        return first
    if op == "!":
        return not truthy(first)
    if op == "select":
        return _select(first, node.value)
    if op in ("==", "!=", "contains", *ORDERINGS):
        return _compare(op, first, next(values))
    return _call_on_list(node, first, scope) if isinstance(first, list) else None


def _read(path: tuple[Json, ...], scope: Scope, element: Json) -> Json:
    if path[0] == "steps":
        return _select(scope.step(path[1], path[2]), path[3:])
    return _select(element if path[0] == ELEMENT else scope.root(path[0]), path[1:])


def _select(value: Json, path: ReadPath) -> Json:
    for part in path:
        if value is UNKNOWN:
            break
        if isinstance(part, int):
            is_there = isinstance(value, list) and -len(value) <= part < len(value)
            value = value[part] if is_there else None
        else:
            value = value.get(part) if isinstance(value, dict) else None
    return value


def _combine(values: Iterable[Json], decisive: bool) -> Json:
    """Combine values with `or` if `decisive` is True, and with `and` if it is False."""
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
    if op == "contains":
        if isinstance(left, list):
            return _combine((equal(each, right) for each in left), True)
        return isinstance(left, str) and isinstance(right, str) and right in left
    if isinstance(left, str) and is_number(right):
        left = number_kept_as_text(left)
    elif isinstance(right, str) and is_number(left):
        right = number_kept_as_text(right)
    if op in ORDERINGS:
        return is_number(left) and is_number(right) and ORDERINGS[op](left, right)
    same = equal(left, right)
    return same if same is UNKNOWN else same == (op == "==")


def equal(left: Json, right: Json) -> Json:
    """Compare deeply, and return True, False or UNKNOWN. Unlike in Python, 1 is not true."""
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


def _call_on_list(call: ExpressionNode, items: list[Json], scope: Scope) -> Json:
    if call.op == "length":
        return len(items)
    tests = (evaluate(call.operands[1], scope, item) for item in items)
    if call.op != "filter":
        return _combine(tests, call.op == "any")
    kept = []
    for item, test in zip(items, tests, strict=True):
        if test is UNKNOWN:
            return UNKNOWN
        if truthy(test):
            kept.append(item)
    return kept
