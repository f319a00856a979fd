"""Errors and warnings about files: their codes, locations and "did you mean" hints."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from enum import StrEnum, auto
from functools import lru_cache
from itertools import islice
from typing import Any, Literal, NamedTuple

from runner.errors import BatonError, Code

# The format in which new runs are stored. A run's files are read by the rules of its own format.
RUN_FORMAT = 2

Severity = Literal["error", "warning"]


class DiagnosticCode(StrEnum):
    """The code of a diagnostic."""

    UNREADABLE = auto()
    SYMLINK = auto()
    DUPLICATE_FILE = auto()
    MISPLACED_FILE = auto()
    WORKFLOW_FOLDER_INVALID = auto()
    WORKFLOW_NAMESPACE_CONFLICT = auto()
    LIMIT = auto()
    YAML_SYNTAX = auto()
    DUPLICATE_KEY = auto()
    UNKNOWN_KEY = auto()
    UNSUPPORTED = auto()
    MISSING_KEY = auto()
    INVALID_VALUE = auto()
    MISPLACED_KEY = auto()
    NAME_MISMATCH = auto()
    DUPLICATE_ID = auto()
    INVALID_ACTION = auto()
    INVALID_PROMPT_FILE = auto()
    MISSING_NEEDS = auto()
    INVALID_NEED = auto()
    CYCLE = auto()
    INVALID_END = auto()
    INVALID_LOOP = auto()
    INVALID_EXPRESSION = auto()
    INVALID_TEMPLATE = auto()
    INVALID_READ = auto()
    TYPE_MISMATCH = auto()
    ALWAYS_FALSE = auto()
    INVALID_SESSION = auto()
    INVALID_DELIVERY = auto()
    MISSING_WORKSPACE = auto()
    BAD_WORKSPACE = auto()
    STRICT_CONFLICT = auto()
    MISSING_AGENT = auto()
    MISSING_SERVER = auto()
    MISSING_SCORER = auto()
    MISSING_CHILD = auto()
    RECURSION = auto()
    WITH_MISMATCH = auto()
    UNDECLARED_BY_CHILD = auto()
    UNSAFE_TARGET = auto()
    UNSAFE_TRIGGER = auto()

    # Warnings.
    UNFILLED_BRACES = auto()
    NO_EFFECT = auto()
    CANNOT_EDIT = auto()
    UNCHECKED_WAIT = auto()
    LEFT_OFF = auto()
    UNCHECKED_LIMIT = auto()
    MISSING_MODEL = auto()
    UNKNOWN_PRICE = auto()
    UNKNOWN_TOOL = auto()
    ALIAS_CONFLICT = auto()


class Diagnostic(NamedTuple):
    file: str
    line: int
    field: str
    severity: Severity
    code: str
    message: str

    def __str__(self) -> str:
        warning = "warning" if self.severity == "warning" else ""
        parts = (f"{self.file}:{self.line}", warning, self.field, self.message)
        return ": ".join(part for part in parts if part)


class SourceLocation(NamedTuple):
    """A value in a file, with its position and the list that collects its diagnostics."""

    found: list[Diagnostic]
    file: str
    value: Any = None
    line: int = 1
    field: str = ""
    run_format: int = RUN_FORMAT

    def at(self, key: str | int) -> SourceLocation:
        """Return the location of a key or element. A missing one gets this location's line."""
        line = getattr(self.value, "lines", {}).get(key)
        field = f"{self.field}[{key}]" if isinstance(key, int) else join_field(self.field, key)
        value = None if line is None else self.value[key]
        line = line or self.line
        return SourceLocation(self.found, self.file, value, line, field, self.run_format)

    def error(self, code: DiagnosticCode, message: str, *, since: int = 1) -> None:
        """Report an error, unless the run's format is older than `since`, which added the check."""
        if self.run_format >= since:
            self._add("error", code, message)

    def warn(self, code: DiagnosticCode, message: str) -> None:
        self._add("warning", code, message)

    def _add(self, severity: Severity, code: DiagnosticCode, message: str) -> None:
        field, message = _one_line(self.field), _one_line(message)
        self.found.append(Diagnostic(self.file, self.line, field, severity, code.value, message))

    def suggest(self, word: str, known: Collection[str], otherwise: str = "") -> str:
        # Each search scans all names, so skip the hints once there are very many errors.
        return suggest(word, known, otherwise) if len(self.found) < 50 else ""


def join_field(field: str, key: str) -> str:
    return f"{field}.{key}" if field else key


def suggest(word: str, known: Collection[str], otherwise: str = "") -> str:
    """Return a hint to append to a message: the closest word, `otherwise`, or the choices."""
    from difflib import get_close_matches

    if nearest := get_close_matches(word[:80].lower(), known, n=1):
        return f'; did you mean "{nearest[0]}"?'
    if otherwise:
        return f"; {otherwise}"
    return f"; the choices are {listed(known)}" if known else ""


@lru_cache(maxsize=1024)
def is_similar(word: str, known: str) -> bool:
    """Whether `word` equals `known`, apart from case or a small typo."""
    from difflib import SequenceMatcher

    return abs(len(word) - len(known)) < 3 and (
        SequenceMatcher(None, word.lower(), known.lower()).ratio() >= 0.8
    )


def listed(words: Collection[str], separator: str = ", ") -> str:
    """Join the first 12 words for a message, and count the rest."""
    shown = separator.join(islice(words, 12))
    return shown if len(words) <= 12 else f"{shown} and {len(words) - 12:,} more"


def sort_diagnostics(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Sort by file and line, and drop duplicates."""
    return sorted(dict.fromkeys(diagnostics), key=lambda each: (each.file, each.line))


def raise_errors(code: Code, diagnostics: Iterable[Diagnostic], heading: str = "") -> None:
    """Raise a BatonError that lists the errors among the diagnostics, if there are any."""
    if errors := [str(each) for each in sort_diagnostics(diagnostics) if each.severity == "error"]:
        raise BatonError(code, "\n".join([heading, *errors] if heading else errors))


def _one_line(text: str) -> str:
    """Shorten text from a file, and escape its control characters."""
    if len(text) > 600:
        text = f"{text[:300]}…{text[-300:]}"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
