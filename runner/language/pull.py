"""Checking a folder, keeping the last valid version of each workflow, and pinning one for a run."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Literal, TypeAlias

from runner.errors import BatonError, Code
from runner.language import config
from runner.language.agent_checks import Agents, check_tool_entries
from runner.language.definition import Definitions
from runner.language.diagnostics import Diagnostic, in_order, refuse, suggest
from runner.language.folder import Folder
from runner.language.misplaced_files import Misplaced, misplaced_files
from runner.language.ordering import components
from runner.language.pinned import agents_named, assemble
from runner.language.rules import gate_warnings
from runner.language.select_version import Settlement
from runner.language.template_checks import template_warnings
from runner.language.values import Json
from runner.language.versions import Linked
from runner.language.workspace_warnings import workspace_warnings

Kept: TypeAlias = Mapping[str, Json]
"""{"format": 1, "workflows": {NAME: {"files": {PATH: TEXT}, "runs": [NAME]}}}, or {} at first."""

_FORMAT = 1


def pull(
    folder: Folder,
    kept: Kept,
    mapped_agents: Collection[str] = (),
    built_in_tools: Collection[str] = (),
) -> "Pulled":
    """`mapped_agents` are those that the machine's `tools` or `--tools` gives a tool."""
    if kept.get("format", _FORMAT) != _FORMAT:
        message = (
            f"The kept copies of workflows are in format {kept['format']}, "
            f"and this release reads format {_FORMAT}. Upgrade Baton."
        )
        raise BatonError(Code.INVALID_STATE, message)
    return Pulled(folder, kept.get("workflows", {}), mapped_agents, built_in_tools)


def pins_the_same(
    folder: Folder, kept: Kept, pinned: Definitions, built_in_tools: Collection[str]
) -> bool:
    """Whether a start from this folder, under the rules of the run's format, pins those files."""
    # The machine that started the run may have had tools for agents that this one does not know.
    agents = agents_named(pinned)
    try:
        folder = folder._replace(run_format=pinned.run_format, unread={})
        pulled = pull(folder, kept, agents, built_in_tools)
        return pulled.pin(pinned.name, last_valid=True).files == pinned.files
    except BatonError:
        return False


