"""Give Copilot CLI the base's hooks, and the step's tool limits, through its private home.

Through ACP it also loads the worktree's .github/hooks, whatever its settings say. It starts those
with Baton's stand-in for bash, which skips them.
"""

import shlex
from collections.abc import Iterator
from pathlib import Path

from runner.agents.acp.builtin import OWN_HOOK, BuiltInAcpTool
from runner.agents.copilot import settings, tool_guard
from runner.agents.hooks.step import SETUP_SECONDS
from runner.agents.hooks.table import Entry
from runner.agents.installation import SettingsError, pick, read_config, table
from runner.agents.tool import Json
from runner.errors import BatonError, Code

GUARD_EVENTS = ("pretooluse", "permissionrequest")
DEFAULT_SECONDS = 30
SKIP_LOADED = '[ -z "$COPILOT_HOOK_DIR" ] || exit 0'  # It sets that for a hook from a folder.


def read_hooks(root: Path) -> list[Entry]:
    if read_config(root / settings.PROJECT_FILE, strict=True).get("disableAllHooks"):
        return []
    paths = [*_files(root), root / settings.PROJECT_FILE]
    return [each for path in paths for each in _entries(root, path) if _script(each.hook)]


def check_loaded(cwd: Path) -> None:
    """Refuse a hook that it would start from the worktree without a shell, and so unconfined."""
    for path in _files(cwd):
        if any("exec" in each.hook for each in _entries(cwd, path)):
            raise BatonError(
                Code.TOOL_FAILED,
                f"{path.relative_to(cwd)} has a hook with `exec`, which copilot would start from "
                "files that a step can change. Write it as `bash` instead.",
            )


async def load(tool: BuiltInAcpTool) -> Json:
    """Return the content of the private hooks file."""
    job, hooks = tool.job, tool.hooks
    by_event: Json = {}

    def add(event: str, hook: Json, argv: list[str]) -> None:
        adapted = {"type": "command", "bash": f"exec {shlex.join(argv)}", "env": OWN_HOOK}
        by_event.setdefault(event, []).append(hook | adapted)

    urls = settings.denied_urls(job.env, job.cwd)
    if tool.tool_limits or urls:
        add("preToolUse", {}, hooks.tool_guard(tool_guard, urls))
    env = dict.fromkeys(("COPILOT_PROJECT_DIR", "CLAUDE_PROJECT_DIR"), str(job.cwd))
    env["COPILOT_HOOK_DIR"] = str(job.cwd / settings.HOOKS_FOLDER)
    for event, group, hook in await hooks.load(read_hooks) or ():
        given = hook.get("timeoutSec") or (group | hook).get("timeout")
        seconds = given if isinstance(given, int | float) else DEFAULT_SECONDS
        argv = hooks.wrap(
            _script(hook),
            event,
            guards=event.lower() in GUARD_EVENTS,
            seconds=seconds,
            cwd=str(hook.get("cwd") or ""),
            env=env | {name: str(value) for name, value in table(hook, "env").items()},
        )
        add(event, pick(group | hook, ["matcher"]) | {"timeoutSec": seconds + SETUP_SECONDS}, argv)
    await hooks.prepare(tool.hidden_secrets(settings.API_KEYS))
    return {"version": 1, "hooks": by_event}


def _files(root: Path) -> list[Path]:
    return sorted((root / settings.HOOKS_FOLDER).rglob("*.json"))


def _entries(root: Path, path: Path) -> Iterator[Entry]:
    """Yield a file's hooks, which may stand alone or in groups."""
    config = read_config(path, strict=True)
    for event, listed in ({} if config.get("disableAllHooks") else table(config, "hooks")).items():
        for group in listed if isinstance(listed, list) else [None]:
            members = group.get("hooks", [group]) if isinstance(group, dict) else None
            if not (isinstance(members, list) and all(isinstance(x, dict) for x in members)):
                raise SettingsError(path.relative_to(root), f"{event} must be a list of objects")
            yield from (Entry(event, group or {}, hook) for hook in members)


def _script(hook: Json) -> str:
    return str(hook.get("bash") or hook.get("command") or "")
