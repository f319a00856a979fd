"""One driver's time on a run, from taking it over to leaving it safely stored."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.driver.branch_pusher import BranchPusher
from runner.driver.driver import Driver
from runner.driver.kept_work import push_set_aside, record_kept
from runner.driver.lease_loop import Asker
from runner.driver.preflight import check_run
from runner.driver.run_context import RunContext
from runner.driver.steps.executor import Hooks
from runner.driver.task import StoppedError
from runner.engine.messages import Lease
from runner.engine.requests import StepResult
from runner.errors import BatonError, Code
from runner.git.errors import CredentialsExpired
from runner.process.signals import Signals

if TYPE_CHECKING:
    from runner.ci.checkpoints import HandoffCheckpoint, RefCheckpoint
    from runner.ci.shard_watch import ShardWatch
    from runner.project.forge_client import ForgeClient

# GitHub kills a job 7.5 seconds after it first signals it, and a step may take 5 to stop.
_STEPS_SECONDS, _ALL_SECONDS = 6.0, 6.6


class Duties(NamedTuple):
    """What a driver does beside running steps."""

    why_not_push: str | None
    forge: ForgeClient | None = None
    handoff: HandoffCheckpoint | None = None
    ref: RefCheckpoint | None = None
    ask: Asker | None = None
    before: Callable[[], Awaitable[None]] | None = None  # once the run is taken over
    after: Callable[[], None] | None = None  # once the steps are done
    seconds: float | None = None  # after which it puts its steps back
    watch: ShardWatch | None = None  # a shard's, which has no `ref`
    unwritable_ref: BatonError | None = None  # why there is no `ref`, though the job may push


class Lifecycle:
    def __init__(self, run_context: RunContext, duties: Duties, signals: Signals) -> None:
        self._run_context, self._duties = run_context, duties
        sender, handoff = duties.ref or duties.watch, duties.handoff
        self._pushing = BranchPusher(
            run_context,
            duties.why_not_push,
            sender.push if sender else None,
            sends_history=bool(duties.ref),
        )
        hooks = Hooks(
            self._deliver,
            self._before_once,
            handoff.after_report if handoff else None,
            signals.before_failure,
            duties.watch.before_step if duties.watch else None,
        )
        self._driver = Driver(run_context, hooks, duties.ask)
        self._background: list[asyncio.Task[None]] = []
        self._fault: BaseException | None = None
        self._stopped = asyncio.Event()
        self._stopped_at = 0.0
        self._left = False
        self.token_expiry: str | None = None  # what to say, if that made the driver leave
        signals.listeners.append(self._on_signal)

    async def work(self) -> bool:
        """True if a push failed. However it ends, the handoff and the run ref are completed."""
        with self._run_context.keeping_masks():
            return await self._work()

    async def _work(self) -> bool:
        try:
            try:
                await self._drive()
                await self._unless_stopped(self._push_the_rest())
            finally:
                for task in self._background:
                    task.cancel()
                await asyncio.gather(*self._background, return_exceptions=True)
            unpushed = self._pushing.record()
            await self._unless_stopped(self._record_kept(), within=_STEPS_SECONDS)
        finally:
            try:
                if self._duties.handoff:
                    await self._duties.handoff.save()
            finally:
                await self._unless_stopped(self._hand_back_ref(), within=_ALL_SECONDS)
        if self._fault:
            raise self._fault
        return unpushed

    async def _drive(self) -> None:
        duties = self._duties
        if duties.ref:
            self._spawn(duties.ref.claim.keep())
        await self._driver.take_over()
        if duties.handoff:
            await duties.handoff.save()  # a folder that cannot take it is refused before any step
        was_settled = self._run_context.run.root.settled
        await self._preflight()
        if duties.before:
            await self._unless_stopped(duties.before())
        if was_settled:  # a retry may have opened it again
            await self._preflight()
        await self._unless_stopped(self._pushing.prepare())
        if not (duties.why_not_push or duties.watch):  # before the run ref would carry it as well
            await self._unless_stopped(push_set_aside(self._run_context))
        for keeper in (duties.handoff, duties.ref, duties.watch, self._pushing):
            if keeper:
                self._spawn(keeper.keep_up())
        if duties.seconds is not None:
            self._spawn(self._watch_the_time(duties.seconds))
        if duties.seconds == 0:
            self._leave()
        await self._driver.drive()
        if duties.after:
            duties.after()

    async def _preflight(self) -> None:
        await self._unless_stopped(
            check_run(self._run_context, pushes=not self._duties.why_not_push)
        )

    async def _push_the_rest(self) -> None:
        await self._pushing.push_the_rest()
        if self._duties.ref:
            await self._duties.ref.claim.finish_writes()

    async def _record_kept(self) -> None:
        ref, handoff = self._duties.ref, self._duties.handoff
        await record_kept(self._run_context, in_run_ref=bool(ref), in_handoff=bool(handoff))

    async def _watch_the_time(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self._run_context.note(
            "--max-duration is up. Stopping the steps, for the next job to go on."
        )
        self._driver.wind_down()

    async def _hand_back_ref(self) -> None:
        if ref := self._duties.ref:
            try:
                await ref.hand_back()
            except CredentialsExpired as error:
                self._fail(error)
            except BatonError as error:
                if error.code is Code.CLAIM_LOST:
                    raise
                self._run_context.note(
                    f"warning: the run ref lacks this job's last reports. {error}"
                )
                await ref.claim.release()

    async def _before_once(self) -> None:
        if cause := self._duties.unwritable_ref:  # the next job would go by the ref, and repeat it
            message = (
                "A `once` step was not started, since the run ref cannot record that. "
                f"{cause.message}\nRun this job again when origin takes pushes."
            )
            self._fail(BatonError(Code.GIT_FAILED, message))
            raise StoppedError
        await self._before_side_effect()

    async def _before_side_effect(self) -> None:
        try:
            if self._duties.handoff:
                await self._duties.handoff.save()
            if self._duties.ref:
                await self._duties.ref.save_surely()
            if self._duties.watch:
                await self._duties.watch.before_side_effect()
        except BatonError as error:
            self._fail(error)
            raise StoppedError from error

    async def _deliver(self, lease: Lease) -> StepResult:
        from runner.driver.steps.delivery import deliver

        assert self._duties.forge
        await self._before_side_effect()  # a displaced job must learn of it before it delivers
        if lease["attempt"] not in self._run_context.run.leased:
            raise StoppedError
        forge, origin = self._duties.forge, self._run_context.repository.origin
        try:
            return await deliver(self._run_context, self._pushing, forge, lease)
        except BatonError as error:
            if not (self._duties.handoff and (forge.refuses_token or origin.refuses_credentials)):
                raise
            self._fail(CredentialsExpired(error.code, error.message))
            raise StoppedError from error

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def reap(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (fault := task.exception()):
                self._fail(fault)

        self._background.append(asyncio.create_task(work))
        self._background[-1].add_done_callback(reap)

    def _fail(self, fault: BaseException) -> None:
        self._leave()
        if not isinstance(fault, CredentialsExpired):
            self._fault = self._fault or fault
            self._stop()
        elif not self.token_expiry:
            self.token_expiry = f"{fault.message}\nThe work so far is kept, and no step has failed."
            self._run_context.note(f"warning: stopping here. {self.token_expiry}")

    def _on_signal(self) -> None:
        if self._stopped.is_set():
            self._driver.leave()  # the second time, it stops waiting
            return
        self._leave()
        self._stop()
        if self._duties.handoff:
            asyncio.get_running_loop().call_later(_STEPS_SECONDS, self._driver.leave)

    def _leave(self) -> None:
        if not self._left:
            self._left = True
            self._driver.leave()

    def _stop(self) -> None:
        if not self._stopped.is_set():
            self._stopped_at = asyncio.get_running_loop().time()
            self._stopped.set()

    async def _unless_stopped(self, work: Awaitable[None], within: float = 0) -> None:
        """Do this, but for no longer than `within` seconds after a signal or a fault."""

        async def expire() -> None:
            await self._stopped.wait()
            await asyncio.sleep(self._stopped_at + within - asyncio.get_running_loop().time())

        task, timer = asyncio.ensure_future(work), asyncio.create_task(expire())
        await asyncio.wait([task, timer], return_when=asyncio.FIRST_COMPLETED)
        timer.cancel()
        task.cancel()
        await asyncio.wait([task, timer])
        if not task.cancelled():
            task.result()
