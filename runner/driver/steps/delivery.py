"""Executing a lease that delivers a branch. The work itself is in `runner.delivery`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.driver.branch_pusher import BranchPusher
from runner.driver.run_context import RunContext
from runner.engine.messages import Lease
from runner.engine.requests import StepResult

if TYPE_CHECKING:
    from runner.project.forge_client import ForgeClient


class Deliverer:
    """Given to a driver that may deliver."""

    def __init__(self, run_context: RunContext, forge: ForgeClient, pusher: BranchPusher) -> None:
        self._run_context, self._forge, self._pusher = run_context, forge, pusher

    async def deliver(self, lease: Lease) -> StepResult:
        """Raises `delivery_failed` if git or the forge refuses."""
        from runner.delivery.deliver import Delivery

        context = self._run_context
        return await Delivery(
            lease,
            context.store,
            context.repository,
            context.publisher,
            context.masker,
            self._forge,
            self._pusher.push_now,
        ).make()

    @property
    def is_token_refused(self) -> bool:
        """Whether the forge's API or origin has turned down the credentials."""
        return self._forge.refuses_token or self._run_context.repository.origin.refuses_credentials
