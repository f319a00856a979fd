"""Give Claude Code the base's hooks and login commands, and none that a step could have written.

It would load hooks from the worktree, and reload them when they change. So a policy allows only
plugins' hooks, and the one plugin is Baton's, which holds the base's hooks in wrapped form.
Where it does not take that policy, its hooks stay off, and `callbacks` runs them.
"""

import json
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from runner.agents.builtin import BuiltInTool, parse_record
from runner.agents.claude import tool_guard
from runner.agents.claude.callbacks import Callbacks
from runner.agents.claude.hook_files import SETTINGS, ProjectHook, read_hooks
from runner.agents.claude.settings import home_folder
from runner.agents.hooks.step import SETUP_SECONDS
from runner.agents.hooks.table import Entry, as_table
from runner.agents.installation import read_config, table
from runner.agents.tool import SHAPE_ERRORS, Json
from runner.errors import BatonError, Code
from runner.process.supervise import Command

POLICY = {"strictPluginOnlyCustomization": ["hooks"], "strictKnownMarketplaces": []}
LOGIN_COMMANDS = (
    *("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"),
    *("otelHeadersHelper", "proxyAuthHelper"),
)
DISPLAY_COMMANDS = ("statusLine", "subagentStatusLine", "fileSuggestion")
GUARD_EVENTS = ("PreToolUse", "PermissionRequest")
# It gives a plugin's last hooks 1.5 seconds in all, whatever their own limits, unless told this.
END_TIMEOUT = {"CLAUDE_CODE_SESSIONEND_HOOKS_TIMEOUT_MS": "60000"}
_DEFAULT_SECONDS = {"SessionEnd": 10}
_NO_CALLBACK = ("Setup", "SessionStart", "SessionEnd")
_MERGE = 'Your organization can turn that on with `"parentSettingsBehavior": "merge"`'
_PLUGIN = "project"
_NO_SETTINGS = ("--setting-sources=", '--settings={"disableAllHooks":true}')
_OWN_VARIABLES = ("CLAUDE_PLUGIN_ROOT", "CLAUDE_PLUGIN_DATA", "CLAUDE_CONFIG_DIR")


