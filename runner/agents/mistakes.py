"""Find mistakes in a tool's settings: those that fail its steps, and those that it passes over."""

import re
from collections.abc import Callable, Collection, Generator, Iterator
from pathlib import Path
from typing import Any

from runner.agents.hooks.table import entries
from runner.agents.installation import SettingsError, parse_jsonc, read_config, table
from runner.agents.spec import Setting
from runner.agents.tool import Json

# The usual events and tools, as Claude Code and Codex spell them. Only a near miss is named, since
# a newer version may have more.
EVENTS = (
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "PermissionRequest", "UserPromptSubmit"),
    *("SessionStart", "SessionEnd", "Stop", "SubagentStart", "SubagentStop", "Notification"),
    *("PreCompact", "PostCompact"),
)
TOOL_NAMES = ("Bash", "Read", "Edit", "Write", "Glob", "Grep", "WebFetch", "WebSearch", "Agent")


def read(
    root: Path, file: str, parse: Callable[[str], Any] = parse_jsonc
) -> Generator[Setting, None, Json]:
    """Return a file's settings. If it is malformed, yield that mistake and return none."""
    try:
        return read_config(root / file, parse, strict=True)
    except SettingsError as error:
        off = f"this file fails its tool's steps ({error.problem}); correct it"
        yield Setting(file, "", off, is_unreadable=True)
        return {}


def in_hooks(
    file: str, config: Json, events: Collection[str] = EVENTS, tools: Collection[str] = TOOL_NAMES
) -> Iterator[Setting]:
    yield from in_events(file, config, events)
    try:
        matchers = {
            (x.event, x.group.get("matcher")): None for x in entries(config.get("hooks"), file)
        }
    except SettingsError as error:
        yield Setting(file, "hooks", f"{error.problem}, or the step fails; correct it", "hooks")
        return
    for event, matcher in matchers:
        words = (matcher or "").split("|")
        for word in words:
            if (meant := _in_another_case(word, tools)) and meant not in words:
                off = f'the matcher "{word}" fits no tool; did you mean "{meant}"?'
                yield Setting(file, f"hooks.{event}", off, "hooks")


def in_events(file: str, config: Json, events: Collection[str]) -> Iterator[Setting]:
    from difflib import get_close_matches

    by_lower = {each.lower(): each for each in events}
    for name in (name for name in table(config, "hooks") if name not in events):
        for near in get_close_matches(name[:80].lower(), by_lower, n=1, cutoff=0.85):
            off = f'is no event, so its hooks never run; did you mean "{by_lower[near]}"?'
            yield Setting(file, f"hooks.{name}", off, "hooks")


def in_rules(file: str, key: str, rules: Any, tools: Collection[str]) -> Iterator[Setting]:
    """Check a list of deny rules, each a tool's name with or without a pattern in parentheses."""
    for rule in map(str, rules if isinstance(rules, list) else ()):
        if not (found := re.fullmatch(r"(?s)([^()]+)(\(.*\))?", rule.strip())):
            yield Setting(file, key, f'"{rule}" denies nothing; write it as TOOL or TOOL(PATTERN)')
        elif meant := _in_another_case(found[1], tools):
            yield Setting(file, key, f'"{rule}" denies nothing; did you mean "{meant}"?')


def _in_another_case(word: str, known: Collection[str]) -> str | None:
    return next((each for each in known if each != word and each.lower() == word.lower()), None)
