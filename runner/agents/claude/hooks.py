"""Give Claude Code the base's hooks and login commands, and none that a step could have written.

It would load hooks from the worktree, and reload them when they change. So a policy allows only
plugins' hooks, and the one plugin is Baton's, which holds the base's hooks in wrapped form.
"""

import json
import shlex
from pathlib import Path

from runner.agents.builtin import BuiltInTool, parse_record
from runner.agents.claude.hook_files import SETTINGS, ProjectHook, read_hooks
from runner.agents.claude.settings import home_folder
from runner.agents.hooks.step import TURN_OFF
from runner.agents.hooks.table import Entry, as_table
from runner.agents.installation import read_config, table
from runner.agents.tool import Json
from runner.errors import BatonError, Code
from runner.process.supervise import Command

POLICY = {"strictPluginOnlyCustomization": ["hooks"], "strictKnownMarketplaces": []}
LOGIN_COMMANDS = (
    *("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"),
    *("otelHeadersHelper", "proxyAuthHelper"),
)
DISPLAY_COMMANDS = ("statusLine", "subagentStatusLine", "fileSuggestion")
GUARD_EVENTS = ("PreToolUse", "PermissionRequest")
_PLUGIN = "project"
_OWN_VARIABLES = ("CLAUDE_PLUGIN_ROOT", "CLAUDE_PLUGIN_DATA", "CLAUDE_CONFIG_DIR")


