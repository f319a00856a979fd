"""Read `ci` in config.yaml, and save `ci.source` there without disturbing the rest."""

import json
import re
from contextlib import suppress
from typing import Any

import yaml

from providers.registry import PROVIDERS
from runner.agents.registry import TOOLS
from runner.errors import BatonError, Code
from runner.language.config import CONFIG, parse_config
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation, raise_errors
from runner.language.fields import ENV_NAME
from runner.language.folder import Folder
from runner.language.values import Scalar, parse_duration
from runner.language.yaml_reader import read_yaml

MIN_POLL_MINUTES, MAX_POLL_MINUTES = 5, 24 * 60  # what a cron schedule can do on every forge


def read_settings(folder: Folder) -> dict[str, Any]:
    """Return `ci`, with `poll` in minutes."""
    found: list[Diagnostic] = []
    _, root = parse_config(folder, CONFIG, "ProjectFile", found)
    raise_errors(Code.INVALID_CONFIG, found)
    if root is None:
        return {}
    location, known = root.at("ci"), ["source", "poll", "keys", *PROVIDERS]
    given = _plain(location.value or {})
    settings = {key: value for key, value in given.items() if value or key == "poll"}
    for key, value in settings.items():
        if key not in known:
            hint = location.suggest(key, known, f"; the keys are {', '.join(known)}")
            location.at(key).error(DiagnosticCode.UNKNOWN_KEY, f"is not a setting{hint}")
        elif key == "poll":
            settings[key] = _poll_minutes(value, location.at(key))
        elif not isinstance(value, str if key == "source" else dict):
            wanted = "text, as URL#REF" if key == "source" else "a map of settings"
            location.at(key).error(DiagnosticCode.INVALID_VALUE, f"must be {wanted}")
        elif key == "keys":
            settings[key] = {
                tool: _key_names(tool, names, location.at(key).at(tool))
                for tool, names in given[key].items()
            }
    raise_errors(Code.INVALID_CONFIG, found)
    return settings


def _key_names(tool: str, given: Any, location: SourceLocation) -> list[str]:
    names = given if isinstance(given, list) else [given]
    if tool not in TOOLS:
        hint = location.suggest(tool, TOOLS, "; a custom tool's keys are its `env`")
        location.error(DiagnosticCode.UNKNOWN_KEY, f"is not a built-in tool{hint}")
    elif not all(isinstance(n, str) and re.fullmatch(ENV_NAME, n) for n in names):
        message = "must be the names of secrets, not their values, or [] for none"
        location.error(DiagnosticCode.INVALID_VALUE, message)
    return names


def _poll_minutes(value: Any, location: SourceLocation) -> int:
    minutes = 0.0
    with suppress(ValueError):
        minutes = parse_duration(value) / 60 if isinstance(value, str) else 0
    if minutes < MIN_POLL_MINUTES:
        message = f"must be a duration of at least {MIN_POLL_MINUTES}m, such as 1h"
        location.error(DiagnosticCode.INVALID_VALUE, message)
    return int(min(minutes, MAX_POLL_MINUTES))


def with_source(text: str, source: str, shown_as: str) -> str:
    """Return config.yaml's text with `ci.source` set. Only that part of the text changes."""
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    text = text.removeprefix(mark)
    is_plain = re.fullmatch(r"\w[\w./:@#~+-]*\w", source)
    start, end, new = _edit(text, source if is_plain else json.dumps(source))
    edited = text[:start] + new.replace("\n", "\r\n" if "\r\n" in text else "\n") + text[end:]
    before = _parsed(text) or {}
    if _parsed(edited) != {**before, "ci": {**(before.get("ci") or {}), "source": source}}:
        line = f"ci: {{ source: {json.dumps(source)} }}"
        message = f"{shown_as} cannot be edited safely. Set the source there by hand: {line}"
        raise BatonError(Code.INVALID_CONFIG, message)
    return mark + edited


def _edit(text: str, value: str) -> tuple[int, int, str]:
    """Return the span to replace, and its new text."""
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.YAMLError:
        return 0, 0, ""
    ci = _child(root, "ci")
    if old := _child(ci, "source"):
        return old.start_mark.index, old.end_mark.index, " " * (not old.value) + value
    if isinstance(ci, yaml.MappingNode):
        return _first_entry(ci, "source", value)
    if ci:
        return (
            ci.start_mark.index,
            ci.end_mark.index,
            " " * (not ci.value) + f"{{ source: {value} }}",
        )
    if isinstance(root, yaml.MappingNode) and root.flow_style:
        return _first_entry(root, "ci", f"{{ source: {value} }}")
    line_end = "\n" if text and not text.endswith("\n") else ""
    return len(text), len(text), f"{line_end}ci:\n  source: {value}\n"


def _child(node: Any, name: str) -> Any:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value for key, value in pairs if key.value == name), None)


def _first_entry(node: Any, key: str, value: str) -> tuple[int, int, str]:
    if node.flow_style:
        at = node.start_mark.index + 1
        return at, at, f" {key}: {value}{',' if node.value else ' '}"
    # Go above the comments that belong to the first key.
    first = node.value[0][0].start_mark
    above = first.buffer[: first.index - first.column].splitlines(keepends=True)
    while above[-1].lstrip().startswith("#"):
        above.pop()
    at = sum(map(len, above))
    return at, at, f"{' ' * first.column}{key}: {value}\n"


def _parsed(text: str) -> Any:
    root = read_yaml(text, CONFIG, [])
    return root and _plain(root.value)


def _plain(value: Any) -> Any:
    """Convert to JSON. A number stays text if its spelling would change, as 3.10's would."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if not isinstance(value, Scalar):
        return value
    is_same = value.value is None or json.dumps(value.value) == value.lower()
    return value.value if is_same else str(value)
