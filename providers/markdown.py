"""Escape untrusted text for Markdown, and sanitize titles, bodies and labels for a forge."""

import re
from collections.abc import Callable, Iterator
from itertools import count

from providers.provider import Provider
from providers.sanitize import normalize_newlines

# Forges find mentions after rendering, when backslashes are gone, and closing references even in
# code. Inserting this zero-width character is the only way to disable both.
WORD_JOINER = "\u2060"
_MENTION = rf"(?i)(?:(?<![a-z0-9])@|&#0*64;|&#x0*40;|&commat;)(?=[^\s{WORD_JOINER}])"
_REFERENCE = (
    r"(?i)(?:[#!]|GH-|GL-|/(?:issues|pull|work_items|merge_requests|incident)/|\[issue:)(?=\d)"
)
CLOSING_WORD = r"(?i)\b(?:clos|fix|resolv|implement)"
# GitLab also closes issues in an outside tracker, by a key such as ABC-1.
_CLOSING_BY_KEY = CLOSING_WORD + r"\w{0,3}(?=:? +(?:issues? +)?[a-z]\w+-\d)"
_ACTIVE_IN_CODE = (_MENTION, _CLOSING_BY_KEY, _REFERENCE)
_AUTOLINK = r"(?i):(?=//)|\bwww(?=\.)|(?<=\w)@(?=\w)"
_QUICK_ACTION = r"(?m)^[^\S\n]*(?=/)"
FAKE_MARKER = r"<!(?=--\s*baton)"
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
CUT_NOTICE = "\n\n(Cut here: the rest is over the size limit.)"


def inline(text: str) -> str:
    """Escape text for use within a line. Line breaks become spaces."""
    text = disable(" ".join(printable(text).split()), *_ACTIVE_IN_CODE, _AUTOLINK, _QUICK_ACTION)
    text = re.sub(r"[\\`*_\[\]<>|~&$#!{}]", r"\\\g<0>", text)
    return re.sub(r"^(?:\d+(?=[.)](?: |$))|(?=[-+=:(]))", r"\g<0>\\", text)


def code_block(text: str) -> str:
    """Wrap text in a code block that it cannot close. The result must start a line."""
    text = disable(printable(text).strip("\n"), *_ACTIVE_IN_CODE, _QUICK_ACTION, FAKE_MARKER)
    fence = "`" * max(3, 1 + longest_run(text))
    return f"{fence}text\n{text}\n{fence}"


def truncated_code_block(text: str, limit: int) -> str:
    """Like `code_block`, but truncate to about `limit` bytes, with a notice."""
    return render_to_fit(code_block, text.strip(), limit)


def code_blocks(text: str, limit: int) -> Iterator[str]:
    """Split text into code blocks of at most `limit` bytes each, between lines if possible."""
    start = 0
    while start < len(text):
        size = limit
        while True:
            piece = text[start : start + size]
            if start + size < len(text) and (end := piece.rfind("\n")) > size // 2:
                piece = piece[: end + 1]
            taken = len((rendered := code_block(piece)).encode())
            if taken <= limit:
                break
            size = len(piece) * limit // taken * 19 // 20
        start += len(piece)
        yield rendered


def sanitize_label(provider: Provider, label: str) -> str:
    """Sanitize a label. Commas are removed because GitLab would split the label at them."""
    words = printable(label).replace(",", " ").split()
    return " ".join(words)[: provider.label_characters].rstrip()


def sanitize_title(provider: Provider, title: str) -> str:
    """Sanitize a title so that it mentions nobody and closes nothing, even as a commit subject."""
    title = disable(" ".join(printable(title).split()), _MENTION)
    if re.search(CLOSING_WORD, title):
        title = disable(title, _CLOSING_BY_KEY, _REFERENCE)
    limit = provider.title_characters
    return title if len(title) <= limit else title[: limit - 1] + "…"


def sanitize_body(provider: Provider, body: str, marker: str = "") -> str:
    """Disable mentions, quick actions and fake markers, prepend `marker`, and truncate to fit.

    Markdown and `Closes #12` still work, because the workflow's author may intend them. Escape
    untrusted values with `inline` or `code_block` first.
    """
    body = disable_actions(provider, body)
    return truncate(f"{marker}\n\n{body}" if marker else body, provider.body_bytes).rstrip()


def disable_actions(provider: Provider, body: str) -> str:
    """Disable mentions, quick actions and fake markers. Code stays exact where it cannot act."""
    body = disable(printable(body), FAKE_MARKER)
    if provider.quick_actions:
        body = disable(body, r"(?m)^(?=/)")  # Older versions find these without parsing the text.
    active = _MENTION + r"|^[^\S\n]+(?=/)" * provider.quick_actions
    pattern = re.compile(active, re.MULTILINE)
    if not re.search("`|~~~", body) or not pattern.search(body):
        return pattern.sub(rf"\g<0>{WORD_JOINER}", body)
    from markdown_it import MarkdownIt

    # Number each place between control characters, and see which numbers end up in code.
    numbers = count()
    numbered = pattern.sub(lambda found: f"{found[0]}\x80{next(numbers)}\x80", body)
    blocks = MarkdownIt("commonmark").enable("table").parse(numbered)
    tokens = (token for block in blocks for token in block.children or [block])
    code = "".join(token.content for token in tokens if token.type in ("fence", "code_inline"))
    exact = set(re.findall(r"\x80\d+\x80", code))
    return re.sub(r"\x80\d+\x80", lambda found: "" if found[0] in exact else WORD_JOINER, numbered)


def truncate(markdown: str, limit: int) -> str:
    """Truncate to `limit` bytes of UTF-8, with a notice if anything was removed."""
    data = markdown.encode(errors="replace")
    if len(data) <= limit:
        return data.decode()
    kept = data[: limit - len(CUT_NOTICE)].decode(errors="ignore")
    whole_lines = kept.rpartition("\n")[0]
    return (whole_lines if len(whole_lines) > len(kept) // 2 else kept) + CUT_NOTICE


def render_to_fit(render: Callable[[str], str], value: str, limit: int) -> str:
    """Render as much of the value as fits in about `limit` bytes."""
    value = truncate(value, max(limit, 100))
    while len((rendered := render(value)).encode()) > limit and len(value.encode()) > 200:
        value = truncate(value, len(value.encode()) * 3 // 4)
    return rendered


def printable(text: str) -> str:
    return re.sub(_CONTROL, "\ufffd", normalize_newlines(text))


def disable(text: str, *patterns: str) -> str:
    for pattern in patterns:
        text = re.sub(pattern, rf"\g<0>{WORD_JOINER}", text)
    return text


def longest_run(text: str, mark: str = "`") -> int:
    return max(map(len, re.findall(f"{mark}+", text)), default=0)
