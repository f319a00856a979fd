"""Hidden HTML markers that identify Baton's own comments and pull requests."""

import hashlib
import re
from typing import Literal
from urllib.parse import quote, unquote

from providers.errors import ProviderError

MarkerName = Literal["run", "key", "part", "reply"]

FORMAT = 1
MARKER_PREFIX = "<!-- baton:"


def shorten_value(value: str) -> str:
    """Replace a long value with its hash, so that the marker survives truncation of the body."""
    return value if len(value) <= 200 else hashlib.sha256(value.encode()).hexdigest()


def encode_value(value: str) -> str:
    return quote(value, safe="").replace("-", "%2D")  # "--" may end an HTML comment.


def marker(name: MarkerName, value: str) -> str:
    return f"{MARKER_PREFIX}{FORMAT} {name}={encode_value(shorten_value(value))} -->"


def marked(name: MarkerName, body: str) -> str | None:
    """Return the value of the marker at the very start of `body`. Later ones are quoted text."""
    found = re.match(rf"{MARKER_PREFIX}(\d{{1,9}}) {name}=(\S+) -->", body)
    if found and int(found[1]) > FORMAT:
        raise ProviderError(
            f"A comment or pull request is marked format {found[1]}, and this Baton reads {FORMAT}",
            "Upgrade Baton.",
        )
    return unquote(found[2]) if found else None
