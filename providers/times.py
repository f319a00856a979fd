"""Write and read times as the forges do: ISO 8601 text and cron expressions."""

from datetime import UTC, datetime


def unix_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(max(seconds, 0), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def cron_every(minutes: int) -> str:
    """Return a schedule with gaps of at most this long, or a daily one. Forges are busy at :00."""
    if minutes < 60:
        return f"*/{max(minutes, 1)} * * * *"
    hours = minutes // 60
    return f"17 {'*' if hours == 1 else f'*/{hours}' if hours < 24 else 0} * * *"
