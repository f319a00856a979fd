"""Keeps what a command leaves running, such as a database, until the run's `finally` is over."""

import asyncio
import logging

from runner.engine.messages import Lease
from runner.engine.run import Run
from runner.process.supervise import Leftovers

logger = logging.getLogger(__name__)

MAX_STEPS = 100  # each holds three file descriptors


class Services:
    """The background processes of one driver's commands."""

    def __init__(self) -> None:
        self._kept: list[tuple[str, Leftovers]] = []

    def why_not_kept(self, run: Run, lease: Lease, is_confined: bool) -> str | None:
        """Say why a command's background processes end with it. None means that they stay."""
        if not run.root.flow.finally_step:
            return "To keep them for later steps, give the workflow a `finally` that stops them."
        if is_confined:
            return "They cannot outlive its sandbox or its network limit."
        if "head" in lease["workspace"]:
            return "On a pull request's head, start a service in the step that uses it."
        # The next step to get a worktree would commit whatever they wrote there.
        if lease["workspace"]["start"]:
            return "To keep them until `finally`, give the step `workspace: checkout`."
        if len(self._kept) >= MAX_STEPS:
            return f"Those of {MAX_STEPS} other steps are kept already, which is the limit."
        return None

    def keep(self, step: str, leftovers: Leftovers) -> None:
        self._kept.append((step, leftovers))

    async def stop(self, step: str | None = None) -> list[str]:
        """Stop those of one step, or of all. Return the steps that still had any."""
        chosen = [each for each in self._kept if step in (None, each[0])]
        self._kept = [each for each in self._kept if each not in chosen]
        running = [path for path, leftovers in chosen if leftovers.are_running()]
        await asyncio.gather(*(leftovers.stop() for _, leftovers in chosen))
        return running

    async def close(self, run: Run) -> None:
        for step in await self.stop():
            if run.root.settled:
                logger.info(f'Stopped the processes that "{step}" left running.')
            else:
                logger.warning(
                    f'the processes that "{step}" left running end with this driver, and later '
                    "steps will not find them. To outlast a gate or a job, run a service in Docker."
                )
