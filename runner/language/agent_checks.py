"""Whether each `agent` names an agent's file or a tool, and each entry of `tools` both."""

import re
import unicodedata
from collections.abc import Collection
from functools import cached_property

from runner.language import config
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation, is_like
from runner.language.draft import WorkflowDraft
from runner.language.folder import Folder
from runner.language.misplaced_files import misplaced_agent
from runner.language.template_checks import check_instructions, names_in


class Agents:
    """The agents of a folder. `mapped` are those that the machine or `--tools` gives a tool."""

    def __init__(
        self, folder: Folder, mapped: Collection[str], built_in_tools: Collection[str]
    ) -> None:
        self._folder = folder
        self._mapped = mapped
        self._built_in = built_in_tools

    @cached_property
    def _with_tools(self) -> list[str] | None:
        """None if a mistake in the configuration, reported in its own right, may hide some."""
        found: list[Diagnostic] = []
        project = config.check_project_config(self._folder, found)
        names = [*project.tools, *self._mapped, *project.custom_tools, *self._built_in, "default"]
        return None if any("protected" not in each.field for each in found) else names

    def check(self, draft: WorkflowDraft, found: list[Diagnostic]) -> None:
        folder = self._folder
        steps = [
            (each, each.prompt.agent)
            for each, _ in draft.all_steps()
            if each.prompt and each.prompt.agent
        ]
        if not (steps and draft.body) or folder.run_format == 1:
            return
        names, seen = names_in(draft.body), set()
        for each, name in steps:
            path = config.agent_path(name)
            entry = folder.find(path)[1]
            use = (name, each.in_fan_out, *each.step.arguments)
            if isinstance(entry, str) and use not in seen:
                seen.add(use)
                check_instructions(
                    config.instructions_in(entry),
                    SourceLocation(found, folder.shown(path)),
                    each,
                    names,
                )
            elif entry is None and "{{" not in name:
                self._check_name(name, each.location._replace(found=found).at("agent"))

    def _check_name(self, name: str, location: SourceLocation) -> None:
        folder = self._folder
        right = folder.shown(config.agent_path(name))
        files = config.agent_names(folder)
        twin = next((each for each in files if each.lower() == name.lower()), None)
        if "/" not in name and (misplaced := misplaced_agent(folder, name)):
            message = f"{folder.shown(misplaced.path)} is not read; put the instructions in {right}"
        elif twin:
            message = f'there is no {right}; did you mean "{twin}"?'
        elif self._with_tools is None or name in self._with_tools:
            return
        else:
            settings = folder.shown(config.CONFIG)
            advice = f"create {right}, or give it a tool under `tools` in {settings}"
            if "/" in name or name.endswith(".md"):
                advice = f"give the bare name of a file right in {folder.shown('agents')}"
            known = [*files, *self._with_tools]
            message = f'there is no agent or tool "{name}"{location.suggest(name, known, advice)}'
        location.error(DiagnosticCode.MISSING_AGENT, message)


def check_tool_entries(
    folder: Folder, built_in_tools: Collection[str], found: list[Diagnostic]
) -> None:
    """A slip in an entry of `tools` would leave its agent to another tool, or to none."""
    given, top = config.read_shape(folder, config.CONFIG, "ProjectFile", [])
    if top is None:
        return
    entries, location = given.get("tools", {}), top._replace(found=found).at("tools")
    agents = ["default", *config.agent_names(folder)]
    tools = [*built_in_tools, *given.get("custom_tools", ())]
    for agent, tool in entries.items():
        meant = _slip_for(agent, agents)
        if meant and meant not in entries and not _is_used(agent, folder):
            message = f'no step or file has this agent; did you mean "{meant}"?'
            location.at(agent).error(DiagnosticCode.MISSING_AGENT, message, since=2)
        # Any other name may be the tool of an outside driver.
        if meant := _slip_for(tool, tools):
            message = f'there is no tool "{tool}"; did you mean "{meant}"?'
            location.at(agent).error(DiagnosticCode.INVALID_VALUE, message, since=2)


def _slip_for(name: str, known: Collection[str]) -> str | None:
    plain = unicodedata.normalize("NFKC", name)
    return None if name in known else next((each for each in known if is_like(plain, each)), None)


def _is_used(agent: str, folder: Folder) -> bool:
    """By the files' text, since a start parses only the workflows that it runs."""
    use = re.compile(rf"""agent["']?: *["']?{re.escape(agent)}(?![\w-])""")
    texts = (text for path, text in folder.files.items() if path.startswith("workflows/"))
    return any(isinstance(text, str) and use.search(text) for text in texts)
