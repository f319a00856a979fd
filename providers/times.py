"""Convert between Unix time and the ISO 8601 text that the forges use."""

from datetime import UTC, datetime


def unix_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(max(seconds, 0), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
