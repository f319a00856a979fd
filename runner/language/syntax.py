"""The parser of expressions."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from runner.language.diagnostics import suggest
from runner.language.values import MAX_DEPTH, TOO_DEEP, Json

ROOTS = ("inputs", "steps", "item", "with", "run")
ELEMENT = "."
FUNCTIONS = {"length": 1, "any": 2, "all": 2, "filter": 2, "always": 0}
ORDERINGS = ("<", "<=", ">", ">=")
NAME = r"[^\x00-,./:-@\[-^`{-\x7f\s]"  # ASCII letters, digits, _ and -, and all other scripts

_CONSTANTS = {"true": True, "false": False, "null": None}
_NOT = 3
_BINDING = {"||": 1, "&&": 2, "==": 4, "!=": 4, **dict.fromkeys(ORDERINGS, 5)}
_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?"
_TOKEN = rf"'(?:[^']|'')*+'|{_NUMBER}(?!{NAME})|\.?{NAME}+|[=!<>]=|&&|\|\||\S"
_ADVICE = {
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
    """`op` is an operator, a function's name, "literal", "read" or "select".

    A read's value is its path, from the root on. A select's is the path into its operand.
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


def parse(source: str) -> ExpressionNode:
    """The tree of an expression, or ValueError."""
    parser = _ExpressionParser(source)
    tree = parser.expression(0, 0)
    parser.expect("")
    return tree


def spelled(path: tuple[str | int, ...]) -> str:
    """A read's path as it is written."""
    rest = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path[1:])
    return rest if path[0] == ELEMENT and rest.startswith(".") else f"{path[0]}{rest}"


def _node(op: str, operands: list[ExpressionNode], value: Json = None) -> ExpressionNode:
    height = 1 + max((each.height for each in operands), default=0)
    if height > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    return ExpressionNode(op, tuple(operands), value, height)


def _unexpected(token: str, wanted: str) -> ValueError:
    advice = f"; {_ADVICE[token]}" if token in _ADVICE else ""
    return ValueError(
        f"expected {wanted}, but found {f'`{token}`' if token else 'no more'}{advice}"
    )


class _ExpressionParser:
    def __init__(self, source: str) -> None:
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
        """Read on for as long as operators bind tighter than `floor`."""
        if depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if self._next == "!" and floor <= _NOT:
            left = _node(self._take(), [self.expression(_NOT, depth + 1)])
        else:
            left = self._operand(depth)
        while (binding := _BINDING.get(self._next, 0)) > floor:
            op, operands = self._next, [left]
            while _BINDING.get(self._next) == binding:
                self._take()
                operands.append(self.expression(binding, depth + 1))
            if binding > _NOT and len(operands) > 2:
                raise ValueError("comparisons do not chain; join them with &&")
            left = _node(op, operands)
        return left

    def _operand(self, depth: int) -> ExpressionNode:
        token = self._take()
        if token in ROOTS:
            return _read((token, *self._path()))
        if token.startswith(ELEMENT):
            if not self._predicates:
                raise ValueError("`.` is the element only in the test of any, all or filter")
            return _read((ELEMENT, *filter(None, [token[1:]]), *self._path()))
        if token == "(":
            node = self.expression(0, depth + 1)
            self.expect(")")
        elif token in FUNCTIONS:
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
        if token in _ADVICE or not re.match(NAME, token):
            raise _unexpected(token, "a value")
        if self._next == "(":
            raise ValueError(f'there is no function "{token}"{suggest(token, FUNCTIONS)}')
        advice = (
            "a read starts from inputs, steps, item, with or run, and text goes in single quotes"
        )
        raise ValueError(f'"{token}" is unknown{suggest(token, [*ROOTS, *_CONSTANTS], advice)}')

    def _call(self, name: str, depth: int) -> ExpressionNode:
        self.expect("(")
        operands = [self.expression(0, depth + 1)] if FUNCTIONS[name] else []
        if FUNCTIONS[name] == 2:
            if self._take() != ",":
                raise ValueError(f"{name} takes a list and a test, as in {name}(xs, .size > 0)")
            self._predicates += 1
            operands.append(self.expression(0, depth + 1))
            self._predicates -= 1
        self.expect(")")
        return _node(name, operands)

    def _path(self) -> tuple[str | int, ...]:
        path: list[str | int] = []
        while self._next == "[" or self._next.startswith("."):
            token = self._take()
            if token == ".":
                raise _unexpected(self._next, "a name right after `.`")
            if token != "[":
                path.append(token[1:])
            elif re.fullmatch(r"[0-9]{1,18}", self._next):
                path.append(int(self._take()))
                self.expect("]")
            else:
                raise ValueError("an index is a whole number from 0, as in [0]")
        return tuple(path)


def _read(path: tuple[str | int, ...]) -> ExpressionNode:
    if path[0] == "steps" and [type(part) for part in path[1:3]] != [str, str]:
        raise ValueError(f"{spelled(path)} is not a value; read a field, as in steps.ID.outcome")
    return ExpressionNode("read", value=path)
