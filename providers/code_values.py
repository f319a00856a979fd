"""Put values in an author's code fence or span, which grows so that they can stay exact."""

import re
from collections.abc import Sequence
from functools import partial

from providers.markdown import WORD_JOINER, disable, longest_run, printable, render_to_fit, truncate
from providers.untrusted_markdown import CLOSING, LONGEST_RUN

_TABLE_RULE = r"(?m)^(?=.*\|)[ >|:]*-[-|: ]*$"
_GROWTH = 2 * LONGEST_RUN + 4  # bytes, of both delimiters


def fill_code(code: re.Match[str], values: Sequence[str], share: int, closes: bool) -> list[str]:
    """Return the author's text and the values in turn. In `code`, NUL stands for each value."""
    mark = (code["fence"] or "`")[0]
    longest = max(LONGEST_RUN // len(values), 1)  # Neighbours' runs add up.

    def inert(value: str) -> str:
        value = disable(printable(value), f"{mark}{{{longest}}}(?={mark})")
        return disable(value, CLOSING) if closes else value

    fill = _fill_fence if code["fence"] else _fill_span
    return fill(code, [inert(truncate(each, max(share, 100))) for each in values], share - _GROWTH)


def _fill_fence(code: re.Match[str], values: Sequence[str], share: int) -> list[str]:
    fence, margin = code["fence"], code["margin"] + " " * len(code["bullet"] or "")
    pieces = re.split("(\0)", code[0])
    in_info = code[0].partition("\n")[0].count("\0")
    for index, value in enumerate(values):
        if index < in_info:
            filled = render_to_fit(_one_line, re.sub("[`~]", "'", value), share)
        else:  # Measured with the indent that it may get below.
            filled = render_to_fit(partial(_indented, f"{margin} "), value.strip("\n"), share)
            filled = filled.replace(f"\n{margin} ", f"\n{margin}")
        pieces[2 * index + 1] = filled
    closing = len(code[0]) - (code.start("end") - code.start()) if code["end"] else 0
    text = "".join(pieces)
    content = text[: len(text) - closing].partition("\n")[2]
    if (more := longest_run(content, fence[0]) + 1 - len(fence)) > 0:
        pieces[0] = pieces[0].replace(fence, fence + fence[0] * more, 1)
        if closing:
            pieces[-1] = pieces[-1][:-closing] + fence[0] * more + pieces[-1][-closing:]
    # A quick action or a quote fence starts in the first column. A parser removes the indent.
    if not margin and re.search(r"(?m)^(?:/|>>> *$)", content):
        pieces = [_indented(" ", each) for each in pieces]
        pieces[0] = f" {pieces[0]}"
    return pieces


def _fill_span(code: re.Match[str], values: Sequence[str], share: int) -> list[str]:
    ticks, before = code["ticks"], re.split(r"\n[ >]*\n", code.string[: code.start()])[-1]
    after = re.split(r"\n[ >]*\n", code.string[code.end() :])[0]
    in_table = bool(re.search(_TABLE_RULE, f"{before}x{after}"))
    is_ambiguous = "`" in code.re.sub("", before)  # A stray backtick could pair with a value's.
    pieces = re.split("(\0)", code[0][len(ticks) : -len(ticks)])

    def render(previous: str, value: str) -> str:
        value = _one_line(value.replace("`", "'") if is_ambiguous else value)
        if in_table:  # A bar ends a cell unless it is escaped, and parsers disagree on two escapes.
            value = (previous + value).replace("\\|", "\\\u00a6")[len(previous) :]
            value = value.replace("|", "\\|")
        return value

    for index, value in enumerate(values):
        previous = "".join(pieces[: 2 * index + 1])[-1:]
        pieces[2 * index + 1] = render_to_fit(partial(render, previous), value, share)
    if not (content := "".join(pieces)):
        pieces[1] = content = WORD_JOINER  # Or else the delimiters would be one run.
    if ticks in re.findall("`+", content):
        ticks = "`" * (longest_run(content) + 1)
    padding = " " * ("`" in content[0] + content[-1])
    pieces[0] = ticks + padding + pieces[0]
    pieces[-1] += padding + ticks
    return pieces


def _one_line(text: str) -> str:
    return text.strip().replace("\n", " ")


def _indented(margin: str, text: str) -> str:
    return text.replace("\n", f"\n{margin}")
