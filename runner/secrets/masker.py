"""Masks outgoing text and JSON: every known secret is replaced with `<REDACTED:NAME>`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from runner.errors import Code
from runner.secrets.encodings import Match, sorted_matches
from runner.secrets.streams import MaskPair, MaskStream

if TYPE_CHECKING:
    from runner.secrets.search import SecretSearch

# Fields of a report or run summary that are never masked, because the engine generates them and
# reads them back. List items use the list's name. Every other field is masked.
_STEP_IDS = """
    run step path pass attempt revision status outcome end tokens unenforced worktree assets lost
    driver.kind driver.machine driver.workspace driver.can answer.choice answer.at answer.channel
    limit changes.branch changes.base changes.from changes.to changes.commits
    session.tool session.id session.how session.handle
    usage.input usage.cache_writes usage.cache_reads usage.output usage.cost_usd cost_usd
    artifacts.path artifacts.mode artifacts.size artifacts.sha256 run_files
""".split()  # noqa: SIM905
_RUN_IDS = """
    workflow base.ref base.commit held.step held.missing unpushed.branch
    gates.step gates.pass gates.kind gates.options gates.default gates.required
""".split()  # noqa: SIM905
_STEP_PATHS = ("", "steps.", "steps.passes.")
IDENTIFIERS = frozenset([*_RUN_IDS, *(path + name for path in _STEP_PATHS for name in _STEP_IDS)])
# These are left unmasked only if they hold a Baton error code: a custom tool may write anything.
_CODE_FIELDS = frozenset(path + name for path in _STEP_PATHS for name in ("code", "failure.code"))
_LOG_FIELDS = frozenset(["log", "failure.message", "denied"])  # these quote a step's output
_CONTAINERS = frozenset(name.rpartition(".")[0] for name in IDENTIFIERS | _CODE_FIELDS)


class Masker:
    def __init__(
        self,
        secrets: Iterable[tuple[str, str]],
        log_secrets: Iterable[tuple[str, str]] = (),
        on_added: Callable[[str], None] | None = None,
        *,
        is_for_logs: bool = False,
    ) -> None:
        """Take (name, value) pairs. The search index is built only when there is text to mask."""
        self._secrets = [(name, value) for name, value in secrets if value]
        self._values = {value for _, value in self._secrets}
        self.listeners = [on_added] if on_added else []  # called with each added value
        self._cached_search: SecretSearch | None = None
        log_only = [(name, value) for name, value in log_secrets if value not in self._values]
        # This one also masks values that ordinary text may contain, so never use it on data.
        self.for_logs: Masker = (
            self if is_for_logs else Masker([*self._secrets, *log_only], is_for_logs=True)
        )

    def add(self, name: str, value: str) -> None:
        """Mask another secret from now on, including in streams that are already open."""
        if value not in self._values:
            self.add_quietly(name, value)
            for listener in self.listeners:
                listener(value)

    def add_quietly(self, name: str, value: str) -> None:
        """Like `add`, for a secret that has a file of its own, so no listener should store it."""
        if value not in self._values:
            self._values.add(value)
            self._secrets.append((name, value))
            if self.for_logs is not self:
                self.for_logs.add(name, value)

    def copy(self) -> Masker:
        """Return a masker with the same secrets. Two threads must not share one."""
        return Masker(self._secrets, self.for_logs._secrets)

    def _search(self) -> SecretSearch | None:
        if self._secrets and not self._cached_search:
            from runner.secrets.search import SecretSearch

            self._cached_search = SecretSearch(self._secrets, truncated=self.for_logs is self)
        return self._cached_search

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
        """Return the name of the first secret in the data, in any encoding, or None."""
        matches = self._matches(data)
        return sorted_matches(matches)[0].name if matches else None

    def _matches(self, data: bytes) -> list[Match]:
        search = self._search()
        return search.scan(data, more=False)[0] if search else []

    def find_in(self, value: Any) -> str | None:
        """Return the name of a secret in any key, string or number of a JSON value, or None."""
        if not self._secrets:
            return None
        return self.find(_all_text(value))

    def json(self, value: Any) -> Any:
        """Mask a JSON value's keys and values. A number that contains a secret becomes a string."""
        # One search of all the text is far cheaper than one search per string.
        return self._mask_json(value) if self.find_in(value) else value

    def _mask_json(self, value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Mapping):
            members: dict[Any, Any] = {}
            for key, member in value.items():
                name = masked = self._mask_json(key)
                while name in members:  # two encodings of one secret: keep both members
                    name = f"{masked}#{len(members)}" if name == masked else f"{name}#"
                members[name] = self._mask_json(member)
            return members
        if isinstance(value, list | tuple):
            return list(map(self._mask_json, value))
        serialized = json.dumps(value)
        masked = self.text(serialized)
        return value if masked == serialized else masked

    def record(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Mask a protocol report or a run summary, except its IDENTIFIERS and field names."""
        return dict(self._mask_field("", record) if self.for_logs._secrets else record)

    def report(self, report: Mapping[str, Any]) -> dict[str, Any]:
        """Mask like `record`, and list under `masked` the secrets that the outputs contained."""
        masked = self.record(report)
        if masked.get("outputs") != report.get("outputs"):
            found = {match.name for match in self._matches(_all_text(report["outputs"]))}
            masked["masked"] = sorted(found.union(masked.get("masked", ())))
        return masked

    def _mask_field(self, name: str, value: Any) -> Any:
        if name in IDENTIFIERS or (name in _CODE_FIELDS and value in list(Code)):
            return value
        if name in _CONTAINERS and isinstance(value, Mapping):
            prefix = f"{name}." if name else ""
            return {key: self._mask_field(prefix + key, member) for key, member in value.items()}
        if name in _CONTAINERS and isinstance(value, list):
            return [self._mask_field(name, item) for item in value]
        return (self.for_logs if name in _LOG_FIELDS else self).json(value)


def _all_text(value: Any) -> bytes:
    """Join every key, string and number in a JSON value."""
    leaves, pending = [], [value]
    while pending:
        each = pending.pop()
        if isinstance(each, str):
            leaves.append(each)
        elif isinstance(each, int | float):
            leaves.append(repr(each))
        elif isinstance(each, list | tuple):
            pending += each
        elif isinstance(each, Mapping):
            pending += (*each, *each.values())
    return "\t".join(leaves).encode(errors="surrogatepass")
