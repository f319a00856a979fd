"""Applies the patterns in an agent file's tools, which no allow rule may widen, to each call.

In an interactive step it is a hook, and runs as a copy.
"""

import json
import sys
from typing import Any

from runner.agents.tool_limits import NOT_LISTED, ToolLimits

# The argument of a call that a rule's pattern is about.
_SUBJECTS = ("command", "file_path", "notebook_path", "path", "url", "subagent_type", "skill")
_UNLIMITED = ("mcp__", "StructuredOutput", "ToolSearch")


def subject(call: dict[str, Any]) -> str:
    given = call["tool_input"]
    return next((str(given[key]) for key in _SUBJECTS if key in given), "")


def answer(call: dict[str, Any], limits: ToolLimits, root: str) -> dict[str, Any]:
    name = call["tool_name"]
    if name.startswith(_UNLIMITED) or limits.allows(name, subject(call), root):
        return {}
    decision = {"permissionDecision": "deny", "permissionDecisionReason": NOT_LISTED}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


def main() -> None:
    """Take the allowed tools, the denied ones and the project's root, as one JSON list."""
    allowed, denied, root = json.loads(sys.argv[1])
    try:
        print(json.dumps(answer(json.load(sys.stdin), ToolLimits(allowed, denied), root)))
    except Exception as error:  # It lets the call through if a hook fails.
        print(f"The call was not understood: {error!r}.", file=sys.stderr)
        sys.exit(2)
