"""Names what a project has configured for its agents, but a step runs without."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from runner.agents.installation import read_config, table
from runner.agents.registry import TOOLS
from runner.agents.spec import Setting
from runner.language.definition import Agent, Definitions, PromptAction
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation, listed
from runner.language.root_files import MCP_SERVERS

_SERVERS = MCP_SERVERS[1:]


class Survey:
    """The agents' settings under `root`. `used` are the MCP servers that some step turns on."""

    def __init__(self, root: Path, used: Collection[str]) -> None:
        self._root = root
        self._used = used
        self._settings = {name: spec.settings_in(root) for name, spec in TOOLS.items()}
        self._servers = list(table(read_config(root / _SERVERS), "mcpServers"))

    def left_off(
        self, prompt: PromptAction, definitions: Definitions, tool: str, mcp: Sequence[str] | None
    ) -> list[Diagnostic]:
        """Return a warning for each thing that is off. `mcp` is the step's, if it has any."""
        own = [] if tool in definitions.config.custom_tools else self._settings.get(tool, [])
        # Leave out what the step already gives its tool in another way.
        given = {each.partition("=")[0] for each in definitions.config.tool_args.get(tool, ())}
        given.update(["model"] * bool(prompt.model))
        unloaded = (each for each in own if each.off and each.key not in given)
        settings = [*_grouped(unloaded), *self._of_other_tools(tool, own)]
        if not definitions.config.hooks:
            off = "these hooks are left off; remove `hooks: false` from config.yaml to run them"
            settings = [each for each in settings if each.guard != "hooks"]
            settings += (x._replace(off=off) for x in own if x.guard == "hooks" and not x.off)
        if mcp != ():  # `mcp: []` says that none is wanted
            settings += self._unused_servers(own)
        found = list(map(self._warning, settings))
        if agent := definitions.agent_for(prompt, tool):
            replaced = ("model", "effort") if prompt.model else ()
            found += (each for each in agent.left_off if each.field not in replaced)
            found += _agent_servers(agent, mcp or ())
        return found

    def _of_other_tools(self, tool: str, own: list[Setting]) -> Iterator[Setting]:
        if any(each.is_unreadable for each in own):
            return
        covered = {"", *(each.guard for each in own if not each.off)}
        for owner, settings in self._settings.items():
            for each in settings:
                if each.guard not in covered and not each.off:
                    fix = f"give the step `tool: {owner}`"
                    if file := _guard_files(tool).get(each.guard):
                        fix += f", or give {tool} its own in {file}"
                    off = f"Baton leaves these {each.guard} off in a step of {tool}; {fix}"
                    yield each._replace(off=off)

    def _unused_servers(self, own: list[Setting]) -> Iterator[Setting]:
        if names := [name for name in self._servers if name not in self._used]:
            fix = f"turn one on with `mcp: [{names[0]}]` on a prompt or in `defaults`"
            yield Setting(_SERVERS, "mcpServers", f"{_are_off(names)}; {fix}")
        for each in own:
            if names := [n for n in each.servers if n not in (*self._used, *self._servers)]:
                fix = f"define one in {_SERVERS}, and list it in a prompt's `mcp`"
                yield each._replace(off=f"{_are_off(names)}; {fix}")

    def _warning(self, setting: Setting) -> Diagnostic:
        text = ""
        with suppress(OSError):
            text = (self._root / setting.file).read_text("utf-8", "replace") if setting.key else ""
        start = 0
        for part in filter(None, setting.key.split(".")):  # JSON and TOML readers keep no lines
            key = re.compile(rf"""(?<![\w-]){re.escape(part)}(?=["']?\s*[:=.\]])""")
            start = match.start() if (match := key.search(text, start)) else start
        found: list[Diagnostic] = []
        location = SourceLocation(found, setting.file, None, text.count("\n", 0, start) + 1)
        location._replace(field=setting.key).warn(DiagnosticCode.LEFT_OFF, setting.off)
        return found[0]


def _guard_files(tool: str) -> dict[str, str]:
    """Return where a tool keeps each kind of guard. Its survey's module has that."""
    module = TOOLS[tool].survey.partition(":")[0] if tool in TOOLS else ""
    return import_module(module).GUARD_FILES if module else {}


def _grouped(settings: Iterable[Setting]) -> Iterator[Setting]:
    """Join the keys of one file that are off for the same reason."""
    groups: dict[tuple[str, str], list[Setting]] = {}
    for each in settings:
        groups.setdefault((each.file, each.off), []).append(each)
    for first, *others in groups.values():
        keys = listed([each.key for each in others])
        yield first._replace(off=f"{first.off} (likewise {keys})") if others else first


def _are_off(servers: Sequence[str]) -> str:
    subject = "servers {} are" if servers[1:] else "server {} is"
    return f"the MCP {subject.format(listed(servers))} left off"


def _agent_servers(agent: Agent, mcp: Sequence[str]) -> list[Diagnostic]:
    """Compare the MCP servers that an agent's file expects with those of its step."""
    found = [note for name, note in agent.servers.items() if name not in mcp]
    for name in () if agent.tools is None else mcp:
        if not any(f"{each}__".startswith(f"mcp__{name}__") for each in agent.tools or ()):
            message = f"{_are_off([name])}, since this list lacks it; add mcp__{name}"
            location = SourceLocation(found, agent.file, field="tools")
            location.warn(DiagnosticCode.LEFT_OFF, message)
    return found
