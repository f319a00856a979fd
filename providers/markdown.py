"""Untrusted text in Markdown, and the last guard on what is sent to a forge."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from providers.provider import Provider

# Forges look for mentions in the rendered page, where backslashes are gone, and for closing
# references even in code. Only a character in between stops both. This one has no width.
_BREAK = "\u2060"
_MENTION = rf"(?i)(?:(?<![a-z0-9])@|&#0*64;|&#x0*40;|&commat;)(?=[^\s{_BREAK}])"
_REFERENCE = (
    r"(?i)(?:[#!]|GH-|GL-|/(?:issues|pull|work_items|merge_requests|incident)/|\[issue:)(?=\d)"
)
_CLOSING_WORD = r"(?i)\b(?:clos|fix|resolv|implement)"
# GitLab also closes issues in an outside tracker, by a key such as ABC-1.
_CLOSING_BY_KEY = _CLOSING_WORD + r"\w{0,3}(?=:? +(?:issues? +)?[a-z]\w+-\d)"
_ACTS_IN_CODE = (_MENTION, _CLOSING_BY_KEY, _REFERENCE)
_AUTOLINK = r"(?i):(?=//)|\bwww(?=\.)|(?<=\w)@(?=\w)"
_QUICK_ACTION = r"(?m)^[^\S\n]*(?=/)"
_MARKER = r"<!(?=--\s*baton)"
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
# An author's fenced block, with what its lines start with, or else a code span.
_CODE = (
    r"(?ms)^([ >]*)(?:([-*+] |\d+\. ))?(`{3,}(?=[^`\n]*$)|~{3,}).*?(?:^[ >]*\3[`~]* *$|\Z)"
    r"|(?<![`\\])(`+)(?!`)[^\n]+?(?<!`)\4(?!`)"
)
_CUT_NOTICE = "\n\n(Cut here: the rest is over the size limit.)"


def inline(text: str) -> str:
    """Text for the inside of a line. Line breaks become spaces."""
    text = _broken(" ".join(_printable(text).split()), *_ACTS_IN_CODE, _AUTOLINK, _QUICK_ACTION)
    text = re.sub(r"[\\`*_\[\]<>|~&$#!{}]", r"\\\g<0>", text)
    return re.sub(r"^(?:\d+(?=[.)](?: |$))|(?=[-+=:(]))", r"\g<0>\\", text)


def block(text: str) -> str:
    """Text as a code block that it cannot close. Put it at the start of a line."""
    text = _broken(_printable(text).strip("\n"), *_ACTS_IN_CODE, _QUICK_ACTION, _MARKER)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"


def fenced(text: str, limit: int) -> str:
    """As `block`, but cut to about `limit` bytes, with a notice."""
    return _fitting(block, text, limit)


def blocks(text: str, limit: int) -> Iterator[str]:
    """All of the text, as code blocks of at most `limit` bytes. Cuts fall between lines."""
    start = 0
    while start < len(text):
        size = limit
        while True:
            piece = text[start : start + size]
            if start + size < len(text) and (end := piece.rfind("\n")) > size // 2:
                piece = piece[: end + 1]
            taken = len((shown := block(piece)).encode())
            if taken <= limit:
                break
            size = len(piece) * limit // taken * 19 // 20
        start += len(piece)
        yield shown


def fill(around: Sequence[str], values: Sequence[str], limit: int) -> str:
    """An author's Markdown, given in pieces, with a value as text between each two.

    Values are cut, so that the whole fits `limit` bytes if the author's own words do.
    """
    draft = "\0".join(map(_printable, around))
    code = list(re.finditer(_CODE, draft))
    share = (limit - len(draft.encode())) // max(len(values), 1)
    waiting = iter(values)

    def filled(gap: re.Match[str]) -> str:
        inside = next((each for each in code if each.start() <= gap.start() < each.end()), None)
        if inside is None:
            return _fitting(_in_prose, next(waiting), share)
        if inside[4] or "\n" not in draft[inside.start() : gap.start()]:
            return _fitting(_in_span, next(waiting), share)
        margin = inside[1] + " " * len(inside[2] or "")
        return _fitting(partial(_in_fence, margin), next(waiting), share)

    return re.sub("\0", filled, draft)


def guard_label(provider: Provider, label: str) -> str:
    """One label. GitLab would make two of one that has a comma."""
    words = _printable(label).replace(",", " ").split()
    return " ".join(words)[: provider.label_characters].rstrip()


def guard_title(provider: Provider, title: str) -> str:
    """One line that mentions nobody and closes nothing, also as a merge commit's subject."""
    title = _broken(" ".join(_printable(title).split()), _MENTION)
    if re.search(_CLOSING_WORD, title):
        title = _broken(title, _CLOSING_BY_KEY, _REFERENCE)
    limit = provider.title_characters
    return title if len(title) <= limit else title[: limit - 1] + "…"


def guard_body(provider: Provider, body: str, marker: str = "") -> str:
    """A body or comment that mentions nobody, gives no order and fits, after its hidden marker.

    Markdown and `Closes #12` are left to work, for a workflow's author may mean them. Values from
    elsewhere go through `inline`, `block` or `fill` first.
    """
    body = _broken(_printable(body), _MENTION, _MARKER)
    if provider.quick_actions:
        body = _broken(body, _QUICK_ACTION)
    return cut(f"{marker}\n\n{body}" if marker else body, provider.body_bytes).rstrip()


def cut(markdown: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8, saying so if that is not all."""
    data = markdown.encode(errors="replace")
    if len(data) <= limit:
        return data.decode()
    kept = data[: limit - len(_CUT_NOTICE)].decode(errors="ignore")
    whole_lines = kept.rpartition("\n")[0]
    return (whole_lines if len(whole_lines) > len(kept) // 2 else kept) + _CUT_NOTICE


def _fitting(show: Callable[[str], str], value: str, limit: int) -> str:
    value = cut(value.strip(), max(limit, 100))
    while len((shown := show(value)).encode()) > limit and len(value.encode()) > 200:
        value = cut(value, len(value.encode()) * 3 // 4)
    return shown


def _in_prose(text: str) -> str:
    return f"\n\n{block(text)}\n\n" if "\n" in text else inline(text)


def _in_span(text: str) -> str:
    """Never empty, or the backticks around it would join. A bar would end a table's cell."""
    text = " ".join(_printable(text).split()).replace("`", "'").replace("|", "\u00a6")
    return _broken(text, *_ACTS_IN_CODE) or _BREAK


def _in_fence(margin: str, text: str) -> str:
    text = _broken(_printable(text), *_ACTS_IN_CODE, _QUICK_ACTION, r"[`~](?=[`~]|$)")
    return text.replace("\n", f"\n{margin}")


def _printable(text: str) -> str:
    return re.sub(_CONTROL, "\ufffd", text.replace("\r\n", "\n").replace("\r", "\n"))


def _broken(text: str, *patterns: str) -> str:
    for pattern in patterns:
        text = re.sub(pattern, rf"\g<0>{_BREAK}", text)
    return text
