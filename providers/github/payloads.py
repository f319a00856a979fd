"""Read the parts that GitHub's event payloads and API responses have in common."""

import re
from typing import Any

from providers.job import Revision
from providers.times import unix_time

GHOST = "ghost"  # What GitHub shows for a deleted account, which its API gives as null.
FAILED = ("failure", "timed_out")
JOB_ACCOUNT = "github-actions[bot]"

_GENERATED = r"\.github/workflows/baton(-.+|_commands|_wake)\.yml(@.*)?"


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def author(data: Any) -> str:
    return str(dig(data, "user", "login") or GHOST)


def is_generated(run: Any) -> bool:
    """Return whether a workflow run is of a file that `baton sync` writes."""
    return bool(re.fullmatch(_GENERATED, run["path"]))


def optional_time(text: str | None) -> float | None:
    return unix_time(text) if text else None


def pull_request_head(pr: Any) -> Revision:
    """Read a pull request's head. A deleted fork has no repo."""
    source = dig(pr, "head", "repo", "full_name")
    fork = source is None or source != dig(pr, "base", "repo", "full_name")
    return Revision(pr["head"]["ref"], pr["head"]["sha"], fork=fork)
