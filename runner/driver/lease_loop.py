"""The scheduling loop: report finished steps, lease ready ones and stop revoked ones."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from runner.driver.task import Executor, Task
from runner.engine import controls, end_turn, leasing, limits, quota, reports
from runner.engine.advance import advance
from runner.engine.controls import Question, Response
from runner.engine.messages import DriverInfo, DriverProfile, Report
from runner.engine.protocol import stopping_branch_nodes
from runner.engine.reports import Receipt
from runner.engine.run import Run
from runner.engine.states import Status
from runner.store.database import Store

POLL_SECONDS = 0.25  # how often to look for other processes' changes, such as a cancel
DRAIN_SECONDS = 30.0  # time for a stopped step to exit and be committed; git can hang

AskUser = Callable[[Question], Awaitable[Response | None]]


class LeaseLoop:
    def __init__(
        self,
        store: Store,
        profile: DriverProfile,
        executor: Executor,
        *,
        workers: int,
        auto_approve: bool = False,
        ask: AskUser | None = None,
    ) -> None:
        self._store, self._profile, self._executor = store, profile, executor
        self._workers, self._auto_approve, self._ask = workers, auto_approve, ask
        self._tasks: dict[str, Task] = {}  # by attempt, until it is reported
        self._finished: list[Task] = []
        self._executions: dict[Task, asyncio.Task[None]] = {}
        self._background: set[asyncio.Task[None]] = set()
        self._asking: tuple[Question, asyncio.Task[None]] | None = None
        self._answer: tuple[Question, Response] | None = None
        self._error: BaseException | None = None
        self._interrupted = False
        self._winding_down = False
        self._wakeup = asyncio.Event()

    def interrupt(self) -> None:
        """Stop every step and release its lease. A second call also abandons their cleanup."""
        if self._interrupted:
            self._cancel_background()
        else:
            asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._cancel_background)
        self._interrupted = True
        for task in self._tasks.values():
            task.stop("interrupted")
        self._wakeup.set()

    def wind_down(self) -> None:
        """Like `interrupt`, but let deliveries and posts finish, which are short and last."""
        self._winding_down = True
        for task in self._tasks.values():
            if task.lease.keys().isdisjoint(("deliver", "post")):
                task.stop("interrupted")
                asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._executions[task].cancel)
        self._wakeup.set()

    async def drive(self) -> None:
        """Loop until the run ends, or this driver can take no more steps."""
        loop = asyncio.get_running_loop()
        try:
            while self._tick():
                due = limits.seconds_to_next_deadline(self._store.run)
                pause = POLL_SECONDS if due is None or not self._store.run.leased else due
                timer = loop.call_later(min(pause, POLL_SECONDS), self._wakeup.set)
                await self._wakeup.wait()
                timer.cancel()
        finally:
            # After an error, such as a full disk, no step may outlive its driver.
            if self._tasks and not self._interrupted:
                self.interrupt()
            if self._asking:
                self._asking[1].cancel()
            await asyncio.gather(*self._background, return_exceptions=True)
        if self._error:
            raise self._error

    def _tick(self) -> bool:
        """Store all new results and leases in one transaction. Return whether work remains."""
        self._wakeup.clear()
        finished, self._finished = self._finished, []
        with self._store.change("drive") as run:
            receipts = [(task, self._report(run, task)) for task in finished]
            for attempt, task in self._tasks.items():
                reports.count_tokens(run, attempt, task.tokens, task.usage)
                _pass_on_limit(run, task)
            self._apply_answer(run)
            leased = self._lease(run)
        for task, receipt in receipts:
            self._spawn(self._executor.reported(task, receipt))
        for task in leased:
            self._executions[task] = self._spawn(self._executor.execute(task))
            # A callback, since a task that is cancelled before it starts runs no `finally`.
            self._executions[task].add_done_callback(partial(self._on_task_done, task))
        for attempt, task in self._tasks.items():
            if attempt not in run.leased and not task.stopping:
                task.stop("cancelled")
                asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._executions[task].cancel)
        self._update_question(run)
        is_stopping = self._interrupted or self._winding_down
        return bool(self._tasks or self._asking) or (quota.is_due_soon(run) and not is_stopping)

    def _report(self, run: Run, task: Task) -> Receipt:
        attempt = task.lease["attempt"]
        del self._tasks[attempt], self._executions[task]
        driver = DriverInfo(**self._profile.identity, can=self._profile.can)
        report = Report(
            **task.result, driver=driver, attempt=attempt, revision=task.lease["revision"]
        )
        if attempt not in run.leased:
            report["outcome"] = "released"
        return reports.report(run, report)

    def _lease(self, run: Run) -> list[Task]:
        leased: list[Task] = []
        while not (self._interrupted or self._winding_down):
            if self._auto_approve:
                controls.auto_approve(run)
            if len(self._tasks) >= self._workers:
                break
            stopping = stopping_branch_nodes(run, [a for a in self._tasks if a not in run.leased])
            if lease := leasing.take(run, self._profile, stopping):
                leased.append(Task(lease, self._wakeup.set))
                self._tasks[lease["attempt"]] = leased[-1]
            elif not (self._auto_approve and run.schedule.optional_gates):
                break
        return leased

    def _on_task_done(self, task: Task, _: object) -> None:
        self._finished.append(task)
        self._wakeup.set()

    def _cancel_background(self) -> None:
        for background in self._background:
            background.cancel()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        background = asyncio.create_task(work)
        self._background.add(background)
        background.add_done_callback(self._on_background_done)
        return background

    def _on_background_done(self, background: asyncio.Task[None]) -> None:
        self._background.discard(background)
        if not background.cancelled() and (error := background.exception()) and not self._error:
            self._error = error
            if not self._interrupted:
                self.interrupt()

    def _update_question(self, run: Run) -> None:
        if self._asking and (self._interrupted or not _is_waiting(run, self._asking[0])):
            self._asking[1].cancel()
            self._asking = None
        if self._ask and run.gates and not (self._asking or self._interrupted):
            question = controls.question(min(run.gates, key=lambda node: node.order))
            self._asking = question, self._spawn(self._await_answer(self._ask, question))

    async def _await_answer(self, ask: AskUser, question: Question) -> None:
        if response := await ask(question):
            self._answer = question, response
        else:
            self._ask = self._asking = None  # no user to ask, so the gates stay waiting
        self._wakeup.set()

    def _apply_answer(self, run: Run) -> None:
        answer, self._answer = self._answer, None
        if answer and _is_waiting(run, answer[0]):
            controls.respond(run, answer[0]["step"], answer[1])
            self._asking = None


def _pass_on_limit(run: Run, task: Task) -> None:
    """Tell a task to end its agent's turn. If the time went on setup, there is no turn to end."""
    attempt = task.lease["attempt"]
    if (limit := end_turn.asked_of(run, attempt)) and not task.limit.done():
        node = run.leased[attempt]
        if task.result.get("began") or end_turn.may_end_unstarted(node):
            task.limit.set_result(limit)
        else:
            end_turn.fail_unstarted(run, node)
            advance(run)


def _is_waiting(run: Run, question: Question) -> bool:
    return run.nodes[question["step"], question["pass"]].status is Status.WAITING
