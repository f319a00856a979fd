"""The driver's extension point, for all that it does besides running steps."""

from __future__ import annotations

from runner.driver.task import Task
from runner.engine.messages import Lease


class Plugin:
    """Override the methods that you need. They are listed in the order of their first call.

    The driver finishes one phase for all its plug-ins, in list order, before it begins the next.
    A "stop" is a signal, or an error in a background task or in `before_side_effect`.
    """

    # Whether it saves the run for a later job. The driver then leaves time for `save` after a
    # signal, and does not fail a delivery for an expired token.
    hands_off = False

    async def start(self) -> None:
        """Runs as a background task, from before the run is taken over until after `finish`."""

    async def save(self) -> None:
        """Called once the run is taken over, and again before `release`. Never cut short."""

    async def prepare(self) -> None:
        """Called after the preflight checks, before any step. A stop cuts it short."""

    async def keep_up(self) -> None:
        """Runs as a background task, from before the first step until after `finish`."""

    async def before_side_effect(self, lease: Lease) -> None:
        """Called before a `once` step or a delivery. A BatonError prevents it, and is a stop."""

    async def before_step(self) -> None:
        """Called before a setup, command or prompt starts. It may take leases back."""

    def after_report(self, task: Task) -> None:
        """Called once a step's result is stored."""

    async def finish(self) -> None:
        """Called when the steps are done. A stop cuts it short."""

    async def record(self) -> None:
        """Called to add the last facts to the run. It gets a few seconds after a stop."""

    async def release(self) -> None:
        """Called last, however the driver ends. It gets a few seconds after a stop."""
