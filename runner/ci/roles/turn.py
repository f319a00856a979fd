"""A pipeline's turn at a run: `start` reserves it, work jobs advance it, and `publish` frees it.

Work jobs cannot write the run ref, so the reservation keeps every other job off the history that
their handoffs extend. A run goes on in a new pipeline only if the last one finished a step.
"""

import asyncio
import logging
from contextlib import suppress

from runner.ci.job_run import JobRun
from runner.ci.own_events import NothingToStart
from runner.ci.roles.commands import apply_queued
from runner.ci.roles.recorded import record_lost_work
from runner.ci.roles.replacing import cancel_as_replaced, is_outdated
from runner.ci.roles.role_job import RoleJob
from runner.ci.triggers.trusted import default_branch, use_files_at
from runner.ci.waking import rules
from runner.driver.plugin import Plugin
from runner.engine import bookkeeping, history, transitions
from runner.engine.events import NodeChanges, Patch
from runner.engine.node import Node
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.engine.states import SETTLED, Status
from runner.engine.teardown import has_outcome, is_tearing_down
from runner.errors import BatonError, Code
from runner.language.definition import PostAction
from runner.process.signals import Signals
from runner.project.remote.reservation import reserve
from runner.project.remote.sources import RunSources, is_work_of, open_sources
from runner.store import claim
from runner.store.database import Database
from runner.store.manifest import Reservation, WriterInfo

logger = logging.getLogger(__name__)

MAX_PIPELINES = 50  # in a row, without a command from a person or a park at a `wait`
_PROGRESS = {*SETTLED, Status.DELIVERING}
# What a step may be held for that another of the pipeline's jobs has.
_IN_ANOTHER_JOB = ("only", "env.", "label.", "read", "post", "deliver")


class RunTaken(BatonError):
    """The run was cancelled, replaced or taken over while this work job had it."""


def has_turn(last: WriterInfo, pipeline: str | None) -> bool:
    """Return whether this pipeline's later jobs may go on, given the run ref's last writer."""
    if reservation := last.get("reserved"):
        return reservation["pipeline"] == pipeline
    return last["pipeline"] == pipeline and last.get("role") == "publish"  # in a re-run


def ready_for_work(run: Run) -> list[Node]:
    ready = sorted(run.schedule.ready.members, key=lambda node: node.order)
    return [n for n in ready if n.status is not Status.DELIVERING and n.step.action.uses_workspace]


def _is_progress(facts: NodeChanges) -> bool:
    """A step that parks at a usage limit has got as far as it can."""
    return facts.get("status") in _PROGRESS or bool(facts.get("parked"))


def _adds_labels(run: Run) -> bool:
    return any(
        (isinstance(step.action, PostAction) and "labels" in step.action.posts)
        or (step.deliver and step.deliver.labels)
        for step in all_steps(run.definitions)
    )


