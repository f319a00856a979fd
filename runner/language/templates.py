"""Parses and renders `{{ expression }}` templates."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from runner.language.diagnostics import RUN_FORMAT
from runner.language.event import EVENT
from runner.language.expressions import NAME, Expression, Scope
from runner.language.types import Type, as_declared
from runner.language.values import UNKNOWN, Json, has_unknown, to_text

ESCAPE = "\\{{"
# Only with its own fields, since other templates that prompts quote have an `event` too.
_EVENT = rf"event\.(?:{'|'.join(EVENT.fields)})"
# `with` and then a space opens a block in Go's templates, which prompts and commands may quote.
_OPENING = (
    r"(?<!\$)\{\{(?=(?>[\s!(]|[A-Za-z_]\w*+\s*+\()*+"
    rf"(inputs|steps|item|run\.id|{_EVENT}|with(?!\s++[^}})\s]))(?!{NAME}))"
)
_REST = r"((?>'[^']*+'|[^'}]|\}(?!\}))*+)\}\}"


class Placeholder(NamedTuple):
    expression: Expression
    written: str  # with its braces
    line: int  # in the template, from 0
    start: int


class TemplateError(NamedTuple):
    message: str
    line: int


def template_starts(text: str, in_fan_out: bool, run_format: int = RUN_FORMAT) -> Iterator[int]:
    """Yield where each template opens. Format 1 has no escape, `run.id` or `event`."""
    if "{{" in text:
        pattern = _OPENING if run_format == 1 else f"{re.escape(ESCAPE)}|{_OPENING}"
        for match in re.finditer(pattern, text):
            root = match[1]
            if root and (in_fan_out or root != "item") and (run_format > 1 or "." not in root):
                yield match.start()


class Template:
    """A parsed template. Placeholders with a syntax error are listed in `errors`."""

    __slots__ = ("errors", "parts", "placeholders", "source")

    def __init__(
        self, source: str, *, in_fan_out: bool = False, run_format: int = RUN_FORMAT
    ) -> None:
        def plain(text: str) -> str:
            return text if run_format == 1 else text.replace(ESCAPE, "{{")

        self.source = source
        self.parts: list[str | Placeholder] = []
        self.errors: list[TemplateError] = []
        done = line = 0
        for start in template_starts(source, in_fan_out, run_format):
            if start < done:
                continue
            line += source.count("\n", done, start)
            match = re.compile(_REST).match(source, start + 2)
            if not match:
                shown = source[start : start + 40].partition("\n")[0]
                message = f"`{shown}` is never closed; end its quotes, and end it with }}}}"
                self.errors.append(TemplateError(message, line))
                break
            written = source[start : match.end()]
            try:
                placeholder = Placeholder(Expression(match[1]), written, line, start)
                self.parts += plain(source[done:start]), placeholder
            except ValueError as error:
                self.errors.append(TemplateError(f"in {written}: {error}", line))
            line += written.count("\n")
            done = match.end()
        self.parts = [part for part in (*self.parts, plain(source[done:])) if part]
        self.placeholders = [part for part in self.parts if isinstance(part, Placeholder)]

    def without_placeholders(self) -> str:
        """Return the source with each placeholder replaced by a NUL and its line breaks."""
        pieces, done = [], 0
        for placeholder in self.placeholders:
            line_breaks = "\n" * placeholder.written.count("\n")
            pieces += [self.source[done : placeholder.start], "\0", line_breaks]
            done = placeholder.start + len(placeholder.written)
        return "".join([*pieces, self.source[done:]])

    def render(self, scope: Scope) -> str:
        """Fill in the placeholders. One whose value is unknown stays as it was written."""
        return "".join(part if isinstance(part, str) else _fill(part, scope) for part in self.parts)

    def value(self, scope: Scope) -> Json:
        """Like `render`, but a template that is a single placeholder keeps its value's type."""
        if len(self.parts) == len(self.placeholders) == 1:
            return self.placeholders[0].expression.evaluate(scope)
        if any(has_unknown(each.expression.evaluate(scope)) for each in self.placeholders):
            return UNKNOWN
        return self.render(scope)


def _fill(placeholder: Placeholder, scope: Scope) -> str:
    value = placeholder.expression.evaluate(scope)
    return placeholder.written if has_unknown(value) else to_text(value)


class ValueTemplate(NamedTuple):
    """The value of `with`, `read` or `post`: JSON with a Template in place of each string."""

    tree: Json
    declared: Type | None = None  # the type that the called file or the action expects

    def render(self, scope: Scope) -> Json:
        return _map(as_declared(self.tree, self.declared), lambda template: template.value(scope))


def _map(tree: Json, fill: Callable[[Template], Json]) -> Json:
    if isinstance(tree, dict):
        return {key: _map(each, fill) for key, each in tree.items()}
    if isinstance(tree, list):
        return [_map(each, fill) for each in tree]
    return fill(tree) if isinstance(tree, Template) else tree
