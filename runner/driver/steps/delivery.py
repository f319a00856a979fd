"""Connects the executor to `runner.delivery`, which is imported only when a step delivers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from runner.engine.events import Held
from runner.engine.messages import Lease, StepResult
from runner.project.run_workspace import RunWorkspace
from runner.secrets.masker import Masker
from runner.store.database import Store

if TYPE_CHECKING:
    from runner.project.forge_client import ForgeClient


class Deliverer(NamedTuple):
    """Delivers branches for a driver that is allowed to."""

    store: Store
    workspace: RunWorkspace
    masker: Masker
    forge: ForgeClient
    push_branch: Callable[[str], Awaitable[str | None]]

    async def deliver(self, lease: Lease) -> StepResult:
        """Deliver the lease's branch. Raise `delivery_failed` if git or the forge refuses."""
        from runner.delivery.context import DeliveryContext
        from runner.delivery.deliver import deliver

        return await deliver(DeliveryContext(lease, *self))

    def with_hint(self, held: Held) -> Held:
        """Add to a held delivery's reason what this driver lacks for it."""
        if "deliver" not in held["missing"] or self.forge.token:
            return held
        hint = self.forge.token_hint(is_local=self.workspace.is_local)
        return held | {"reason": f"{held['reason']} {hint}"}

    @property
    def is_token_refused(self) -> bool:
        """Whether the forge's API or origin has rejected the credentials."""
        return self.forge.refuses_token or self.workspace.repository.origin.refuses_credentials