class Turn(Plugin):
    """The hooks of a start, work or publish job. `CiJob` calls them in the order below."""

    def __init__(self, role: RoleJob) -> None:
        self._role, self._name, self._pipeline = role, role.config.role, role.job.pipeline or ""
        self.wants_status = role.wants_status
        self.is_passed_on = False  # a work job, of this pipeline or a new one, goes on
        self.is_replaced = False
        self.lost_work: str | None = None  # why the ready steps are left for a wake
        self._finished = 0  # how many steps had finished when this job got the run
        self._reservation: Reservation | None = None  # as this job found it
        self._sources: RunSources
        self._writer: WriterInfo
        self._job_run: JobRun
        self._store: Database
        self._signals: Signals

    def admit(self, sources: RunSources, writer: WriterInfo) -> None:
        """Check that the run is this pipeline's, once the job has read or claimed the run ref."""
        last = sources.recorded and sources.recorded.writer
        if not last or not (self._name == "start" or has_turn(last, self._pipeline)):
            raise NothingToStart(f"Run {sources.run} has nothing for this job.")
        self._sources, self._writer, self._reservation = sources, writer, last.get("reserved")
        writer["pipelines"] = last.get("pipelines", 0)
        rules.carry_counts(last, writer)
        if self._reservation:  # until the last write, in case this job is killed
            writer["reserved"] = self._reservation

    def opened(self, job_run: JobRun, signals: Signals) -> None:
        self._job_run, self._store, self._signals = job_run, job_run.store, signals
        self._finished = rules.finished_steps(job_run.store.run)
        email = job_run.store.run.header["origin"].get("commit_email")
        if email and (repository := self._role.project.repository):
            repository.pinned = repository.pinned._replace(default_email=email)

    async def begin(self) -> None:
        """Settle what earlier jobs left, before any retry or step."""
        if self._name == "work":
            return
        store, reservation = self._store, self._reservation
        if not has_outcome(store.run) and await is_outdated(self._role, store.run):
            self.is_replaced = True
            cancel_as_replaced(store)
        elif reservation and self._name == "publish":
            self._fail_stuck_steps(reservation)
        elif reservation and self._lacks_work_of(reservation["pipeline"]):
            record_lost_work(store, reservation)
        await apply_queued(self._role, store, self._writer)
        if _adds_labels(store.run):  # the default branch says which labels would start a run
            project = self._role.project
            await use_files_at(project, (await default_branch(project)).commit)

    async def run_in_background(self) -> None:
        """Stop a work job whose run has been taken, even if nobody could cancel its pipeline."""
        project, own = self._role.project, self._sources
        while self._name == "work":
            await asyncio.sleep(claim.ClaimTimings().renew)
            last = None
            with suppress(BatonError):
                async with open_sources(project, own.run, own.key) as sources:
                    await sources.read_ref()
                    last = sources.recorded and sources.recorded.writer
            if last and not has_turn(last, self._pipeline):
                message = f"Run {own.run} was cancelled or replaced, so this job has stopped."
                raise RunTaken(Code.CLAIM_LOST, message)

    async def finish(self) -> None:
        if self._name == "work" and not self._signals.received:
            self._writer["finished"] = True
        elif self._name == "publish" and self._writer["pipelines"] >= MAX_PIPELINES:
            # Only now, since a post may make steps ready. So may a failure.
            why = f"The run has gone on in {MAX_PIPELINES} pipelines in a row. Retry it for more."
            may_tear_down = self._writer["pipelines"] == MAX_PIPELINES  # that gets one more
            while (ready := ready_for_work(self._store.run)) and not (
                may_tear_down and is_tearing_down(self._store.run)
            ):
                with self._store.change("stuck", clock_ran=False) as run:
                    for node in ready:
                        if not node.settled:
                            transitions.fail(run, node, transitions.failure(Code.INTERRUPTED, why))

    async def record(self) -> None:
        if self._name == "work":
            return
        store, writer = self._store, self._writer
        is_ready = bool(ready_for_work(store.run))
        self.lost_work = self.lost_work if is_ready else None
        self.is_passed_on = is_ready and not self.lost_work
        writer.pop("reserved", None)
        is_published = self.is_passed_on and self._name == "publish"
        rules.clear_counts(
            writer,
            is_clean_stop=is_published or not rules.has_work_left(store.run),
            finished_a_step=rules.finished_steps(store.run) > self._finished,
        )
        if not is_ready:
            if any(node.parked and node.parked["why"] == "wait" for node in store.run.parked):
                writer["pipelines"] = 0
            return
        with store.change("sign off") as run:
            bookkeeping.record_held(run, [])  # they wait for no more than the next job
        if self._name == "start":
            writer["reserved"] = reserve(self._pipeline, store.run.revision)
            writer["pipelines"] += 1

    def _lacks_work_of(self, pipeline: str) -> bool:
        """Whether that pipeline's work jobs may have run steps that this start job cannot see."""
        if pipeline == self._pipeline:
            return self._role.job.rerun
        return not any(is_work_of(each, pipeline) for each in self._job_run.earlier)

    def _was_for_teardown(self, patches: list[Patch]) -> bool:
        """Whether this pipeline was started only to run `finally`."""
        is_first = self._store.run.header["origin"]["pipeline"] == self._pipeline
        return not (is_first or any(facts.get("pending_outcome") for _, _, facts in patches))

    def _fail_stuck_steps(self, reservation: Reservation) -> None:
        """Fail the steps that a new pipeline would get no further with."""
        store, since = self._store, reservation["since"]
        length, earlier = self._job_run.inherited, self._job_run.earlier
        own = (each for each in earlier if is_work_of(each, self._pipeline))
        work, has_handoff = next(own, None), length > since
        if not has_handoff:
            record_lost_work(store, reservation)
        events = history.parse_events(store.lines(since)[: max(length - since, 0)])
        patches = [patch for event in events for patch in event["nodes"]]
        why = None
        if not has_handoff:
            why = (
                "The work job left no result: it failed before it could run a step, or was "
                "stopped. Its log says why."
            )
        elif work and not work.get("finished"):
            why = "The work job was stopped, or had an error. Its log says which."
        if why and is_tearing_down(store.run) and not self._was_for_teardown(patches):
            return  # what stopped the job may be what ended the run, so `finally` gets its own try
        if why and rules.may_take_up(store.run, self._writer):
            # Only once the pipeline has ended does the forge say whether a person cancelled it.
            self.lost_work = why
            return
        if not why and not any(_is_progress(facts) for _, _, facts in patches):
            why = "The work job ended without finishing a step. Its log says why."
        with store.change("stuck", clock_ran=False) as run:
            held = {each["step"]: each for each in run.root.held}
            for node in ready_for_work(run):
                hold = held.get(node.path)
                is_elsewhere = hold and any(w.startswith(_IN_ANOTHER_JOB) for w in hold["missing"])
                reason = why
                if hold and (not is_elsewhere or (why and "only" not in hold["missing"])):
                    reason = f"The work job could not run it. {hold['reason']}"
                if reason and not node.settled:
                    transitions.fail(run, node, transitions.failure(Code.INTERRUPTED, reason))
