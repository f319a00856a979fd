"""The plug-in interface, for what a driver does besides running steps: pushes, checkpoints."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from runner.driver.task import Task
from runner.engine.events import Held
from runner.engine.messages import DriverProfile, Lease, StepResult

if TYPE_CHECKING:
    from runner.driver.steps.environment import StepContext
    from runner.workspace.step_worktree import StepWorktree

ActionRunner = Callable[["StepContext", "StepWorktree | None"], Coroutine[Any, Any, StepResult]]


class Plugin:
    """Override the methods that you need. They are listed in the order of their first call.

    The driver finishes one phase for all its plug-ins, in list order, before it begins the next.
    A "stop" is a signal, or an error in a background task or in `before_side_effect`.
    """

    # Whether the plug-in saves the run for a later job. If so, the driver leaves time for `save`
    # after a signal, and an expired token does not fail a delivery.
    hands_off = False

    async def start(self) -> None:
        """Runs as a background task, from before the run is taken over until after `finish`."""

    async def save(self) -> None:
        """Called once the run is taken over, and again before `release`. Never cancelled."""

    async def prepare(self) -> None:
        """Called after the preflight checks, before any step. A stop cancels it."""

    async def run_in_background(self) -> None:
        """Runs as a background task, from before the first step until after `finish`."""

    def declare(self, profile: DriverProfile) -> DriverProfile:
        """Return the profile with which the driver asks for leases."""
        return profile

    def borrower_of(self, lease: Lease) -> str | None:
        """Name the task, if this lease's directory will be lent: see workspace/loans.py."""
        return None

    async def before_side_effect(self, lease: Lease) -> None:
        """Called before a `once` step or a delivery. A BatonError prevents it, and is a stop."""

    async def before_step(self) -> None:
        """Called before a setup, command or prompt starts. It may revoke leases."""

    def runner_for(self, lease: Lease) -> ActionRunner | None:
        """Return a function that runs this lease's action in place of the built-in one."""
        return None

    def after_report(self, task: Task) -> None:
        """Called once a step's result is stored."""

    def explain_hold(self, held: Held) -> Held:
        """Return what to record of a step that this driver leaves to another."""
        return held

    async def finish(self) -> None:
        """Called when the steps are done. A stop cancels it."""

    async def record(self) -> None:
        """Called to record final state in the run. It gets a few seconds after a stop."""

    async def release(self) -> None:
        """Called last, however the driver ends. It gets a few seconds after a stop."""
