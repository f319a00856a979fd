"""Checks a Baton folder, keeps the last valid version of each workflow, and pins one for a run."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal

from runner.errors import BatonError, Code, check_format
from runner.language import config
from runner.language.agent_checks import AgentChecker
from runner.language.choice_checks import model_warnings, tool_warnings
from runner.language.definition import Definitions, PromptAction
from runner.language.diagnostics import Diagnostic, raise_errors, sort_diagnostics, suggest
from runner.language.folder import Folder, legible
from runner.language.folder_variable import folder_variable_warnings
from runner.language.graph import strong_components
from runner.language.header import no_effect_warnings
from runner.language.key_rules import gate_warnings, workspace_warnings
from runner.language.layout import holder_of, looks_like_workflow, may_define, name_of
from runner.language.misplaced_files import MisplacedFile, misplaced_files
from runner.language.models import read_aliases
from runner.language.on_limit import limit_warnings
from runner.language.pinned import agents_named, assemble
from runner.language.template_checks import template_warnings
from runner.language.values import Json
from runner.language.versions import VersionResolver, WorkflowVersion
from runner.language.waits import wait_warnings
from runner.language.workflow_aliases import WorkflowAliases

# The cache of the last valid version of each workflow, or {} at first:
# {"format": 1, "workflows": {NAME: {"files": {PATH: TEXT}, "runs": [NAME]}}}
Kept = Mapping[str, Json]

_FORMAT = 1


def pull(
    folder: Folder,
    kept: Kept,
    mapped_agents: Collection[str] = (),
    built_in_tools: Collection[str] = (),
    credentials: Collection[str] = (),
) -> CheckedFolder:
    """Open a folder for checking.

    `mapped_agents` get a tool from the machine or `--tools`. A strict sandbox has no `credentials`.
    """
    stored_format = kept.get("format", _FORMAT)
    check_format("The list of kept workflows", stored_format, _FORMAT, Code.INVALID_STATE)
    agents = AgentChecker(folder, mapped_agents, built_in_tools)
    return CheckedFolder(folder, kept.get("workflows", {}), agents, credentials)


def pins_the_same(
    folder: Folder, kept: Kept, pinned: Definitions, built_in_tools: Collection[str]
) -> bool:
    """Whether starting from this folder, under the run's format, would pin the same files."""
    # The machine that started the run may have had tools for agents that this one does not know.
    agents = agents_named(pinned)
    try:
        folder = folder._replace(run_format=pinned.run_format, unread={})
        pulled = pull(folder, kept, agents, built_in_tools)
        return pulled.pin(pinned.name, last_valid=True).files == pinned.files
    except BatonError:
        return False


