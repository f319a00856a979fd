"""The driver's lifecycle: take over a run, execute its steps, then save and release it.

Read `Driver.work` first. The order of its phases is what makes a crash or a signal safe.
"""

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
    needs_sandbox,
    unenforced_warning,
)
from runner.driver.lease_loop import AskUser, LeaseLoop
from runner.driver.plugin import Plugin
from runner.driver.run_context import RunContext
from runner.driver.run_dir import RunDir
from runner.driver.shutdown import SHUTDOWN_TIMEOUT, STEPS_TIMEOUT, Shutdown
from runner.driver.steps.delivery import Deliverer
from runner.driver.steps.environment import StepHost
from runner.driver.steps.executor import StepExecutor
from runner.driver.steps.forge_steps import ForgeSteps, calls_forge
from runner.engine import bookkeeping, leasing, parking, rebuilds, reports
from runner.engine.advance import advance
from runner.engine.messages import DriverProfile
from runner.engine.negotiate import Terms, negotiate
from runner.engine.run import is_built_in
from runner.engine.states import STOPPED, Status
from runner.fs.temporary import clear_abandoned
from runner.git.errors import CredentialsExpired
from runner.process.signals import Signals
from runner.project.crash_cleanup import clean_up_after_driver
from runner.project.preflight import check_run
from runner.secrets.add_mask import LABEL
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
        forge_steps: ForgeSteps | None = None,
        ask: AskUser | None = None,
        max_seconds: float | None = None,
    ) -> None:
        """Set `pushes` if a plug-in pushes branches, so that preflight checks origin too.

        `ask` puts a gate's question to the user. After `max_seconds` the steps are interrupted.
        """
        self._context, self._plugins, self._pushes = context, plugins, pushes
        self._project, self._folder, self._store = context.project, context.folder, context.store
        self._settings, self._progress = context.settings, context.progress
        self._workspace, self._secrets = context.workspace, context.secrets
        self._host = StepHost(context.project, context.folder, context.settings, context.workspace)
        self._run_dir = RunDir(
            self._folder, self._store, context.masker, is_shard=self._settings.is_shard
        )
        self._deliverer, self._ask, self._max_seconds = deliverer, ask, max_seconds
        self._forge_steps = forge_steps
        self._shutdown = Shutdown(signals, hands_off=any(each.hands_off for each in plugins))
        self._background: list[asyncio.Task[None]] = []

    @property
    def token_expiry(self) -> str | None:
        """The message for the user, if an expired token ended the run early."""
        return self._shutdown.token_expiry

    async def work(self) -> None:
        """Run every step that this driver can. Save and release the run, even after an error."""
        with redirected(self._progress.note), self._persisting_masks():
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
            self._run_dir.discard_if_done()
            if self._shutdown.error:
                raise self._shutdown.error

    # The phases, in order.

    async def _start(self) -> None:
        for plugin in self._plugins:  # first: a takeover can outlast an unrenewed claim
            self._spawn(plugin.start())
        await asyncio.sleep(0)  # let the tasks start
        await self._take_over()
        await self._run_dir.open(keeps=self._settings.keeps_run_dir)
        await self._save()  # fail before any step if the handoff cannot be written

    async def _prepare(self) -> None:
        was_settled = self._store.run.root.settled  # preflight skips a finished run
        await self._shutdown.unless_stopped(self._preflight())
        for plugin in self._plugins:
            await self._shutdown.unless_stopped(plugin.prepare())
            if was_settled and not self._store.run.root.settled:  # a retry has reopened it
                was_settled = False
                await self._shutdown.unless_stopped(self._preflight())

    async def _run_steps(self) -> None:
        # Reversed, so that checkpoints (listed last) start before the first branch push.
        for plugin in reversed(self._plugins):
            self._spawn(plugin.run_in_background())
        if self._max_seconds is not None:
            self._spawn(self._wind_down_after(self._max_seconds))
        if self._max_seconds == 0:
            self._shutdown.interrupt()
        profile = await self._build_profile()
        for plugin in self._plugins:
            profile = plugin.declare(profile)
        self._store.listeners.append(lambda event: self._progress.changed(self._store.run, event))
        if profile.can.get("wait") and self._store.run.parked:
            self._wake_waits(profile)
        await self._run_lease_loop(profile)
        self._run_dir.close()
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
            await self._shutdown.unless_stopped(plugin.record(), within=STEPS_TIMEOUT)

    async def _save(self) -> None:
        for plugin in self._plugins:
            await plugin.save()

    async def _release(self) -> None:
        for plugin in self._plugins:
            try:
                await self._shutdown.unless_stopped(plugin.release(), within=SHUTDOWN_TIMEOUT)
            except CredentialsExpired as error:
                self._shutdown.fail(error)

    # Helpers of the phases.

    @contextmanager
    def _persisting_masks(self) -> Iterator[None]:
        """Load the `::add-mask::` values of earlier drivers, and store new ones for later ones."""
        file, masker = self._folder.masks, self._context.masker

        def persist(value: str) -> None:
            try:
                add_mask(file, value)
            except OSError as error:
                logger.warning(f"a later `resume` will not know an added mask. {error}")

        for value in read_masks(file):
            masker.add(LABEL, value)
        masker.listeners.append(persist)
        yield
        run = self._store.run
        if run.root.status is Status.SUCCEEDED and not any(run.refusals.values()):
            file.unlink(missing_ok=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Start a background task. An error in it stops the driver."""

        def on_done(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._shutdown.fail(error)

        self._background.append(asyncio.create_task(work))
        self._background[-1].add_done_callback(on_done)

    async def _take_over(self) -> None:
        """Clean up the processes, files and leases that an earlier built-in driver left."""
        left_leases = bool(self._store.run.leased)
        await clean_up_after_driver(self._project, self._folder, left_leases=left_leases)
        shutil.rmtree(self._folder.scratch, ignore_errors=True)
        clear_abandoned(self._project.home.root, self._folder.path)
        with self._store.change("take over", clock_ran=False) as run:
            leasing.release_drivers(run, is_built_in)
            reports.abandon_draining(run)
            if run.lost:
                from runner.store.artifacts import is_stored

                rebuilds.record_found(run, lambda files: is_stored(files, self._folder.artifacts))

    async def _preflight(self) -> None:
        if warning := await check_run(
            self._store.run,
            self._project.repository,
            labels=self._settings.labels,
            only=self._settings.only,
            pushes=self._pushes,
            may_deliver=bool(self._context.deliveries),
        ):
            logger.warning(warning)

    async def _wind_down_after(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        logger.info("--max-duration is up. Stopping the steps, for the next job to go on.")
        self._shutdown.wind_down()

    def _wake_waits(self, profile: DriverProfile) -> None:
        """Look once at each parked wait that this driver can take."""
        with self._store.change("wake") as run:
            waits = [node for node in run.parked if node.parked and node.parked["why"] == "wait"]
            parking.wake(run, [n for n in waits if isinstance(negotiate(run, n, profile), Terms)])
            advance(run)

    async def _run_lease_loop(self, profile: DriverProfile) -> None:
        if self._store.run.draining:  # steps of an interrupted shard, merged since the takeover
            with self._store.change("take over") as run:
                reports.abandon_draining(run)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(lambda: self._host.services.close(self._store.run))
            executor = StepExecutor(
                *(self._context, self._host, self._plugins, self._shutdown),
                *(self._deliverer, self._forge_steps, self._run_dir, stack),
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
            self._shutdown.attach(lease_loop)
            await lease_loop.drive()

    async def _build_profile(self) -> DriverProfile:
        """Build this driver's profile, and warn about limits that it cannot enforce."""
        run = self._store.run
        in_git, deliveries = self._workspace.has_commits, self._context.deliveries
        kinds = self._forge_steps.kinds if self._forge_steps and calls_forge(run) else ()
        can = capabilities(
            self._settings, deliveries, in_git=in_git, has_sandbox=False, forge_steps=kinds
        )
        machine = self._project.machine
        support = await self._host.sandbox_support() if needs_sandbox(run, machine) else None
        profile = built_in_profile(
            self._settings, machine, self._secrets, run.definitions, support, can
        )
        warnings = list(self._secrets.warnings)
        if support and profile.best_effort:
            warnings.append(unenforced_warning(run, machine, support))
        if repository := self._project.repository:
            warnings.append(repository.guard.warning() or "")
        for warning in filter(None, warnings):
            logger.warning(warning)
        return profile

    async def _sign_off(self, profile: DriverProfile) -> None:
        """Release the worktrees, except those of stopped steps, and record the held steps."""
        run, kept = self._store.run, {}
        owners = [node for node in run.nodes.values() if node.occupant and node.settled]
        for owner in owners if self._project.repository else ():
            worktrees, branch = self._workspace.worktrees, run.branch(owner)
            if (path := worktrees.path(branch)) and owner.status in STOPPED:
                kept[owner.key] = str(path)
            elif path:
                await worktrees.release(branch)
        with self._store.change("sign off") as run:
            leasing.release_drivers(run, lambda driver: driver == profile.identity)
            bookkeeping.record_worktrees(run, kept)
            held = leasing.held_steps(run, profile)
            if self._forge_steps:
                held = list(map(self._forge_steps.with_hint, held))
            if self._deliverer:
                held = list(map(self._deliverer.with_hint, held))
            for plugin in self._plugins:
                held = list(map(plugin.explain_hold, held))
            bookkeeping.record_held(run, held)
