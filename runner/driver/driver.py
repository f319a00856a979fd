"""The built-in driver: take a run over, work on it, and leave it fit for the next driver."""

from __future__ import annotations

import shutil
from contextlib import AsyncExitStack

from runner.driver.bench import Bench
from runner.driver.executor import Hooks, StepExecutor
from runner.driver.leftovers import clear_after_driver
from runner.driver.offers import (
    DEFAULT_WORKERS,
    built_in_offer,
    needs_confinement,
    unenforced_warning,
)
from runner.driver.supervisor import Asker, Supervisor
from runner.engine import leasing, rebuilds, reports
from runner.engine.facts import Entry
from runner.engine.requests import Offer
from runner.engine.run import is_built_in
from runner.engine.states import STOPPED
from runner.system.temporary import clear_abandoned


class Driver:
    """The caller holds the run's driver lock."""

    def __init__(self, bench: Bench, hooks: Hooks, ask: Asker | None = None) -> None:
        self._bench, self._hooks, self._ask = bench, hooks, ask
        self._supervisor: Supervisor | None = None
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
        bench = self._bench
        await clear_after_driver(bench.project, bench.folder, left_leases=bool(bench.run.leased))
        shutil.rmtree(bench.folder.scratch, ignore_errors=True)
        clear_abandoned(bench.project.home.root, bench.folder.path)
        with bench.store.change("take over", clock_ran=False) as run:
            leasing.release_drivers(run, is_built_in)
            reports.stop_waiting(run)
            if run.lost:
                from runner.store.artifacts import is_stored

                rebuilds.note_found(run, lambda files: is_stored(files, bench.folder.artifacts))

    async def drive(self) -> None:
        """Take every step that this driver can, after `take_over`."""
        bench, settings = self._bench, self._bench.settings
        offer = await self._offer()
        if bench.run.tidying:  # merged in from a shard that was cut off
            with bench.store.change("take over") as run:
                reports.stop_waiting(run)
        bench.store.listeners.append(self._show)
        async with AsyncExitStack() as stack:
            executor = StepExecutor(bench, self._hooks, stack)
            await executor.checkouts.compare_with_base()
            await stack.enter_async_context(bench.progress.showing(lambda: bench.run))
            self._supervisor = Supervisor(
                bench.store,
                offer,
                executor,
                workers=settings.workers or DEFAULT_WORKERS,
                auto_approve=settings.auto_approve,
                ask=self._ask,
            )
            if self._leaving:
                self._supervisor.leave()
            await self._supervisor.drive()
        await self._sign_off(offer)

    async def _offer(self) -> Offer:
        bench, run = self._bench, self._bench.run
        in_git = bool(bench.project.repository and run.base["commit"])
        machine = bench.project.machine
        support = await bench.support() if needs_confinement(run, machine) else None
        offer = built_in_offer(
            bench.settings, machine, bench.keys, run.definitions, support, in_git=in_git
        )
        warnings = list(bench.keys.warnings)
        if support and offer.best_effort and (why := unenforced_warning(run, machine, support)):
            warnings.append(why)
        if bench.project.repository and (planted := bench.repository.guard.warning()):
            warnings.append(planted)
        for warning in warnings:
            bench.note(f"warning: {warning}")
        return offer

    def _show(self, entry: Entry) -> None:
        self._bench.progress.changed(self._bench.run, entry)

    async def _sign_off(self, offer: Offer) -> None:
        """Give up the copies, keep those of stopped steps, and record what was held."""
        bench, kept = self._bench, {}
        for holder in [node for node in bench.run.nodes.values() if node.occupant]:
            branch = bench.run.branch(holder)
            if holder.settled and bench.project.repository and (path := bench.copies.path(branch)):
                if holder.status in STOPPED:
                    kept[holder.key] = str(path)
                else:
                    await bench.copies.release(branch)
        with bench.store.change("sign off") as run:
            leasing.release_drivers(run, lambda driver: driver == offer.identity)
            for node in run.nodes.values():
                if node.occupant and node.worktree != kept.get(node.key):
                    run.update(node, worktree=kept.get(node.key))
            held = leasing.held_steps(run, offer)
            if held != list(run.root.held):
                run.update(run.root, held=held)
