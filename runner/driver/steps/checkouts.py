"""Chooses the directory for steps with no worktree of their own: the checkout, or the base."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from runner.driver.task import Task
from runner.engine.messages import Lease
from runner.engine.requirements import delivers, workflow_contains
from runner.errors import BatonError, Code
from runner.fs.file_info import format_paths
from runner.language.definition import CommandAction, Step
from runner.project.project import Project
from runner.project.run_workspace import RunWorkspace
from runner.store.database import Store
from runner.workspace.readonly_check import CheckoutWatcher
from runner.workspace.writes import MountPoints, covers

logger = logging.getLogger(__name__)


class CheckoutUse(NamedTuple):
    """What a step needs of the checkout, as far as that concerns the steps beside it."""

    needs_base: bool
    writes: list[str]
    sandboxed: bool

    def must_wait_for(self, other: "CheckoutUse") -> bool:
        if not self.writes:
            return False
        # A sandboxed step could swap a path for a symlink while the other's sandbox is built.
        is_nested = self._encloses(other) or other._encloses(self)
        return other.needs_base or (self.sandboxed and other.sandboxed and is_nested)

    def _encloses(self, other: "CheckoutUse") -> bool:
        own = {path.rstrip("/") for path in self.writes}
        return any(covers(own - {path.rstrip("/")}, path) for path in other.writes)


@dataclass
class Checkouts:
    _project: Project
    _store: Store
    _workspace: RunWorkspace
    _excluded: Sequence[Path]  # changes under these paths are ignored
    _at_base: bool  # the checkout has moved, so a worktree at the base stands in for it
    _stack: AsyncExitStack
    _is_local: bool  # the checkout is a person's, and outlasts this driver

    def __post_init__(self) -> None:
        self._opened: dict[str | None, CheckoutWatcher] = {}  # by commit; None is the user's
        self._opening = asyncio.Lock()
        self._uses: dict[Task, CheckoutUse] = {}
        self._use_ended = asyncio.Event()
        self.mount_points = MountPoints()

    async def compare_with_base(self) -> None:
        """Tell the engine whether steps that must see the base commit can use the checkout."""
        run = self._store.run
        run.checkout_is_base = True
        if self._at_base and self._is_local and workflow_contains(run, run.root.flow, _has_writes):
            self._at_base = not await self._has_only_advanced()
        uses_checkout = self._project.repository and not (self._at_base or run.config_commit)
        if uses_checkout and workflow_contains(run, run.root.flow, delivers):
            checkout = await self._open(at_base=False)
            await checkout.refresh()
            self.is_base(checkout)

    async def for_step(self, lease: Lease, own: AsyncExitStack | None = None) -> CheckoutWatcher:
        """With `own`, a worktree at the base is for this step alone, until that stack closes."""
        isolated = lease.get("confine", {}).get("isolation") == "worktree"
        if "writes" in lease:  # in a stand-in for a person's checkout, its changes would be lost
            if isolated and "isolation" not in lease.get("unenforced", ()):
                raise BatonError(
                    Code.WORKSPACE_BASE,
                    "Its `writes` are paths in the checkout, which `isolation: worktree` keeps it "
                    "out of. Give it `isolation: none` or `sandbox`, or use `workspace: new`.",
                )
            if self._at_base and self._is_local:
                base = self._store.run.base
                raise BatonError(
                    Code.WORKSPACE_BASE,
                    "Its `writes` are paths in the checkout, which has left the run's branch. "
                    f"Check out {base['ref'] or base['commit']} again, and retry.",
                )
            isolated = False
        at_base = self._at_base or isolated
        if own and at_base and (commit := self._store.run.base["commit"]):
            return await own.enter_async_context(self._workspace.worktrees.checkout_at(commit))
        return await self._open(at_base=at_base)

    @asynccontextmanager
    async def using(self, task: Task, use: CheckoutUse) -> AsyncIterator[None]:
        """A step with `writes` first waits for those that it would disturb.

        Afterwards, what it changed there is added to its result.
        """
        while any(map(use.must_wait_for, self._uses.values())):
            self._use_ended.clear()
            await task.until_stopped(self._use_ended.wait())
        self._uses[task] = use
        try:
            yield
        finally:
            for checkout in self._opened.values():
                if written := checkout.take_written(task.lease["step"]):
                    task.result["written"] = written
            del self._uses[task]
            self._use_ended.set()

    def is_base(self, checkout: CheckoutWatcher) -> bool:
        """Return whether the last snapshot matches the base. If not, the engine uses worktrees."""
        run = self._store.run
        if not run.base["commit"]:
            return True
        # Edits to Baton's own folder do not count, so that an uncommitted workflow can be tried.
        edits = checkout.edits(besides=self._project.folder)
        is_written = any(use.writes for use in self._uses.values())
        if checkout.commit == run.base["commit"] and not (edits or is_written):
            return True
        if run.checkout_is_base:
            run.checkout_is_base = False
            state = "is being written by a step" if is_written else "is not at the base"
            if edits:
                state = f"has uncommitted changes ({format_paths(edits)})"
            logger.info(
                f"The checkout {state}. This workflow delivers, so its steps see the base in a "
                "worktree, which lacks your ignored files too, unless they say "
                "`workspace: checkout`."
            )
        return False

    async def _has_only_advanced(self) -> bool:
        """Whether the checkout is on the run's branch, as after the commit of a `writes` step."""
        base, head = self._store.run.base, await self._project.head()
        if not (base["commit"] and head["commit"] and head["ref"] == base["ref"]):
            return False
        origin = self._store.run.header["origin"]
        start = (origin.get("dirty") and origin.get("checkout")) or base["commit"]
        return await self._workspace.repository.is_ancestor(start, head["commit"])

    async def _open(self, *, at_base: bool) -> CheckoutWatcher:
        commit = self._store.run.base["commit"] if at_base else None
        async with self._opening:
            if commit not in self._opened:
                if commit:
                    opening = self._workspace.worktrees.checkout_at(commit)
                    watcher = await self._stack.enter_async_context(opening)
                else:
                    ignored = [self._project.home.root, *self._excluded]
                    repository = self._workspace.repository
                    watcher = CheckoutWatcher(
                        repository.git, repository.guard, ignored, is_personal=self._is_local
                    )
                self._opened[commit] = watcher
        return self._opened[commit]


def _has_writes(step: Step) -> bool:
    return isinstance(step.action, CommandAction) and bool(step.action.writes)
