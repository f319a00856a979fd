"""The one door for text on its way out: every known secret becomes `<REDACTED:KEY>`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from runner.errors import Code
from runner.secrets.encodings import Match, in_order
from runner.secrets.streams import MaskPair, MaskStream

if TYPE_CHECKING:
    from runner.secrets.search import Search

# The fields of a report or a run's summary that masking never changes, because the engine made
# them and reads them back. A list's items go by the list's name. All else is masked.
_OF_A_STEP = """
    run step path pass attempt revision status outcome end tokens unenforced worktree assets lost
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
_LOGS = frozenset(["log", "failure.message", "denied"])  # they quote what a step printed
_CONTAINERS = frozenset(name.rpartition(".")[0] for name in IDENTIFIERS | _CODES)


class Masker:
    def __init__(
        self,
        secrets: Iterable[tuple[str, str]],
        log_secrets: Iterable[tuple[str, str]] = (),
        on_added: Callable[[str], None] | None = None,
        *,
        is_for_logs: bool = False,
    ) -> None:
        """Both are (key, value) pairs. Nothing is built until there is text to mask."""
        self._secrets = [(key, value) for key, value in secrets if value]
        self._values = {value for _, value in self._secrets}
        self.listeners = [on_added] if on_added else []  # told of each value that is added
        self._built: Search | None = None
        more = [(key, value) for key, value in log_secrets if value not in self._values]
        # It also masks what ordinary text may spell, and so must never touch data.
        self.for_logs: Masker = (
            self if is_for_logs else Masker([*self._secrets, *more], is_for_logs=True)
        )

    def add(self, key: str, value: str) -> None:
        """Mask one more secret from here on, in streams that are under way too."""
        if value not in self._values:
            self._values.add(value)
            self._secrets.append((key, value))
            if self.for_logs is not self:
                self.for_logs.add(key, value)
            for listener in self.listeners:
                listener(value)

    def _search(self) -> Search | None:
        if self._secrets and not self._built:
            from runner.secrets.search import Search

            self._built = Search(self._secrets, shortened=self.for_logs is self)
        return self._built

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
        matches = self._matches(data)
        return in_order(matches)[0].key if matches else None

    def _matches(self, data: bytes) -> list[Match]:
        search = self._search()
        return search.scan(data, more=False)[0] if search else []

    def find_in(self, value: Any) -> str | None:
        """The key of a secret in any key, string or number of a JSON value."""
        if not self._secrets:
            return None
        return self.find(_all_text(value))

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
        return dict(self._field("", record) if self.for_logs._secrets else record)

    def report(self, report: Mapping[str, Any]) -> dict[str, Any]:
        """As `record`, and it lists under `masked` the keys that were in the outputs."""
        masked = self.record(report)
        if masked.get("outputs") != report.get("outputs"):
            found = {match.key for match in self._matches(_all_text(report["outputs"]))}
            masked["masked"] = sorted(found.union(masked.get("masked", ())))
        return masked

    def _field(self, name: str, value: Any) -> Any:
        if name in IDENTIFIERS or (name in _CODES and value in list(Code)):
            return value
        if name in _CONTAINERS and isinstance(value, Mapping):
            prefix = f"{name}." if name else ""
            return {key: self._field(prefix + key, member) for key, member in value.items()}
        if name in _CONTAINERS and isinstance(value, list):
            return [self._field(name, item) for item in value]
        return (self.for_logs if name in _LOGS else self).json(value)


def _all_text(value: Any) -> bytes:
    """Every key, string and number in it."""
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
    return "\t".join(leaves).encode(errors="surrogatepass")
