"""Executing a lease that delivers a branch. The work itself is in `runner.delivery`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from runner.engine.messages import Lease, StepResult
from runner.project.run_workspace import RunWorkspace
from runner.secrets.masker import Masker
from runner.store.database import Store

if TYPE_CHECKING:
    from runner.project.forge_client import ForgeClient


class Deliverer(NamedTuple):
    """Given to a driver that may deliver."""

    store: Store
    workspace: RunWorkspace
    masker: Masker
    forge: ForgeClient
    push_branch: Callable[[str], Awaitable[str | None]]

    async def deliver(self, lease: Lease) -> StepResult:
        """Raises `delivery_failed` if git or the forge refuses."""
        from runner.delivery.deliver import Delivery

        store, workspace, masker, forge, push_branch = self
        repository, publisher = workspace.repository, workspace.publisher
        delivery = Delivery(lease, store, repository, publisher, masker, forge, push_branch)
        return await delivery.make()

    @property
    def is_token_refused(self) -> bool:
        """Whether the forge's API or origin has turned down the credentials."""
        return self.forge.refuses_token or self.workspace.repository.origin.refuses_credentials
