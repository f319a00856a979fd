"""Where the steps that have no worktree of their own run."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from runner.engine.messages import Lease
from runner.engine.requirements import delivers, workflow_contains
from runner.fs.file_info import format_paths
from runner.project.project import Project
from runner.project.run_workspace import RunWorkspace
from runner.store.database import Store
from runner.workspace.readonly_check import CheckoutWatcher

logger = logging.getLogger(__name__)


@dataclass
class Checkouts:
    _project: Project
    _store: Store
    _workspace: RunWorkspace
    _excluded: Sequence[Path]  # no change in these counts
    _at_base: bool  # the checkout has moved, so a worktree at the base stands in for it
    _stack: AsyncExitStack

    def __post_init__(self) -> None:
        self._opened: dict[str | None, CheckoutWatcher] = {}  # the real one, and one at the base
        self._opening = asyncio.Lock()

    async def compare_with_base(self) -> None:
        """Tell the engine whether the checkout will do for steps that must see the base."""
        run = self._store.run
        run.checkout_is_base = True
        is_real = self._project.repository and not self._at_base
        if is_real and workflow_contains(run, run.root.flow, delivers):
            checkout = await self._open(at_base=False)
            await checkout.refresh()
            self.is_base(checkout)

    async def for_step(self, lease: Lease) -> CheckoutWatcher:
        isolated = lease.get("confine", {}).get("isolation") == "worktree"
        return await self._open(at_base=self._at_base or isolated)

    def is_base(self, checkout: CheckoutWatcher) -> bool:
        """By its last look. Once it is not, the engine gives such steps a worktree."""
        run = self._store.run
        if not run.base["commit"]:
            return True
        # The run's own files come from the checkout too, so they may be tried before a commit.
        edits = checkout.edits(besides=self._project.folder)
        if checkout.commit == run.base["commit"] and not edits:
            return True
        if run.checkout_is_base:
            run.checkout_is_base = False
            state = (
                f"has uncommitted changes ({format_paths(edits)})"
                if edits
                else "is not at the base"
            )
            logger.info(
                f"The checkout {state}. This workflow delivers, so its steps see the base in a "
                "worktree, which lacks your ignored files too, unless they say "
                "`workspace: checkout`."
            )
        return False

    async def _open(self, *, at_base: bool) -> CheckoutWatcher:
        at = self._store.run.base["commit"] if at_base else None
        async with self._opening:
            if at not in self._opened:
                if at:
                    opening = self._workspace.worktrees.checkout_at(at)
                    made = await self._stack.enter_async_context(opening)
                else:
                    ours = [self._project.home.root, *self._excluded]
                    repository = self._workspace.repository
                    made = CheckoutWatcher(repository.git, repository.guard, ours)
                self._opened[at] = made
        return self._opened[at]
