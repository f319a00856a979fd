"""Renders a workflow's diagram as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from runner.engine.run import Run
from runner.language.definition import Definitions
from runner.views.diagram import MAX_BOXES, Box, diagram

MAX_BYTES = 45_000  # Mermaid refuses more than 50,000 characters

_RECTANGLE = '["{}"]'
_SHAPES = {
    "prompt": '("{}")',
    "workflow": '[["{}"]]',
    "gate": '{{{{"{}"}}}}',
    "end": '(["{}"])',
    "more": '>"{}"]',
}
# A tint over the page's own background, so that text is legible in light and dark themes.
_COLOURS = {
    "succeeded": "#2da44e",
    "failed": "#e5484d",
    "waiting": "#d4a017",
    "held": "#d4a017",
    "running": "#3b82f6",
    "delivering": "#3b82f6",
}
_GREY = "#8b949e"
# Labels are parsed as HTML and Markdown, so escape all but letters, digits and safe punctuation.
_UNSAFE = r"(?![ ,…/])[\W_](?<![^\W_][-_](?=[^\W_]))(?<!:(?= ))"


def mermaid(definitions: Definitions, run: Run | None = None, limit: int = MAX_BYTES) -> str:
    """Return the flowchart, drawing fewer steps until it fits in `limit` bytes."""
    most = MAX_BOXES
    while len((text := _flowchart(diagram(definitions, run, most))).encode()) > limit and most > 1:
        most //= 2
    return text


def _flowchart(root: Box) -> str:
    lines = ["flowchart TD", *(_subgraph(root, "  ") if root.remarks else _contents(root, "  "))]
    by_status: dict[str, list[str]] = {}
    for box in root.walk():
        if box.status:
            by_status.setdefault(box.status, []).append(box.key)
    for status, keys in by_status.items():
        colour = _COLOURS.get(status, _GREY)
        dashes = ",stroke-dasharray:4" if status in ("skipped", "cancelled") else ""
        lines.append(f"  classDef {status} fill:{colour}22,stroke:{colour}{dashes}")
        lines.append(f"  class {','.join(keys)} {status}")
    return "\n".join(lines)


def _contents(parent: Box, indent: str) -> Iterator[str]:
    for box in parent.boxes:
        if box.boxes:
            yield from _subgraph(box, indent)
        else:
            text = "<br>".join(map(_escaped, (box.title, *box.remarks)))
            shape = '[/"{}"/]' if box.is_fan_out else _SHAPES.get(box.shape, _RECTANGLE)
            yield indent + box.key + shape.format(text)
    for start, end, loop in parent.arrows:
        link = f'-. "{loop}" .->' if loop else "-->"
        yield f"{indent}{start} {link} {end}"


def _subgraph(box: Box, indent: str) -> Iterator[str]:
    # One line, since Mermaid leaves no room for a second.
    yield f'{indent}subgraph {box.key} ["{" · ".join(map(_escaped, (box.title, *box.remarks)))}"]'
    yield from _contents(box, indent + "  ")
    yield f"{indent}end"


def _escaped(text: str) -> str:
    return re.sub(_UNSAFE, lambda match: f"#{ord(match[0])};", text)