class CheckedFolder:
    """A checked folder. Parsing is lazy: a start parses only what it runs and what changed."""

    def __init__(
        self,
        folder: Folder,
        cache: Mapping[str, Json],
        agents: AgentChecker,
        credentials: Collection[str],
    ) -> None:
        self._agents = agents
        self._folder = folder
        self._cache = cache
        self._resolver = VersionResolver(folder, cache, agents, credentials)

    @cached_property
    def kept(self) -> Kept:
        """The updated cache, for the caller to store."""
        names, unchanged = self._resolver.paths, self._unchanged()
        self._resolver.resolve(name for name in names if name not in unchanged)
        cache = {}
        for name in names:
            if linked := self._resolver.chosen[name]:
                cache[name] = {"files": linked.version.draft.files, "runs": linked.version.runs}
            elif name in unchanged and name not in self._resolver.current:
                cache[name] = self._cache[name]
        return {"format": _FORMAT, "workflows": cache}

    @cached_property
    def workflows(self) -> dict[str, Literal["current", "kept", "none"]]:
        """Which version of each workflow is usable."""
        resolver = self._resolver
        resolver.resolve(resolver.paths)
        return {
            name: "current" if resolver.is_current(name) else "kept" if linked else "none"
            for name, linked in resolver.chosen.items()
        }

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        found = self._errors(self.workflows) + self._warnings(self.workflows)
        self._folder.text("workflows", found)  # reports an unreadable folder
        config.check_project_config(self._folder, found)
        config.check_secrets(self._folder, found)
        read_aliases(self._folder, found)
        config.check_variables(self._folder, found)
        self._agents.check_tool_entries(found)
        self._report(self._misplaced, found)
        self._check_agent_files(found)
        self._check_scorers(None, found)
        return sort_diagnostics(found + self.aliases.warnings())

    @cached_property
    def aliases(self) -> WorkflowAliases:
        bodies = {}
        for name in self.workflows:
            current, linked = self._resolver.current[name], self._resolver.chosen[name]
            bodies[name] = current.draft.body or (linked.version.draft.body if linked else None)
        return WorkflowAliases(bodies)

    def name_for(self, word: str) -> str:
        """Return the workflow that a name or an alias on the command line stands for."""
        return word if word in self._resolver.paths else self.aliases.resolve(word)

    @property
    def has_prompts(self) -> bool:
        return any(self._prompts())

    def warnings(self, name: str) -> list[Diagnostic]:
        """Return the warnings of a workflow and of those that it calls."""
        return sort_diagnostics(self._warnings(self._reachable(name)))

    def pin(self, name: str, last_valid: bool = False) -> Definitions:
        """Return the definitions for a new run, or raise. `last_valid` allows cached versions."""
        if name not in self._resolver.paths:
            raise self._not_found(name)
        reached, chosen = self._reachable(name), self._resolver.chosen
        if not last_valid:
            hint = " Correct it, or pass --last-valid to run the last valid version."
            heading = f'The workflow "{name}" is not valid.{hint if chosen[name] else ""}'
            raise_errors(Code.WORKFLOW_INVALID, self._errors(reached), heading)
        if not chosen[name]:
            heading = f'The workflow "{name}" has no valid version.'
            raise_errors(Code.WORKFLOW_NOT_FOUND, self._errors(reached), heading)
        callees = strong_components([name], lambda each: self._version(each).runs)
        drafts = {each: self._version(each).draft for (each,) in callees}
        found: list[Diagnostic] = []
        definitions = assemble(name, drafts, self._folder, found, self._agents.built_in)
        config.check_variables(self._folder, found)
        self._agents.check_tool_entries(found)
        self._check_scorers(definitions.scorers, found)
        # A misplaced workflow blocks only the runs that would use it.
        self._report((each for each in self._misplaced if each.workflow in (None, *drafts)), found)
        raise_errors(Code.WORKFLOW_INVALID, found, f'The workflow "{name}" cannot start.')
        return definitions

    @cached_property
    def _misplaced(self) -> list[MisplacedFile]:
        return list(misplaced_files(self._folder))

    def _prompts(self) -> Iterator[PromptAction]:
        drafts = (self._resolver.current[name].draft for name in self.workflows)
        return (step.prompt for draft in drafts for step, _ in draft.all_steps() if step.prompt)

    def _check_agent_files(self, found: list[Diagnostic]) -> None:
        """Check the files that steps use, and all those in Baton's folder that are Markdown."""
        from runner.language.agent_files import find_agent, read_agent

        folder, names = self._folder, {each.agent for each in self._prompts() if each.agent}
        own = (path for path in folder.files if re.fullmatch(r"agents(/.*\.md)?", path))
        used = (find_agent(folder, name, self._agents.tools) for name in names)
        for path in filter(None, {*own, *used}):
            read_agent(folder, path, {}, found)

    def _check_scorers(self, names: Collection[str] | None, found: list[Diagnostic]) -> None:
        folder = self._folder
        paths = (*folder.files, *folder.unread) if names is None else ()
        if names or any(path.startswith("scorers/") for path in paths):
            from runner.language.scorer_files import check_scorers

            check_scorers(folder, names, self._agents.tools, read_aliases(folder, []), found)

    def _report(self, files: Iterable[MisplacedFile], found: list[Diagnostic]) -> None:
        for each in files:
            each.report(self._folder, found)

    def _version(self, name: str) -> WorkflowVersion:
        linked = self._resolver.chosen[name]
        assert linked
        return linked.version

    def _reachable(self, name: str) -> list[str]:
        """Resolve and return the workflow and all that its current file calls, transitively."""
        resolver = self._resolver

        def runs(each: str) -> list[str]:
            resolver.resolve([each])
            return [child for child in resolver.current[each].runs if child in resolver.paths]

        return [each for group in strong_components([name], runs) for each in group]

    def _errors(self, names: Iterable[str]) -> list[Diagnostic]:
        found: list[Diagnostic] = []
        for name in names:
            own, version = self._resolver.found[name], self._resolver.current[name]
            found += own
            if version.draft.found:
                # It failed its own checks and was never linked. Show the link errors as well.
                linking: list[Diagnostic] = []
                self._resolver.link(version, linking)
                reported = {each[:-1] for each in own}
                found += (each for each in linking if each[:-1] not in reported)
        return found

    def _warnings(self, names: Iterable[str]) -> list[Diagnostic]:
        current = self._resolver.current
        bodies = {name: body for name in names if (body := current[name].draft.body)}
        found = workspace_warnings(bodies)
        aliases = read_aliases(self._folder, [])
        for body in bodies.values():
            found += tool_warnings(body, self._agents.tools)
            found += model_warnings(body, aliases) + limit_warnings(body) + no_effect_warnings(body)
            found += template_warnings(body) + gate_warnings(body) + wait_warnings(body)
            found += folder_variable_warnings(body)
        return found

    def _unchanged(self) -> set[str]:
        """Return the workflows that equal their cached versions, as do all that they call."""
        same = {
            name: cached["runs"]
            for name, cached in self._cache.items()
            if len(paths := self._resolver.paths.get(name, [])) == 1
            and paths[0] in cached["files"]
            and all(self._folder.entry(path) == text for path, text in cached["files"].items())
        }
        unchanged: set[str] = set()
        for name, *_ in strong_components(same, lambda each: same.get(each, ())):
            if name in same and unchanged.issuperset(same[name]):
                unchanged.add(name)
        return unchanged

    def _not_found(self, name: str) -> BatonError:
        found: list[Diagnostic] = []
        self._folder.text("workflows", found)  # reports an unreadable folder
        self._report((each for each in self._misplaced if each.is_workflow), found)
        # A file that cannot be parsed may have this name as its alias.
        unparsed = (each.draft for each in self._resolver.current.values() if not each.draft.body)
        found += (error for draft in unparsed for error in draft.found[:1])
        hint = suggest(name, self._resolver.paths) or "; `baton init` writes a first one"
        if any(each.workflow == name for each in self._misplaced):
            hint = ""
        for path, entry in self._folder.files.items():
            is_data = name_of(path) == name and holder_of(path, self._folder.files)
            if is_data and looks_like_workflow(legible(entry), name):
                hint = f"; {self._folder.shown(path)} is only data of the workflow in that folder"
        for path in self._folder.unread:
            if hint and may_define(path, 3) and name_of(path) == name:
                hint = (
                    f"; {self._folder.shown(path)} has no `schemaVersion: v1alpha1`, so it is data"
                )
        message = f'There is no workflow "{name}" in {self._folder.shown("workflows")}{hint}'
        return BatonError(Code.WORKFLOW_NOT_FOUND, "\n".join([message, *map(str, found)]))
