"""The source avoids what is broken in early releases of Python 3.11, such as Debian 12's."""

import re

from tests.rigs.tools import ROOT

POSSESSIVE_GROUP = r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+"


def test_a_group_that_is_repeated_possessively_is_atomic():
    """Before 3.11.5, `(?:ab)*+` keeps the `a` of a repetition that fails. `(?>ab)*+` does not."""
    files = [path for name in ("runner", "providers") for path in (ROOT / name).rglob("*.py")]
    lines = [line for path in files for line in path.read_text().splitlines()]
    counts = {line: len(re.findall(POSSESSIVE_GROUP, line)) for line in lines}
    assert any(counts.values())
    assert [line for line, count in counts.items() if count > line.count("(?>")] == []
