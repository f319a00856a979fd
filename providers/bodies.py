"""Render a body from its parts: the author's Markdown, and untrusted text and Markdown."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from providers.filling import fill_template
from providers.markdown import CLOSING_WORD, WORD_JOINER, disable, disable_actions
from providers.provider import Provider


def render_body(
    provider: Provider,
    parts: Iterable[Mapping[str, Any]],
    limit: int,
    mask: Callable[[str], str] = str,
    *,
    closes: bool = False,
) -> str:
    """Render parts `{as: literal | text | markdown, text}` in at most `limit` bytes.

    Set `closes` for a pull request's description, where a closing keyword acts even in code.
    """
    literals, values, markdown = [""], list[str](), []
    for part in parts:
        if part["as"] == "literal":
            literals[-1] += mask(part["text"])
            continue
        if part["as"] == "markdown":
            markdown.append(len(values))
        values.append(mask(part["text"]))
        literals.append("")
    # An empty value leaves nothing that the next one could join up with.
    before = [text + "\0" * bool(v.strip()) for text, v in zip(literals, values, strict=False)]
    renderers = {
        at: partial(_placed, "".join(before[:at]) + literals[at], literals[at + 1], closes)
        for at in markdown
    }
    filled = fill_template(literals, values, limit, renderers, closes=closes)
    body = disable_actions(provider, filled)
    if len(body.encode()) > limit:  # The author's own text is too long.
        from providers.untrusted_markdown import Place, defuse

        body = defuse(body, limit, Place(closes))
    return body.strip("\n").rstrip()


def _placed(before: str, after: str, closes: bool, text: str, limit: int) -> str:
    """Defuse Markdown for its place between the author's text. NUL stands for earlier values."""
    from providers.untrusted_markdown import Place, defuse, is_one_line

    paragraph = re.split(r"\n[ \t]*\n", before)[-1]
    limit -= 12  # for what is put around it
    if not text.strip():
        return ""
    if len(text) > limit // 8 or not is_one_line(text):
        return f"\n\n{defuse(text, limit, Place(closes))}\n\n"
    is_plain = not re.search(r"[<`\\$]|(?://|www\.)\S*\Z|\]\(\S*\Z", paragraph)
    place = Place(closes, "|" in paragraph + after.partition("\n")[0], has_code=is_plain)
    line = defuse(text, limit, place)
    if after:
        line = disable(line, CLOSING_WORD + r"\w{0,3}(?=:?\Z)", r"`\Z")
    return WORD_JOINER + line if paragraph.endswith(("!", "\0", "\\", "]")) else line
