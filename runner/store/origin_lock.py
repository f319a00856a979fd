"""A lock that machines share: a ref on origin, which only one of them can create."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from runner.errors import BatonError
from runner.git.remote import Origin
from runner.store import claim
from runner.store.ref_tree import empty_commit

PREFIX = "refs/baton/locks/v1-"
_STALE_SECONDS = 120  # longer than a forge's retries take
_POLL_SECONDS = 1
_RELEASE_SECONDS = 5


@asynccontextmanager
async def origin_lock(
    origin: Origin, name: str, holder: str, clock: claim.Clock | None = None
) -> AsyncIterator[None]:
    """For a few calls to a forge. Where origin refuses the ref, they are made without it.

    The same `holder` gets back at once a lock that it left behind. Others wait until it is stale.
    """
    ref = PREFIX + hashlib.sha256(ascii(name).encode()).hexdigest()[:32]
    own = await empty_commit(origin.git, f"Baton lock of {holder}")
    may_hold = True
    try:
        may_hold = await _acquire(origin, ref, own, clock or claim.Clock())
        yield
    finally:
        if may_hold:
            with suppress(BatonError, TimeoutError):  # it then goes stale
                async with asyncio.timeout(_RELEASE_SECONDS):
                    await origin.push({ref: None}, leases={ref: own})


async def _acquire(origin: Origin, ref: str, own: str, clock: claim.Clock) -> bool:
    seen, since, refusals = None, clock.now(), 0
    while refusals < 2:
        is_stale = clock.now() - since >= _STALE_SECONDS
        if seen is None or is_stale:
            pushed = (await origin.push({ref: own}, leases={ref: seen}))[ref]
            if pushed.ok:
                return True
        else:
            pushed = None
            await clock.sleep(_POLL_SECONDS)
        now = (await origin.ls_remote(ref)).get(ref)
        if now == own:
            return True
        if now != seen:
            seen, since = now, clock.now()
        elif pushed and not pushed.stale:
            refusals += 1  # the first may have lost to a holder that has left since
    return False
