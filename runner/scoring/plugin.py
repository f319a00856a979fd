"""The driver's plug-in that judges what is due, and says of the rest why it has no label."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import cast

from runner.driver.capabilities import DEFAULT_WORKERS
from runner.driver.plugin import Plugin
from runner.driver.run_context import RunContext
from runner.driver.steps.log_output import LogOutput
from runner.driver.task import Task
from runner.engine.advance import in_share
from runner.engine.events import NodeKey, Score
from runner.engine.matcher import matches_globs
from runner.engine.messages import Lease
from runner.engine.node import Node
from runner.engine.scores import actions_in, due, log_name, record_score
from runner.engine.states import Status
from runner.engine.teardown import pending_status
from runner.engine.transitions import failure
from runner.errors import BatonError, Code
from runner.language.definition import Scorer
from runner.sandbox.policy import SandboxSupport
from runner.scoring.spending import Spending
from runner.views.progress import Progress, step_label
from runner.views.scores import score_text

logger = logging.getLogger(__name__)

MIN_SECONDS = 120  # with less of the job's time left, a judge would probably be paid in vain
_NO_TIME = "The driver was stopped, or had no time left."
_STOPPED = failure(Code.INTERRUPTED, "The judge was stopped, and is not asked again.")


class ScoringPlugin(Plugin):
    """List it last, so that every other plug-in has finished before a judge starts."""

    def __init__(
        self,
        context: RunContext,
        checkpoints: Sequence[Plugin],
        role: str | None = None,
        deadline: float | None = None,
    ) -> None:
        """`role` is that of a job in a generated pipeline. `deadline` is on the monotonic clock."""
        self._context, self._store, self._checkpoints = context, context.store, checkpoints
        self._role, self._deadline = role, deadline
        self._support: SandboxSupport | None = None
        self._probing = asyncio.Lock()
        self._spending: Spending

    async def finish(self) -> None:
        try:
            if own := [(node.key, each) for node, each in self._due() if not self._refusal(node)]:
                await self._judge_all(own)
        except BatonError as error:  # such as a full disk, which the driver meets for itself
            logger.warning(f"some passes were not judged. {error.message}")
        finally:
            self._context.workspace.close()
            with suppress(BatonError):
                self._explain_the_rest()

    def _due(self) -> list[tuple[Node, Scorer]]:
        run = self._store.run
        found = due(run, before_posts=self._role == "work")
        return [(node, scorer) for node, scorer in found if in_share(run, node)]

    def _refusal(self, node: Node) -> str | None:
        """Say why this driver is not the one to judge the pass."""
        run, only = self._store.run, self._context.settings.only
        if Status.CANCELLED in (run.root.status, pending_status(run)):
            return "The run was cancelled."
        if self._role not in (None, "work"):
            return "No work job has judged it, and a job that may push never does."
        if only is not None and not any(matches_globs(n, tuple(only)) for n in actions_in(node)):
            return "This job's --only leaves the step out."
        return None

    def _has_time_for(self, scorer: Scorer) -> bool:
        needed = min(scorer.timeout, MIN_SECONDS)
        return self._deadline is None or self._deadline - time.monotonic() >= needed

    async def _judge_all(self, own: list[tuple[NodeKey, Scorer]]) -> None:
        for checkpoint in self._checkpoints:  # the job may be killed while it judges
            await checkpoint.save()
        self._spending = Spending(self._store.run)
        queue, workers = iter(own), self._context.settings.workers or DEFAULT_WORKERS
        workers = min(workers, self._context.project.machine.max_parallel or workers)
        tasks = [asyncio.create_task(self._work(queue)) for _ in own[:workers]]
        try:
            seconds = self._deadline and self._deadline - time.monotonic()
            await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_EXCEPTION)
        finally:
            for task in tasks:
                task.cancel()
            ended = await asyncio.gather(*tasks, return_exceptions=True)
        if error := next((each for each in ended if isinstance(each, Exception)), None):
            raise error

    async def _work(self, queue: Iterator[tuple[NodeKey, Scorer]]) -> None:
        for key, scorer in queue:
            with self._store.change("score") as run:  # another process may have cancelled the run
                node = run.nodes[key]
            if self._has_time_for(scorer) and not self._refusal(node):
                score = await self._judge(node, scorer)
                self._spending.add(score)
                self._record(key, score)
                self._context.progress.note(f"[{step_label(*key)}] {score_text(score, why=True)}")

    async def _judge(self, node: Node, scorer: Scorer) -> Score:
        from runner.scoring.judging import Judging
        from runner.scoring.subject import Subject

        context, name = self._context, log_name(node.path, scorer.name)
        # Enough of a lease to name the log. Only `baton logs` shows what a scorer prints.
        lease = cast(Lease, {"step": name, "pass": node.number, "attempt": name})
        output = LogOutput(lease, context.folder.logs, context.masker, Progress(lambda _: None))
        claim = partial(self._claim, node.key, lease)
        judging = Judging(context, Subject(self._store.run, node), scorer, self._probe, claim)
        try:
            if cause := self._spending.excess(scorer) or await judging.obstacle():
                return judging.without_label(cause)
            context.progress.note(f"[{step_label(*node.key)}] scoring with {scorer.name}")
            with closing(output):
                return await judging.score(output)
        except asyncio.CancelledError:
            if judging.has_asked:
                self._record(node.key, judging.without_label(_STOPPED))
            raise
        except BatonError as error:
            return judging.without_label(failure(error.code, error.message))
        except Exception as error:  # nothing that a scorer meets may stop the driver
            logger.debug("the scorer %s failed", scorer.name, exc_info=True)
            code = Code.SYSTEM_ERROR if isinstance(error, OSError) else Code.INTERNAL_ERROR
            return judging.without_label(failure(code, f"{type(error).__name__}: {error}"))
        finally:
            for checkpoint in self._checkpoints:
                checkpoint.after_report(Task(lease, lambda: None))  # so that the log travels

    async def _probe(self) -> SandboxSupport:
        from runner.sandbox.backends import probe

        async with self._probing:
            self._support = self._support or await probe(self._context.project.env)
        return self._support

    async def _claim(self, key: NodeKey, lease: Lease, score: Score) -> None:
        self._record(key, score)
        try:
            for checkpoint in self._checkpoints:
                await checkpoint.before_side_effect(lease)
        except BatonError as error:  # nothing has been spent
            raise BatonError(Code.NOT_JUDGED, error.message) from error

    def _record(self, key: NodeKey, score: Score) -> None:
        with self._store.change("score") as run:
            record_score(run, run.nodes[key], score)

    def _explain_the_rest(self) -> None:
        """An earlier driver's reason stays: it was the one that should have judged."""
        with self._store.change("score") as run:
            for node, scorer in self._due():
                if all(each["scorer"] != scorer.name for each in node.scores):
                    score = Score(scorer=scorer.name, version=scorer.version, code=Code.NOT_JUDGED)
                    score["reason"] = self._refusal(node) or _NO_TIME
                    record_score(run, node, score)
