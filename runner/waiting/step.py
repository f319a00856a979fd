"""The `wait` step: look at the thread, take its feedback, and build the outputs or park again."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from providers.forge import Forge
from providers.threads import Feedback
from providers.triggers import ForgeEvent
from runner.engine.messages import Lease, StepResult, ThreadRef, WaitSpec, Watched, Work
from runner.engine.run import Run
from runner.engine.waits import decide, outputs_for
from runner.errors import BatonError, Code
from runner.project.forge_client import ForgeClient
from runner.project.project import Project
from runner.project.remote.sources import state_key
from runner.project.runs import is_from_ci
from runner.reading.heads import fetch_head
from runner.reading.logs import job_failures
from runner.reading.members_only import MembersOnly, refuse_members_only
from runner.secrets.masker import Masker
from runner.store.thread_record import ThreadRecord, update_record
from runner.waiting import feedback
from runner.waiting.look import ForeignPullRequest, Look, Sight, seconds_parked, watched_thread
from runner.waiting.news import feedback_news

_TRIES = 3  # while other runs take the same news


@dataclass
class WaitStep:
    """One lease of a `wait`. A driver runs one at a time."""

    forge: ForgeClient
    project: Project
    masker: Masker
    run: Run
    log: Callable[[str], None]
    before_writing: Callable[[], Awaitable[None]]
    given: set[str]  # feedback in this driver's results, which a lease made earlier does not list
    reacts: bool

    async def result(self, lease: Lease) -> StepResult:
        node, spec = self.run.nodes[lease["step"], lease["pass"]], lease["wait"].copy()
        spec["feedback"] = [*spec["feedback"], *self.given]
        if not (thread := watched_thread(self.run, spec)):
            message = f"{spec['prUrl']} is not the address of a pull request. Start a new run."
            raise ForeignPullRequest(Code.READ_FAILED, message)
        look = Look(self.forge, self.project, self.masker, self.run, node, thread)
        watched = Watched(thread=ThreadRef(kind=thread.kind, number=thread.number))
        outputs = None
        for _ in range(_TRIES):
            sight = await look.at(spec)
            with sight.noting_errors():
                await self._follow(look, spec, sight)
            reason = decide(spec, sight.thread_state)
            try:
                outputs = (
                    await self._outputs(look, spec, sight, reason, watched) if reason else None
                )
                if outputs or not reason:
                    break
            except MembersOnly:
                raise
            except BatonError as error:
                sight.errors.append(error.message)
                break
        if note := sight.note(seconds_parked(node, time.time())):
            self.log(note)
        if not outputs and spec["expired"]:  # parking it would only wake it again
            outputs = outputs_for("expired", thread.number)
        if not outputs:
            if note:
                watched["note"] = self.masker.text(note)
            return StepResult(outcome="released", watched=watched)
        if refs := sight.refs:
            watched["head"] = Work(branch=refs.head.ref, commit=refs.head.commit)
            if refs.head.fork:
                watched["fork"] = True
        return StepResult(outcome="success", outputs=self.masker.json(outputs), watched=watched)

    async def _follow(self, look: Look, spec: WaitSpec, sight: Sight) -> None:
        record, follower = sight.record, look.follower
        if not (spec["repeats"] and record) or sight.is_replaced:
            return
        if record.followers.get(follower.key) != follower.run.id:
            record = await self._change(look, record, lambda each: feedback.follow(each, follower))
            sight.is_replaced = feedback.is_replaced(record, follower) and not sight.pieces

    async def _take_failure(self, look: Look, spec: WaitSpec, sight: Sight) -> bool:
        """While a newer run takes over from an older one, only one of them may repair a head."""
        if not (spec["repeats"] and sight.record and sight.refs):
            return True
        follower, head = look.follower, sight.refs.head.commit
        take = partial(feedback.take_failure, follower=follower, head=head, now=time.time())
        record = await self._change(look, sight.record, take)
        return not feedback.has_lost_failure(record, follower, head)

    async def _outputs(
        self, look: Look, spec: WaitSpec, sight: Sight, reason: str, watched: Watched
    ) -> dict[str, Any] | None:
        """Return the outputs, or None if another run has just taken some of the news."""
        outputs: dict[str, Any] = outputs_for(reason, look.thread.number)
        in_thread = self.masker.copy()  # forge calls run in a thread, while steps may be printing
        has_text = reason in ("feedback", "checks_failed")
        if has_text and is_from_ci(self.run) and not state_key(self.project):
            await refuse_members_only(self.forge, logs=reason == "checks_failed")
        if sight.refs:  # it is the step's work
            await fetch_head(look.repository, sight.refs)
        if sight.merged_into:  # after a squash or a rebase, the head is no part of the target
            await look.repository.fetch_missing(sight.merged_into["commit"])
            watched["head"] = sight.merged_into
        elif reason == "conflict" and sight.conflicts_with:
            watched["target"] = sight.conflicts_with
        elif reason == "checks_failed" and sight.checks:
            if not await self._take_failure(look, spec, sight):
                return None
            jobs = sight.checks.failed
            outputs["failures"] = await look.call(lambda api: job_failures(api, in_thread, jobs))
        elif reason == "feedback" and sight.record:
            workflow = self.run.definitions.name
            news = await look.call(
                lambda api: feedback_news(api, in_thread, look.thread, sight.pieces, workflow)
            )

            def take(record: ThreadRecord) -> bool:
                return feedback.take(record, self.run.id, news.ids)

            if not take(await self._change(look, sight.record, take)):
                return None
            self.given.update(news.ids)
            watched["feedback"] = news.ids
            outputs |= {"threads": news.threads, "comments": news.comments}
            await self._react(look, sight.addressed, set(news.ids))
        return outputs

    async def _change(
        self, look: Look, record: ThreadRecord, change: Callable[[ThreadRecord], object]
    ) -> ThreadRecord:
        """A run without a run ref leaves the record alone, since no job could go on with it."""
        if not is_from_ci(self.run):
            return record
        await self.before_writing()
        return await update_record(look.repository.origin, look.thread, change)

    async def _react(self, look: Look, addressed: list[Feedback], taken: set[str]) -> None:
        def react(api: Forge) -> None:
            for comment in (each.comment for each in addressed):
                if feedback.feedback_id(comment) in taken:
                    api.triggers.react(ForgeEvent("comment", thread=look.thread, comment=comment))

        if addressed and self.reacts:
            with suppress(BatonError):  # the feedback is taken all the same
                await look.call(react)
