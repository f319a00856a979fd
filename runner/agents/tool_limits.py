"""Decide whether an agent file's `tools` and `disallowedTools` let a call through.

A rule is a tool's name, with an optional pattern: `Read`, `Bash(git diff:*)`, `Edit(docs/**)`.
Rules for MCP tools are applied where Baton passes those calls on. This module also runs inside a
tool's hook, so it imports only the standard library.
"""

import os
import re
import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import urlsplit

NOT_LISTED = "The tools of this agent do not allow this call."
_ALIASES = {"Task": "Agent", "MultiEdit": "Edit"}
_FILE_TOOLS = ("Read", "Edit", "Write", "NotebookEdit", "Grep", "Glob")


class Rule(NamedTuple):
    tool: str
    pattern: str  # Empty for the whole tool.


def parse_rules(texts: Iterable[str]) -> list[Rule]:
    rules = []
    for text in texts:
        name, _, rest = text.strip().partition("(")
        name, pattern = _ALIASES.get(name, name), rest.removesuffix(")").strip()
        if name == "Bash":
            pattern = re.sub(r":\*$", " *", pattern)
        for each in pattern.split(",") if name == "Agent" else [pattern]:
            rules.append(Rule(name, "" if each.strip() in ("*", "**") else each.strip()))
    return [rule for rule in rules if not rule.tool.startswith("mcp__")]


class ToolLimits:
    def __init__(self, allowed: Iterable[str] | None, denied: Iterable[str] | None) -> None:
        self.allowed = None if allowed is None else parse_rules(allowed)
        if self.allowed and Rule("*", "") in self.allowed:
            self.allowed = None
        self.denied = parse_rules(denied or ())

    def __bool__(self) -> bool:
        return self.allowed is not None or bool(self.denied)

    @property
    def has_patterns(self) -> bool:
        return any(rule.pattern for rule in (*(self.allowed or ()), *self.denied))

    def offers(self, tool: str) -> bool:
        """Whether any call of this tool may be made."""
        tool = _ALIASES.get(tool, tool)
        is_listed = self.allowed is None or any(rule.tool == tool for rule in self.allowed)
        return is_listed and Rule(tool, "") not in self.denied

    def allows(self, tool: str, argument: str, root: str) -> bool:
        """`argument` is the call's command, path, URL or the name of its agent or skill."""
        tool = _ALIASES.get(tool, tool)
        parts = simple_commands(argument) if tool == "Bash" else [argument]
        if not self.offers(tool) or self.denies(tool, argument, root):
            return False
        if self.allowed is None or Rule(tool, "") in self.allowed:
            return True
        rules = [rule for rule in self.allowed if rule.tool == tool]
        return parts is not None and all(any(_fits(r, p, root) for r in rules) for p in parts)

    def denies(self, tool: str, argument: str, root: str) -> bool:
        """Whether a denied pattern covers the call. Those for Edit cover any way to write."""
        tools = (tool, "Edit") if tool in ("Write", "NotebookEdit") else (tool,)
        parts = [argument]
        if tool == "Bash":
            parts = [*(simple_commands(argument) or ()), *re.split(r"[;&|()`{}\n]", argument)]
            parts = [re.sub(r"^(\w+=\S*\s+|(then|do|else|if)\s+)+", "", p.strip()) for p in parts]
        rules = [rule for rule in self.denied if rule.tool in tools and rule.pattern]
        return any(_fits(rule, part, root) for rule in rules for part in parts)


def simple_commands(script: str) -> list[str] | None:
    """Split a script into commands. Return None if it could write a file or hide a command."""
    script = re.sub(r"(?<=\s)(2>&1|2?>\s*/dev/null)(?=[\s;|&]|$)", "", script)
    quoted = r"""'[^']*'|"(?:[^"\\$`]|\\[^\n]|\$(?=["|)\s]))*"|\\[^\n]"""
    tokens = re.findall(rf"(?:{quoted}|[^\s;&|<>()$`'\"\\#{{}}])+|&&|\|\||[;|\n]|\S", script)
    commands: list[list[str]] = [[]]
    for token in tokens:
        if token in ("&&", "||", ";", "|", "\n"):
            commands.append([])
        elif token in tuple("&<>()$`'\"\\#{}"):
            return None
        else:
            commands[-1] += shlex.split(token)
    return [shlex.join(words) for words in commands if words]


def _fits(rule: Rule, argument: str, root: str) -> bool:
    pattern = rule.pattern
    if rule.tool == "Bash":
        regex = ".*".join(map(re.escape, pattern.removesuffix(" *").split("*")))
        regex += "( .*)?" * pattern.endswith(" *")
        spellings = (argument, argument.replace("'", ""))
        return any(re.fullmatch(regex, each, re.DOTALL) for each in spellings)
    if rule.tool in _FILE_TOOLS:
        path = os.path.realpath(os.path.join(root, argument))  # noqa: PTH118
        if not pattern.startswith(("//", "~/")):
            path = os.path.relpath(path, os.path.realpath(root))
        is_inside = not path.startswith("../")
        return is_inside and bool(re.fullmatch(_path_regex(pattern), path, re.DOTALL))
    if rule.tool == "WebFetch":
        return fnmatchcase(urlsplit(argument).hostname or "", pattern.removeprefix("domain:"))
    return fnmatchcase(argument, pattern)


def _path_regex(pattern: str) -> str:
    """As in .gitignore, but `//` starts at the machine's root, and `~/` at the home folder."""
    start = "" if "/" in pattern.rstrip("/") else "(.*/)?"
    pattern = os.path.expanduser(re.sub(r"^\.?/", "", pattern)).rstrip("/")  # noqa: PTH111
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", pattern)
    return start + "".join(wildcards.get(part) or re.escape(part) for part in parts) + "(/.*)?"
