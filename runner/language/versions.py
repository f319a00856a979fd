"""Links workflow files to those that they call, and chooses a valid version of each."""

import gc
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from runner.language.agent_checks import AgentChecker
from runner.language.compiler import compile_file
from runner.language.default_workspace import WorkTrace
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation, listed
from runner.language.draft import StepDraft, WorkflowBody, WorkflowDraft
from runner.language.exposure import Exposure
from runner.language.expression_checks import StepInterface, check_reads
from runner.language.folder import FileError, Folder
from runner.language.graph import cycle_through, strong_components
from runner.language.key_rules import check_file
from runner.language.layout import namespace_of, own_folder
from runner.language.mcp import ServerCatalog
from runner.language.nesting import Nesting
from runner.language.template_checks import check_items_are_passed
from runner.language.types import Type
from runner.language.values import Json

MAX_LEVELS = 32
# If the current file has one of these errors, its cached version is dropped too.
_DROPS_KEPT_COPY = {
    DiagnosticCode.SYMLINK,
    DiagnosticCode.WORKFLOW_NAMESPACE_CONFLICT,
    DiagnosticCode.MISSING_NEEDS,
    DiagnosticCode.UNKNOWN_KEY,
    DiagnosticCode.UNSUPPORTED,
    DiagnosticCode.ALWAYS_FALSE,
    DiagnosticCode.INVALID_TEMPLATE,
    DiagnosticCode.INVALID_LOOP,
    DiagnosticCode.UNDECLARED_BY_CHILD,
}


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause garbage collection, which would repeatedly rescan the tree being compiled."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class WorkflowVersion:
    """One version of a workflow file, compiled and checked without the files that it calls."""

    @_gc_paused()
    def __init__(self, folder: Folder, name: str, path: str) -> None:
        self.draft: WorkflowDraft = compile_file(folder, name, path)
        self.runs = self.draft.runs()
        self.interface: StepInterface | None = None
        if body := self.draft.body:
            check_file(body, name)
            self.interface = check_reads(body, {}, self.draft.found)


class LinkedVersion(NamedTuple):
    """A version that has passed the checks against every workflow that it calls."""

    version: WorkflowVersion
    inputs: Mapping[str, Type]
    defaults: Mapping[str, Json]
    interface: StepInterface
    levels: int  # the depth of sub-workflows below it
    trace: WorkTrace
    exposure: Exposure
    nesting: Nesting


Children = Mapping[str, LinkedVersion | None]  # every workflow; None if it has no valid version


def _check_calls(body: WorkflowBody, children: Children, found: list[Diagnostic]) -> int:
    """Check every sub-workflow call, and return the depth of the deepest."""
    levels = 0
    for draft, depth in body.all_steps():
        name = draft.child
        if name is None:
            continue
        draft = draft._replace(location=draft.location._replace(found=found))
        child = _check_call(draft, name, children) if isinstance(name, str) else None
        reach = depth + 1 + (child.levels if child else 0)
        if reach > MAX_LEVELS >= levels:
            message = f"is past the limit of {MAX_LEVELS} levels of sub-workflow; flatten some"
            draft.location.at("workflow").error(DiagnosticCode.LIMIT, message)
        levels = max(levels, reach)
    return levels


def _check_call(draft: StepDraft, name: str, children: Children) -> LinkedVersion | None:
    child, location = children.get(name), draft.location.at("workflow")
    if child is None:
        if name in children:
            message = f'the workflow "{name}" has no valid version; correct that file first'
        else:
            hint = location.suggest(name, children, f"create workflows/{name}.yaml")
            message = f'there is no workflow "{name}"{hint}'
        location.error(DiagnosticCode.MISSING_CHILD, message)
        return None
    inputs, given, location = child.inputs, draft.step.arguments, draft.location.at("with")
    for key in given:
        if key not in inputs:
            message = f'"{name}" has no such input{location.suggest(key, inputs) or "; remove it"}'
            location.at(key).error(DiagnosticCode.WITH_MISMATCH, message)
    for key in inputs:
        if key not in given and key not in child.defaults:
            message = f'lacks "{key}", an input of "{name}"; add it'
            location.error(DiagnosticCode.WITH_MISMATCH, message)
    return child


