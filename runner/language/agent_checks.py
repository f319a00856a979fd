"""Checks that each step's `agent` exists, and that `tools` in config.yaml has no typos."""

import re
from collections.abc import Collection
from functools import cached_property

from runner.language import config
from runner.language.choice_checks import check_tool_name, check_tool_settings, check_tools, typo_of
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import WorkflowDraft
from runner.language.folder import FileError, Folder
from runner.language.misplaced_files import misplaced_agent
from runner.language.root_files import AGENTS
from runner.language.template_checks import check_instructions, names_in


class AgentChecker:
    """Checks the `agent` of steps. `mapped` agents get a tool from the machine or `--tools`."""

    def __init__(self, folder: Folder, mapped: Collection[str], built_in: Collection[str]) -> None:
        self._folder = folder
        self._mapped = mapped
        self.built_in = built_in

    @cached_property
    def tools(self) -> list[str]:
        """The names by which `agent` chooses a tool."""
        custom = config.check_project_config(self._folder, []).custom_tools
        return [*self.built_in, *custom]

    @cached_property
    def _tool_names(self) -> list[str] | None:
        """The names that need no agent file. None if an error in config.yaml may hide some."""
        found: list[Diagnostic] = []
        project = config.check_project_config(self._folder, found)
        names = [*project.tools, *self._mapped, *project.custom_tools, *self.built_in, "default"]
        return None if any("protected" not in each.field for each in found) else names

    def check(self, draft: WorkflowDraft, found: list[Diagnostic]) -> None:
        folder = self._folder
        if draft.body:
            check_tools(draft.body, folder, self.built_in, found)
        prompts = ((each, each.prompt) for each, _ in draft.all_steps())
        steps = [(each, prompt.agent) for each, prompt in prompts if prompt and prompt.agent]
        if not (steps and draft.body) or folder.run_format == 1:
            return
        from runner.language.agent_files import find_agent, parse_agent

        names, seen = names_in(draft.body), set()
        for each, name in steps:
            path = find_agent(folder, name, self.tools)
            use = (name, each.in_fan_out, *each.step.arguments)
            if path is None and "{{" not in name:
                self._check_name(name, each.location._replace(found=found).at("agent"))
            # A file outside Baton's folder was not written for it, so its braces are only text.
            elif path and path in folder.files and use not in seen:
                seen.add(use)
                if file := parse_agent(folder, path, []):
                    text = "\n" * (file.line - 1) + file.instructions
                    check_instructions(text, SourceLocation(found, file.keys.file), each, names)

    def _check_name(self, name: str, location: SourceLocation) -> None:
        """Report an agent without a file, unless it is a tool or is mapped to one."""
        from runner.language.agent_files import agent_names, own_paths

        folder = self._folder
        expected = folder.shown(own_paths(name)[0])
        files = agent_names(folder, shared=name not in (self._tool_names or ()))
        other = next((each for each in files if each.lower() == name.lower()), None)
        if "/" not in name and (misplaced := misplaced_agent(folder, name)):
            message = (
                f"{folder.shown(misplaced.path)} is not read; put the instructions in {expected}"
            )
        elif other:
            message = f'there is no {expected}; did you mean "{other}"?'
        elif self._tool_names is None or name in self._tool_names:
            return
        else:
            settings = folder.shown(config.CONFIG)
            hint = f"create {expected}, or give it a tool under `tools` in {settings}"
            if "/" in name or name.endswith(".md"):
                hint = f"give the bare name of a file right in {folder.shown('agents')}"
            elif isinstance(error := folder.entry(AGENTS), FileError):
                hint = f"{folder.shown(AGENTS)} {error.message}"
            known = [*files, *self._tool_names]
            message = f'there is no agent or tool "{name}"{location.suggest(name, known, hint)}'
        location.error(DiagnosticCode.MISSING_AGENT, message)

    def check_tool_entries(self, found: list[Diagnostic]) -> None:
        """Report typos in `tools`, which would leave an agent with the wrong tool or none."""
        check_tool_settings(self._folder, self.built_in, found)
        given, root = config.parse_config(self._folder, config.CONFIG, "ProjectFile", [])
        if root is None:
            return
        entries, location = given.get("tools", {}), root._replace(found=found).at("tools")
        agents = ["default"]
        if entries.keys() - {"default"}:
            from runner.language.agent_files import agent_names

            agents += agent_names(self._folder, shared=False)
        tools = [*self.built_in, *given.get("custom_tools", ())]
        for agent, tool in entries.items():
            meant = typo_of(agent, agents)
            if meant and meant not in entries and not _is_used(agent, self._folder):
                message = f'no step or file has this agent; did you mean "{meant}"?'
                location.at(agent).error(DiagnosticCode.MISSING_AGENT, message, since=2)
            check_tool_name(tool, tools, location.at(agent))


def _is_used(agent: str, folder: Folder) -> bool:
    """Whether a workflow names the agent. Searches text, to avoid parsing every workflow."""
    use = re.compile(rf"""agent["']?: *["']?{re.escape(agent)}(?![\w-])""")
    texts = (text for path, text in folder.files.items() if path.startswith("workflows/"))
    return any(isinstance(text, str) and use.search(text) for text in texts)
