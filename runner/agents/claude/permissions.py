"""Answer Claude Code's permission requests in a step without a person.

Allow rules do not cover the files that it considers sensitive, such as `.npmrc`, so it always
asks about them. It never asks about anything that a deny rule covers.
"""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

from runner.agents import read_only_git
from runner.agents.claude.settings import home_folder
from runner.agents.installation import read_config, table
from runner.agents.tool import Json, PromptJob
from runner.agents.tool_limits import ToolLimits

EDIT_TOOLS = ("Edit", "Write", "NotebookEdit")
RUN_DIR_TOOLS = ("Edit", "Write")
# Never editable: these hold the deny rules, and Claude Code reloads them immediately.
SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
RUNS_CODE = re.compile(
    r"\w+(Helper|Refresh|Export)|env\.(PATH|(BASH_)?ENV|(NODE|BUN)_OPTIONS|LD_\w+|\w*SHELL\w*)"
)
NOBODY_TO_ASK = "This needs a person's permission, and this step runs without one."
USE_SEPARATE_CALL = "Change that file in a call of its own, with no other command."


def answer(request: Json, job: PromptJob) -> Json:
    cwd, env = job.cwd, job.env
    path, reason = _sensitive_file(request), request.get("decision_reason_type")
    may_be_rule = reason in ("rule", "hook") or (
        reason == "subcommandResults" and _has_ask_rules(cwd, env)
    )
    is_outside = path and not Path(os.path.realpath(cwd / path)).is_relative_to(cwd.resolve())
    if job.is_unattended and not may_be_rule and (is_outside or not path):
        return {"behavior": "allow", "updatedInput": request["input"]}  # The sandbox decides.
    if not (path and (_is_project_file(path, cwd) or job.may_write(path))):
        return {"behavior": "deny", "message": NOBODY_TO_ASK}
    # A compound command gets a single reason, which may hide an `ask` rule for one of its parts.
    if reason == "safetyCheck" or (reason == "subcommandResults" and not _has_ask_rules(cwd, env)):
        return {"behavior": "allow", "updatedInput": request["input"]}
    return {"behavior": "deny", "message": USE_SEPARATE_CALL}


def read_only_settings(*, on_fork: bool) -> Json:
    """Return settings under which Baton is asked about every command, whatever a project allows."""
    rules: Json = {"ask": ["Bash"]}
    if on_fork:  # Its own process and its login hold the key.
        rules |= {"deny": ["Read(//proc/**)"], "blockReadsOutsideWorkingDirectories": True}
    return {
        "permissions": rules,
        "sandbox": {"enabled": False},  # It would run commands without asking.
        "disableSkillShellExecution": True,
    }


def answer_read_only(request: Json, git_shell: Path, may_edit: Callable[[str, str], bool]) -> Json:
    """Allow only such an edit, or a command that reads git, which `git_shell` gets as one word."""
    name = request["tool_name"]
    if name in RUN_DIR_TOOLS and may_edit(name, str(request["input"]["file_path"])):
        return {"behavior": "allow", "updatedInput": request["input"]}
    if request["tool_name"] != "Bash":
        return {"behavior": "deny", "message": NOBODY_TO_ASK}
    command = str(request["input"]["command"])
    try:
        read_only_git.git_arguments(command)
    except ValueError as error:
        return {"behavior": "deny", "message": str(error)}
    command = shlex.join([str(git_shell), "-c", command])
    return {"behavior": "allow", "updatedInput": {"command": command}}


def setting_that_runs_code(cwd: Path) -> str | None:
    """Return a project setting that could make Claude Code run a file in the worktree, if any."""
    settings = read_config(cwd / SETTINGS[0])
    names = (*settings, *(f"env.{name}" for name in table(settings, "env")))
    return next(filter(RUNS_CODE.fullmatch, names), None)


def _sensitive_file(request: Json) -> str | None:
    if request["tool_name"] in EDIT_TOOLS and request.get("decision_reason_type") == "safetyCheck":
        return str(request["input"].get("file_path") or request["input"]["notebook_path"])
    found = re.search(r"edit (.+) which is a sensitive file", request.get("decision_reason") or "")
    return found[1] if found else None


def _is_project_file(path: str, cwd: Path) -> bool:
    real, root = Path(os.path.realpath(cwd / path)), cwd.resolve()
    if not real.is_relative_to(root):
        return False
    name = real.relative_to(root).as_posix().lower()
    return name not in SETTINGS and ".git" not in name.split("/")


def _has_ask_rules(cwd: Path, env: Mapping[str, str]) -> bool:
    files = (cwd / SETTINGS[0], home_folder(env) / "settings.json")
    return any(table(read_config(path), "permissions").get("ask") for path in files)


def project_rules(cwd: Path, kind: str) -> list[str]:
    """Return the project's `deny` or `ask` rules."""
    rules = table(read_config(cwd / SETTINGS[0]), "permissions").get(kind)
    return [rule for rule in rules if isinstance(rule, str)] if isinstance(rules, list) else []


def offered_tools(limits: ToolLimits, usual: list[str] | None) -> list[str] | None:
    """Return the tools to offer. None, also for `usual`, stands for all that it has."""
    if usual is None and limits.allowed is not None:
        usual = list(dict.fromkeys(rule.tool for rule in limits.allowed))
    return usual and list(filter(limits.offers, usual))
