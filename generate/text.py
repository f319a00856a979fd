"""Text helpers: replace marked regions of YAML files, and build Markdown pages and tables."""

import re
from collections.abc import Iterable, Sequence
from textwrap import indent


def replace_region(text: str, name: str, body: str) -> str:
    """Put `body` between the region's two comments, indented as they are."""
    start, end = f"# BEGIN {name}: written by `make generate`\n", f"# END {name}\n"
    match = re.search(rf"(?ms)^( *){re.escape(start)}(.*?)^ *{re.escape(end)}", text)
    if not match:
        raise ValueError(f"Expected the line {start!r}, and later {end!r}.")
    return text[: match.start(2)] + indent(body, match[1]) + text[match.end(2) :]


def page(source: str, *blocks: str) -> str:
    """Join blocks into a Markdown page, under a notice that names the source to edit."""
    notice = f"<!-- Written by `make generate` from {source}. Do not edit. -->"
    return "\n\n".join(block.strip() for block in (notice, *blocks)) + "\n"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(headings), "|" + "---|" * len(headings), *map(line, rows)])


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    """Join words as in "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
