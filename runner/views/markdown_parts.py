"""The small pieces that the Markdown views are made of."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from providers.markdown import code_block, inline
from runner.secrets.masker import Masker
from runner.views.phrases import clipped, count
from runner.views.progress import label

MOST_OF_A_KIND = 8


def within(limit: int, parts: Iterable[str], total: int, noun: str) -> Iterator[str]:
    for shown, part in enumerate(parts):
        limit -= size(part)
        if limit < 0 or shown == MOST_OF_A_KIND:
            yield f"\n… and {count(total - shown, f'more {noun}')}."
            return
        yield part


def size(*parts: str) -> int:
    """In bytes, with the blank line after each."""
    return sum(len(part.encode(errors="replace")) + 2 for part in parts)


def step_name(path: str, number: int) -> str:
    return inline(label(clipped(path, 200), number))


def said(text: str, masker: Masker) -> str:
    return inline(clipped(masker.text(text), 400))


def quoted(text: str, masker: Masker) -> str:
    return code_block(clipped(masker.text(text), 1000))


def code(text: str) -> str:
    """A code span, which can be copied as it stands. What is not plainly safe in one is text."""
    return f"`{text}`" if re.fullmatch(r"[\w ./:=&'\[\]-]+", text) else inline(text)


def sentence(text: str) -> str:
    """One of Baton's messages. It stays text, but for the commands that it has in backticks."""
    pieces = re.split(r"(?<!\S)`([^`]+)`([.,]?)(?!\S)", text)
    words = [inline(pieces[0])]
    for span, stop, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        words += [code(span) + stop, inline(after)]
    return " ".join(filter(None, words))


def link(markdown: str, url: str) -> str:
    if not re.match("https?://", url):
        return markdown
    return f"[{markdown}]({quote(url, safe=':/%?=#', errors='replace')})"
