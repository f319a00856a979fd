"""Give Codex the base's hooks and rules, and the step's tool limits, through its private home.

The project stays untrusted, so Codex loads none of these from the worktree.
"""

import json
import re
import shlex
import tomllib
from pathlib import Path

from runner.agents.builtin import BuiltInTool
from runner.agents.codex import hook_check, tool_guard
from runner.agents.codex.settings import CONFIG, HOOKS, home_folder
from runner.agents.hooks.step import SETUP_SECONDS
from runner.agents.hooks.table import Entry, as_table, entries
from runner.agents.installation import existing, read_config, table
from runner.agents.tool import Json
from runner.errors import BatonError, Code
from runner.fs.files import remove

REQUIREMENTS = Path("/etc/codex/requirements.toml")
GUARD_EVENTS = ("PreToolUse", "PermissionRequest")
_LAST_EVENTS = ("SessionEnd", "Interrupt")
_UNPARSED = "failed to parse hooks"
TRUST_OPTION = "--dangerously-bypass-hook-trust"
# Codex runs what a rule allows outside its sandbox, so a read-only step must lose those rules.
_ONLY_LIMITS = (
    "limit_rule = lambda pattern, decision = 'allow', **rest: "
    "None if decision == 'allow' else prefix_rule(pattern = pattern, decision = decision, **rest)\n"
)


def read_hooks(root: Path) -> list[Entry]:
    config = read_config(root / CONFIG, tomllib.loads, strict=True)
    if _turns_hooks_off(config):
        return []
    listed = read_config(root / HOOKS, strict=True).get("hooks")
    return [*entries(listed, HOOKS), *entries(config.get("hooks"), CONFIG)]


def _forbids_hooks() -> bool:
    """Whether an organization does. Codex would skip them in silence."""
    required = read_config(REQUIREMENTS, tomllib.loads)
    return bool(required.get("allow_managed_hooks_only")) or _turns_hooks_off(required)


def _turns_hooks_off(config: Json) -> bool:
    features = table(config, "features")
    return features.get("hooks", features.get("codex_hooks")) is False


class ProjectHooks:
    def __init__(self, tool: BuiltInTool) -> None:
        self._tool, self._job = tool, tool.job
        self._entries: list[Entry] = []
        self._rules: dict[str, str] = {}

    @property
    def arguments(self) -> list[str]:
        return [TRUST_OPTION] if self._entries else []

    async def load(self, hidden: list[str]) -> None:
        job, hooks = self._job, self._tool.hooks
        for path in filter(Path.is_file, sorted(job.cwd.glob(".codex/rules/*.rules"))):
            text = path.read_text("utf-8-sig", "replace")
            if job.read_only:
                text = _ONLY_LIMITS + re.sub(r"\bprefix_rule\b", "limit_rule", text)
            self._rules[path.name] = text
        home = home_folder(job.env)
        for personal, parse in (
            (home / "hooks.json", json.loads),
            (home / "config.toml", tomllib.loads),
        ):
            if table(read_config(personal, parse), "hooks").keys() - {"state"}:
                hooks.name_personal(personal, HOOKS)
        if any(b"forbidden" in path.read_bytes() for path in home.glob("rules/*.rules")):
            self._tool.log(
                "rules", f"your own, in {home}, are left off. Commit them in .codex/rules"
            )
        found = await hooks.load(read_hooks) or []
        if (found or self._tool.tool_limits) and _forbids_hooks():
            if self._tool.tool_limits:
                raise BatonError(
                    Code.TOOL_FAILED,
                    f"{REQUIREMENTS} forbids the hook that holds codex to an agent file's tools. "
                    "Give the step another `tool`.",
                )
            hooks.say(f"the project's are off, as {REQUIREMENTS} requires")
            return
        for event, group, hook in found:
            adapted = hook
            if hook.get("type", "command") == "command":
                guards = event in GUARD_EVENTS and not hook.get("async")
                # It allows no longer limit for its last hooks.
                seconds = None if event in _LAST_EVENTS else hook.get("timeout") or None
                argv = hooks.wrap(hook["command"], event, guards=guards, seconds=seconds)
                adapted = {**hook, "type": "command", "command": f"exec {shlex.join(argv)}"}
                adapted |= {"timeout": seconds + SETUP_SECONDS} if seconds else {}
            self._entries.append(Entry(event, group, adapted))
        if self._tool.tool_limits:
            argv = hooks.tool_guard(tool_guard)
            guard = {"type": "command", "command": f"exec {shlex.join(argv)}"}
            self._entries.append(Entry("PreToolUse", {}, guard))
        await hooks.prepare(hidden, ["CODEX_HOME", "RUST_LOG", "TMPDIR"])
        if found:
            await self._check_file(hidden)

    def on_warning(self, message: str) -> None:
        if message.startswith(_UNPARSED):  # It would go on with none.
            self._tool.hooks.stop(
                f"it did not load the project's hooks: {message.partition(': ')[2]}"
            )
        elif TRUST_OPTION not in message:
            self._tool.log("warning", message)

    def configure(self, config: Json) -> None:
        """Write the files anew, since the agent can reach them, and add to `config`."""
        tool, limits, cwd = self._tool, self._tool.tool_limits, self._job.cwd
        for name in ("rules", "hooks.json"):
            remove(tool.folder / name)
        for name, text in self._rules.items():
            tool.write(f"rules/{name}", text)
        if self._entries:
            tool.write("hooks.json", self._file_text())
            config["features"]["hooks"] = True
        if self._entries and self._job.lease.get("interactive"):
            # Trust would start the worktree's own hooks. Distrust also drops its instructions.
            config["projects"] = {str(cwd): {"trust_level": "untrusted"}}
            for path in existing(cwd / "AGENTS.override.md", cwd / "AGENTS.md")[:1]:
                _instruct(config, path.read_text("utf-8-sig", "replace"))
        if not limits.offers("WebSearch"):
            config["web_search"] = "disabled"
        if not limits.allows("Agent", "", str(cwd)):
            config["agents"] = {"enabled": False}
        if limits.allowed is not None:
            listed = ", ".join(self._job.lease["allowedTools"]) or "none"
            _instruct(config, tool_guard.RULE.format(listed))

    async def _check_file(self, hidden: list[str]) -> None:
        for message in await hook_check.warnings_about(self._tool, self._file_text(), hidden):
            if message.startswith(_UNPARSED):  # The run itself gives the others.
                self.on_warning(message)
        self._tool.hooks.raise_if_stopped()

    def _file_text(self) -> str:
        return json.dumps({"hooks": as_table(self._entries)}, default=str)


def _instruct(config: Json, text: str) -> None:
    parts = (config.get("developer_instructions"), text)
    config["developer_instructions"] = "\n\n".join(filter(None, parts))