class ProjectHooks:
    """After `load`, `settings` and `arguments` are for every start of the program."""

    def __init__(self, tool: BuiltInTool) -> None:
        self._tool, self._job, self._hooks = tool, tool.job, tool.hooks
        self.settings: Json = {"disableAllHooks": True}
        self.arguments: list[str] = []

    async def load(self, user: Json, env: dict[str, str], hidden: list[str]) -> None:
        """`user` holds the settings in the home folder that it uses, and `env` is its own."""
        job, hooks = self._job, self._hooks
        project = read_config(job.cwd / SETTINGS, strict=True)
        found = await hooks.load(read_hooks)
        if read_config(personal := home_folder(job.env) / "settings.json").get("hooks"):
            hooks.name_personal(personal, SETTINGS)
        for name in LOGIN_COMMANDS:  # Fix each, so that the agent cannot add or change one.
            self.settings[name] = project.get(name) or user.get(name) or ""
            if project.get(name) and job.lease.get("workspace", {}).get("start"):
                await hooks.base()
                self.settings[name] = shlex.join(hooks.wrap(str(project[name]), name, logs_in=True))
        if found:
            await self._check_policy(env)
            self._write_plugin(found, hidden)
            self.settings["disableAllHooks"] = False
            for name in DISPLAY_COMMANDS if job.lease.get("interactive") else ():
                if command := table(project, name).get("command"):
                    wrapped = shlex.join(hooks.wrap(str(command), name))
                    self.settings[name] = {**project[name], "command": wrapped}
        variables = {name: str(value) for name, value in table(project, "env").items()}
        await hooks.prepare(hidden, _OWN_VARIABLES, variables)

    def on_start(self, event: Json) -> None:
        """Stop if it refused the plugin, as it does for one malformed hook."""
        if self.arguments and all(each["name"] != _PLUGIN for each in event.get("plugins", ())):
            errors = " ".join(each["message"] for each in event.get("plugin_errors", ()))
            self._hooks.stop(f"it did not load the project's hooks. {errors}")

    def _write_plugin(self, found: list[ProjectHook], hidden: list[str]) -> None:
        skills = list(dict.fromkeys(each.skill for each in found if each.skill))
        listed = [entry for each in found if (entry := self._adapted(each, skills, hidden))]
        for number, skill in enumerate(skills):
            when = {"tool_input.skill": skill}
            argv = self._hooks.wrap("", "PostToolUse", only_if=when, marks=str(number))
            listed.append(Entry("PostToolUse", {"matcher": "Skill"}, _exec_form(argv)))
        plugin = self._hooks.folder / "plugin"
        _write(plugin / ".claude-plugin/plugin.json", {"name": _PLUGIN})
        _write(plugin / "hooks/hooks.json", {"hooks": as_table(listed)})
        (plugin / "hook").write_text(f'#!/bin/sh\nexec {shlex.join(self._hooks.launcher)} "$@"\n')
        (plugin / "hook").chmod(0o700)
        self.arguments = [f"--managed-settings={json.dumps(POLICY)}", f"--plugin-dir={plugin}"]

    def _adapted(self, found: ProjectHook, skills: list[str], hidden: list[str]) -> Entry | None:
        (event, group, hook), job = found.entry, self._job
        agent = "" if job.lease.get("agent") in (found.agent, found.file_name) else found.agent
        if (kind := hook.get("type", "command")) != "command":
            if found.skill or agent:
                owner = found.skill or agent
                self._hooks.say(f"the {kind} hook of {owner} is off. Move it to {SETTINGS}")
            elif event == "PermissionRequest" and not job.lease.get("interactive"):
                self._hooks.say(f"the {kind} hook for {event} is off. Use PreToolUse instead")
            else:
                if isinstance(names := hook.get("allowedEnvVars"), list):
                    hook = {**hook, "allowedEnvVars": [n for n in names if n not in hidden]}
                return Entry(event, group, hook)
            return None
        env = {"CLAUDE_PROJECT_DIR": str(job.cwd)}
        if found.plugin:
            env["CLAUDE_PLUGIN_ROOT"] = str(job.cwd / found.plugin)
            env["CLAUDE_PLUGIN_DATA"] = str(self._tool.folder / "plugin-data")
            Path(env["CLAUDE_PLUGIN_DATA"]).mkdir(exist_ok=True)
        command: str | list[str] = hook["command"]
        if isinstance(hook.get("args"), list):
            command = [_expanded(str(word), env) for word in (hook["command"], *hook["args"])]
        event = "SubagentStop" if agent and event == "Stop" else event
        argv = self._hooks.wrap(
            command,
            event,
            guards=event in GUARD_EVENTS and not (hook.get("async") or hook.get("asyncRewake")),
            env=env,
            only_if={"agent_type": agent} if agent else {},
            only_after=str(skills.index(found.skill)) if found.skill else "",
            once=bool(found.skill and hook.get("once")),
        )
        kept = {key: value for key, value in hook.items() if key not in ("once", "shell")}
        return Entry(event, group, kept | _exec_form(argv))

    async def _check_policy(self, env: dict[str, str]) -> None:
        """Make sure that it takes the policy. An organization's managed settings replace it."""
        request = {"type": "control_request", "request_id": "1"}
        line = json.dumps(request | {"request": {"subtype": "get_settings"}}) + "\n"
        argv = [self._tool.path(), "-p", "--verbose", "--setting-sources=", "--strict-mcp-config"]
        argv += ["--input-format=stream-json", "--output-format=stream-json"]
        argv += ['--settings={"disableAllHooks":true}', f"--managed-settings={json.dumps(POLICY)}"]
        out, err = bytearray(), bytearray()
        await self._job.run(
            Command(argv, self._job.cwd, env, line.encode()), out.extend, err.extend
        )
        for event in map(parse_record, bytes(out).splitlines()):
            lock = table(event, "response", "response", "effective").get(next(iter(POLICY)))
            if lock is True or (isinstance(lock, list) and "hooks" in lock):
                return
        cause = " ".join(err.decode(errors="replace").split())[-200:]
        raise BatonError(
            Code.TOOL_FAILED,
            "claude did not take the policy that limits it to the base's hooks"
            f"{f' ({cause})' if cause else ''}. Use its tested version. Any managed settings "
            f'need `"parentSettingsBehavior": "merge"`. To go without hooks, {TURN_OFF}.',
        )


def _exec_form(argv: list[str]) -> Json:
    """Name only the hook's number, since the model is shown this whenever the hook blocks."""
    return {"type": "command", "command": "${CLAUDE_PLUGIN_ROOT}/hook", "args": argv[-1:]}


def _expanded(word: str, env: dict[str, str]) -> str:
    for name, value in env.items():
        word = word.replace(f"${{{name}}}", value)
    return word


def _write(path: Path, content: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, default=str))
