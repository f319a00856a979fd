"""The built-in driver: take a run over, work on it, and leave it fit for the next driver.

Read `Driver.work` first. The order of its phases is what makes a crash or a signal safe.
"""

from __future__ import annotations

import asyncio
import logging
import shutil
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack
from typing import Any

from runner.driver.capabilities import (
    DEFAULT_WORKERS,
    built_in_profile,
    needs_confinement,
    unenforced_warning,
)
from runner.driver.lease_loop import Asker, LeaseLoop
from runner.driver.plugin import Plugin
from runner.driver.run_context import RunContext
from runner.driver.shutdown import ALL_SECONDS, STEPS_SECONDS, Shutdown
from runner.driver.steps.delivery import Deliverer
from runner.driver.steps.executor import StepExecutor
from runner.engine import bookkeeping, leasing, rebuilds, reports
from runner.engine.events import HistoryEvent
from runner.engine.requests import DriverProfile
from runner.engine.run import is_built_in
from runner.engine.states import STOPPED
from runner.fs.temporary import clear_abandoned
from runner.git.errors import CredentialsExpired
from runner.process.signals import Signals
from runner.project.crash_cleanup import clear_after_driver
from runner.project.preflight import check_run
from runner.views.log_handler import redirected

logger = logging.getLogger(__name__)


class Driver:
    """Drives one run, once. The caller holds the run's driver lock."""

    def __init__(
        self,
        run_context: RunContext,
        plugins: Sequence[Plugin],
        signals: Signals,
        *,
        pushes: bool = False,
        deliverer: Deliverer | None = None,
        ask: Asker | None = None,
        max_seconds: float | None = None,
    ) -> None:
        """`pushes`: a plug-in pushes the steps' branches, so preflight checks origin too.

        `ask` puts a gate's question to a person. After `max_seconds` the steps are put back.
        """
        self._run_context, self._plugins, self._pushes = run_context, plugins, pushes
        self._deliverer, self._ask, self._max_seconds = deliverer, ask, max_seconds
        hands_off = any(plugin.hands_off for plugin in plugins)
        self._shutdown = Shutdown(signals, hands_off=hands_off)
        self._background: list[asyncio.Task[None]] = []

    @property
    def token_expiry(self) -> str | None:
        """The message for the user, if an expired token ended the work early."""
        return self._shutdown.token_expiry

    async def work(self) -> None:
        """Take every step that this driver can. However that ends, save and release the run."""
        with redirected(self._run_context.progress.note), self._run_context.keeping_masks():
            try:
                try:
                    await self._start()
                    await self._prepare()
                    await self._run_steps()
                    await self._finish()
                finally:
                    await self._cancel_background()
                await self._record()
            finally:
                try:
                    await self._save()
                finally:
                    await self._release()
            if self._shutdown.error:
                raise self._shutdown.error

    # The phases, in order.

    async def _start(self) -> None:
        for plugin in self._plugins:  # first, since taking over may outlast a claim's period
            self._spawn(plugin.start())
        await asyncio.sleep(0)  # let them begin
        await self._take_over()
        await self._save()  # a folder that cannot take the handoff is refused before any step

    async def _prepare(self) -> None:
        was_settled = self._run_context.run.root.settled  # then there is nothing to check yet
        await self._shutdown.unless_stopped(self._preflight())
        for plugin in self._plugins:
            await self._shutdown.unless_stopped(plugin.prepare())
            if was_settled and not self._run_context.run.root.settled:  # a retry has reopened it
                was_settled = False
                await self._shutdown.unless_stopped(self._preflight())

    async def _run_steps(self) -> None:
        # In reverse, so that the checkpoints, which are listed last, begin before the first push.
        for plugin in reversed(self._plugins):
            self._spawn(plugin.keep_up())
        if self._max_seconds is not None:
            self._spawn(self._wind_down_after(self._max_seconds))
        if self._max_seconds == 0:
            self._shutdown.leave()
        profile = await self._profile()
        await self._run_lease_loop(profile)
        await self._sign_off(profile)

    async def _finish(self) -> None:
        for plugin in self._plugins:
            await self._shutdown.unless_stopped(plugin.finish())

    async def _cancel_background(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    async def _record(self) -> None:
        for plugin in self._plugins:
            await self._shutdown.unless_stopped(plugin.record(), within=STEPS_SECONDS)

    async def _save(self) -> None:
        for plugin in self._plugins:
            await plugin.save()

    async def _release(self) -> None:
        for plugin in self._plugins:
            try:
                await self._shutdown.unless_stopped(plugin.release(), within=ALL_SECONDS)
            except CredentialsExpired as error:
                self._shutdown.fail(error)

    # Their parts.

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Start a background task, whose error stops the driver."""

        def reap(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._shutdown.fail(error)

        self._background.append(asyncio.create_task(work))
        self._background[-1].add_done_callback(reap)

    async def _take_over(self) -> None:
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

    async def _preflight(self) -> None:
        run_context, settings = self._run_context, self._run_context.settings
        warning = await check_run(
            run_context.run,
            run_context.project.repository,
            labels=settings.labels,
            only=settings.only,
            pushes=self._pushes,
            may_deliver=bool(settings.deliver),
        )
        if warning:
            logger.warning(warning)

    async def _wind_down_after(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        logger.info("--max-duration is up. Stopping the steps, for the next job to go on.")
        self._shutdown.wind_down()

    async def _run_lease_loop(self, profile: DriverProfile) -> None:
        run_context, settings = self._run_context, self._run_context.settings
        if run_context.run.draining:  # merged in from a shard that was cut off
            with run_context.store.change("take over") as run:
                reports.stop_waiting(run)
        run_context.store.listeners.append(self._show)
        async with AsyncExitStack() as stack:
            executor = StepExecutor(
                run_context, self._plugins, self._shutdown, self._deliverer, stack
            )
            await executor.checkouts.compare_with_base()
            await stack.enter_async_context(run_context.progress.showing(lambda: run_context.run))
            lease_loop = LeaseLoop(
                run_context.store,
                profile,
                executor,
                workers=settings.workers or DEFAULT_WORKERS,
                auto_approve=settings.auto_approve,
                ask=self._ask,
            )
            self._shutdown.control(lease_loop)
            await lease_loop.drive()

    async def _profile(self) -> DriverProfile:
        """Work out what this driver can do here, and warn of what it cannot enforce."""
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
            logger.warning(warning)
        return profile

    def _show(self, entry: HistoryEvent) -> None:
        self._run_context.progress.changed(self._run_context.run, entry)

    async def _sign_off(self, profile: DriverProfile) -> None:
        """Release the worktrees, except those of stopped steps, and record the held steps."""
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
            bookkeeping.record_worktrees(run, kept)
            bookkeeping.record_held(run, leasing.held_steps(run, profile))
