"""A hook that holds Codex to an agent file's tools. It runs as a copy, in Codex's process tree.

Codex reads and searches through its shell. So Read, Grep and Glob each allow a few commands that
can neither write nor start a program. No path can be checked for those: a hook is not told a
command's folder.
"""

import json
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from runner.agents.tool_limits import NOT_LISTED, ToolLimits, simple_commands

_READERS = {
    **dict.fromkeys(("cat", "head", "tail", "nl", "wc", "sed"), "Read"),
    **dict.fromkeys(("grep", "rg"), "Grep"),
    **dict.fromkeys(("ls", "pwd"), "Glob"),
}
# These do nothing outside the conversation, or only go on with a call that was allowed.
_HARMLESS = r"mcp__.*|\w*mcp_resource\w*|update_plan|tool_search|write_stdin|exec|wait|\w+_agent\w*"
RULE = (
    "Your tools are limited to: {}. Read allows `cat`, `head`, `tail`, `nl`, `wc` and "
    "`sed -n 1,9p`; Grep allows `rg` and `grep`; Glob allows `ls` and `rg --files`. Commands that "
    "are limited take no redirection, variable or substitution."
)


def allows(limits: ToolLimits, name: str, given: Any, root: str) -> bool:
    if name == "Bash":
        command = given["command"]
        if limits.allows("Bash", command, root):
            return True
        commands = simple_commands(command)
        return commands is not None and all(_may_run(limits, each, root) for each in commands)
    if name == "apply_patch":
        pattern = r"(?m)^\s*\*\*\* (Add|Update|Delete|Move)(?: File| to): (.+)"
        changes = re.findall(pattern, given["command"])
        return all(_may_change(limits, action, path.strip(), root) for action, path in changes)
    if name == "view_image":
        return limits.offers("Read")
    return bool(re.fullmatch(_HARMLESS, name)) or limits.offers(name)


def _may_change(limits: ToolLimits, action: str, path: str, root: str) -> bool:
    if not Path(root, path).resolve().is_relative_to(Path(root).resolve()):
        return limits.allows("Bash", "any command", root)  # It could rewrite this hook.
    is_edit = action != "Add" and limits.allows("Edit", path, root)
    return is_edit or limits.allows("Write", path, root)


def _may_run(limits: ToolLimits, command: str, root: str) -> bool:
    if limits.allows("Bash", command, root):
        return True
    program, *words = shlex.split(command)
    tool = "Glob" if program == "rg" and "--files" in words else _READERS.get(program)
    if not tool or limits.denies("Bash", command, root):
        return False
    if program == "sed":
        if words[:1] != ["-n"] or not re.fullmatch(r"[\d,$]+p", "".join(words[1:2])):
            return False
        words = words[2:]
        if any(word.startswith("-") for word in words):
            return False
    if program == "rg" and any(re.match(r"--(pre|hostname-bin)", word) for word in words):
        return False
    return limits.offers(tool)


def main() -> None:
    """Take the allowed tools, the denied ones and the project's root, as one JSON list."""
    allowed, denied, root = json.loads(sys.argv[1])
    try:
        call = json.load(sys.stdin)
        if allows(ToolLimits(allowed, denied), call["tool_name"], call["tool_input"], root):
            return
    except Exception as error:  # It lets the call through if a hook fails.
        print(f"The call was not understood: {error!r}.", file=sys.stderr)
    print(NOT_LISTED, file=sys.stderr)
    sys.exit(2)
