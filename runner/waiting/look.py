"""Look at a wait's thread on the forge and on origin. Nothing here writes to either."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from providers.forge import Forge
from providers.job import Revision, Thread
from providers.threads import Checks, Feedback, PullRequestRefs
from runner.engine.messages import WaitSpec, Work
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.waits import ThreadState, decide, wait_spec
from runner.errors import BatonError, Code
from runner.project.forge_client import ForgeClient, thread_of
from runner.project.own_pull_request import is_own_pull_request
from runner.project.project import Project
from runner.project.thread_runs import pull_request_at
from runner.project.triggers import default_branch_triggers
from runner.reading.heads import fetch_head, fetch_pull_request
from runner.secrets.masker import Masker
from runner.store.thread_record import ThreadRecord, read_record
from runner.waiting import feedback
from runner.waiting.thread_status import (
    NO_CHECKS,
    ThreadStatus,
    are_stuck,
    checks_note,
    may_be_met,
    read_status,
)
from runner.workspace.merging import ConflictError, merged_tree
from runner.workspace.repository import HEADS, Repository

logger = logging.getLogger(__name__)

T = TypeVar("T")
Tips = Mapping[str, str]  # commits, by the full name of their ref

ABOUT_THE_HEAD = ("conflict", "checks_passed", "checks_failed")
_TRIES = 3  # while the head keeps moving


class ForeignPullRequest(BatonError):
    """The history names a pull request that this run cannot have delivered."""


@dataclass
class Sight:
    """What one look found. Whatever could not be read keeps its default, and adds an error."""

    state: str = "open"
    refs: PullRequestRefs | None = None  # of an open pull request, with its true head
    merged_into: Work | None = None  # the target's tip, once a delivered pull request is merged
    checks: Checks | None = None
    conflicts_with: Work | None = None
    record: ThreadRecord | None = None
    is_replaced: bool = False
    pieces: list[Feedback] = field(default_factory=list)  # ready to be passed on
    addressed: list[Feedback] = field(default_factory=list)  # the new `/baton` comments
    errors: list[str] = field(default_factory=list)

    @property
    def thread_state(self) -> ThreadState:
        checks = self.checks and self.checks.state
        return ThreadState(
            self.state,
            head=self.refs.head.commit if self.refs else None,
            checks=checks if checks in ("passed", "failed") else None,
            conflict=bool(self.conflicts_with),
            feedback=tuple(feedback.feedback_id(each.comment) for each in self.pieces),
            is_replaced=self.is_replaced,
        )

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        """Go on after an outage or a missing permission. Another condition may still be met."""
        try:
            yield
        except ForeignPullRequest:
            raise
        except BatonError as error:
            self.errors.append(error.message)

    def note(self, waited: float) -> str:
        """Say what keeps the wait from ending, with the fix."""
        if self.errors:
            return f"Baton will look again, since its last look failed. {self.errors[0]}"
        return checks_note(self.checks, waited) if self.checks else ""


def watched_thread(run: Run, spec: WaitSpec) -> Thread | None:
    return pull_request_at(spec["prUrl"]) if spec["prUrl"] else thread_of(run)


def seconds_parked(node: Node, now: float) -> float:
    return now - node.parked["since"] if node.parked else 0


class Probe(NamedTuple):
    can_go_on: bool
    note: str | None = None  # the step's new note, if its own is out of date; "" for none


async def is_due(
    forge: ForgeClient, project: Project, masker: Masker, run: Run, node: Node, now: float
) -> bool:
    """Whether a driver should take this parked step: it can go on, or its note is out of date."""
    can_go_on, note = await probe(forge, project, masker, run, node, now)
    return can_go_on or note is not None


async def probe(
    forge: ForgeClient,
    project: Project,
    masker: Masker,
    run: Run,
    node: Node,
    now: float,
    tips: Tips | None = None,
) -> Probe:
    """Look for a parked step. An outage or a missing permission is only a warning.

    Probes can share `tips`, a recent listing of origin's branches, which each would otherwise make.
    """
    if not node.parked or node.parked["until"] <= now:
        return Probe(True)
    spec = wait_spec(run, node, now) if node.parked["why"] == "wait" else None
    if not (spec and (thread := watched_thread(run, spec))):
        return Probe(False)
    try:
        sight = await Look(forge, project, masker, run, node, thread).at(spec, tips)
    except ForeignPullRequest:
        return Probe(True)  # the driver fails the step
    if decide(spec, sight.thread_state):
        return Probe(True)
    if sight.errors:
        logger.warning(f"cannot tell whether run {run.id} can go on. {sight.errors[0]}")
        return Probe(False)
    note = masker.text(sight.note(waited := seconds_parked(node, now)))
    if not (old := node.watched and node.watched.get("note")):
        return Probe(False, note if sight.checks and are_stuck(sight.checks, waited) else None)
    # The fix that follows can differ between tokens, and each look would then find a change.
    has_none = sight.checks and sight.checks.state == "none"
    is_same = old.partition(".")[0] == (NO_CHECKS if has_none else note.partition(".")[0])
    return Probe(False, None if is_same else note)


class Look:
    """Reads in the order of `decide`, and stops at the first thing that ends the wait."""

    def __init__(
        self,
        forge: ForgeClient,
        project: Project,
        masker: Masker,
        run: Run,
        node: Node,
        thread: Thread,
    ) -> None:
        self._forge, self._project, self._masker, self._run = forge, project, masker, run
        self.thread, self.follower = thread, feedback.follower_of(run, node)
        self._tips: Tips = {}

    @property
    def repository(self) -> Repository:
        if not (self._project.repository and self._project.has_origin):
            raise BatonError(Code.GIT_FAILED, "A `wait` needs a checkout that has an origin.")
        return self._project.repository

    async def at(self, spec: WaitSpec, tips: Tips | None = None) -> Sight:
        self._tips = tips or {}
        for _ in range(_TRIES):
            sight = Sight()
            with sight.noting_errors():
                await self._read(spec, sight)
                if decide(spec, sight.thread_state) in ABOUT_THE_HEAD:
                    self._tips = {}
                    refs, checks, target = sight.refs, sight.checks, sight.conflicts_with
                    sight.checks = sight.conflicts_with = None  # until the head is confirmed
                    if refs and await self._tip(refs) != refs.head.commit:
                        continue
                    sight.checks, sight.conflicts_with = checks, target
            break
        return sight

    async def call(self, ask: Callable[[Forge], T]) -> T:
        return await self._forge.call(ask, Code.READ_FAILED)

    async def _read(self, spec: WaitSpec, sight: Sight) -> None:
        (state, pr, _), sight.refs = await self._status_and_head(spec)
        if state == "merged" and pr:
            sight.merged_into = await self._branch(pr.target)
        sight.state = state
        if state != "open":
            return
        if spec["repeats"] or "feedback" in spec["conditions"]:
            with sight.noting_errors():
                await self._read_feedback(spec, sight)
        if not (refs := sight.refs) or sight.is_replaced or sight.pieces:
            return
        head = refs.head.commit
        if may_be_met(spec, head, "conflict"):
            with sight.noting_errors():
                sight.conflicts_with = await self._conflicting_target(refs)
        if not sight.conflicts_with and may_be_met(spec, head, "checks_passed", "checks_failed"):
            sight.checks = await self.call(lambda api: api.reader.checks(self.thread.number, head))
            is_lost = sight.record and feedback.has_lost_failure(sight.record, self.follower, head)
            if is_lost and sight.checks.state == "failed":
                sight.checks = None

    async def _status(self, spec: WaitSpec) -> ThreadStatus:
        status = await self.call(lambda api: read_status(api, self.thread, spec["prUrl"]))
        if (pr := status.delivered) and not is_own_pull_request(self._run, pr, self._masker):
            message = f"{pr.url} is not one of this run's pull requests. Start a new run."
            raise ForeignPullRequest(Code.READ_FAILED, message)
        return status

    async def _status_and_head(self, spec: WaitSpec) -> tuple[ThreadStatus, PullRequestRefs | None]:
        state, pr, refs = status = await self._status(spec)
        if pr:
            refs = PullRequestRefs(
                Revision(pr.branch, ""), HEADS + pr.branch, pr.target, None, False
            )
        if state != "open" or not refs:
            return status, None
        if tip := await self._tip(refs):
            return status, refs._replace(head=refs.head._replace(commit=tip))
        status = await self._status(spec)  # a merge may have deleted the branch just now
        return ThreadStatus("closed") if status.state == "open" else status, None

    async def _branch(self, name: str) -> Work | None:
        ref = HEADS + name
        tip = self._tips.get(ref) or (await self.repository.origin.ls_remote(ref)).get(ref)
        return Work(branch=name, commit=tip) if tip else None

    async def _tip(self, refs: PullRequestRefs) -> str | None:
        """Ask git, since the forge's API shows a push only some time later."""
        ref = refs.fetch_ref if refs.head.fork else HEADS + refs.head.ref
        tip = self._tips.get(ref) or (await self.repository.origin.ls_remote(ref)).get(ref)
        return tip or (refs.head.commit if refs.head.fork else None)

    async def _read_feedback(self, spec: WaitSpec, sight: Sight) -> None:
        sight.record = record = await read_record(self.repository.origin, self.thread)
        sight.is_replaced = spec["repeats"] and feedback.is_replaced(record, self.follower)
        if "feedback" not in spec["conditions"]:
            return
        follower, definitions = self.follower, self._run.definitions
        if sight.refs and sight.refs.head.fork:  # as for starting a run, only writers count
            follower = follower._replace(accounts=frozenset())
        pieces = await self.call(
            lambda api: feedback.new_feedback(api.reader, self.thread, spec, follower, record)
        )
        if sight.is_replaced:
            pieces = feedback.left_by_successor(pieces, record, follower)
        sight.addressed = list(filter(feedback.is_addressed, pieces))
        triggers = await default_branch_triggers(self._project) if sight.addressed else {}
        if on := definitions.workflows[definitions.name].on:
            triggers.setdefault(definitions.name, on)
        sight.pieces = feedback.for_workflow(pieces, definitions.name, triggers)
        sight.is_replaced = sight.is_replaced and not sight.pieces

    async def _conflicting_target(self, refs: PullRequestRefs) -> Work | None:
        if target := self._tips.get(HEADS + refs.target):
            await fetch_head(self.repository, refs)
            await self.repository.fetch_missing(target)
        else:
            target = await fetch_pull_request(self.repository, refs)
        try:
            await merged_tree(self.repository, refs.head.commit, target)
        except ConflictError:
            return Work(branch=refs.target, commit=target)
        return None
