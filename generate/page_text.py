"""Load a page's prose from a YAML file in this folder, and check it against the source."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml


class TextMismatchError(Exception):
    """The source has something that the text does not describe, or the reverse."""


class PageText:
    def __init__(self, file: str) -> None:
        self.path = f"generate/{file}"
        text = Path(__file__).with_name(file).read_text(encoding="utf-8")
        self.parts: dict[str, Any] = yaml.safe_load(text)

    def entries(self, part: str, names: Collection[str], *fields: str) -> dict[str, Any]:
        """Return a part of the file, which must have exactly these names, with these fields."""
        entries: dict[str, Any] = self.parts[part]
        missing = [name for name in names if not entries.get(name)]
        missing += [
            f"{name} ({field})"
            for name, entry in entries.items()
            for field in fields
            if entry and not (isinstance(entry, dict) and entry.get(field))
        ]
        problems = [f"Add text for: {', '.join(missing)}."] if missing else []
        self._fail_on(part, problems + _unknown(entries, names))
        return entries

    def check_known(self, part: str, entries: Collection[str], names: Collection[str]) -> None:
        """Check text that is optional: a name may have no entry, but each entry needs a name."""
        self._fail_on(part, _unknown(entries, names))

    def _fail_on(self, part: str, problems: list[str]) -> None:
        if problems:
            where = f"{self.path} does not match the source, under `{part}`."
            raise TextMismatchError(" ".join([where, *problems]))


def _unknown(entries: Collection[str], names: Collection[str]) -> list[str]:
    unknown = ", ".join(name for name in entries if name not in names)
    return [f"Remove or rename what the source lacks: {unknown}."] if unknown else []
