"""Which version of each workflow stands: its revision, its kept copy, or none."""

from collections.abc import Iterable, Mapping

from runner.language.agent_checks import Agents
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation, listed
from runner.language.folder import Fault, Folder, folder_of
from runner.language.ordering import components, cycle_through
from runner.language.template_checks import check_items_are_passed
from runner.language.versions import Linked, WorkflowVersion, link

# A revision with one of these leaves its workflow with no version at all.
_LOSES_ITS_COPY = {
    DiagnosticCode.SYMLINK,
    DiagnosticCode.MISSING_NEEDS,
    DiagnosticCode.UNKNOWN_KEY,
    DiagnosticCode.ALWAYS_FALSE,
    DiagnosticCode.INVALID_TEMPLATE,
    DiagnosticCode.INVALID_LOOP,
    DiagnosticCode.UNDECLARED_BY_CHILD,
}


class Settlement:
    """Settles workflows as they are asked for. Each depends only on those that it runs."""

    def __init__(
        self, folder: Folder, copies: Mapping[str, Mapping[str, str]], agents: Agents
    ) -> None:
        self.paths = folder.workflow_paths()
        if _is_unreadable(folder.find("workflows")[1]):
            self.paths = {name: [f"workflows/{name}.yaml"] for name in sorted(copies)}
        self.final: dict[str, Linked | None] = dict.fromkeys(self.paths)
        self.revisions: dict[str, WorkflowVersion] = {}
        self.found: dict[str, list[Diagnostic]] = {}  # about each revision
        self._folder = folder
        self._copies = copies
        self._agents = agents
        self._open = set(self.paths)
        self._trying: dict[str, WorkflowVersion | None] = {}

    def is_current(self, name: str) -> bool:
        linked = self.final[name]
        return linked is not None and linked.version is self.revisions[name]

    def settle(self, names: Iterable[str]) -> None:
        pending = list(names)
        while pending := [name for name in pending if name in self._open]:
            for group in list(components(pending, self._open_children)):
                waits_for = {child for name in group for child in self._open_children(name)}
                if not waits_for:
                    self._try(group[0])
                elif waits_for == set(group):
                    self._break_cycle(group)

    def link(self, version: WorkflowVersion, found: list[Diagnostic]) -> Linked | None:
        """Check it against the files that it runs, which are settled, and the agents."""
        linked = link(version, self.final, found)
        files = {
            name: each.version.draft for name in version.runs if (each := self.final.get(name))
        }
        check_items_are_passed(version.draft, files, found)
        self._agents.check(version.draft, found)
        return None if found else linked

    def _open_children(self, name: str) -> list[str]:
        if name not in self._trying:
            self._begin(name)
        version = self._trying[name]
        return [child for child in version.runs if child in self._open] if version else []

    def _begin(self, name: str) -> None:
        path, *twins = self.paths[name]
        revision = self._trying[name] = self.revisions[name] = WorkflowVersion(
            self._folder, name, path
        )
        found = self.found[name] = list(revision.draft.found)
        for twin in twins:
            message = f"has the same name as {self._folder.shown(path)}; remove one of the two"
            SourceLocation(found, self._folder.shown(twin)).error(
                DiagnosticCode.DUPLICATE_FILE, message
            )
        if found:
            self._fall_back(name, [])

    def _try(self, name: str) -> None:
        """Check a version whose children are settled, and the next one if that can be done now."""
        while not self._open_children(name):
            version = self._trying[name]
            found: list[Diagnostic] = []
            self.final[name] = self.link(version, found) if version else None
            if not found:
                self._open.remove(name)
                return
            self._fall_back(name, found)

    def _break_cycle(self, group: list[str]) -> None:
        new = [name for name in group if self._is_new(name)] or group
        cycles = {name: cycle_through(name, group, self._open_children) for name in new}
        for name, cycle in cycles.items():
            version, found = self._trying[name], list[Diagnostic]()
            assert version
            steps = (draft for draft, _ in version.draft.all_steps())
            location = next(draft.location for draft in steps if draft.child == cycle[1])
            message = f"runs itself, {listed(cycle, ' -> ')}; use `loop` to repeat a workflow"
            location._replace(found=found).at("workflow").error(DiagnosticCode.RECURSION, message)
            self._fall_back(name, found)

    def _is_new(self, name: str) -> bool:
        revision = self.revisions[name]
        return self._trying[name] is revision and revision.draft.files != self._copies.get(name)

    def _fall_back(self, name: str, found: list[Diagnostic]) -> None:
        is_revision = self._trying[name] is self.revisions[name]
        if is_revision:
            self.found[name] += found
        self._trying[name] = None
        keeps = _LOSES_ITS_COPY.isdisjoint(each.code for each in self.found[name])
        if is_revision and keeps and name in self._copies:
            folder = folder_of(self._copies[name], self._folder.shown_as)
            folder = folder._replace(run_format=self._folder.run_format)
            for path in folder.workflow_paths().get(name, ()):
                copy = WorkflowVersion(folder, name, path)
                self._trying[name] = None if copy.draft.found else copy


def _is_unreadable(entry: str | Fault | None) -> bool:
    return isinstance(entry, Fault) and entry.code is DiagnosticCode.UNREADABLE
