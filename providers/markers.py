"""Hidden HTML markers that identify Baton's comments and pull requests, and its commits in them."""

import hashlib
import re
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

from providers.errors import ProviderError

MarkerName = Literal[
    "run", "key", "part", "reply", "post", "step", "workflow", "finding", "said", "outcome"
]

FORMAT = 1
MARKER_PREFIX = "<!-- baton:"
STEPS_TITLE = "Baton's steps: "  # of the folded table in a pull request's description


def shorten_value(value: str) -> str:
    """Replace a long value with its hash, so that the marker survives truncation of the body."""
    return value if len(value) <= 200 else hashlib.sha256(value.encode()).hexdigest()


def encode_value(value: str) -> str:
    return quote(value, safe="").replace("-", "%2D")  # "--" may end an HTML comment.


def marker(name: MarkerName, value: str) -> str:
    return f"{MARKER_PREFIX}{FORMAT} {name}={encode_value(shorten_value(value))} -->"


def read_marker(name: MarkerName, body: str) -> str | None:
    """Return the value of the marker at the very start of `body`. Later ones are quoted text."""
    found = re.match(rf"{MARKER_PREFIX}(\d{{1,9}}) {name}=(\S+) -->", body)
    if found and int(found[1]) > FORMAT:
        raise ProviderError(
            f"A comment or pull request is marked format {found[1]}, and this Baton reads {FORMAT}",
            "Upgrade Baton.",
        )
    return unquote(found[2]) if found else None


def read_markers(name: MarkerName, body: str) -> list[str]:
    """Return the values of the markers with this name, among those that start a post."""
    lines = re.match(rf"(?>{MARKER_PREFIX}\d+ \w+=\S+ -->\r?\n?)*+", body)
    values = (read_marker(name, line) for line in (lines[0].splitlines() if lines else ()))
    return list(filter(None, values))


def failure_lead(body: str) -> str | None:
    """Return a failed run's status comment up to its folded steps, or None for any other body."""
    if not read_marker("run", body) or "failed" not in read_markers("outcome", body):
        return None
    return body.rpartition("\n<details>")[0] or body


def without_steps(body: str) -> str:
    """Return a description that Baton wrote, less its folded table of steps."""
    before, opening, rest = body.rpartition(f"<details><summary>{STEPS_TITLE}")
    _, closing, after = rest.partition("</details>")
    return f"{before.rstrip()}{after}".rstrip() if opening and closing else body


_COMMIT = "([0-9a-f]{10,64})"
_MARKERS = (
    rf"{MARKER_PREFIX}\d+ key=\S+ -->(?:\r?\n{MARKER_PREFIX}\d+ base=(\S*) since=([0-9a-f]*) "
    rf"work={_COMMIT} title=(\w*) body=(\w*) -->)?"
)
# Baton 1.0 wrote no provenance marker, but the first row of its table has the delivered range.
_VERSION_1_RANGE = (
    rf"(?s).*Made by Baton in run (?:[^\n]*\n){{4}}\|[^\n]*?`[0-9a-f]{{10}}\.\.{_COMMIT}`"
)


class Provenance(NamedTuple):
    base: str  # The branch that its runs start from. Empty if not recorded.
    since: str  # The first run's base commit: a shallow clone must fetch back to here.
    work: str  # A commit with all of Baton's work and nobody else's. It may be abbreviated.
    title: str = ""  # Digests of the title and body that Baton wrote, to detect edits.
    body: str = ""

    @property
    def marker(self) -> str:
        values = self._replace(base=encode_value(self.base))._asdict()
        fields = " ".join(f"{name}={value}" for name, value in values.items())
        return f"{MARKER_PREFIX}{FORMAT} {fields} -->"


def read_provenance(body: str) -> Provenance | None:
    if not (found := re.match(_MARKERS, body)):
        return None
    if found[3]:
        return Provenance(unquote(found[1]), *found.groups()[1:])
    found = re.match(_VERSION_1_RANGE, body)
    return Provenance("", "", found[1]) if found else None


def without_markers(body: str) -> str:
    return re.sub(rf"\A{_MARKERS}\s*", "", body)


def text_digest(text: str) -> str:
    """Hash text, ignoring whitespace, because forges trim it and change its line endings."""
    return hashlib.sha256(" ".join(text.split()).encode(errors="replace")).hexdigest()[:12]
