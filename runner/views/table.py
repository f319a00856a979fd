"""Formats rows of text as aligned columns."""

from collections.abc import Sequence


def table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the table's lines, without the columns that are empty in every row."""
    used = [at for at in range(len(headers)) if any(row[at] for row in rows)]
    lines = [[row[at] for at in used] for row in (headers, *rows)]
    widths = [max(map(text_width, column)) for column in zip(*lines, strict=True)]
    padded = (map(_pad, line, widths) for line in lines)
    return ["  ".join(line).rstrip() for line in padded]


def _pad(text: str, width: int) -> str:
    return text + " " * (width - text_width(text))


def text_width(text: str) -> int:
    """Return the width of the text in terminal columns."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
