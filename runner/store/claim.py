"""One driver a run: the claim in the run ref, and the writes that are made under it."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from runner.errors import BatonError, Code
from runner.git.errors import CredentialsExpired, FailureKind
from runner.store.handoff import Handoff
from runner.store.handoff_writer import digest_of
from runner.store.manifest import Writer, describe
from runner.store.ref_tree import Entries, TreeWriter
from runner.store.run_ref import RefForbidden, RefMoved, RefUnavailable, RunRef, Tip

_RACES = 5


class Clock(NamedTuple):
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], Awaitable[object]] = asyncio.sleep


class Periods(NamedTuple):
    """In seconds. `lost` is under `stale`, so a holder has stopped before another takes over."""

    renew: float = 30
    lost: float = 90
    stale: float = 120
    give_up: float = 600
    poll: float = 5


class Claim:
    """Call `acquire`, run `keep` as a task, `write` as the run goes on, and `release`."""

    def __init__(
        self,
        ref: RunRef,
        writer: Writer,
        clock: Clock | None = None,
        periods: Periods | None = None,
    ) -> None:
        self._ref, self._writer = ref, writer
        self._clock, self._periods = clock or Clock(), periods or Periods()
        self._tip = Tip(None, {}, None)
        self._renewed = 0.0
        self._lost: str | None = "it was never claimed"
        self._released = False
        self._refused_since: float | None = None  # when origin began to refuse our credentials
        self._expired: CredentialsExpired | None = None
        self.inherited: Handoff | None = None  # the ref's state when it was claimed
        self._unchecked: Handoff | None = None  # the state that the first write must extend
        self._read: tuple[Tip, Handoff | None] | None = None
        self._tree: TreeWriter
        self._queued: deque[list[str]] = deque()
        self._writing, self._pushing = asyncio.Lock(), asyncio.Lock()

    async def acquire(
        self,
        handed_by: Collection[str] = (),
        *,
        takeover: bool = False,
        on_wait: Callable[[Writer], object] = lambda _: None,
    ) -> Handoff | None:
        """Claim the run, and give the ref's state as of the claim. Choose only after this.

        `handed_by` has the nonces of the writers of this job's handoffs. `on_wait` is told once
        of each holder that is waited for. Raises `run_claimed`, RefForbidden or RefUnavailable.
        """
        now, periods = self._clock.now, self._periods
        friends = {*handed_by, self._writer["nonce"]}
        started = changed = answered = now()
        last, heartbeat = self._tip, None
        while True:
            try:
                tip = await self._ref.look()
                if (tip.commit, self._ref.heartbeat) != (last.commit, heartbeat):
                    changed, heartbeat = now(), self._ref.heartbeat
                holder, stale = tip.holder, now() - changed >= periods.stale
                if not holder or takeover or stale or holder["nonce"] in friends:
                    return await self._take(tip, again=takeover)
                if holder != last.holder:
                    on_wait(holder)
                last, answered = tip, now()
            except RefMoved:
                answered = now()
            except RefUnavailable:
                if now() - answered >= periods.lost:
                    raise
            if now() - started >= periods.give_up:
                by = describe(last.holder) if last.holder else "another job"
                raise BatonError(
                    Code.RUN_CLAIMED,
                    f"Run {self._ref.run} is still being driven by {by}. Wait for that job, "
                    "cancel it, or take the run from it with --takeover.",
                )
            await self._clock.sleep(periods.poll)

    async def keep(self) -> None:
        """Renew the claim until it is released. Raises `claim_lost`."""
        periods = self._periods
        while not self._released:
            self._time_left()
            if (due := self._renewed + periods.renew - self._clock.now()) > 0:
                await self._clock.sleep(due)
                continue
            try:
                await self._push(None, self._writer)
            except BatonError:
                if not self._released:
                    await self._clock.sleep(min(periods.poll, self._time_left()))

    async def write(
        self,
        lines: Iterable[str],
        *,
        bundle: Path | None,
        branches: Mapping[str, str] | None = None,
        release: bool = False,
    ) -> None:
        """Record new lines (all of the history, the first time) and push branches, atomically.

        `bundle` is as for `HandoffWriter.update`; `branches` is as for
        `Origin.push`. Raises `claim_lost`; or BranchRefused, RefForbidden or RefUnavailable, after
        which the next write also carries these lines, but not these branches. `release` saves the
        last write a push of its own for that.
        """
        self._time_left()
        lines = list(lines)
        if state := self._unchecked:
            if digest_of(lines[: state.sequence]).hexdigest() != state.manifest["digest"]:
                raise BatonError(
                    Code.STATE_DIVERGED,
                    f"This job's history does not extend that of {state.source}, which is left as "
                    "it is. Run the job again, to go on from there.",
                )
            self._unchecked = None
        self._queued.append(lines)
        async with self._writing:
            # Those of cancelled writes too; but none of a later one, whose bundle this is not.
            while (batch := self._queued.popleft()) is not lines:
                self._tree.add(batch)
            self._tree.add(lines)
            holder = None if release else self._writer
            await self._push(await self._tree.entries(bundle), holder, branches)

    async def finish_writes(self) -> None:
        """Wait for those that are under way."""
        async with self._writing:
            pass

    def come_after(self, writers: list[Writer]) -> None:
        """As `HandoffWriter.come_after`."""
        self._tree.writer.come_after(writers)

    async def release(self) -> bool:
        """Let the next job in at once, and say if that worked. If not, the claim goes stale."""
        with suppress(BatonError):
            async with self._writing:
                await self._push(None, None)
                return True
        self._released, self._lost = True, self._lost or "it was released"
        return False

    async def _take(self, tip: Tip, *, again: bool) -> Handoff | None:
        # Read first, so that a ref that cannot be read is left alone. But only once, or a slow
        # reader would lose every race against a busy holder.
        read = self._read = self._read or (tip, await self._ref.state(tip))
        for tries_left in reversed(range(_RACES if again else 1)):
            self._renewed = self._clock.now()
            try:
                self._tip = await self._ref.swap(tip, tip.entries, self._writer)
                break
            except RefMoved as moved:  # at once, since a busy holder writes every few seconds
                if not tries_left:
                    raise
                tip = moved.tip
        state = read[1] if read[0].entries == tip.entries else await self._ref.state(tip)
        self._tree = await self._ref.tree_writer(tip, self._writer)
        self._lost, self._unchecked, self.inherited = None, state, state
        return state

    async def _push(
        self,
        entries: Entries | None,
        holder: Writer | None,
        branches: Mapping[str, str] | None = None,
    ) -> None:
        """Without `entries`, it only renews or releases the claim."""
        async with self._pushing:
            while True:
                left, began = self._time_left(), self._clock.now()
                swap = self._ref.swap(self._tip, entries or self._tip.entries, holder, branches)
                try:
                    if entries is None:
                        async with asyncio.timeout(min(left, self._periods.renew)):
                            self._tip = await swap
                    else:
                        self._tip = await self._with_heartbeats(swap, releasing=not holder)
                except RefMoved as moved:
                    self._follow(moved.tip)
                except RefForbidden as error:
                    self._note_refusal(error)
                    raise
                except TimeoutError:
                    self._time_left()
                    raise RefUnavailable(Code.GIT_FAILED, "Origin did not answer.") from None
                else:
                    break
            # Another job's watch may have started as early as `began`.
            self._renewed, self._refused_since = max(self._renewed, began), None
            if not holder:
                self._released, self._lost = True, "it was released"
            with suppress(TimeoutError):
                async with asyncio.timeout(self._periods.renew):
                    await self._ref.remove_heartbeat()

    async def _with_heartbeats(self, swap: Coroutine[Any, Any, Tip], *, releasing: bool) -> Tip:
        """Wait for a push however long it takes, unless the claim is lost meanwhile."""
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
        periods = self._periods
        while True:
            async with asyncio.timeout(self._time_left()):
                await asyncio.sleep(periods.poll)
                if self._clock.now() < self._renewed + periods.renew:
                    continue
                with suppress(RefForbidden, RefUnavailable, TimeoutError):
                    async with asyncio.timeout(periods.renew):
                        await self._beat(releasing=releasing)

    async def _beat(self, *, releasing: bool) -> None:
        began, tip = self._clock.now(), await self._ref.look()
        # A release that has landed, and is not yet answered, looks like a takeover.
        if not releasing and tip.holder != self._writer:
            self._follow(tip)
            self._time_left()
        if await self._ref.beat():
            self._renewed = began

    def _note_refusal(self, error: RefForbidden) -> None:
        """A single 401 may be a glitch. One that lasts means that the claim cannot be kept."""
        if error.failure is not FailureKind.CREDENTIALS:
            return
        if self._refused_since is None:
            self._refused_since = self._clock.now()
        if self._clock.now() - self._refused_since >= self._periods.poll:
            self._expired = CredentialsExpired(Code.CLAIM_LOST, error.message, cause=error)
            raise self._expired from error

    def _follow(self, tip: Tip) -> None:
        if not tip.holder:
            self._lost = "the run was cancelled, taken over or removed from elsewhere"
        elif tip.holder["nonce"] != self._writer["nonce"]:
            self._lost = f"{describe(tip.holder)} took it over"
        self._tip = tip  # if it is still ours, a push that seemed to fail did land

    def _time_left(self) -> float:
        if self._expired:
            raise self._expired
        left = self._renewed + self._periods.lost - self._clock.now()
        if left <= 0 and not self._lost:
            self._lost = f"it could not be renewed for {self._periods.lost:g} seconds"
        if self._lost:
            raise BatonError(
                Code.CLAIM_LOST,
                f"This job no longer holds run {self._ref.run}: {self._lost}. It pushes nothing "
                f"more. See where the run stands with `baton status {self._ref.run}`.",
            )
        return left
