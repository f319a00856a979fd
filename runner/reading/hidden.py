"""Remove the parts of a Markdown text that its page does not show, and leave the rest as typed."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from html import unescape
from itertools import accumulate
from typing import Any, NamedTuple

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from runner.reading.invisible import without_invisible
from runner.reading.limits import notice

# As in a browser, whatever is opened and not closed runs to the end.
_HTML = re.compile(
    r"(?P<comment><!--(?:-?>|.*?--!?>))|(?P<unclosed><!--.*)|<(?:[!?]|/(?![a-z]))[^>]*+>?"
    r"""|<(?P<slash>/?)(?P<name>[a-z][^\s/>]*+)(?P<rest>(?>=\s*+(?:"[^"]*+"?|'[^']*+'?)|[^>])*+)>?"""
    r"|(?P<entity>&#?\w{1,32};)",
    re.DOTALL | re.IGNORECASE,
)
_ATTRIBUTE = re.compile(r"""([^\s=/]++)(?:\s*+=\s*+("[^"]*+"?|'[^']*+'?|\S*+))?""")
_ADDRESSES = {("a", "href"), ("img", "src"), ("video", "src"), ("source", "src")}
_UNSHOWN_ELEMENTS = {"script", "style", "template", "noscript"}
_UNSHOWN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_FOOTNOTE = re.compile(r"\[\^[^\]\[\s]+\]")

_MAX_NESTING = 30
_TOO_DEEP = notice("left out, because it is nested too deeply.")

_Rule = Callable[[StateInline, bool], bool]


class _Edit(NamedTuple):
    start: int
    end: int
    text: str | None = ""  # None marks raw HTML, which is looked at later


def without_hidden(source: str) -> str:
    """Drop comments, attributes, alt text, link titles and unused definitions. Code is kept."""
    if not re.search(r"[<\[&|]|```|~~~", source):
        return source
    pieces: list[str] = []
    at = 0
    for start, end, text in sorted(_Document(source).edits(), key=_order):
        if start >= at:
            pieces += source[at:start], text or ""
        at = max(at, end)
    return "".join([*pieces, source[at:]])


def _order(edit: _Edit) -> tuple[int, int]:
    return edit.start, -edit.end  # an edit comes before those inside it


class _Document:
    """A parsed text, whose lines end with a bare line feed."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._lines = list(accumulate((len(line) + 1 for line in source.split("\n")), initial=0))
        self._env: dict[str, Any] = {"used": set(), "edits": defaultdict(set)}
        self._tokens = _parser().parse(source, self._env)
        self._footnotes = Counter(_FOOTNOTE.findall(source))
        self._open: dict[str, list[int | None]] = defaultdict(list)  # where hidden elements start
        self._cursor = 0

    def edits(self) -> Iterator[_Edit]:
        row_end = 0
        for token in self._tokens:
            start, end = (self._lines[line] for line in token.map or (0, 0))
            if token.type == "inline":
                self._cursor = max(self._cursor, start)
                yield from self._inline(token, end)
            elif token.type in ("blockquote_open", "list_item_open"):
                if token.level >= _MAX_NESTING - 1:  # the parser skips what is inside
                    yield _Edit(start, end - 1, _TOO_DEEP)
            elif token.type == "html_block":
                yield from self._html(start, end)
            elif token.type == "definition":
                yield self._definition(token, start, end)
            elif token.type == "fence" and len(words := token.info.split()) > 1:
                info = self._source.index(token.markup, start) + len(token.markup)
                yield _Edit(info, self._line_end(info), words[0])
            elif token.type == "tr_open":
                row_end = end - 1
            elif token.type == "tr_close" and self._source[self._cursor : row_end].strip("| \t"):
                yield _Edit(self._cursor, row_end, " |")  # cells past the last column

    def _line_end(self, at: int) -> int:
        end = self._source.find("\n", at)
        return len(self._source) if end < 0 else end

    def _inline(self, token: Token, end: int) -> Iterator[_Edit]:
        places = self._locate(token.content, end)
        note = _FOOTNOTE.match(token.content)
        if note and token.content.startswith(":", note.end()) and self._footnotes[note[0]] == 1:
            yield _Edit(places[0], places[-1] + 1)
        for first, last, text in sorted(self._env["edits"][token.content], key=_order):
            start, stop = places[first], places[last - 1] + 1
            yield from self._html(start, stop) if text is None else [_Edit(start, stop, text)]

    def _locate(self, content: str, end: int) -> list[int]:
        """Return where each character is in the source, which also has indents and quote marks."""
        places = []
        for character in content:
            # The parser may turn a tab into spaces, and replaces NUL.
            found = -1 if character in " \t" else self._source.find(character, self._cursor, end)
            places.append(self._cursor if found < 0 else found)
            self._cursor = max(self._cursor, found + 1)
        return places

    def _definition(self, token: Token, start: int, end: int) -> _Edit:
        start, label = self._source.index("[", start), token.meta["id"]
        if label not in self._env["used"]:
            return _Edit(start, end - 1)
        self._env["used"].remove(label)  # a second definition is never used
        return _Edit(start, end - 1, f"[{token.meta['label']}]: {token.meta['url']}")

    def _html(self, start: int, end: int) -> Iterator[_Edit]:
        for found in _HTML.finditer(self._source, start, end):
            if found["name"]:
                yield from self._tag(found)
            elif found["unclosed"]:
                yield _Edit(found.start(), len(self._source))
            elif not found["entity"] or not without_invisible(unescape(found[0])):
                yield _Edit(*found.span())

    def _tag(self, tag: re.Match[str]) -> Iterator[_Edit]:
        name = tag["name"].lower()
        if tag["slash"]:
            start = self._open[name].pop() if self._open[name] else None
            yield _Edit(*tag.span(), f"</{tag['name']}>")
            if start is not None:
                yield _Edit(start, tag.end())
            return
        given = {key.lower(): value.strip("\"'") for key, value in _ATTRIBUTE.findall(tag["rest"])}
        is_hidden = "hidden" in given or _UNSHOWN_STYLE.search(given.get("style", ""))
        self._open[name].append(tag.start() if is_hidden or name in _UNSHOWN_ELEMENTS else None)
        kept = (
            f' {key}="{value}"'
            for key, value in given.items()
            if (name, key) in _ADDRESSES and re.fullmatch(r'[^\s"]+', value)
        )
        yield _Edit(*tag.span(), f"<{tag['name']}{''.join(kept)}>")


@cache
def _parser() -> MarkdownIt:
    options = {"inline_definitions": True, "store_labels": True, "maxNesting": _MAX_NESTING}
    parser = MarkdownIt("commonmark", options).enable("table")
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    for name in ("html_inline", "entity", "link", "image"):
        parser.inline.ruler.at(name, _recording(name, getattr(rules_inline, name)))
    return parser


def _recording(name: str, rule: _Rule) -> _Rule:
    """Wrap an inline rule to note its edits, since the parser's tokens have no positions."""

    def recording(state: StateInline, silent: bool) -> bool:
        start, first = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        if not silent:
            edits = state.env["edits"][state.src]
            if name in ("link", "image"):
                token = next(each for each in state.tokens[first:] if each.type != "text")
                edits.update(_link_edits(state, start, token))
            else:
                edits.add(_Edit(start, state.pos, None))
        return True

    return recording


def _link_edits(state: StateInline, start: int, token: Token) -> list[_Edit]:
    is_image, label = token.type == "image", token.meta.get("label")
    close = state.md.helpers.parseLinkLabel(state, start + is_image)
    if not is_image and not without_invisible(state.src[start + 1 : close]).strip():
        return [_Edit(start, state.pos)]  # there is nothing to click on
    if is_image:
        # Many images can share one long definition, so their addresses are cut.
        return [_Edit(start, state.pos, f"![]({str(token.attrs['src'])[:500]})")]
    if label:
        state.env["used"].add(label)
    elif "title" in token.attrs:
        return [_Edit(close, state.pos, f"]({token.attrs['href']})")]
    return []
