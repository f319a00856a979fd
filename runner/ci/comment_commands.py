"""What people ask of a run through a CI job: an answer, a comment's command, a retry."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable, Iterable
from copy import copy
from itertools import islice
from shlex import quote

from providers.comment_command import CommentCommand
from providers.job import Job
from providers.records import CommandComment
from runner.ci.comment_arguments import meaning_of, names_run, other_gate_named
from runner.ci.responder import Responder, find_responder, refuse_unless_writer, why_unread
from runner.engine import bookkeeping, controls
from runner.engine.controls import Response
from runner.engine.node import Node
from runner.engine.refusals import refused_gates
from runner.engine.retry import retry
from runner.engine.run import Run
from runner.engine.states import STOPPED, Status
from runner.errors import BatonError, Code
from runner.project.forge_client import ForgeClient, thread_of
from runner.project.project import Project

logger = logging.getLogger(__name__)

_CHOICES = {"approve": "yes", "reject": "no"}


class RunCommands:
    """Call `check` first: it asks the platform who gave them."""

    def __init__(
        self, job: Job, forge: ForgeClient, respond: tuple[str, str] | None, note: str | None
    ) -> None:
        self._job, self._forge, self._respond, self._note = job, forge, respond, note
        self._responder = Responder()
        self._respond_is_spent = False  # on confirming an answer that an earlier job recorded
        self._comment = CommandComment("", None)
        self.pipeline_began = time.time()  # at the latest: an earlier job may know better
        self.comment_is_applied = False
        self.comment_is_void: str | None = None  # why it changed nothing
        self.answer_is_early: str | None = None  # why `respond` left its gate waiting

    @property
    def command(self) -> CommentCommand | None:
        return self._comment.command

    @property
    def commenter(self) -> str:
        """The author of the event's comment, if the platform has confirmed that there is one."""
        return self._comment.login

    async def check(self, project: Project) -> None:
        job = self._job
        if job.command and job.thread:
            thread, posted = job.thread, job.command
            self._comment = answer = await self._forge.call(
                lambda api: api.answer(thread, posted.comment_id, posted)
            )
            if answer.refusal:
                is_miswritten = answer.refusal == posted.problem
                code = Code.INVALID_RESPONSE if is_miswritten else Code.ACTOR_REFUSED
                raise BatonError(code, answer.refusal)
        if self._respond and job.repository:
            self._responder = await find_responder(job, project, self._forge)

    async def confirms(self, run: Run, node: Node) -> bool:
        """Whether this job itself can vouch for the answer that a handoff has for a gate."""
        assert node.answer
        if await self._comment_confirms(run, node):
            return True
        if self._respond != (node.path, node.answer["choice"]):
            return False
        if why := self._why_unread(run, node):
            message = f"Nothing of run {run.id} was run here: this job cannot confirm an answer."
            raise BatonError(Code.HANDOFF_UNTRUSTED, f"{message} {why}")
        if node.status in STOPPED:  # the answer also holds for its retry
            return True
        was_spent, self._respond_is_spent = self._respond_is_spent, True
        return not was_spent

    def fits(self, run: Run) -> bool:
        """Whether the comment could be meant for this run."""
        command = self.command
        assert command
        meaning = meaning_of(command, run)
        if meaning.problem:
            return False
        if command.verb == "cancel":
            return not run.root.settled
        if command.verb == "retry":
            return run.root.status in STOPPED or bool(meaning.step)
        return any(map(self._saw, _gates_for(command, meaning.step, run.gates)))

    def apply(self, run: Run, mask: Callable[[str], str]) -> None:
        command = self.command
        if self._respond and (why := self._answer(run, *self._respond, mask)):
            logger.info(f"The answer changes nothing: {why}")
        if command and str(command.comment_id) not in run.root.comments:
            # A void one is not recorded, so that a later job, which may comment, finds it void too.
            if why := self._obey(run, command, mask):
                self.comment_is_void = why
                logger.info(f"The comment changes nothing. {why}")
                return
            bookkeeping.record_comment(run, str(command.comment_id))
        self.comment_is_applied = True

    def would_apply_comment(self, trial: Run) -> bool:
        """Try `apply` on a throwaway copy of the run, with no message and no change here."""
        command, commands = self.command, copy(self)
        if self._respond:
            commands._answer(trial, *self._respond, str)
        if not command or str(command.comment_id) in trial.root.comments:
            return False
        return not commands._obey(trial, command, str)

    def answer_after_retry(self, run: Run, mask: Callable[[str], str]) -> None:
        waits = self._respond and run.latest.get(self._respond[0]) in run.gates
        if self._respond and waits and (why := self._answer(run, *self._respond, mask)):
            logger.info(f"The answer changes nothing: {why}")

    async def _comment_confirms(self, run: Run, node: Node) -> bool:
        assert node.answer
        thread, evidence = thread_of(run), node.answer.get("evidence", "")
        if not (thread and self._job.repository and re.fullmatch("[0-9]{1,20}", evidence)):
            return False
        if sum(_evidence(each) == evidence for each in run.nodes.values()) > 1:
            return False
        is_own = self.command is not None and self.command.comment_id == int(evidence)
        comment = self._comment
        if not is_own:
            comment = await self._forge.call(lambda api: api.answer(thread, int(evidence)))
        command = comment.command
        if not command or comment.login != node.answer["by"] or comment.posted < node.asked:
            return False
        meaning = meaning_of(command, run)
        if meaning.problem or other_gate_named(meaning, node.step.id, node.path):
            return False
        if _choice_of(command) != node.answer["choice"]:
            return False
        if not _gates_for(command, meaning.step, [node]):
            return False
        # It must not have been meant for another run.
        if is_own or any(names_run(target, run.id) for target in command.targets):
            return True
        return await self._forge.call(lambda api: api.list_run_ids(thread)) == [run.id]

    def _answer(self, run: Run, path: str, choice: str, mask: Callable[[str], str]) -> str | None:
        """Gives the reason, if there is nothing to do."""
        gate = run.latest.get(path)
        if (gate.settled and not gate.answer) if gate else run.root.settled:
            return f'"{path}" was never asked in this run.'
        # Several jobs of a pipeline may carry one answer, while a loop has gone on to ask again.
        evidence = self._job.pipeline and f"pipeline {self._job.pipeline}"
        given = (
            each.answer
            for each in run.nodes.values()
            if each.path == path and each.answer and not _is_for_retry(run, each)
        )
        if self._respond_is_spent or any(
            evidence and (each["choice"], each.get("evidence")) == (choice, evidence)
            for each in given
        ):
            return f'this pipeline has already answered "{choice}" at "{path}".'
        if gate and gate.status is Status.WAITING and (why := self._why_unread(run, gate)):
            self.answer_is_early = why
            return why
        note = mask(self._note or self._responder.note) or None
        controls.respond(run, path, Response(choice, "job", self._responder.login, note, evidence))
        return None

    def _why_unread(self, run: Run, gate: Node) -> str | None:
        why = why_unread(self._responder, self._job, self.pipeline_began, run, gate)
        if not why:
            refuse_unless_writer(self._responder)
        return why

    def _obey(self, run: Run, command: CommentCommand, mask: Callable[[str], str]) -> str | None:
        """Gives the reason, if there is nothing to do."""
        meaning, by = meaning_of(command, run), self._comment.login
        if meaning.problem:
            raise BatonError(Code.INVALID_RESPONSE, meaning.problem)
        step = meaning.step
        if command.verb == "cancel":
            controls.cancel(run, step, by)
            return None
        if command.verb == "retry":
            retry(run, step)
            return None
        choice = _choice_of(command)
        gates = [run.find(step)] if step else _gates_for(command, step, run.gates)
        seen = list(filter(self._saw, gates))
        answered = _gates_for(command, step, run.latest.values())
        if all(each.answer for each in gates) and any(
            each.answer and each.answer["choice"] == choice for each in answered
        ):
            return "No gate waits for it, and that answer has been given."
        if len(seen) == 1:
            if problem := other_gate_named(meaning, seen[0].step.id, seen[0].path):
                raise BatonError(Code.INVALID_RESPONSE, problem)
            note = mask(meaning.note) or None
            response = Response(choice, "comment", by, note, str(command.comment_id))
            controls.respond(run, seen[0].path, response)
            return None
        if gates and not seen:
            return f'It was posted before "{gates[0].path}" asked. To answer that, post another.'
        waiting = ", ".join(node.path for node in islice(run.gates, 10))
        hint = "None waits now."
        if waiting:
            hint = f"These wait: {waiting}. Post another, with the step's name before any note."
        elif refused := refused_gates(run):
            hint += f" To ask again, post `/baton retry {quote(refused[0].path)}`."
        raise BatonError(
            Code.INVALID_RESPONSE,
            f"The comment fits {len(seen) or 'none'} of the gates of run {run.id}. {hint}",
        )

    def _saw(self, gate: Node) -> bool:
        """A second approval of one question must not pass the next, which nobody has read."""
        return gate.asked <= self._comment.posted


def _gates_for(command: CommentCommand, step: str | None, among: Iterable[Node]) -> list[Node]:
    kind = "choose" if command.verb == "choose" else "approve"
    return [
        node
        for node in among
        if step in (None, node.path)
        and (gate := node.step.gate)
        and gate.kind == kind
        and _choice_of(command) in gate.options
    ]


def _is_for_retry(run: Run, node: Node) -> bool:
    return node.status in STOPPED and (node.is_current or run.root.retries > 0)


def _evidence(node: Node) -> str | None:
    return node.answer.get("evidence") if node.answer else None


def _choice_of(command: CommentCommand) -> str | None:
    return _CHOICES.get(command.verb, command.option)
