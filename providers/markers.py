"""Hidden markers, by which Baton knows its own comments and pull requests again."""

import hashlib
import re
from typing import Literal
from urllib.parse import quote, unquote

from providers.errors import ProviderError

Name = Literal["run", "key", "part", "reply"]

FORMAT = 1
OPENING = "<!-- baton:"


def fitted(value: str) -> str:
    """What a marker holds of a value: a long one would not survive the cutting of a body."""
    return value if len(value) <= 200 else hashlib.sha256(value.encode()).hexdigest()


def marker(name: Name, value: str) -> str:
    encoded = quote(fitted(value), safe="").replace("-", "%2D")  # "--" may end an HTML comment.
    return f"{OPENING}{FORMAT} {name}={encoded} -->"


def marked(name: Name, body: str) -> str | None:
    """The value of the marker that opens a body. One further down is only quoted text."""
    found = re.match(rf"{OPENING}(\d{{1,9}}) {name}=(\S+) -->", body)
    if found and int(found[1]) > FORMAT:
        raise ProviderError(
            f"A comment or request is marked format {found[1]}, and this Baton reads {FORMAT}",
            "Upgrade Baton.",
        )
    return unquote(found[2]) if found else None
