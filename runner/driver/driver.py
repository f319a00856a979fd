"""The built-in driver: take a run over, work on it, and leave it fit for the next driver."""

from __future__ import annotations

import shutil
from contextlib import AsyncExitStack

from runner.driver.capabilities import (
    DEFAULT_WORKERS,
    built_in_profile,
    needs_confinement,
    unenforced_warning,
)
from runner.driver.lease_loop import Asker, LeaseLoop
from runner.driver.run_context import RunContext
from runner.driver.steps.executor import Hooks, StepExecutor
from runner.engine import leasing, rebuilds, reports
from runner.engine.events import HistoryEvent
from runner.engine.requests import DriverProfile
from runner.engine.run import is_built_in
from runner.engine.states import STOPPED
from runner.fs.temporary import clear_abandoned
from runner.project.crash_cleanup import clear_after_driver


class Driver:
    """The caller holds the run's driver lock."""

    def __init__(self, run_context: RunContext, hooks: Hooks, ask: Asker | None = None) -> None:
        self._run_context, self._hooks, self._ask = run_context, hooks, ask
        self._supervisor: LeaseLoop | None = None
        self._leaving = False

    def leave(self) -> None:
        """Stop the steps and put them back. Asked again, it stops waiting for them."""
        self._leaving = True
        if self._supervisor:
            self._supervisor.leave()

    def wind_down(self) -> None:
        """As `leave`, but the deliveries that have begun are finished."""
        self._leaving = True
        if self._supervisor:
            self._supervisor.wind_down()

    async def take_over(self) -> None:
        """Clear away what an earlier built-in driver left, however it ended."""
        run_context = self._run_context
        await clear_after_driver(
            run_context.project, run_context.folder, left_leases=bool(run_context.run.leased)
        )
        shutil.rmtree(run_context.folder.scratch, ignore_errors=True)
        clear_abandoned(run_context.project.home.root, run_context.folder.path)
        with run_context.store.change("take over", clock_ran=False) as run:
            leasing.release_drivers(run, is_built_in)
            reports.stop_waiting(run)
            if run.lost:
                from runner.store.artifacts import is_stored

                rebuilds.note_found(
                    run, lambda files: is_stored(files, run_context.folder.artifacts)
                )

    async def drive(self) -> None:
        """Take every step that this driver can, after `take_over`."""
        run_context, settings = self._run_context, self._run_context.settings
        profile = await self._profile()
        if run_context.run.draining:  # merged in from a shard that was cut off
            with run_context.store.change("take over") as run:
                reports.stop_waiting(run)
        run_context.store.listeners.append(self._show)
        async with AsyncExitStack() as stack:
            executor = StepExecutor(run_context, self._hooks, stack)
            await executor.checkouts.compare_with_base()
            await stack.enter_async_context(run_context.progress.showing(lambda: run_context.run))
            self._supervisor = LeaseLoop(
                run_context.store,
                profile,
                executor,
                workers=settings.workers or DEFAULT_WORKERS,
                auto_approve=settings.auto_approve,
                ask=self._ask,
            )
            if self._leaving:
                self._supervisor.leave()
            await self._supervisor.drive()
        await self._sign_off(profile)

    async def _profile(self) -> DriverProfile:
        run_context, run = self._run_context, self._run_context.run
        in_git = bool(run_context.project.repository and run.base["commit"])
        machine = run_context.project.machine
        support = await run_context.support() if needs_confinement(run, machine) else None
        profile = built_in_profile(
            run_context.settings, machine, run_context.keys, run.definitions, support, in_git=in_git
        )
        warnings = list(run_context.keys.warnings)
        if support and profile.best_effort and (why := unenforced_warning(run, machine, support)):
            warnings.append(why)
        if run_context.project.repository and (planted := run_context.repository.guard.warning()):
            warnings.append(planted)
        for warning in warnings:
            run_context.note(f"warning: {warning}")
        return profile

    def _show(self, entry: HistoryEvent) -> None:
        self._run_context.progress.changed(self._run_context.run, entry)

    async def _sign_off(self, profile: DriverProfile) -> None:
        """Give up the copies, keep those of stopped steps, and record what was held."""
        run_context, kept = self._run_context, {}
        for holder in [node for node in run_context.run.nodes.values() if node.occupant]:
            branch = run_context.run.branch(holder)
            if (
                holder.settled
                and run_context.project.repository
                and (path := run_context.copies.path(branch))
            ):
                if holder.status in STOPPED:
                    kept[holder.key] = str(path)
                else:
                    await run_context.copies.release(branch)
        with run_context.store.change("sign off") as run:
            leasing.release_drivers(run, lambda driver: driver == profile.identity)
            for node in run.nodes.values():
                if node.occupant and node.worktree != kept.get(node.key):
                    run.update(node, worktree=kept.get(node.key))
            held = leasing.held_steps(run, profile)
            if held != list(run.root.held):
                run.update(run.root, held=held)
