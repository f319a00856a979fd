"""Put untrusted values between the pieces of an author's Markdown."""

import re
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise

from providers.markdown import WORD_JOINER, code_block, inline, printable, render_to_fit

# A keyword and what it would close. Markup may come between, and GitLab takes a list.
_LISTED = r"(?i:,? *+(?:and +)?)\S{0,300}?(?P<sign>[-#!/:])[*_~`\\]{0,9}\d++"
_CLOSING_LIST = (
    r"(?i)(?<![a-z])(?P<word>(?:clos|fix|resolv|implement)[a-z]{0,3})"
    rf"(?P<gap>[:*_~`\\]{{0,9}}\s[\s:*_~`\\]*+(?:issues?\s++)?)(?>{_LISTED})++"
)
# A fenced block or a code span.
_CODE = (
    r"(?ms)^(?P<margin>[ >]*)(?P<bullet>[-*+] |\d+\. )?(?P<fence>`{3,}(?=[^`\n]*$)|~{3,})"
    r".*?(?:^[ >]*(?P<end>(?P=fence)[`~]*) *$|\Z)"
    r"|(?<![`\\])(?P<ticks>`+)(?!`)[^\n]+?(?<!`)(?P=ticks)(?!`)"
)


def fill_template(
    around: Sequence[str],
    values: Sequence[str],
    limit: int,
    renderers: Mapping[int, Callable[[str, int], str]] = {},
    *,
    closes: bool = False,
) -> str:
    """Join an author's Markdown pieces in `around`, with an escaped value between each pair.

    Values are truncated so that the result fits in `limit` bytes, provided that the pieces do.
    Outside code, a value whose index is in `renderers` is given to that, with its share of bytes.
    With `closes`, the text goes where a closing keyword acts even in code.
    """
    draft = "\0".join(map(printable, around))
    share = (limit - len(draft.encode())) // max(len(values), 1)
    waiting = enumerate(values)
    pieces, inert = [""], list[range]()  # The author's text and the values alternate.

    def append(filled: list[str]) -> None:
        pieces[-1] += filled[0]
        pieces.extend(filled[1:])

    def append_prose(text: str) -> None:
        filled = re.split("(\0)", text)
        for at in range(1, len(filled), 2):
            index, value = next(waiting)
            filled[at] = renderers.get(index, _in_prose)(value, share)
        append(filled)

    done = 0
    for code in re.finditer(_CODE, draft):
        if gaps := code[0].count("\0"):
            from providers.code_values import fill_code

            append_prose(draft[done : code.start()])
            start, done = sum(map(len, pieces)), code.end()
            append(fill_code(code, [next(waiting)[1] for _ in range(gaps)], share, closes))
            inert += [] if closes else [range(start, sum(map(len, pieces)))]
    append_prose(draft[done:])
    return _join_without_closing(pieces, inert)


def _in_prose(value: str, limit: int) -> str:
    def render(text: str) -> str:
        return f"\n\n{code_block(text)}\n\n" if "\n" in text else inline(text)

    return render_to_fit(render, value.strip(), limit)


def _join_without_closing(pieces: Sequence[str], inert: Sequence[range]) -> str:
    """Join an author's pieces and the values between them, which may each hold half an action."""
    text, ends, cuts = "".join(pieces), list(accumulate(map(len, pieces))), []
    for found in re.finditer(_CLOSING_LIST, text):
        first, last = (bisect(ends, at) for at in (found.start(), found.end() - 1))
        if first == last:  # The author meant it, or the value's own escaping has dealt with it.
            continue
        listed = re.compile(_LISTED).finditer(text, found.end("gap"), found.end())
        signs = [(each.start("sign"), bisect(ends, each.start("sign")) % 2) for each in listed]
        if first % 2 or bisect(ends, found.end("word") - 1) != first or signs[0][1]:
            cuts.append(found.end("word"))
        else:
            cuts += (at + 1 for at, is_value in signs if is_value)
    cuts = [at for at in cuts if not any(at in each for each in inert)]
    return WORD_JOINER.join(text[a:b] for a, b in pairwise([0, *cuts, len(text)]))
