"""The claim: a renewable lock in the run ref that lets only one CI job at a time drive a run."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from runner.errors import BatonError, Code
from runner.git.errors import CredentialsExpired, FailureKind
from runner.store.handoff import Handoff
from runner.store.handoff_writer import history_digest
from runner.store.manifest import WriterInfo, describe_writer
from runner.store.ref_tree import Entries, TreeWriter
from runner.store.run_ref import (
    Branches,
    RecordRefs,
    RefForbidden,
    RefMoved,
    RefUnavailable,
    RunRef,
    Tip,
)

logger = logging.getLogger(__name__)

_TAKEOVER_ATTEMPTS = 5


class Clock(NamedTuple):
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], Awaitable[object]] = asyncio.sleep


class ClaimTimings(NamedTuple):
    """The timings of a claim, in seconds."""

    renew: float = 30  # between renewals
    lost: float = 90  # the holder stops if it could not renew for this long
    # Others take over a claim that is unchanged for this long. It must exceed `lost`, so that the
    # holder has stopped by then.
    stale: float = 120
    give_up: float = 600  # the longest wait for another holder
    poll: float = 5  # between checks and retries


class Claim:
    """One job's claim. Call `acquire`, run `keep` as a task, `write` as needed, then `release`."""

    def __init__(
        self,
        ref: RunRef,
        writer: WriterInfo,
        clock: Clock | None = None,
        timings: ClaimTimings | None = None,
    ) -> None:
        self._ref, self._writer = ref, writer
        self._clock, self._timings = clock or Clock(), timings or ClaimTimings()
        self._tip = Tip(None, {}, None)
        self._renewed_at = 0.0
        self._lost_reason: str | None = "it was never claimed"
        self._released = False
        self._refused_since: float | None = None  # when origin began to refuse our credentials
        self._expired: CredentialsExpired | None = None
        self.inherited: Handoff | None = None  # the ref's state when it was claimed
        self._must_extend: Handoff | None = None  # the state that the first write must extend
        self._first_read: tuple[Tip, Handoff | None] | None = None  # cached by `_take_claim`
        self.pointers: Collection[str] = ()  # more refs, which each write moves with the run ref
        self._tree_writer: TreeWriter
        self._queued: deque[list[str]] = deque()
        self._write_lock, self._push_lock = asyncio.Lock(), asyncio.Lock()

    async def acquire(
        self, handed_by: Collection[str] = (), *, takeover: bool = False
    ) -> Handoff | None:
        """Claim the run and return the ref's state. Call this before `select_state`.

        `handed_by` has the nonces of the jobs that wrote this job's handoffs; their claims are
        taken at once. Raises `run_claimed`, RefForbidden or RefUnavailable.
        """
        now, timings = self._clock.now, self._timings
        predecessors = {*handed_by, self._writer["nonce"]}
        started_at = changed_at = answered_at = now()
        last, heartbeat = self._tip, None
        while True:
            try:
                tip = await self._ref.read_tip()
                if (tip.commit, self._ref.heartbeat) != (last.commit, heartbeat):
                    changed_at, heartbeat = now(), self._ref.heartbeat
                holder, stale = tip.holder, now() - changed_at >= timings.stale
                has_ended = holder and (holder["nonce"] in predecessors or self._follows(holder))
                if not holder or takeover or stale or has_ended:
                    return await self._take_claim(tip, retry=takeover)
                if holder != last.holder:
                    logger.info(f"Waiting for {describe_writer(holder)}, which has the run.")
                self._trace("waiting for", f"unchanged for {now() - changed_at:.0f} s")
                last, answered_at = tip, now()
            except RefMoved:
                answered_at = now()
            except RefUnavailable:
                if now() - answered_at >= timings.lost:
                    raise
            if now() - started_at >= timings.give_up:
                holder_name = describe_writer(last.holder) if last.holder else "another job"
                raise BatonError(
                    Code.RUN_CLAIMED,
                    f"Run {self._ref.run} is still being driven by {holder_name}. Wait for that "
                    "job, cancel it, or take the run from it with --takeover.",
                )
            await self._clock.sleep(timings.poll)

    async def keep(self) -> None:
        """Renew the claim until it is released. Raises `claim_lost`."""
        timings = self._timings
        while not self._released:
            self._time_left()
            if (due := self._renewed_at + timings.renew - self._clock.now()) > 0:
                await self._clock.sleep(due)
                continue
            try:
                await self._push(None, self._writer)
            except BatonError:
                if not self._released:
                    await self._clock.sleep(min(timings.poll, self._time_left()))

    async def write(
        self,
        lines: Iterable[str],
        *,
        bundle: Path | None,
        branches: Branches = None,
        release: bool = False,
        record: RecordRefs | None = None,
    ) -> None:
        """Append history lines (the whole history on the first call) and push branches atomically.

        See `HandoffWriter.update` for `bundle` and `Origin.push` for `branches`. `release` also
        releases the claim in the same push. Raises `claim_lost` if the claim is gone. After
        BranchRefused, RefForbidden or RefUnavailable, the next write resends only the lines.
        """
        self._time_left()
        lines = list(lines)
        if state := self._must_extend:
            if history_digest(lines[: state.sequence]).hexdigest() != state.manifest["digest"]:
                raise BatonError(
                    Code.STATE_DIVERGED,
                    f"This job's history does not extend that of {state.source}, which is left as "
                    "it is. Run the job again, to go on from there.",
                )
            self._must_extend = None
        self._queued.append(lines)
        async with self._write_lock:
            # Include the lines of cancelled writes, but not of later ones: their bundle differs.
            while (batch := self._queued.popleft()) is not lines:
                self._tree_writer.add(batch)
            self._tree_writer.add(lines)
            holder = None if release else self._writer
            await self._push(await self._tree_writer.entries(bundle), holder, branches, record)

    async def wait_for_writes(self) -> None:
        """Wait for the writes that are in progress."""
        async with self._write_lock:
            pass

    def set_previous_writers(self, writers: list[WriterInfo]) -> None:
        """Record the jobs that had the run before this one, in the manifest of later writes."""
        self._tree_writer.writer.set_previous_writers(writers)

    async def release(self) -> bool:
        """Release the claim and return whether that succeeded. If not, it goes stale in time."""
        with suppress(BatonError):
            async with self._write_lock:
                await self._push(None, None)
                return True
        self._released, self._lost_reason = True, self._lost_reason or "it was released"
        return False

    def _follows(self, holder: WriterInfo) -> bool:
        """The jobs of a generated pipeline run one at a time, so a holder among them has ended."""
        own = self._writer
        return "role" in own and "role" in holder and own["pipeline"] == holder["pipeline"]

    async def _take_claim(self, tip: Tip, *, retry: bool) -> Handoff | None:
        # Read before claiming, so that an unreadable ref is left unchanged. Read only once, or a
        # slow reader would lose every race against a busy holder.
        read = self._first_read = self._first_read or (tip, await self._ref.state(tip))
        for tries_left in reversed(range(_TAKEOVER_ATTEMPTS if retry else 1)):
            self._renewed_at = self._clock.now()
            try:
                self._tip = await self._ref.swap(tip, tip.entries, self._writer)
                break
            except RefMoved as moved:  # retry at once: a busy holder writes every few seconds
                if not tries_left:
                    raise
                tip = moved.tip
        state = read[1] if read[0].entries == tip.entries else await self._ref.state(tip)
        self._tree_writer = await self._ref.tree_writer(tip, self._writer)
        self._lost_reason, self._must_extend, self.inherited = None, state, state
        self._trace("took", f"from {describe_writer(tip.holder)}" if tip.holder else "")
        return state

    async def _push(
        self,
        entries: Entries | None,
        holder: WriterInfo | None,
        branches: Branches = None,
        record: RecordRefs | None = None,
    ) -> None:
        """Push `entries` to the run ref. If they are None, only renew or release the claim."""
        async with self._push_lock:
            while True:
                left, began = self._time_left(), self._clock.now()
                files, pointers = (entries, self.pointers) if entries else (self._tip.entries, ())
                swap = self._ref.swap(self._tip, files, holder, branches, pointers, record)
                try:
                    if entries is None:
                        async with asyncio.timeout(min(left, self._timings.renew)):
                            self._tip = await swap
                    else:
                        self._tip = await self._with_heartbeats(swap, releasing=not holder)
                except RefMoved as moved:
                    self._accept_tip(moved.tip)
                except RefForbidden as error:
                    self._check_credentials(error)
                    raise
                except TimeoutError:
                    self._time_left()
                    raise RefUnavailable(Code.GIT_FAILED, "Origin did not answer.") from None
                else:
                    break
            # A waiting job may have started its staleness timer as early as `began`.
            self._renewed_at, self._refused_since = max(self._renewed_at, began), None
            self._trace("renewed" if holder else "released")
            if not holder:
                self._released, self._lost_reason = True, "it was released"
            with suppress(TimeoutError):
                async with asyncio.timeout(self._timings.renew):
                    await self._ref.remove_heartbeat()

    async def _with_heartbeats(self, swap: Coroutine[Any, Any, Tip], *, releasing: bool) -> Tip:
        """Wait for a push with no time limit, sending heartbeats. Raises if the claim is lost."""
        push = asyncio.create_task(swap)
        heartbeats = asyncio.create_task(self._send_heartbeats(releasing=releasing))
        try:
            await asyncio.wait([push, heartbeats], return_when=asyncio.FIRST_COMPLETED)
            if not push.done():
                await heartbeats  # it only ends by raising
            return push.result()
        finally:
            push.cancel()
            heartbeats.cancel()
            await asyncio.gather(push, heartbeats, return_exceptions=True)

    async def _send_heartbeats(self, *, releasing: bool) -> None:
        timings = self._timings
        while True:
            async with asyncio.timeout(self._time_left()):
                await asyncio.sleep(timings.poll)
                if self._clock.now() < self._renewed_at + timings.renew:
                    continue
                with suppress(RefForbidden, RefUnavailable, TimeoutError):
                    async with asyncio.timeout(timings.renew):
                        await self._send_heartbeat(releasing=releasing)

    async def _send_heartbeat(self, *, releasing: bool) -> None:
        began, tip = self._clock.now(), await self._ref.read_tip()
        # A release that origin has applied but not yet acknowledged looks like a takeover.
        if not releasing and tip.holder != self._writer:
            self._accept_tip(tip)
            self._time_left()
        if await self._ref.send_heartbeat():
            self._renewed_at = began
            self._trace("renewed", "by a heartbeat")

    def _check_credentials(self, error: RefForbidden) -> None:
        """Raise `CredentialsExpired` if credentials stay refused. One 401 may be transient."""
        if error.failure is not FailureKind.CREDENTIALS:
            return
        if self._refused_since is None:
            self._refused_since = self._clock.now()
        if self._clock.now() - self._refused_since >= self._timings.poll:
            self._expired = CredentialsExpired(Code.CLAIM_LOST, error.message, cause=error)
            self._trace("lost", "the token has expired")
            raise self._expired from error

    def _accept_tip(self, tip: Tip) -> None:
        if not tip.holder:
            self._lost_reason = "the run was cancelled, taken over or removed from elsewhere"
        elif tip.holder["nonce"] != self._writer["nonce"]:
            self._lost_reason = f"{describe_writer(tip.holder)} took it over"
        self._tip = tip  # if the claim is still ours, a push that seemed to fail succeeded

    def _trace(self, event: str, detail: str = "") -> None:
        logger.debug("claim: %s run %s%s", event, self._ref.run, detail and f" ({detail})")

    def _time_left(self) -> float:
        """Return the seconds until the claim must be treated as lost. Raises if it already is."""
        if self._expired:
            raise self._expired
        left = self._renewed_at + self._timings.lost - self._clock.now()
        if left <= 0 and not self._lost_reason:
            self._lost_reason = f"it could not be renewed for {self._timings.lost:g} seconds"
        if self._lost_reason:
            if not self._released:
                self._trace("lost", self._lost_reason)
            raise BatonError(
                Code.CLAIM_LOST,
                f"This job no longer holds run {self._ref.run}: {self._lost_reason}. It pushes "
                f"nothing more. See where the run stands with `baton status {self._ref.run}`.",
            )
        return left
