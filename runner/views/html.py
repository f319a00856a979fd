"""What Baton's pages share: escaping, and a head that allows no script and no network."""

import re
from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from importlib.resources import files
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment

_STYLING = r"\x1b\[[ -?]*[@-~]"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
# The page may be printed in a job's log, so what could form a CI runner command is HTML-escaped.
_RUNNER_COMMAND = r":(?=:)|#(?=#)|(?<=section)_"


def environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader("runner.views"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def document(templates: "Environment", title: str, body: str, sheets: Iterable[str]) -> str:
    """Put a head, with the named style sheets, before a rendered body."""
    folder = files("runner.views") / "templates"
    style = "".join((folder / sheet).read_text("utf-8") for sheet in sheets)
    digest = b64encode(sha256(style.encode()).digest()).decode()
    head = templates.get_template("head.html").render(title=title, style=style, digest=digest)
    body = re.sub(_RUNNER_COMMAND, lambda match: f"&#{ord(match[0])};", body)
    return f"{head}\n{body}\n"


def _printable(value: Any) -> Any:
    if type(value) is not str:  # such as a macro's markup
        return value
    text = re.sub(_STYLING, "", value).replace("\r\n", "\n").replace("\r", "\n")
    return re.sub(_CONTROL, "\ufffd", text)
