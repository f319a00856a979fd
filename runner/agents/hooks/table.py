"""The form in which several tools list hooks: by event, in groups that each have a matcher."""

from collections.abc import Iterator
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from runner.agents.installation import SettingsError
from runner.agents.tool import Json


class Entry(NamedTuple):
    event: str
    group: Json  # Its matcher, and any other setting of its group.
    hook: Json


def entries(hooks: Any, source: str | Path) -> Iterator[Entry]:
    """Yield the hooks in a `hooks` table. A malformed one is an error: it may be a guard."""
    for event, groups in _checked(hooks or {}, dict, "`hooks`", source).items():
        for group in groups if isinstance(groups, list) else ():
            if not isinstance(group, dict):
                continue  # Some tools keep a list of names there.
            settings = {key: value for key, value in group.items() if key != "hooks"}
            _checked(group.get("matcher") or "", str, f"a {event} `matcher`", source)
            for hook in _checked(group.get("hooks"), list, f"`hooks` under {event}", source):
                _checked(hook, dict, f"each {event} hook", source)
                _checked(hook.get("timeout") or 0, Real, f"a {event} hook's `timeout`", source)
                if hook.get("type", "command") == "command":
                    _checked(hook.get("command"), str, f"a {event} hook's `command`", source)
                yield Entry(str(event), settings, hook)


def as_table(listed: list[Entry]) -> Json:
    table: Json = {}
    for event, group, hook in listed:
        table.setdefault(event, []).append({**group, "hooks": [hook]})
    return table


def _checked(value: Any, kind: type, subject: str, source: str | Path) -> Any:
    if not isinstance(value, kind):
        wanted = {"dict": "an object", "list": "a list", "str": "text", "Real": "a number"}
        raise SettingsError(source, f"{subject} must be {wanted[kind.__name__]}")
    return value
