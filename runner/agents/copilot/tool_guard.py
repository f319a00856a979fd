"""A hook that holds Copilot CLI to an agent file's tools and to `deniedUrls`. It runs as a copy."""

import json
import re
import sys
from fnmatch import fnmatchcase
from typing import Any

from runner.agents.tool_limits import NOT_LISTED, ToolLimits

# Each tool's name in an agent file, and the argument that a rule's pattern is about.
NAMES = {
    "bash": ("Bash", "command"),
    **dict.fromkeys(("read_bash", "stop_bash", "list_bash"), ("Bash", "")),
    "write_bash": ("Bash", "input"),
    "view": ("Read", "path"),
    **dict.fromkeys(("grep", "rg"), ("Grep", "paths")),
    "glob": ("Glob", "paths"),
    "edit": ("Edit", "path"),
    "create": ("Write", "path"),
    "web_fetch": ("WebFetch", "url"),
    "web_search": ("WebSearch", "query"),
    "task": ("Agent", "agent_type"),
    **dict.fromkeys(("read_agent", "write_agent", "list_agents"), ("Agent", "")),
    "skill": ("Skill", "skill"),
    "sql": ("TodoWrite", ""),  # It keeps its list of tasks in a database.
}
PATCH = "apply_patch"  # What some models have in place of `edit` and `create`.


def offered(limits: ToolLimits) -> list[str]:
    names = [name for name, (general, _) in NAMES.items() if limits.offers(general)]
    return names + [PATCH] * (limits.offers("Edit") or limits.offers("Write"))


def allows(limits: ToolLimits, name: str, given: Any, root: str) -> bool:
    if name == PATCH:
        patch = given if isinstance(given, str) else "\n".join(map(str, given.values()))
        changes = re.findall(r"(?m)^\s*\*\*\* (Add|Update|Delete|Move)(?: File| to): (.+)", patch)
        return all(
            limits.allows("Write", path.strip(), root)
            or (action != "Add" and limits.allows("Edit", path.strip(), root))
            for action, path in changes
        )
    general, field = NAMES.get(name, ("", ""))
    if not field:  # It has the tool or not. Baton checks an MCP call when it passes it on.
        return True
    value = given.get(field) or given.get("path") or "."
    return all(limits.allows(general, x, root) for x in (value if type(value) is list else [value]))


def denied_url(patterns: list[str], text: str) -> str | None:
    """Return a URL in the text that is at a denied address, or on a host such as `*.a.com`."""
    for url in re.findall(r"""(?i)https?://[^\s'"`;|&<>()]+""", text):
        host, path = _split(url)
        for denied_host, start in map(_split, patterns):
            hosts = (host, host.rpartition(":")[0])
            if any(fnmatchcase(x, denied_host) for x in hosts) and fnmatchcase(path, f"{start}*"):
                return str(url)
    return None


def _split(url: str) -> tuple[str, str]:
    host, path = re.findall(r"(?s)^(?:\w+://)?(?:[^/@]*@)?([^/?#]*)/?(.*)", url)[0]
    return host.lower(), path


def main() -> None:
    """Take the allowed tools, the denied ones, denied URLs and the project's root, as JSON."""
    allowed, denied, urls, root = json.loads(sys.argv[1])
    call = json.load(sys.stdin)  # It denies the call if a hook fails.
    name, given = call["toolName"], call["toolArgs"]
    if name != PATCH and isinstance(given, str):
        given = json.loads(given)
    if not allows(ToolLimits(allowed, denied), name, given, root):
        reason = NOT_LISTED
    elif name in ("bash", "web_fetch") and (url := denied_url(urls, given[NAMES[name][1]])):
        reason = f"The setting deniedUrls forbids {url}."
    else:
        return
    print(json.dumps({"permissionDecision": "deny", "permissionDecisionReason": reason}))
