"""Answers to what Claude Code would ask a person in a writing step.

No allow rule covers the files that it calls sensitive, such as `.npmrc`: only an answer does.
What a deny rule covers is never asked.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from runner.agents.claude.settings import home_folder
from runner.agents.installation import read_config, table
from runner.agents.tool import Json

EDITING = ("Edit", "Write", "NotebookEdit")
# It reloads its settings at once, and they hold the deny rules.
SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
NOBODY_TO_ASK = "This needs a person's permission, and this step runs without one."
ON_ITS_OWN = "Change that file in a call of its own, with no other command."


def answer(request: Json, cwd: Path, env: Mapping[str, str]) -> Json:
    path, reason = _sensitive_file(request), request.get("decision_reason_type")
    if not (path and _is_project_file(path, cwd)):
        return {"behavior": "deny", "message": NOBODY_TO_ASK}
    # For a list of commands it gives one reason, which may hide an `ask` rule for another.
    if reason == "safetyCheck" or (reason == "subcommandResults" and not _asks(cwd, env)):
        return {"behavior": "allow", "updatedInput": request["input"]}
    return {"behavior": "deny", "message": ON_ITS_OWN}


def _sensitive_file(request: Json) -> str | None:
    if request["tool_name"] in EDITING and request.get("decision_reason_type") == "safetyCheck":
        return str(request["input"].get("file_path") or request["input"]["notebook_path"])
    found = re.search(r"edit (.+) which is a sensitive file", request.get("decision_reason") or "")
    return found[1] if found else None


def _is_project_file(path: str, cwd: Path) -> bool:
    real, root = Path(os.path.realpath(cwd / path)), cwd.resolve()
    if not real.is_relative_to(root):
        return False
    name = real.relative_to(root).as_posix().lower()
    return name not in SETTINGS and ".git" not in name.split("/")


def _asks(cwd: Path, env: Mapping[str, str]) -> bool:
    files = (cwd / SETTINGS[0], home_folder(env) / "settings.json")
    return any(table(read_config(path), "permissions").get("ask") for path in files)
