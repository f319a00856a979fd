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
from runner.agents.tool_limits import Rule, ToolLimits
from runner.errors import BatonError, Code

Rules = dict[str, dict[str, str]]

ACTIONS = ("allow", "ask", "deny")
BUILT_IN_AGENTS = ("build", "general", "explore")
READ_TOOLS = ("read", "glob", "grep", "skill")
NEEDS_A_PERSON = ("question", "plan_enter", "plan_exit")
EXTERNAL_DIRECTORY = "external_directory"
# OpenCode's permissions, each with the tools in an agent file that stand for it.
TOOL_NAMES = {
    "bash": ("Bash",),
    "read": ("Read",),
    "edit": ("Edit", "Write"),
    "glob": ("Glob",),
    "list": ("Glob", "LS"),
    "grep": ("Grep",),
    "webfetch": ("WebFetch",),
    "task": ("Agent",),
    "websearch": ("WebSearch",),
    "codesearch": ("WebSearch",),
    "skill": ("Skill",),
    "todowrite": ("TodoWrite",),
    "lsp": ("LSP",),
}
_TAKE_PATTERNS = ("bash", "read", "edit", "task", "skill")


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
    *readable: Path,
    read_only: bool,
    interactive: bool,
    git: bool = False,
    mcp_tools: Sequence[str] = (),
    run_dir: Path | None = None,
    editable: str | None = None,
) -> Json:
    """Return the settings that enforce both the rules in `config` and the step's restrictions.

    With `git`, a read-only step keeps its shell, which the caller must limit to reading git.
    It also keeps `mcp_tools`, and may edit what matches the pattern `editable`.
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

    given = {f"{folder}/*": "allow" for folder in (*readable, run_dir) if folder}
    shared, last = rules_of(config), {EXTERNAL_DIRECTORY: given}
    if read_only or not interactive:
        shared = _joined({"*": {"*": "allow"}}, shared)
        last |= {tool: {"*": "deny"} for tool in NEEDS_A_PERSON}
    if read_only:
        rules = _joined(shared, own.get(main, {}))
        kept = (*READ_TOOLS, *mcp_tools)
        shared = {"*": {"*": "deny"}} | {tool: _patterns(rules, tool) for tool in kept}
        if git:
            shared["bash"] = _git_patterns(_patterns(rules, "bash"))
        if editable:
            denied = {
                p: action for p, action in _patterns(rules, "edit").items() if action == "deny"
            }
            shared["edit"] = _followed_by({"*": "deny", editable: "allow"}, denied)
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


def with_limits(settings: Json, limits: ToolLimits) -> Json:
    """Narrow the result of `for_step` to an agent file's tools, for every agent and subagent."""

    def narrowed(own: Json) -> Json:
        rules = _joined(_expanded(settings["permission"]), _expanded(own))
        limited = {tool: _limited(_patterns(rules, tool), tool, limits) for tool in TOOL_NAMES}
        changed = {tool: patterns for tool, patterns in limited.items() if patterns}
        return {tool: own[tool] for tool in own if tool not in changed} | _collapsed(changed)

    agents = {
        name: agent | {"permission": narrowed(agent["permission"])}
        for name, agent in settings["agent"].items()
    }
    return settings | {"permission": narrowed(settings["permission"]), "agent": agents}


def _limited(given: dict[str, str], tool: str, limits: ToolLimits) -> dict[str, str]:
    """Return a tool's patterns under the limits, or none if they do not concern it."""
    names = TOOL_NAMES[tool]
    allowed = [rule for rule in limits.allowed or () if rule.tool in names]
    denied = [rule for rule in limits.denied if rule.tool in names]
    is_whole = limits.allowed is None or any(not rule.pattern for rule in allowed)
    if is_whole and not denied:
        return {}
    if tool not in _TAKE_PATTERNS or any(not rule.pattern for rule in denied):
        return {"*": "deny"}
    patterns = {"*": "allow"} | given
    if not is_whole:
        patterns = {"*": "deny"}
        for pattern in (each for rule in allowed for each in _spellings(rule)):
            covering = [name for name in given if _covers(name, pattern)]
            patterns[pattern] = given[covering[-1]] if covering else "allow"
            # Keep the exceptions that follow, as far as they cannot widen it.
            for name in list(given)[list(given).index(covering[-1]) + 1 if covering else 0 :]:
                if given[name] != "allow" or _covers(pattern, name):
                    patterns = _followed_by(patterns, {name: given[name]})
    refused = (each for rule in denied for each in _spellings(rule))
    return _followed_by(patterns, dict.fromkeys(refused, "deny"))


def _covers(pattern: str, other: str) -> bool:
    return fnmatchcase(other, pattern) or other == pattern.removesuffix(" *")


def _spellings(rule: Rule) -> list[str]:
    """Translate a rule's pattern. OpenCode's paths are relative, and its `*` crosses folders."""
    if rule.tool not in ("Read", "Edit", "Write"):
        return [rule.pattern]
    path = re.sub(r"^\.?/", "", rule.pattern).rstrip("/")
    paths = [path] if "/" in rule.pattern.rstrip("/") else [path, f"*/{path}"]
    paths += [each.replace("**/", "") for each in paths if "**/" in each]
    return [each.replace("**", "*") + end for each in paths for end in ("", "/*")]
