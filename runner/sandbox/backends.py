"""Chooses a back end, and confines a step with it."""

import asyncio
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.process.spawn import Command
from runner.sandbox import bubblewrap
from runner.sandbox.policy import Policy, Support, Wrap, fault_of


async def probe(env: Mapping[str, str]) -> Support:
    """Try each back end for real. Bubblewrap comes first, since it enforces more."""
    if sys.platform != "linux":
        return Support(None, "the sandbox needs Linux")
    if not (obstacle := await bubblewrap.probe(env)):
        return Support("bubblewrap")
    from runner.sandbox import landlock

    support = await landlock.probe(env)
    return support._replace(obstacle="; ".join(filter(None, (support.obstacle, obstacle))))


@asynccontextmanager
async def confined(policy: Policy, support: Support | None = None) -> AsyncIterator[Wrap]:
    """Yield what turns a command into its confined form. Run it before the block ends.

    A policy that asks for nothing costs nothing. One that cannot be set up is `sandbox_failed`.
    """
    if "network" not in policy.confine and not policy.sandboxed:
        yield lambda command: command
        return
    async with AsyncExitStack() as stack:
        try:
            scratch = TemporaryFolder()
            stack.push_async_callback(asyncio.to_thread, scratch.close)
            wrap = await _prepare(policy, support or await probe(policy.env), scratch.path, stack)
            # A back end's own failure looks like a step that fails, so rule it out first.
            fault = await fault_of(wrap(Command(["/bin/sh", "-c", ":"], policy.folder, {})))
        except (OSError, BatonError) as error:
            fault = str(error).removesuffix(".")
        if fault:
            raise BatonError(
                Code.SANDBOX_FAILED,
                f"The step's isolation could not be set up: {fault}. Run `baton doctor`.",
            )
        yield wrap


async def _prepare(policy: Policy, support: Support, scratch: Path, stack: AsyncExitStack) -> Wrap:
    if support.back_end == "bubblewrap":
        return await bubblewrap.prepare(policy, scratch, stack)
    if support.back_end == "Landlock":
        from runner.sandbox import landlock

        return await landlock.prepare(policy, support, scratch, stack)
    raise OSError(support.obstacle)
