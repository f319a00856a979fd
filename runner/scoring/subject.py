"""The work of one pass, in git terms: its commit ranges, and the files as it left them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runner.engine.heads import head_under
from runner.engine.lineage import outgoing_work, target_of, work_inside
from runner.engine.messages import HeadSpec, Work, WorkspaceSpec
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.scores import actions_in
from runner.engine.states import Status
from runner.git.client import encode_items
from runner.git.objects import list_tree
from runner.language.values import Json
from runner.workspace.merging import scratch_commit
from runner.workspace.protected_paths import matching
from runner.workspace.repository import Repository


class Range(NamedTuple):
    old: str
    new: str


class Subject:
    """One pass, as a scorer sees it."""

    def __init__(self, run: Run, node: Node) -> None:
        self.run, self.node, self.actions = run, node, actions_in(node)
        self.ranges = _ranges(self.actions)

    @property
    def outputs(self) -> Json:
        node = self.node
        if node.status is not Status.RUNNING:
            return node.outputs
        scope = NodeScope(self.run, node, inside=True)  # its posts are left
        return {name: path.evaluate(scope) for name, path in node.flow.outputs.items()}

    def workspace(self) -> WorkspaceSpec:
        """Return a throw-away worktree, with its result or else with what it saw."""
        run, base = self.run, self.run.base["commit"]
        works = [Work(branch=each["branch"], commit=each["commit"]) for each in self._result()]
        spec = WorkspaceSpec(
            mode="read-only",
            base=run.base,
            start=works[0]["commit"] if works else base,
            merge=works[1:],
            branch=None,
            configFrom=run.config_commit or base,
        )
        if (head := head_under(run, self.node)) or run.config_commit or run.is_fork:
            spec["head"] = HeadSpec(target=target_of(run), fork=run.is_fork)
            if head:
                spec["head"]["commit"] = head.commit
        return spec

    def _result(self) -> Sequence[Work]:
        run, node = self.run, self.node
        if node.status is Status.RUNNING:
            return work_inside(run, node, with_stopped=False)
        if node.changes:
            return [Work(branch=node.changes["branch"], commit=node.changes["to"])]
        if node.is_container:
            return outgoing_work(run, node)
        if node.step.reads_base or (node.mode == "checkout" and node.names_workspace):
            return []
        return [*node.incoming, *(node.branch_node.incoming if node.branch_node else ())]

    async def changed_paths(self, repository: Repository) -> dict[str, str]:
        """Return each path that it changed, with the commit from before it first did."""
        found: dict[str, str] = {}
        for old, new in self.ranges:
            await repository.fetch_missing(old, new)
            found = dict.fromkeys(await repository.changed_paths(old, new), old) | found
        return found


def _ranges(actions: Sequence[Node]) -> list[Range]:
    """Join the ranges that follow each other. Between two others lies another step's work."""
    starts: dict[str, str] = {}  # by end
    for changes in (each.changes for each in actions):
        if changes and changes["from"] != changes["to"]:
            starts[changes["to"]] = starts.pop(changes["from"], changes["from"])
    return [Range(old, new) for new, old in starts.items()]


async def with_paths_restored(
    subject: Subject, globs: Sequence[str], repository: Repository, scratch: Path
) -> WorkspaceSpec:
    """Return the pass's worktree, with the matching paths as they were before its work."""
    spec, changed = subject.workspace(), await subject.changed_paths(repository)
    if not (paths := matching(globs, changed)):
        return spec
    trees = {old: await list_tree(repository.git, old, "") for old in set(changed.values())}
    before = {path: trees[changed[path]].get(path) for path in paths}
    # Removals come first, since a file may have taken the place of a folder.
    rows = [f"0 {'0' * len(changed[path])}\t{path}" for path in paths if not before[path]]
    rows += (f"{entry[0]} {entry[1]}\t{path}" for path, entry in before.items() if entry)
    git = repository.git.using({"GIT_INDEX_FILE": str(scratch / "index")})

    async def restored(commit: str) -> str:
        await repository.fetch_missing(commit)
        await git.run("read-tree", commit)
        await git.run("update-index", "-z", "--index-info", stdin=encode_items(rows))
        return await scratch_commit(repository, await git.text("write-tree"), [commit])

    assert spec["start"]
    spec["start"] = await restored(spec["start"])
    for work in spec["merge"]:
        work["commit"] = await restored(work["commit"])
    return spec
