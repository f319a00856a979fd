"""Parses and formats durations such as 500ms, 30s and 1h30m."""

import re

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
PATTERN = "".join(rf"(?:([0-9]{{1,9}}(?:\.[0-9]{{1,9}})?){unit})?" for unit in _MILLISECONDS)


def parse_duration(text: str) -> float:
    """Return a duration in seconds, or raise ValueError."""
    match = re.fullmatch(PATTERN, text)
    if not text or not match:
        raise ValueError(
            f'"{text[:40]}" is not a duration; write a number with a unit, '
            "such as 500ms, 30s, 10m, 2h or 1h30m"
        )
    counts = zip(match.groups("0"), _MILLISECONDS.values(), strict=True)
    milliseconds = sum(float(count) * size for count, size in counts)
    if milliseconds < 1:
        raise ValueError(f'"{text}" leaves no time; a duration is at least 1ms')
    return milliseconds / 1000


def format_duration(seconds: float) -> str:
    left = max(0, round(seconds * 1000))
    text = ""
    for unit, size in _MILLISECONDS.items():
        count, left = divmod(left, size)
        text += f"{count}{unit}" if count else ""
    return text or "0s"
