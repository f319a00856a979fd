"""The built-in driver: take a run over, work on it, and leave it fit for the next driver.

Read `Driver.work` first. The order of its phases is what makes a crash or a signal safe.
"""

from __future__ import annotations

import asyncio
import logging
import shutil
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from runner.driver.capabilities import (
    DEFAULT_WORKERS,
    built_in_profile,
    capabilities,
    needs_confinement,
    unenforced_warning,
)
from runner.driver.lease_loop import Asker, LeaseLoop
from runner.driver.plugin import Plugin
from runner.driver.run_context import RunContext
from runner.driver.shutdown import ALL_SECONDS, STEPS_SECONDS, Shutdown
from runner.driver.steps.delivery import Deliverer
from runner.driver.steps.executor import StepExecutor
from runner.driver.steps.step_context import StepHost
from runner.engine import bookkeeping, leasing, rebuilds, reports
from runner.engine.messages import DriverProfile
from runner.engine.run import is_built_in
from runner.engine.states import STOPPED, Status
from runner.fs.temporary import clear_abandoned
from runner.git.errors import CredentialsExpired
from runner.process.signals import Signals
from runner.project.crash_cleanup import clear_after_driver
from runner.project.preflight import check_run
from runner.secrets.add_mask import LABEL
from runner.secrets.masker import Masker
from runner.store.masks import add_mask, read_masks
from runner.views.log_handler import redirected

logger = logging.getLogger(__name__)


class Driver:
    """Drives one run, once. The caller holds the run's driver lock."""

    def __init__(
        self,
        context: RunContext,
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
        self._context, self._plugins, self._pushes = context, plugins, pushes
        self._project, self._folder, self._store = context.project, context.folder, context.store
        self._settings, self._progress = context.settings, context.progress
        self._workspace, self._secrets = context.workspace, context.secrets
        self._host = StepHost(context.project, context.folder, context.settings)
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
        with redirected(self._progress.note), self._keeping_masks(self._context.masker):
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
        was_settled = self._store.run.root.settled  # then there is nothing to check yet
        await self._shutdown.unless_stopped(self._preflight())
        for plugin in self._plugins:
            await self._shutdown.unless_stopped(plugin.prepare())
            if was_settled and not self._store.run.root.settled:  # a retry has reopened it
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

    @contextmanager
    def _keeping_masks(self, masker: Masker) -> Iterator[None]:
        """Know what earlier drivers' steps gave to `::add-mask::`, and tell later ones."""
        file = self._folder.masks

        def keep(value: str) -> None:
            try:
                add_mask(file, value)
            except OSError as error:
                logger.warning(f"a later `resume` will not know an added mask. {error}")

        for value in read_masks(file):
            masker.add(LABEL, value)
        masker.listeners.append(keep)
        yield
        run = self._store.run
        if run.root.status is Status.SUCCEEDED and not any(run.refusals.values()):
            file.unlink(missing_ok=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Start a background task, whose error stops the driver."""

        def reap(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._shutdown.fail(error)

        self._background.append(asyncio.create_task(work))
        self._background[-1].add_done_callback(reap)

    async def _take_over(self) -> None:
        """Clear away what an earlier built-in driver left, however it ended."""
        await clear_after_driver(
            self._project, self._folder, left_leases=bool(self._store.run.leased)
        )
        shutil.rmtree(self._folder.scratch, ignore_errors=True)
        clear_abandoned(self._project.home.root, self._folder.path)
        with self._store.change("take over", clock_ran=False) as run:
            leasing.release_drivers(run, is_built_in)
            reports.abandon_draining(run)
            if run.lost:
                from runner.store.artifacts import is_stored

                rebuilds.record_found(run, lambda files: is_stored(files, self._folder.artifacts))

    async def _preflight(self) -> None:
        warning = await check_run(
            self._store.run,
            self._project.repository,
            labels=self._settings.labels,
            only=self._settings.only,
            pushes=self._pushes,
            may_deliver=bool(self._context.deliveries),
        )
        if warning:
            logger.warning(warning)

    async def _wind_down_after(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        logger.info("--max-duration is up. Stopping the steps, for the next job to go on.")
        self._shutdown.wind_down()

    async def _run_lease_loop(self, profile: DriverProfile) -> None:
        if self._store.run.draining:  # merged in from a shard that was cut off
            with self._store.change("take over") as run:
                reports.abandon_draining(run)
        self._store.listeners.append(lambda event: self._progress.changed(self._store.run, event))
        async with AsyncExitStack() as stack:
            executor = StepExecutor(
                self._context, self._host, self._plugins, self._shutdown, self._deliverer, stack
            )
            await executor.checkouts.compare_with_base()
            await stack.enter_async_context(self._progress.showing(lambda: self._store.run))
            lease_loop = LeaseLoop(
                self._store,
                profile,
                executor,
                workers=self._settings.workers or DEFAULT_WORKERS,
                auto_approve=self._settings.auto_approve,
                ask=self._ask,
            )
            self._shutdown.control(lease_loop)
            await lease_loop.drive()

    async def _profile(self) -> DriverProfile:
        """Work out what this driver can do here, and warn of what it cannot enforce."""
        run = self._store.run
        in_git, deliveries = self._workspace.has_commits, self._context.deliveries
        can = capabilities(self._settings, deliveries, in_git=in_git, confines=False)
        machine = self._project.machine
        support = await self._host.support() if needs_confinement(run, machine) else None
        profile = built_in_profile(
            self._settings, machine, self._secrets, run.definitions, support, can
        )
        warnings = list(self._secrets.warnings)
        if support and profile.best_effort and (why := unenforced_warning(run, machine, support)):
            warnings.append(why)
        if self._project.repository and (planted := self._project.repository.guard.warning()):
            warnings.append(planted)
        for warning in warnings:
            logger.warning(warning)
        return profile

    async def _sign_off(self, profile: DriverProfile) -> None:
        """Release the worktrees, except those of stopped steps, and record the held steps."""
        run, kept = self._store.run, {}
        holders = [node for node in run.nodes.values() if node.occupant and node.settled]
        for holder in holders if self._project.repository else ():
            worktrees, branch = self._workspace.worktrees, run.branch(holder)
            if (path := worktrees.path(branch)) and holder.status in STOPPED:
                kept[holder.key] = str(path)
            elif path:
                await worktrees.release(branch)
        with self._store.change("sign off") as run:
            leasing.release_drivers(run, lambda driver: driver == profile.identity)
            bookkeeping.record_worktrees(run, kept)
            bookkeeping.record_held(run, leasing.held_steps(run, profile))
