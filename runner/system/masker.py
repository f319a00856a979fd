"""The one door for text on its way out: every known secret becomes `<REDACTED:KEY>`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runner.errors import Code
from runner.system.spellings import in_order
from runner.system.streams import MaskPair, MaskStream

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

    def pair(self) -> MaskPair:
        return MaskPair(self._search)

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
        return in_order(matches)[0].key if matches else None

    def find_in(self, value: Any) -> str | None:
        """The key of a secret in any key, string or number of a JSON value."""
        if not self._secrets:
            return None
        return self.find("\t".join(_leaves(value)).encode(errors="surrogatepass"))

    def json(self, value: Any) -> Any:
        """Mask keys and values. A number that spells a secret becomes a string."""
        # One search of all its text costs far less than one for each of a million strings.
        return self._json(value) if self.find_in(value) else value

    def _json(self, value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Mapping):
            members: dict[Any, Any] = {}
            for key, member in value.items():
                name = masked = self._json(key)
                while name in members:  # two spellings of one secret: keep both members
                    name = f"{masked}#{len(members)}" if name == masked else f"{name}#"
                members[name] = self._json(member)
            return members
        if isinstance(value, list | tuple):
            return list(map(self._json, value))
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


def _leaves(value: Any) -> list[str]:
    """Every key, string and number in it, as text."""
    leaves, waiting = [], [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, str):
            leaves.append(each)
        elif isinstance(each, int | float):
            leaves.append(repr(each))
        elif isinstance(each, list | tuple):
            waiting += each
        elif isinstance(each, Mapping):
            waiting += (*each, *each.values())
    return leaves
