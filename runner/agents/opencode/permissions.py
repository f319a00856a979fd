"""Combine the project's and the user's OpenCode permission rules with a step's restrictions.

A rule set maps a tool to an action, or to patterns with an action each. Tools may be wildcards
too. The last matching rule wins, so the order of keys matters throughout.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from runner.agents.installation import read_config, table
from runner.agents.read_only_git import SUBCOMMANDS
from runner.agents.tool import Json
from runner.errors import BatonError, Code

Rules = dict[str, dict[str, str]]

ACTIONS = ("allow", "ask", "deny")
BUILT_IN_AGENTS = ("build", "general", "explore")
READ_TOOLS = ("read", "glob", "grep", "skill")
NEEDS_A_PERSON = ("question", "plan_enter", "plan_exit")
EXTERNAL_DIRECTORY = "external_directory"


def normalize(config: Json, source: object) -> Json:
    """Normalize a configuration's rules into `permission`, at the top level and for each agent."""
    agents = {**table(config, "mode"), **table(config, "agent")}
    own = {name: _rules(table(agents, name), source) for name in agents}
    return {
        "permission": _rules(config, source),
        "agent": {name: {"permission": rules} for name, rules in own.items() if rules},
    }


def in_agent_files(folder: Path) -> list[Json]:
    """Read the rules in the front matter of each agent file in a configuration folder."""
    return [
        normalize({"agent": {path.stem: read_config(path, _front_matter, strict=True)}}, path)
        for name in ("agent", "agents", "mode", "modes")
        for path in sorted((folder / name).glob("*.md"))
    ]


def for_step(
    config: Json,
    scratch: Path,
    *,
    read_only: bool,
    interactive: bool,
    git: bool = False,
    mcp_tools: Sequence[str] = (),
) -> Json:
    """Return the settings that enforce both the rules in `config` and the step's restrictions.

    With `git`, a read-only step keeps its shell, which the caller must limit to reading git.
    It also keeps `mcp_tools`.
    """

    def rules_of(holder: Json) -> Rules:
        rules = _expanded(table(holder, "permission"))
        return rules if interactive else _unattended(rules)

    agents = table(config, "agent")
    # An agent that has only rules was not loaded, so `build` replaces it and takes its rules.
    loaded = {name: agents[name] for name in agents if agents[name].keys() - {"permission"}}
    loaded |= {name: agents[name] for name in BUILT_IN_AGENTS if name in agents}
    chosen = str(config.get("default_agent", "build"))
    main = chosen if chosen in loaded else "build"
    own = {name: rules_of(loaded[name]) for name in loaded}
    if main != chosen:
        own[main] = _joined(own.get(main, {}), rules_of(table(agents, chosen)))

    shared, last = rules_of(config), {EXTERNAL_DIRECTORY: {f"{scratch}/*": "allow"}}
    if read_only or not interactive:
        shared = _joined({"*": {"*": "allow"}}, shared)
        last |= {tool: {"*": "deny"} for tool in NEEDS_A_PERSON}
    if read_only:
        rules = _joined(shared, own.get(main, {}))
        kept = (*READ_TOOLS, *mcp_tools)
        shared = {"*": {"*": "deny"}} | {tool: _patterns(rules, tool) for tool in kept}
        if git:
            shared["bash"] = _git_patterns(_patterns(rules, "bash"))
        own = {name: {} for name in own}
    return {
        "permission": _collapsed(_joined(shared, last)),
        "agent": {
            name: loaded.get(name, {}) | {"permission": _collapsed(_joined(own[name], last))}
            for name in own
        },
        "default_agent": main,
    }


def _git_patterns(given: dict[str, str]) -> dict[str, str]:
    """Allow the commands that read git, as far as the project's rules for the shell do."""
    allowed = {"*": "deny"}
    for command in (
        f"git {option}{name}" for name in SUBCOMMANDS for option in ("", "--no-pager ")
    ):
        actions = [
            action for pattern, action in given.items() if fnmatchcase(f"{command} ", pattern)
        ]
        if actions[-1:] == ["allow"]:
            allowed[f"{command} *"] = "allow"
    denied = {
        p: action for p, action in given.items() if action == "deny" and p not in ("*", "git *")
    }
    return _followed_by(allowed, denied)


def _rules(config: Json, source: object) -> Json:
    rules: Json = {
        "edit" if tool in ("write", "patch") else str(tool): "allow" if enabled else "deny"
        for tool, enabled in table(config, "tools").items()
    }
    given = config.get("permission") or {}
    rules |= given if isinstance(given, dict) else {"*": given}
    for tool, patterns in _expanded(rules).items():
        for action in patterns.values():
            if action not in ACTIONS:
                raise BatonError(
                    Code.TOOL_FAILED,
                    f"In {source}, the permission for {tool} is {action!r}. "
                    "Write allow, ask or deny.",
                )
    return rules


def _expanded(rules: Json) -> Rules:
    return {tool: rule if isinstance(rule, dict) else {"*": rule} for tool, rule in rules.items()}


def _collapsed(rules: Rules) -> Json:
    """Collapse catch-all patterns into a bare action, the only form that some tools accept."""
    return {
        tool: patterns["*"] if list(patterns)[-1] == "*" else patterns
        for tool, patterns in rules.items()
        if patterns
    }


def _front_matter(text: str) -> Any:
    """Parse only the rules in front matter: OpenCode allows descriptions that are invalid YAML."""
    import yaml

    head = re.match(r"---[ \t]*\n(.*?\n)---", text, re.DOTALL)
    lines = head[1] if head else ""
    blocks = re.findall(r"(?m)^(?:permission|tools):.*\n(?:[ \t#].*\n|\n)*", lines)
    try:
        return yaml.safe_load("".join(blocks))
    except yaml.YAMLError as error:
        raise ValueError(f"its rules are not valid YAML: {error}") from error


def _unattended(rules: Rules) -> Rules:
    """Resolve `ask` for a headless run: drop it for a whole tool, and deny it for a pattern."""
    return {
        tool: {
            pattern: "deny" if action == "ask" else action
            for pattern, action in patterns.items()
            if (pattern, action) != ("*", "ask")
        }
        for tool, patterns in rules.items()
    }


def _joined(*rule_sets: Rules) -> Rules:
    """Concatenate rule sets. A repeated tool moves to the end, along with its earlier rules."""
    joined: Rules = {}
    for rules in rule_sets:
        for tool, patterns in rules.items():
            if tool not in joined:
                joined[tool] = patterns
            elif "*" in tool:  # Moving a wildcard would override rules for single tools.
                spelling = tool
                while spelling in joined:
                    spelling = spelling.replace("*", "**", 1)
                joined[spelling] = patterns
            else:
                earlier = _patterns(joined, tool)
                del joined[tool]
                joined[tool] = _followed_by(earlier, patterns)
    return joined


def _patterns(rules: Rules, tool: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, patterns in rules.items():
        if fnmatchcase(tool, name):
            found = _followed_by(found, patterns)
    return found


def _followed_by(first: dict[str, str], then: dict[str, str]) -> dict[str, str]:
    return {pattern: action for pattern, action in first.items() if pattern not in then} | then
