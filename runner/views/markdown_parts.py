"""Escaping, masking and size-limiting helpers that the Markdown views share."""

import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

from providers.markdown import code_block, inline
from runner.secrets.masker import Masker
from runner.views.phrases import clipped, count
from runner.views.progress import step_label

MAX_PER_KIND = 8
_LIST_BYTES = 3000


def fit_parts(limit: int, parts: Iterable[str], total: int, noun: str) -> Iterator[str]:
    """Yield the parts that fit in `limit` bytes, then a line that counts the rest."""
    for shown, part in enumerate(parts):
        limit -= size(part)
        if limit < 0 or shown == MAX_PER_KIND:
            yield f"\n… and {count(total - shown, f'more {noun}')}."
            return
        yield part


def list_section(heading: str, items: Sequence[str], noun: str) -> list[str]:
    """Return a heading and a size-limited bullet list, or nothing if there are no items."""
    lines = fit_parts(_LIST_BYTES, (f"- {item}" for item in items), len(items), noun)
    return [f"#### {heading}", "\n".join(lines)] if items else []


def size(*parts: str) -> int:
    """Return the size of the parts in bytes, counting a blank line after each."""
    return sum(len(part.encode(errors="replace")) + 2 for part in parts)


def step_name(path: str, number: int) -> str:
    return inline(step_label(clipped(path, 200), number))


def masked(text: str, masker: Masker) -> str:
    return inline(clipped(masker.text(text), 400))


def masked_block(text: str, masker: Masker) -> str:
    return code_block(clipped(masker.text(text), 1000))


def code(text: str) -> str:
    """Return a code span for copying, or escaped text if `text` may be unsafe in a span."""
    return f"`{text}`" if re.fullmatch(r"[\w ./:=&'\[\]-]+", text) else inline(text)


def sentence(text: str) -> str:
    """Escape one of Baton's messages, but keep the commands in backticks as code spans."""
    pieces = re.split(r"(?<!\S)`([^`]+)`([.,]?)(?!\S)", text)
    words = [inline(pieces[0])]
    for span, stop, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        words += [code(span) + stop, inline(after)]
    return " ".join(filter(None, words))


def link(markdown: str, url: str) -> str:
    if not re.match("https?://", url):
        return markdown
    return f"[{markdown}]({quote(url, safe=':/%?=#', errors='replace')})"
