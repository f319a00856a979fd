"""Hidden markers, by which Baton knows its own comments and requests again."""

import re
from typing import Literal
from urllib.parse import quote, unquote

from providers.errors import ProviderError

Name = Literal["run", "key"]

FORMAT = 1


def marker(name: Name, value: str) -> str:
    encoded = quote(value, safe="").replace("-", "%2D")  # "--" may end an HTML comment.
    return f"<!-- baton:{FORMAT} {name}={encoded} -->"


def marked(name: Name, body: str) -> str | None:
    """The value of the marker that opens a body. One further down is only quoted text."""
    found = re.match(rf"<!-- baton:(\d{{1,9}}) {name}=(\S+) -->", body)
    if found and int(found[1]) > FORMAT:
        raise ProviderError(
            f"A comment or request is marked format {found[1]}, and this Baton reads {FORMAT}",
            "Upgrade Baton.",
        )
    return unquote(found[2]) if found else None