class VersionResolver:
    """Chooses each workflow's version on demand: the current file, its cached version, or none."""

    def __init__(
        self,
        folder: Folder,
        cache: Mapping[str, Json],
        agents: AgentChecker,
        credentials: Collection[str],
    ) -> None:
        self.paths = folder.workflow_paths()
        entry = folder.find("workflows")[1]
        self._is_unlisted = isinstance(entry, FileError) and entry.code is DiagnosticCode.UNREADABLE
        if self._is_unlisted:
            self.paths = {name: [f"workflows/{name}.yaml"] for name in sorted(cache)}
        self.chosen: dict[str, LinkedVersion | None] = dict.fromkeys(self.paths)
        self.current: dict[str, WorkflowVersion] = {}  # each file as it is now, valid or not
        self.found: dict[str, list[Diagnostic]] = {}  # the diagnostics of each current file
        self._folder = folder
        self._cache = {name: cached["files"] for name, cached in cache.items()}
        self._agents = agents
        self._credentials = credentials
        self._servers = ServerCatalog(folder)
        self._unresolved = set(self.paths)
        self._candidates: dict[str, WorkflowVersion | None] = {}

    def is_current(self, name: str) -> bool:
        linked = self.chosen[name]
        return linked is not None and linked.version is self.current[name]

    def resolve(self, names: Iterable[str]) -> None:
        """Choose versions for these workflows and all that they call, callees first."""
        pending = list(names)
        while pending := [name for name in pending if name in self._unresolved]:
            for group in list(strong_components(pending, self._unresolved_children)):
                waits_for = {child for name in group for child in self._unresolved_children(name)}
                if not waits_for:
                    self._link_candidate(group[0])
                elif waits_for == set(group):
                    self._break_cycle(group)

    def link(self, version: WorkflowVersion, found: list[Diagnostic]) -> LinkedVersion | None:
        """Check a version against its agents and resolved callees. `found` must start empty."""
        body, interface = version.draft.body, version.interface
        if not (body and interface):
            return None
        levels = _check_calls(body, self.chosen, found)
        called = {name: child for name in version.runs if (child := self.chosen.get(name))}
        if called:
            interface = check_reads(body, {name: called[name].interface for name in called}, found)
        trace = WorkTrace(body, {name: called[name].trace for name in called})
        children = {name: called[name].exposure for name in called}
        exposure = Exposure(body, children, self._servers.first_key(body))
        nesting = Nesting(body, {name: called[name].nesting for name in called}, self._credentials)
        nesting.check(found)
        if not (found or version.draft.found):
            trace.check(found)
            exposure.check(found)
        drafts = {name: called[name].version.draft for name in called}
        check_items_are_passed(version.draft, drafts, found)
        self._agents.check(version.draft, found)
        self._servers.check(version.draft, found)
        if any(draft.step.scorers for draft, _ in body.all_steps()):
            from runner.language.scorer_files import check_names

            check_names(self._folder, version.draft, found)
        if found:
            return None
        inputs, defaults = body.workflow.inputs, body.workflow.input_defaults
        return LinkedVersion(version, inputs, defaults, interface, levels, trace, exposure, nesting)

    def _unresolved_children(self, name: str) -> list[str]:
        if name not in self._candidates:
            self._compile(name)
        version = self._candidates[name]
        return [child for child in version.runs if child in self._unresolved] if version else []

    def _compile(self, name: str) -> None:
        path, *duplicates = self.paths[name]
        version = WorkflowVersion(self._folder, name, path)
        self._candidates[name] = self.current[name] = version
        found = self.found[name] = list(version.draft.found)
        for duplicate in duplicates:
            message = f"has the same name as {self._folder.shown(path)}"
            location = SourceLocation(found, self._folder.shown(duplicate))
            if namespace_of(duplicate) == namespace_of(path):
                location.error(DiagnosticCode.DUPLICATE_FILE, f"{message}; remove one of the two")
            else:
                message += ", and a namespace is no part of a name; rename or remove one of the two"
                location.error(DiagnosticCode.WORKFLOW_NAMESPACE_CONFLICT, message)
        if found:
            self._fall_back(name, [])

    def _link_candidate(self, name: str) -> None:
        """Link the candidate, falling back on errors, while all that it calls is resolved."""
        while not self._unresolved_children(name):
            version = self._candidates[name]
            found: list[Diagnostic] = []
            self.chosen[name] = self.link(version, found) if version else None
            if not found:
                self._unresolved.remove(name)
                return
            self._fall_back(name, found)

    def _break_cycle(self, group: list[str]) -> None:
        """Report recursion in the cycle's changed files, or in all of them if none changed."""
        new = [name for name in group if self._is_new(name)] or group
        cycles = {name: cycle_through(name, group, self._unresolved_children) for name in new}
        for name, cycle in cycles.items():
            version, found = self._candidates[name], list[Diagnostic]()
            assert version
            steps = (draft for draft, _ in version.draft.all_steps())
            location = next(draft.location for draft in steps if draft.child == cycle[1])
            message = f"runs itself, {listed(cycle, ' -> ')}; use `loop` to repeat a workflow"
            location._replace(found=found).at("workflow").error(DiagnosticCode.RECURSION, message)
            self._fall_back(name, found)

    def _is_new(self, name: str) -> bool:
        version = self.current[name]
        return self._candidates[name] is version and version.draft.files != self._cache.get(name)

    def _fall_back(self, name: str, found: list[Diagnostic]) -> None:
        """Reject the candidate. The next is the cached version, if there is a usable one."""
        is_current = self._candidates[name] is self.current[name]
        if is_current:
            self.found[name] += found
        self._candidates[name] = None
        keeps = _DROPS_KEPT_COPY.isdisjoint(each.code for each in self.found[name])
        if is_current and keeps and name in self._cache and not self._has_symlink(name):
            folder = Folder(self._folder.shown_as, self._cache[name], self._folder.run_format)
            for path in folder.workflow_paths().get(name, ()):
                # A subfolder that it has left may be another workflow's by now.
                if path.count("/") == 1 or path in self.paths[name] or self._is_unlisted:
                    cached = WorkflowVersion(folder, name, path)
                    self._candidates[name] = None if cached.draft.found else cached

    def _has_symlink(self, name: str) -> bool:
        if not (holder := own_folder(self.paths[name][0])):
            return False
        from runner.language.workflow_folder import SYMLINK

        return SYMLINK in self._folder.inside(holder).values()
