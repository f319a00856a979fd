"""Where the steps that have no worktree of their own run."""

import asyncio
import logging
from contextlib import AsyncExitStack

from runner.driver.run_context import RunContext
from runner.engine.messages import Lease
from runner.engine.nested_steps import delivers, has_step
from runner.fs.tree_files import naming
from runner.workspace.readonly_check import Checkout

logger = logging.getLogger(__name__)


class Checkouts:
    def __init__(self, run_context: RunContext, stack: AsyncExitStack) -> None:
        self._run_context, self._stack = run_context, stack
        self._opened: dict[str | None, Checkout] = {}  # the real one, and one at the base
        self._opening = asyncio.Lock()

    async def compare_with_base(self) -> None:
        """Tell the engine whether the checkout will do for steps that must see the base."""
        run_context, run = self._run_context, self._run_context.run
        run.checkout_is_base = True
        # A stand-in for a checkout that has moved is made from the base.
        is_real = run_context.project.repository and not run_context.settings.at_base
        if is_real and has_step(run, run.root.flow, delivers):
            checkout = await self._open(at_base=False)
            await checkout.refresh()
            self.is_base(checkout)

    async def for_step(self, lease: Lease) -> Checkout:
        isolated = lease.get("confine", {}).get("isolation") == "worktree"
        return await self._open(at_base=self._run_context.settings.at_base or isolated)

    def is_base(self, checkout: Checkout) -> bool:
        """By its last look. Once it is not, the engine gives such steps a worktree."""
        run_context, run = self._run_context, self._run_context.run
        if not run.base["commit"]:
            return True
        # The run's own files come from the checkout too, so they may be tried before a commit.
        edits = checkout.edits(besides=run_context.project.folder)
        if checkout.commit == run.base["commit"] and not edits:
            return True
        if run.checkout_is_base:
            run.checkout_is_base = False
            state = f"has uncommitted changes ({naming(edits)})" if edits else "is not at the base"
            logger.info(
                f"The checkout {state}. This workflow delivers, so its steps see the base in a "
                "worktree, which lacks your ignored files too, unless they say "
                "`workspace: checkout`."
            )
        return False

    async def _open(self, *, at_base: bool) -> Checkout:
        run_context = self._run_context
        at = run_context.run.base["commit"] if at_base else None
        async with self._opening:
            if at not in self._opened:
                if at:
                    made = await self._stack.enter_async_context(run_context.copies.checkout_at(at))
                else:
                    ours = [run_context.project.home.root, *run_context.settings.excluded]
                    made = Checkout(run_context.repository.git, run_context.repository.guard, ours)
                self._opened[at] = made
        return self._opened[at]