class Pulled:
    """Files are parsed on first use, so a start pays only for what it runs and what changed."""

    def __init__(
        self,
        folder: Folder,
        copies: Mapping[str, Json],
        mapped_agents: Collection[str],
        built_in_tools: Collection[str],
    ) -> None:
        self._built_in_tools = built_in_tools
        self._folder = folder
        self._copies = copies
        files = {name: each["files"] for name, each in copies.items()}
        self._settled = Settlement(folder, files, Agents(folder, mapped_agents, built_in_tools))

    @cached_property
    def kept(self) -> Kept:
        names, unchanged = self._settled.paths, self._unchanged()
        self._settled.settle(name for name in names if name not in unchanged)
        copies = {}
        for name in names:
            if linked := self._settled.final[name]:
                copies[name] = {"files": linked.version.draft.files, "runs": linked.version.runs}
            elif name in unchanged and name not in self._settled.revisions:
                copies[name] = self._copies[name]
        return {"format": _FORMAT, "workflows": copies}

    @cached_property
    def workflows(self) -> dict[str, Literal["current", "kept", "none"]]:
        settled = self._settled
        settled.settle(settled.paths)
        return {
            name: "current" if settled.is_current(name) else "kept" if linked else "none"
            for name, linked in settled.final.items()
        }

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        found = self._errors(self.workflows) + self._warnings(self.workflows)
        self._folder.text("workflows", found)
        config.check_project_config(self._folder, found)
        config.check_secrets(self._folder, found)
        config.check_variables(self._folder, found)
        check_tool_entries(self._folder, self._built_in_tools, found)
        self._report(self._misplaced, found)
        for path in self._folder.files:
            if path == "agents" or (path.startswith("agents/") and path.endswith(".md")):
                config.check_agent(self._folder, path, found)
        return in_order(found)

    def warnings(self, name: str) -> list[Diagnostic]:
        """What a start shows: the warnings of that workflow and of all that it runs."""
        return in_order(self._warnings(self._reached(name)))

    def pin(self, name: str, last_valid: bool = False) -> Definitions:
        if name not in self._settled.paths:
            raise self._not_found(name)
        reached, final = self._reached(name), self._settled.final
        if not last_valid:
            advice = " Correct it, or pass --last-valid to run the last valid version."
            heading = f'The workflow "{name}" is not valid.{advice if final[name] else ""}'
            refuse(Code.WORKFLOW_INVALID, self._errors(reached), heading)
        if not final[name]:
            heading = f'The workflow "{name}" has no valid version.'
            refuse(Code.WORKFLOW_NOT_FOUND, self._errors(reached), heading)
        names = (each for (each,) in components([name], lambda it: self._linked(it).version.runs))
        drafts = {each: self._linked(each).version.draft for each in names}
        found: list[Diagnostic] = []
        definitions = assemble(name, drafts, self._folder, found)
        config.check_variables(self._folder, found)
        check_tool_entries(self._folder, self._built_in_tools, found)
        others = {each.belongs_at for each in self._misplaced if each.is_workflow}
        others -= {f"workflows/{each}.yaml" for each in drafts}
        self._report((each for each in self._misplaced if each.belongs_at not in others), found)
        refuse(Code.WORKFLOW_INVALID, found, f'The workflow "{name}" cannot start.')
        return definitions

    @cached_property
    def _misplaced(self) -> list[Misplaced]:
        return list(misplaced_files(self._folder))

    def _report(self, files: Iterable[Misplaced], found: list[Diagnostic]) -> None:
        for each in files:
            each.report(self._folder, found)

    def _linked(self, name: str) -> Linked:
        linked = self._settled.final[name]
        assert linked
        return linked

    def _reached(self, name: str) -> list[str]:
        """The workflow and all that its revision runs, directly or not, each one settled."""
        settled = self._settled

        def runs(each: str) -> list[str]:
            settled.settle([each])
            return [child for child in settled.revisions[each].runs if child in settled.paths]

        return [each for group in components([name], runs) for each in group]

    def _errors(self, names: Iterable[str]) -> list[Diagnostic]:
        found: list[Diagnostic] = []
        for name in names:
            own, revision = self._settled.found[name], self._settled.revisions[name]
            found += own
            if revision.draft.found:
                # It fell at its own checks. Say now what it would meet next.
                linking: list[Diagnostic] = []
                self._settled.link(revision, linking)
                said = {each[:-1] for each in own}
                found += (each for each in linking if each[:-1] not in said)
        return found

    def _warnings(self, names: Iterable[str]) -> list[Diagnostic]:
        bodies = {
            name: body for name in names if (body := self._settled.revisions[name].draft.body)
        }
        found = workspace_warnings(bodies)
        for body in bodies.values():
            found += template_warnings(body) + gate_warnings(body)
        return found

    def _unchanged(self) -> set[str]:
        """The workflows that, with all that they run, are still as they were kept."""
        same = {
            name: copy["runs"]
            for name, copy in self._copies.items()
            if len(self._settled.paths.get(name, ())) == 1
            and all(self._folder.files.get(path) == text for path, text in copy["files"].items())
        }
        unchanged: set[str] = set()
        for name, *_ in components(same, lambda each: same.get(each, ())):
            if name in same and unchanged.issuperset(same[name]):
                unchanged.add(name)
        return unchanged

    def _not_found(self, name: str) -> BatonError:
        found: list[Diagnostic] = []
        self._folder.text("workflows", found)
        self._report((each for each in self._misplaced if each.is_workflow), found)
        advice = suggest(name, self._settled.paths) or "; `baton init` writes a first one"
        if any(each.belongs_at == f"workflows/{name}.yaml" for each in self._misplaced):
            advice = ""
        message = f'There is no workflow "{name}" in {self._folder.shown("workflows")}{advice}'
        return BatonError(Code.WORKFLOW_NOT_FOUND, "\n".join([message, *map(str, found)]))