class ProjectHooks:
    """After `load`, `settings` and `arguments` are for every start of the program."""

    def __init__(self, tool: BuiltInTool) -> None:
        self._tool, self._job, self._hooks = tool, tool.job, tool.hooks
        self.settings: Json = {"disableAllHooks": True}
        self.arguments: list[str] = []
        self.callbacks = Callbacks(tool)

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
        checks_calls = bool(job.lease.get("interactive")) and self._tool.tool_limits.has_patterns
        if found or checks_calls:
            policy = await self._policy(env)
            if policy == "taken":
                self._write_plugin(
                    [*self._wrapped(found or [], hidden), *self._guard(checks_calls)]
                )
                self._wrap_display(project, is_on=bool(found))
                await self._check_plugin(env)
            elif checks_calls:
                raise BatonError(
                    Code.TOOL_FAILED,
                    "claude's managed settings keep Baton from applying an agent file's patterns "
                    "in an interactive step. List whole tools, or remove `interactive`.",
                )
            elif policy == "forbidden":
                hooks.say("the project's are off, as your organization's settings require")
            else:
                self._call_back(self._wrapped(found or [], hidden))
        variables = {name: str(value) for name, value in table(project, "env").items()}
        await hooks.prepare(hidden, _OWN_VARIABLES, variables)

    def on_start(self, event: Json) -> None:
        """Stop if it refused the plugin, although `_check_plugin` found no fault."""
        if self.arguments and all(each["name"] != _PLUGIN for each in event.get("plugins", ())):
            self._refused(each["message"] for each in event.get("plugin_errors", ()))

    def named(self, text: str) -> str:
        """Put each hook's own name where it speaks of Baton's plugin."""
        text = re.sub(rf"\s*This hook comes from the {_PLUGIN}@inline plugin\.", "", text)
        return re.sub(r"\[[^][]*/hook (\d+)\]", lambda m: self._hooks.name_of(int(m[1])), text)

    async def _check_plugin(self, env: dict[str, str]) -> None:
        """It refuses the whole plugin for one malformed hook, and would work on without it."""
        argv = [self._tool.path(), *_NO_SETTINGS, *self.arguments, "plugin", "list", "--json"]
        out = bytearray()
        await self._job.run(Command(argv, self._job.cwd, env), out.extend, lambda _: None)
        with suppress(*SHAPE_ERRORS):
            for each in json.loads(out):
                if each["scope"] == "session" and not each["enabled"] and each.get("errors"):
                    self._refused(each["errors"])
        self._hooks.raise_if_stopped()

    def _refused(self, errors: Iterable[str]) -> None:
        self._hooks.stop(f"it did not load the project's hooks. {' '.join(errors)}")

    def _call_back(self, listed: list[Entry]) -> None:
        for entry in listed:
            kind = entry.hook.get("type", "command")
            if self._job.lease.get("interactive"):
                self._hooks.say(f"the project's are off in an interactive step. {_MERGE}")
            elif kind != "command" or entry.event in _NO_CALLBACK:
                self._hooks.say(f"the {kind} hook for {entry.event} is off. {_MERGE}")
            else:
                self.callbacks.entries.append(entry)

    def _guard(self, is_needed: bool) -> list[Entry]:
        if not is_needed:
            return []
        program, *words = self._hooks.tool_guard(tool_guard)
        hook = {"type": "command", "command": program, "args": words}
        return [Entry("PreToolUse", {}, hook)]

    def _wrap_display(self, project: Json, *, is_on: bool) -> None:
        """These commands run whenever any hook does."""
        for name in DISPLAY_COMMANDS if self._job.lease.get("interactive") else ():
            if command := table(project, name).get("command"):
                wrapped = shlex.join(self._hooks.wrap(str(command), name)) if is_on else "true"
                self.settings[name] = {**project[name], "command": wrapped}

    def _wrapped(self, found: list[ProjectHook], hidden: list[str]) -> list[Entry]:
        skills = list(dict.fromkeys(each.skill for each in found if each.skill))
        listed = [entry for each in found if (entry := self._adapted(each, skills, hidden))]
        for number, skill in enumerate(skills):
            when = {"tool_input.skill": skill}
            argv = self._hooks.wrap("", "PostToolUse", only_if=when, marks=str(number))
            listed.append(Entry("PostToolUse", {"matcher": "Skill"}, _exec_form(argv)))
        return listed

    def _write_plugin(self, listed: list[Entry]) -> None:
        self.settings["disableAllHooks"] = False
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
        is_async = hook.get("async") or hook.get("asyncRewake")
        seconds = None if is_async else hook.get("timeout") or _DEFAULT_SECONDS.get(event)
        argv = self._hooks.wrap(
            command,
            event,
            guards=event in GUARD_EVENTS and not is_async,
            seconds=seconds,
            env=env,
            only_if={"agent_type": agent} if agent else {},
            only_after=str(skills.index(found.skill)) if found.skill else "",
            once=bool(found.skill and hook.get("once")),
        )
        kept = {key: value for key, value in hook.items() if key not in ("once", "shell")}
        kept |= {"timeout": seconds + SETUP_SECONDS} if seconds else {}
        return Entry(event, group, kept | _exec_form(argv))

    async def _policy(self, env: dict[str, str]) -> Literal["taken", "replaced", "forbidden"]:
        """Ask what becomes of the policy. Managed settings replace it, or may forbid all hooks."""
        request = {"type": "control_request", "request_id": "1"}
        line = json.dumps(request | {"request": {"subtype": "get_settings"}}) + "\n"
        argv = [self._tool.path(), "-p", "--verbose", *_NO_SETTINGS, "--strict-mcp-config"]
        argv += ["--input-format=stream-json", "--output-format=stream-json"]
        argv += [f"--managed-settings={json.dumps(POLICY)}"]
        out = bytearray()
        command = Command(argv, self._job.cwd, env, line.encode())
        await self._job.run(command, out.extend, lambda _: None)
        for event in map(parse_record, bytes(out).splitlines()):
            answer = table(event, "response", "response")
            for each in answer.get("sources", ()):
                managed = table(each, "settings") if each.get("source") == "policySettings" else {}
                if managed.get("allowManagedHooksOnly") or managed.get("disableAllHooks"):
                    return "forbidden"
            lock = table(answer, "effective").get(next(iter(POLICY)))
            if lock is True or (isinstance(lock, list) and "hooks" in lock):
                return "taken"
        return "replaced"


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
