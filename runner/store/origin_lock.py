"""A lock across machines, held by creating a ref on origin."""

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
    """Hold a lock around a few forge API calls. If origin rejects the ref, go on without it.

    The same `holder` takes back a lock that it left behind at once. Others wait until it is stale.
    """
    ref = PREFIX + hashlib.sha256(ascii(name).encode()).hexdigest()[:32]
    own_commit = await empty_commit(origin.git, f"Baton lock of {holder}")
    may_hold = True
    try:
        may_hold = await _acquire(origin, ref, own_commit, clock or claim.Clock())
        yield
    finally:
        if may_hold:
            with suppress(BatonError, TimeoutError):  # an unreleased lock goes stale
                async with asyncio.timeout(_RELEASE_SECONDS):
                    await origin.push({ref: None}, leases={ref: own_commit})


async def _acquire(origin: Origin, ref: str, own_commit: str, clock: claim.Clock) -> bool:
    """Wait for the lock and take it. Return False if origin keeps rejecting the ref."""
    seen, since, refusals = None, clock.now(), 0
    while refusals < 2:
        is_stale = clock.now() - since >= _STALE_SECONDS
        if seen is None or is_stale:
            pushed = (await origin.push({ref: own_commit}, leases={ref: seen}))[ref]
            if pushed.ok:
                return True
        else:
            pushed = None
            await clock.sleep(_POLL_SECONDS)
        current = (await origin.ls_remote(ref)).get(ref)
        if current == own_commit:
            return True
        if current != seen:
            seen, since = current, clock.now()
        elif pushed and not pushed.stale:
            refusals += 1  # the first may be a race lost to a holder that has since released
    return False
