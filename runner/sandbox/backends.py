"""Chooses a sandbox backend and confines a step with it."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.process.supervise import Command
from runner.sandbox import bubblewrap
from runner.sandbox.policy import Policy, SandboxSupport, Wrap, try_command

logger = logging.getLogger(__name__)


async def probe(env: Mapping[str, str]) -> SandboxSupport:
    """Find a working backend by running each. Bubblewrap is preferred, as it enforces more."""
    if sys.platform != "linux":
        return SandboxSupport(None, "the sandbox needs Linux")
    if not (bubblewrap_error := await bubblewrap.probe(env)):
        return SandboxSupport("bubblewrap")
    from runner.sandbox import landlock

    support = await landlock.probe(env)
    return support._replace(obstacle="; ".join(filter(None, (support.obstacle, bubblewrap_error))))


@asynccontextmanager
async def confined(policy: Policy, support: SandboxSupport | None = None) -> AsyncIterator[Wrap]:
    """Yield a function that wraps a command in the sandbox. Run the command inside this block.

    A policy with no limits sets up nothing. A failed set-up raises `sandbox_failed`.
    """
    if "network" not in policy.confine and not policy.sandboxed:
        yield lambda command: command
        return
    async with AsyncExitStack() as stack:
        try:
            scratch = TemporaryFolder()
            stack.push_async_callback(asyncio.to_thread, scratch.close)
            wrap = await _prepare(policy, support or await probe(policy.env), scratch.path, stack)
            # A backend failure would look like a failing step, so run a no-op command first.
            failure = await try_command(wrap(Command(["/bin/sh", "-c", ":"], policy.folder, {})))
        except (OSError, BatonError) as error:
            failure = str(error).removesuffix(".")
        if failure:
            raise BatonError(
                Code.SANDBOX_FAILED,
                f"The step's isolation could not be set up: {failure}. Run `baton doctor`.",
            )
        if shell := policy.private_shell:
            trial = Command([str(shell), "-c", ":"], policy.folder, {})
            if failure := await try_command(wrap(trial)):
                shell.unlink()
                logger.warning(
                    "An agent's shell can read its key or login, because this machine allows no "
                    f"second sandbox inside the first: {failure}"
                )
        yield wrap


async def _prepare(
    policy: Policy, support: SandboxSupport, scratch: Path, stack: AsyncExitStack
) -> Wrap:
    if support.back_end == "bubblewrap":
        return await bubblewrap.prepare(policy, scratch, stack)
    if support.back_end == "Landlock":
        from runner.sandbox import landlock

        return await landlock.prepare(policy, support, scratch, stack)
    raise OSError(support.obstacle)
