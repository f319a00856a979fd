"""Detects mistyped templates: braces that are not a template, but name something in scope."""

import re
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from runner.language.diagnostics import is_similar
from runner.language.event import EVENT
from runner.language.expressions import NAME, ROOTS
from runner.language.templates import ESCAPE, template_starts

_INSIDE = r"(?>(?!\{\{|\}\}).){0,300}+"
_BRACES = (
    rf"\\\{{\{{(?:{_INSIDE}\}}\}})?"
    rf"|\$?\{{\{{(?P<double>{_INSIDE})\}}\}}"
    r"|\{%(?P<jinja>[^%]{0,300})%\}"
    r"|\$\[\[(?P<gitlab>[^][]{0,300})\]\]"
    rf"|\$?\{{ *(?P<single>(?:inputs|steps)(?:\.{NAME}+)+) *\}}"
)
_PATH = rf"[.$]?{NAME}+(?:\.{NAME}+|\[['\"]{NAME}+['\"]\])*"
_EVENT_READS = {"pull_request": "event.pr", "diff": "event.pr.diff", "comment": "event.text"}
_KEYWORDS = ("end", "else", "break", "continue", "this")  # of Go and Handlebars


class ScopeNames(NamedTuple):
    """The names that a template could read at one location."""

    inputs: Container[str] = ()
    steps: Container[str] = ()
    needs: Container[str] = ()
    arguments: Container[str] = ()  # `with`
    has_item: bool = False
    has_event: bool = False  # the file has `on`
    bare: Mapping[str, str] = {}  # word -> the read that `{{ word }}` probably means


class _Everything:
    def __contains__(self, name: object) -> bool:
        return True


ANY_NAME = ScopeNames(_Everything(), _Everything(), _Everything(), _Everything(), has_item=True)


class NearMiss(NamedTuple):
    written: str
    read: str  # the expression that was probably meant
    line: int  # from 0

    @property
    def can_be_escaped(self) -> bool:
        return self.written.removeprefix("$").startswith("{{")


def has_braces(text: str) -> bool:
    return "{" in text or "$[[" in text


def near_misses(text: str, names: ScopeNames) -> Iterator[NearMiss]:
    """Yield braces that look like a mistyped template. `text` must have no real templates.

    Text may quote Helm, Go, Jinja or GitHub Actions, so the names decide: `${{ inputs.x }}` is a
    near miss only if `x` is a declared input.
    """
    if not has_braces(text):
        return
    line = counted = 0
    for match in re.finditer(_BRACES, text, re.DOTALL):
        if match.lastgroup and (read := _read_in(match[match.lastgroup], names)):
            line += text.count("\n", counted, match.start())
            counted = match.start()
            yield NearMiss(match[0], read, line)


def unescape(text: str, run_format: int) -> str:
    """Remove the escapes from a field that takes no template.

    A backslash is removed only where the braces would be an error without it. Elsewhere it may
    belong to a regular expression.
    """

    def replace(match: re.Match[str]) -> str:
        braces = match[0].replace("\\", "", 1)
        reads = any(near_misses(braces, ANY_NAME)) or 0 in template_starts(braces, in_fan_out=True)
        return braces if reads or braces.startswith("$") else match[0]

    if run_format == 1 or ESCAPE not in text:
        return text
    return re.sub(rf"\$?\\\{{\{{{_INSIDE}(?:\}}\}})?", replace, text, flags=re.DOTALL)


def _read_in(inside: str, names: ScopeNames) -> str | None:
    """Return the read that the text between braces probably means, if any."""
    alone = inside.strip().removeprefix("-").removesuffix("-").strip()
    if alone in names.bare and alone not in _KEYWORDS:
        return names.bare[alone]
    if names.has_item and re.fullmatch(r"(?i)(?:items?|itme|iten)(?:\.\S+)?", alone):
        return "".join(("item", *alone.partition(".")[1:]))
    if re.fullmatch(r"(?i)\.?runs?\.id", alone) and not alone.startswith(".R"):
        return "run.id"
    # Skip quoted strings, but not the quoted name in a path such as inputs['x'].
    for match in re.finditer(rf"'[^']*'|\"[^\"]*\"|({_PATH})", alone):
        if match[1] and (read := _read_of(match[1], names)):
            return read
    return None


def _event_read(name: str, rest: list[str]) -> str:
    field = next((each for each in EVENT.fields if is_similar(name, each)), None)
    return ".".join(["event", field, *rest]) if field else _EVENT_READS.get(name, "event.thread")


def _read_of(written: str, names: ScopeNames) -> str | None:
    is_githubs = written.startswith("github.")
    path = re.findall(f"{NAME}+", written.removeprefix("github.event."))
    root, name, rest = path[0], "".join(path[1:2]), path[2:]
    if written[0] in ".$" and (root not in ROOTS or root in ("item", "event")):
        return None  # a Go template's field or variable
    if names.has_event and not is_githubs and is_similar(root, "event"):
        return _event_read(name, rest)
    if name and name in names.inputs and is_similar(root, "inputs"):
        return ".".join(["inputs", name, *rest])
    is_step = (name in names.steps and is_similar(root, "steps")) or (
        root == "needs" and name in names.needs
    )
    if name and is_step:
        return ".".join(["steps", name, *(["outcome"] if rest in ([], ["result"]) else rest)])
    if root in names.steps and name in ("outputs", "outcome"):
        return ".".join(["steps", *path])
    is_own = (root == "with" and name and name in names.arguments) or (
        root == "item" and names.has_item
    )
    return ".".join(path) if is_own or path == ["run", "id"] else None
