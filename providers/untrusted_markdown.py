"""Rewrite untrusted Markdown so that it still renders, but makes the forge do nothing.

The text is parsed, and written again in a plain form that every parser reads alike. Nothing is
copied from the source, so what this parser overlooks reaches the forge escaped.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple
from urllib.parse import quote

from markdown_it import MarkdownIt
from markdown_it.token import Token

from providers.markdown import (
    CLOSING_WORD,
    CUT_NOTICE,
    FAKE_MARKER,
    WORD_JOINER,
    disable,
    longest_run,
    printable,
)

_MAX_DEPTH = 40
_MENTION = rf"(?<![A-Za-z0-9])@(?![\s{WORD_JOINER}])"
# A closing keyword, if a link or anything like an issue's number follows. The number stays a link.
CLOSING = (
    CLOSING_WORD.replace(r"\b", "(?<![a-z])")
    + rf"[a-z]{{0,3}}(?![a-z{WORD_JOINER}])"
    + r"(?=[:*_~`\\]{0,9}\s[\s:*_~`\\]*+(?:issues?\s++)?(?:\[|\S{0,300}?[-#!/:]\d))"
)
_URL = r"(?i)\b(https?://[a-z0-9](?:[^\s<>()`]|\([^\s<>()`]*+\))*(?<![.,:;!?'\"*_~\]]))"
_LINK_TARGET = r"(?i)(?:https?://|mailto:)\S+|[\w./#][\w./#-]*"
# A forge's own linking of bare addresses would swallow the backtick that opens a code span.
_SPECIAL = r"(?i)[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|!\Z|:(?=//)|(?<=www)\."
_BLOCK_START = r"\A(?:\d+(?=[.)](?:\s|\Z))|(?=[-+=>]|:[-:]|#+(?:\s|\Z)))"
# Fences that a forge applies, draws or runs. A diagram can load a remote image.
_ACTIVE_LANGUAGES = r"(?i)suggestion|mermaid|math|glql|stl|(geo|topo)json|\w*(uml|diag|vega|viz)"
LONGEST_RUN = 60  # of backticks. Parsers stop counting at 80 or 255.


class Place(NamedTuple):
    """What is known of where the Markdown goes."""

    closes: bool = False  # In a pull request's description, closing keywords act even in code.
    in_table: bool = False
    has_code: bool = True  # False where a code span might not be read as one, as inside HTML.


def defuse(text: str, limit: int, place: Place = Place()) -> str:  # noqa: B008
    """Return the Markdown as whole blocks, in at most `limit` bytes or else just a notice."""
    text = printable(text)
    size = min(len(text), max(limit, 0))
    while True:
        # The source is cut, never the result: that could leave a fence or a code span open.
        result = _rewrite(text[:size], place) + CUT_NOTICE * (size < len(text))
        taken = len(result.encode())
        if taken <= limit or not size:
            return result.lstrip("\n")
        size = size * max(limit, 0) // taken * 19 // 20


def is_one_line(text: str) -> bool:
    """Return whether the Markdown is a paragraph of one line, which can go inside a sentence."""
    text = printable(text).strip("\n")
    return "\n" not in text and [t.type for t in _parser().parse(text)][:1] == ["paragraph_open"]


def fenced(code: str, info: str = "") -> str:
    """Put code, unchanged, in a fence that is longer than any in it."""
    fence = "`" * max(3, 1 + longest_run(code))
    return f"{fence}{info}\n{code}\n{fence}"


def can_be_fenced(code: str) -> bool:
    """Return whether every forge reads exactly this code back from `fenced`."""
    return printable(code) == code and longest_run(code) <= LONGEST_RUN


@cache
def _parser() -> MarkdownIt:
    options = {"html": False, "maxNesting": _MAX_DEPTH}
    return MarkdownIt("commonmark", options).enable(["table", "strikethrough"])


def _rewrite(text: str, place: Place) -> str:
    tokens = _parser().parse(text)
    if any(token.level >= _MAX_DEPTH - 1 for token in tokens):  # The parser drops what is deeper.
        tokens = [Token("fence", "code", 0, content=text)]
    return _blocks(iter(tokens), place)


def _blocks(tokens: Iterator[Token], place: Place, *, in_item: bool = False) -> str:
    """Write the blocks up to the end of their container."""
    pieces: list[str] = []
    is_tight = False
    for token in tokens:
        if token.nesting < 0:
            break
        block = _block(token, tokens, place)
        if in_item and not pieces and token.type == "paragraph_open":
            block = re.sub(r"\A\\\[([ xX])\\\] ", r"[\1] ", block)  # A task's box.
        interrupts = token.type == "fence" or block.startswith(("- ", "1. "))
        if block:
            pieces += ["\n" if is_tight and interrupts else "\n\n", block]
            is_tight = token.hidden
    return "".join(pieces[1:])


def _block(token: Token, tokens: Iterator[Token], place: Place) -> str:
    if token.type in ("paragraph_open", "heading_open"):
        text = _inline(next(tokens).children or (), place)
        next(tokens)
        if token.type == "paragraph_open":
            return text
        return "#" * int(token.tag[1]) + " " + text.replace("\n", " ")
    if token.type == "blockquote_open":
        return "> " + _blocks(tokens, place).replace("\n", "\n> ")
    if token.type in ("bullet_list_open", "ordered_list_open"):
        return _list(token, tokens, place)
    if token.type == "table_open":
        return _table(tokens, place._replace(in_table=True))
    return "***" if token.type == "hr" else _code_block(token, place)


def _list(opening: Token, tokens: Iterator[Token], place: Place) -> str:
    items: list[str] = []
    while next(tokens).nesting > 0:
        number = min(int(opening.attrs.get("start", 1)) + len(items), 999_999_999)
        bullet = "- " if opening.tag == "ul" else f"{number}. "
        content = _blocks(tokens, place, in_item=True) or "&nbsp;"
        items.append(bullet + content.replace("\n", "\n" + " " * len(bullet)))
    return "\n".join(items)


def _table(tokens: Iterator[Token], place: Place) -> str:
    rows: list[list[str]] = []
    rules = []
    while (token := next(tokens)).type != "table_close":
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "th_open":
            side = str(token.attrs.get("style", "")).removeprefix("text-align:")
            rules.append({"left": ":--", "center": ":-:", "right": "--:"}.get(side, "---"))
        elif token.type == "inline":
            rows[-1].append(_inline(token.children or (), place))
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rules, *rows[1:]))


def _code_block(token: Token, place: Place) -> str:
    language = (token.info.split() or [""])[0]
    if re.match(_ACTIVE_LANGUAGES, language) or not re.fullmatch(r"[\w+#.-]{0,30}", language):
        language = "text"
    block = fenced(_code(token.content.removesuffix("\n"), place), language)
    # A quick action or a quote fence starts in the first column. A parser removes the indent.
    if token.level == 0 and re.search(r"(?m)^(?:/|>>> *$)", block):
        return " " + block.replace("\n", "\n ")
    return block


def _code(code: str, place: Place) -> str:
    code = disable(code, FAKE_MARKER, f"`{{{LONGEST_RUN}}}(?=`)")
    return disable(code, CLOSING) if place.closes else code


def _inline(tokens: Sequence[Token], place: Place) -> str:
    pieces: list[str] = []
    text: list[str] = []  # Escaped as a whole, since two harmless halves can form a mention.
    links: list[str] = []  # The target of each open link, or "" for one that is dropped.
    struck = 0

    def write(markup: str) -> None:
        starts_line = not pieces or pieces[-1].endswith("\n")
        written = _text("".join(text), starts_line=starts_line, in_link=any(links))
        pieces.extend(filter(None, (written, markup)))
        text.clear()

    for token in _without_images(tokens):
        if token.type == "link_open":
            target = "" if any(links) else _target(str(token.attrs["href"]))
            if target:
                write("[")
            text.append("<" * (not target and token.markup == "autolink"))  # A masked secret.
            links.append(target)
        elif token.type == "link_close":
            if links[-1]:
                write(f"]({links[-1]})")
            text.append(">" * (not links.pop() and token.markup == "autolink"))
        elif token.type in ("softbreak", "hardbreak"):
            write("  \n" if token.type == "hardbreak" else "\n")
        elif token.tag == "s":
            struck += token.nesting
            if struck == (token.nesting > 0):  # Nested ones would make a fence of tildes.
                write("~~")
        elif token.tag in ("em", "strong"):
            write(token.markup)
        elif token.type == "code_inline" and (span := _code_span(token.content, place)):
            write("")
            write(WORD_JOINER + span if pieces and pieces[-1].endswith("`") else span)
        else:
            text.append(token.content)
    write("")
    return _without_closing(pieces, place).strip()


def _without_images(tokens: Sequence[Token]) -> Iterator[Token]:
    """Turn each image into a link, which loads nothing until it is followed."""
    for token in tokens:
        if token.type == "image":
            yield Token("link_open", "a", 1, attrs={"href": token.attrs["src"]})
            yield Token("text", "", 0, content=token.content or "image")
            yield Token("link_close", "a", -1)
        else:
            yield token


def _without_closing(pieces: list[str], place: Place) -> str:
    """Join a paragraph, and disable its closing keywords, which markup may part from a number."""
    joined = "".join(pieces)
    is_code = b"".join(bytes([piece.endswith("`")]) * len(piece) for piece in pieces)

    def disabled(found: re.Match[str]) -> str:
        is_exact = is_code[found.start()] and not place.closes
        return found[0] if is_exact else found[0] + WORD_JOINER

    return re.sub(CLOSING, disabled, joined)


def _code_span(code: str, place: Place) -> str:
    """Return a code span, or "" if parsers would disagree on where it ends."""
    if not place.has_code or (place.in_table and "\\|" in code):
        return ""
    code = _code(code.replace("|", "\\|") if place.in_table else code, place)
    ticks = "`" * (1 + longest_run(code))
    is_padded = "`" in code[0] + code[-1] or (code[0] == code[-1] == " " and bool(code.strip()))
    return f"{ticks}{' ' * is_padded}{code}{' ' * is_padded}{ticks}"


def _text(text: str, *, starts_line: bool, in_link: bool) -> str:
    text = printable(text).replace("\n", " ")  # An entity can stand for any character.
    text = text.lstrip() if starts_line else text
    pieces = [text] if in_link else re.split(_URL, text)
    pieces[::2] = map(_escaped, pieces[::2])
    pieces[1::2] = (f"<{_target(url)}>" for url in pieces[1::2])
    text = "".join(pieces)
    return disable(re.sub(_BLOCK_START, r"\g<0>\\", text), r"\A(?=/)") if starts_line else text


def _escaped(text: str) -> str:
    text = re.sub(_SPECIAL, r"\\\g<0>", disable(text, _MENTION)).replace("<", "&lt;")
    return text + WORD_JOINER if text.endswith("`") else text


def _target(url: str) -> str:
    """Encode a link's target. Return "" for one that is no address: `@name` there is a mention."""
    return quote(url, safe="%/:?#&=+,;!") if re.fullmatch(_LINK_TARGET, url) else ""
