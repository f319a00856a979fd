"""The one loop: report what finished, lease what is ready, stop what was taken back."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from runner.driver.task import Executor, Task
from runner.engine import controls, leasing, limits, reports
from runner.engine.controls import Question, Response
from runner.engine.messages import DriverInfo, DriverProfile, Report
from runner.engine.protocol import stopping_branch_nodes
from runner.engine.reports import Receipt
from runner.engine.run import Run
from runner.engine.states import Status
from runner.store.database import Store

POLL_SECONDS = 0.25  # for what other processes did to the run, such as a cancel
DRAIN_SECONDS = 30.0  # for a stopped step to go, and its work to be committed; git can hang

Asker = Callable[[Question], Awaitable[Response | None]]


class LeaseLoop:
    def __init__(
        self,
        store: Store,
        profile: DriverProfile,
        executor: Executor,
        *,
        workers: int,
        auto_approve: bool = False,
        ask: Asker | None = None,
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
        self._leaving = False
        self._winding_down = False
        self._woken = asyncio.Event()

    def leave(self) -> None:
        """Stop every step and put it back. Asked twice, it no longer waits for them to tidy up."""
        if self._leaving:
            self._give_up()
        else:
            asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._give_up)
        self._leaving = True
        for task in self._tasks.values():
            task.stop("interrupted")
        self._woken.set()

    def wind_down(self) -> None:
        """As `leave`, but a delivery goes on to its end, since a push that is cut off is lost."""
        self._winding_down = True
        for task in self._tasks.values():
            if "deliver" not in task.lease:
                task.stop("interrupted")
                asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._executions[task].cancel)
        self._woken.set()

    async def drive(self) -> None:
        """Work until the run is over, or nothing is left that this driver can do."""
        loop = asyncio.get_running_loop()
        try:
            while self._turn():
                due = limits.seconds_to_next_deadline(self._store.run)
                pause = POLL_SECONDS if due is None or not self._store.run.leased else due
                timer = loop.call_later(min(pause, POLL_SECONDS), self._woken.set)
                await self._woken.wait()
                timer.cancel()
        finally:
            # After an error, such as a full disk, no step may outlive its driver.
            if self._tasks and not self._leaving:
                self.leave()
            if self._asking:
                self._asking[1].cancel()
            await asyncio.gather(*self._background, return_exceptions=True)
        if self._error:
            raise self._error

    def _turn(self) -> bool:
        """One stored operation for all that has happened, then what follows from it."""
        self._woken.clear()
        finished, self._finished = self._finished, []
        with self._store.change("drive") as run:
            receipts = [(task, self._report(run, task)) for task in finished]
            for attempt, task in self._tasks.items():
                reports.count_tokens(run, attempt, task.tokens)
            self._take_answer(run)
            leased = self._lease(run)
        for task, receipt in receipts:
            self._spawn(self._executor.reported(task, receipt))
        for task in leased:
            self._executions[task] = self._spawn(self._executor.execute(task))
            # Not a `finally`, which a task that is cancelled before it starts never reaches.
            self._executions[task].add_done_callback(partial(self._finish, task))
        for attempt, task in self._tasks.items():
            if attempt not in run.leased and not task.stopping:
                task.stop("cancelled")
                asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._executions[task].cancel)
        self._put_question(run)
        return bool(self._tasks or self._asking)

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
        while not (self._leaving or self._winding_down):
            if self._auto_approve:
                controls.auto_approve(run)
            if len(self._tasks) >= self._workers:
                break
            stopping = stopping_branch_nodes(run, [a for a in self._tasks if a not in run.leased])
            if lease := leasing.take(run, self._profile, stopping):
                leased.append(Task(lease, self._woken.set))
                self._tasks[lease["attempt"]] = leased[-1]
            elif not (self._auto_approve and run.schedule.optional_gates):
                break
        return leased

    def _finish(self, task: Task, _: object) -> None:
        self._finished.append(task)
        self._woken.set()

    def _give_up(self) -> None:
        for background in self._background:
            background.cancel()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        background = asyncio.create_task(work)
        self._background.add(background)
        background.add_done_callback(self._reap)
        return background

    def _reap(self, background: asyncio.Task[None]) -> None:
        self._background.discard(background)
        if not background.cancelled() and (error := background.exception()) and not self._error:
            self._error = error
            if not self._leaving:
                self.leave()

    def _put_question(self, run: Run) -> None:
        if self._asking and (self._leaving or not _still_waits(run, self._asking[0])):
            self._asking[1].cancel()
            self._asking = None
        if self._ask and run.gates and not (self._asking or self._leaving):
            question = controls.question(min(run.gates, key=lambda node: node.order))
            self._asking = question, self._spawn(self._await_answer(self._ask, question))

    async def _await_answer(self, ask: Asker, question: Question) -> None:
        if response := await ask(question):
            self._answer = question, response
        else:
            self._ask = self._asking = None  # nobody is there, so the gates wait
        self._woken.set()

    def _take_answer(self, run: Run) -> None:
        answer, self._answer = self._answer, None
        if answer and _still_waits(run, answer[0]):
            controls.respond(run, answer[0]["step"], answer[1])
            self._asking = None


def _still_waits(run: Run, question: Question) -> bool:
    return run.nodes[question["step"], question["pass"]].status is Status.WAITING
