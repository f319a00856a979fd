"""The one door for text on its way out: every known secret becomes `<REDACTED:KEY>`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runner.errors import Code
from runner.system.spellings import WRAP

if TYPE_CHECKING:
    from runner.system.search import Search

# The fields of a report or a run's summary that masking never changes, because the engine made
# them and reads them back. A list's items go by the list's name. All else is masked.
_OF_A_STEP = """
    run step path pass attempt revision status outcome end tokens unenforced worktree assets
    driver.kind driver.machine driver.workspace driver.can answer.choice answer.at answer.channel
    changes.branch changes.base changes.from changes.to changes.commits
    session.tool session.id session.how session.handle
    usage.cache_reads usage.cost_usd
    artifacts.path artifacts.mode artifacts.size artifacts.sha256
""".split()  # noqa: SIM905
_OF_A_RUN = """
    workflow base.ref base.commit held.step held.missing unpushed.branch
    gates.step gates.pass gates.kind gates.options gates.default gates.required
""".split()  # noqa: SIM905
_STEPS = ("", "steps.", "steps.passes.")
IDENTIFIERS = frozenset([*_OF_A_RUN, *(at + name for at in _STEPS for name in _OF_A_STEP)])
# These stay only where they hold one of Baton's own codes, since a custom tool may write any.
_CODES = frozenset(at + name for at in _STEPS for name in ("code", "failure.code"))
_CONTAINERS = frozenset(name.rpartition(".")[0] for name in IDENTIFIERS | _CODES)


class Masker:
    def __init__(self, secrets: Iterable[tuple[str, str]]) -> None:
        """`secrets` are (key, value) pairs. Nothing is built until there is text to mask."""
        self._secrets = [(key, value) for key, value in secrets if value]

    @cached_property
    def _search(self) -> Search | None:
        if not self._secrets:
            return None
        from runner.system.search import Search

        return Search(self._secrets)

    def stream(self) -> MaskStream:
        return MaskStream(self._search)

    def data(self, data: bytes) -> bytes:
        return self.stream().finish(data)

    def text(self, text: str) -> str:
        if not self._secrets:
            return text
        data = text.encode(errors="surrogatepass")
        masked = self.data(data)
        return text if masked == data else masked.decode(errors="replace")

    def find(self, data: bytes) -> str | None:
        """The key of a secret that the data holds, in any spelling."""
        matches = self._search.scan(data, more=False)[0] if self._search else []
        return matches[0].key if matches else None

    def json(self, value: Any) -> Any:
        """Mask keys and values. A number that spells a secret becomes a string."""
        if not self._secrets or value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Mapping):
            members: dict[Any, Any] = {}
            for key, member in value.items():
                name = masked = self.json(key)
                while name in members:  # two spellings of one secret: keep both members
                    name = f"{masked}#{len(members)}" if name == masked else f"{name}#"
                members[name] = self.json(member)
            return members
        if isinstance(value, list | tuple):
            return list(map(self.json, value))
        spelled = json.dumps(value)
        masked = self.text(spelled)
        return value if masked == spelled else masked

    def record(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Mask a protocol report or a run's summary, all but its IDENTIFIERS and field names."""
        return dict(self._field("", record) if self._secrets else record)

    def _field(self, name: str, value: Any) -> Any:
        if name in IDENTIFIERS or (name in _CODES and value in list(Code)):
            return value
        if name in _CONTAINERS and isinstance(value, Mapping):
            prefix = f"{name}." if name else ""
            return {key: self._field(prefix + key, member) for key, member in value.items()}
        if name in _CONTAINERS and isinstance(value, list):
            return [self._field(name, item) for item in value]
        return self.json(value)


class MaskStream:
    """Masks data that comes in pieces. How it is cut makes no difference to the result."""

    def __init__(self, search: Search | None) -> None:
        self.found: set[str] = set()
        self._search = search
        self._kept = b""  # a little that is decided, to tell wrapped base64 by; then all the rest
        self._decided = 0  # every match that starts before this has been dealt with
        self._sent = 0  # all before this has gone out, as itself or as a label
        self._last_key = ""

    def feed(self, data: bytes) -> bytes:
        """All that is safe to show: only what may be the start of a secret is held back."""
        return self._mask(data, more=True)

    def finish(self, data: bytes = b"") -> bytes:
        return self._mask(data, more=False)

    def _mask(self, data: bytes, *, more: bool) -> bytes:
        if not self._search:
            return data
        data = self._kept + data
        matches, undecided = self._search.scan(data, more=more)
        undecided = max(undecided, self._decided)
        pieces: list[bytes] = []
        sent = self._sent
        for start, end, key in matches:
            if not self._decided <= start < undecided:
                continue
            self.found.add(key)
            if end <= sent:
                continue
            if start >= sent or key != self._last_key:
                pieces += data[sent:start], f"<REDACTED:{key}>".encode(errors="replace")
            sent, self._last_key = end, key
        pieces.append(data[sent:undecided])
        dropped = max(undecided - WRAP, 0)
        self._kept = data[dropped:]
        self._decided = undecided - dropped
        self._sent = max(sent, undecided) - dropped
        return b"".join(pieces)
