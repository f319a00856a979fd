"""What Gemini CLI may call in a step: rules for its policy engine, and Baton's own checks."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from runner.agents.gemini import settings
from runner.agents.installation import read_config
from runner.agents.tool import Json
from runner.agents.tool_limits import ToolLimits

SHELL, SUBAGENT = "run_shell_command", "invoke_agent"
SUBAGENTS = ("generalist", "codebase_investigator", "cli_help")
MCP_TOOLS = "mcp_*"
# Each tool's name in an agent file, and the argument that a rule's pattern is about.
NAMES = {
    SHELL: ("Bash", "command"),
    "list_background_processes": ("Bash", ""),
    "read_background_output": ("Bash", ""),
    "read_file": ("Read", "file_path"),
    "list_directory": ("Glob", "dir_path"),
    "glob": ("Glob", "dir_path"),
    "grep_search": ("Grep", "dir_path"),
    "replace": ("Edit", "file_path"),
    "write_file": ("Write", "file_path"),
    "web_fetch": ("WebFetch", "prompt"),
    "google_web_search": ("WebSearch", "query"),
    SUBAGENT: ("Agent", "agent_name"),
    "activate_skill": ("Skill", "name"),
    "write_todos": ("TodoWrite", ""),
}
READING = ("read_file", "list_directory", "glob", "grep_search", "activate_skill")
EDITING = ("replace", "write_file")
# These would wait for a person, or write to a home that is about to be deleted.
NEVER = ("ask_user", "enter_plan_mode", "exit_plan_mode", "save_memory")
PROJECT_FOLDER = ".gemini/policies"
_SHELL_ENTRY = rf"(?:{SHELL}|ShellTool)(?:\((.+)\))?"


def stored_denials(env: Mapping[str, str], cwd: Path, config: Json) -> Iterator[Json]:
    """Yield the user's and the project's rules that deny, or that ask about a pattern."""
    for entry in config["tools"]["exclude"]:
        found = re.fullmatch(_SHELL_ENTRY, entry)
        prefix = {"commandPrefix": found[1]} if found and found[1] else {}
        yield _rule(SHELL if found else entry, "deny", 999, **prefix)
    for folder in (settings.home_folder(env) / "policies", cwd / PROJECT_FOLDER):
        for path in sorted(folder.glob("*.toml")):
            rules = read_config(path, tomllib.loads, strict=True).get("rule")
            for rule in rules if isinstance(rules, list) else ():
                if isinstance(rule, dict) and _forbids(rule):
                    kept = {name: rule[name] for name in rule.keys() - {"modes", "interactive"}}
                    yield _by_full_name(kept) | {"decision": "deny", "priority": 999}


def core_commands(config: Json) -> ToolLimits:
    """Return the commands to which `tools.core` limits the shell. Baton's rules outrank that."""
    entries = (re.fullmatch(_SHELL_ENTRY, x) for x in settings.names(config["tools"].get("core")))
    prefixes = [found[1] for found in entries if found]
    return ToolLimits(
        [f"Bash({x}:*)" for x in prefixes] if prefixes and all(prefixes) else None, ()
    )


def for_step(
    limits: ToolLimits,
    *,
    read_only: bool,
    git: bool,
    asks: bool,
    has_budget: bool,
    edits: bool = False,
) -> list[Json]:
    """With `asks`, Baton checks each call. A subagent cannot ask, so there are none then.

    Under a budget it asks too, so that Baton can stop it first, but its subagents go ahead.
    With `edits`, a read-only step keeps its tools for files, and Baton checks their paths.
    """
    refused = [name for name, (general, _) in NAMES.items() if not limits.offers(general)]
    rules = [_rule([*NEVER, *refused, *[SUBAGENT] * asks], "deny", 990)]
    tools = ["*"]
    if read_only or limits.allowed is not None:
        rules.append(_rule("*", "deny", 310))
        tools = [*(READING if read_only else NAMES)]
    elif not (asks or has_budget):
        tools = []
    tools.append(MCP_TOOLS)  # It has only the step's servers.
    rules.append(_rule(tools, "ask_user" if asks or has_budget else "allow", 320))
    if limits.offers("Agent") and not (read_only or asks):  # It cannot ask about starting one.
        rules.append(_rule([SUBAGENT, *SUBAGENTS, "complete_task"], "allow", 325))
    if has_budget:
        rules += [_rule(tools, "allow", 325, subagent=name) for name in SUBAGENTS]
    if read_only and edits:
        rules.append(_rule([*EDITING], "ask_user", 330))
    if git or (asks and not read_only):
        # Without a pattern, it would not ask about commands that it takes for harmless.
        rules.append(_rule(SHELL, "ask_user", 330, argsPattern="."))
    return rules


def allows(limits: ToolLimits, function: Json, root: Path) -> bool:
    name, field = NAMES.get(function["name"], ("", ""))
    if not field:  # The policy has decided, or for an MCP tool Baton does when it passes it on.
        return True
    argument = str(function["args"].get(field) or ".")
    parts = re.findall(r"https?://\S+", argument) if name == "WebFetch" else []
    return all(limits.allows(name, part, str(root)) for part in parts or [argument])


def as_toml(rules: Iterable[Json]) -> str:
    return "".join("[[rule]]\n" + "".join(f"{pair}\n" for pair in _pairs(rule)) for rule in rules)


def _forbids(rule: Json) -> bool:
    has_pattern = rule.keys() & {"commandPrefix", "commandRegex", "argsPattern"}
    decisions = ("deny", "ask_user") if has_pattern else ("deny",)
    return rule.get("decision") in decisions and rule.get("modes") != ["plan"]


def _by_full_name(rule: Json) -> Json:
    """Drop `mcpName` beside a pattern. It misspells the server when it checks a call."""
    if not rule.keys() >= {"mcpName", "argsPattern"}:
        return rule
    names = [f"mcp_{rule['mcpName']}_{x}" for x in settings.names(rule.get("toolName", "*"))]
    tools = [MCP_TOOLS if "*" in name else name for name in names]
    return {name: rule[name] for name in rule.keys() - {"mcpName"}} | {"toolName": tools}


def _rule(tools: str | list[str], decision: str, priority: int, **more: object) -> Json:
    return {"toolName": tools, "decision": decision, "priority": priority, **more}


def _pairs(values: Json) -> Iterator[str]:
    for name, value in values.items():
        is_table = isinstance(value, dict)
        text = f"{{{', '.join(_pairs(value))}}}" if is_table else _literal(value)
        yield f"{_literal(name)} = {text}"


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")
