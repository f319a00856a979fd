"""Apply a job's `--respond` answer and its `/baton` comment command to the run."""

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
from runner.ci.comment_arguments import names_run, other_gate_error, parse_arguments
from runner.ci.responder import Responder, find_responder, refuse_unless_writer, unread_reason
from runner.engine import bookkeeping, controls
from runner.engine.controls import Response
from runner.engine.node import Node
from runner.engine.refusals import refused_gates
from runner.engine.retry import retry
from runner.engine.run import Run
from runner.engine.states import STOPPED, Status
from runner.engine.teardown import has_outcome, is_tearing_down, stopped_in_finally
from runner.errors import BatonError, Code
from runner.project.forge_client import ForgeClient, thread_of
from runner.project.project import Project

logger = logging.getLogger(__name__)

_CHOICES = {"approve": "yes", "reject": "no"}


class RunCommands:
    """The commands that came with a job. Call `check` first: it asks the forge who gave them."""

    def __init__(
        self, job: Job, forge: ForgeClient, respond: tuple[str, str] | None, note: str | None
    ) -> None:
        self._job, self._forge, self._respond, self._note = job, forge, respond, note
        self._responder = Responder()
        self._respond_is_used = False  # it has confirmed an answer that an earlier job recorded
        self._comment = CommandComment("", None)
        self.pipeline_began = time.time()  # an upper bound, lowered by earlier jobs' records
        self.comment_is_applied = False
        self.ignored_reason: str | None = None  # why the comment changed nothing
        self.early_answer_reason: str | None = None  # why `respond` left its gate waiting

    @property
    def command(self) -> CommentCommand | None:
        return self._comment.command

    @property
    def commenter(self) -> str:
        """The author of the event's comment, or "" unless the forge has confirmed the comment."""
        return self._comment.login

    async def check(self, project: Project) -> None:
        job = self._job
        if job.command and job.thread:
            thread, posted = job.thread, job.command
            self._comment = answer = await self._forge.call(
                lambda api: api.answer(thread, posted.comment_id, posted)
            )
            if answer.refusal:
                is_malformed = answer.refusal == posted.problem
                code = Code.INVALID_RESPONSE if is_malformed else Code.ACTOR_REFUSED
                raise BatonError(code, answer.refusal)
        if self._respond and job.repository:
            self._responder = await find_responder(job, project, self._forge)

    async def confirms(self, run: Run, node: Node) -> bool:
        """Return whether this job can confirm the answer that a handoff records for a gate."""
        assert node.answer
        if await self._comment_confirms(run, node):
            return True
        if self._respond != (node.path, node.answer["choice"]):
            return False
        if why := self._unread_reason(run, node):
            message = f"Nothing of run {run.id} was run here: this job cannot confirm an answer."
            raise BatonError(Code.HANDOFF_UNTRUSTED, f"{message} {why}")
        if node.status in STOPPED:  # the answer also holds for its retry
            return True
        was_used, self._respond_is_used = self._respond_is_used, True
        return not was_used

    def fits(self, run: Run) -> bool:
        """Return whether the comment could be meant for this run."""
        command = self.command
        assert command
        arguments = parse_arguments(command, run)
        if arguments.problem:
            return False
        if command.verb == "cancel":
            return not (run.root.settled if arguments.step else has_outcome(run))
        if command.verb == "retry":
            return run.root.status in STOPPED or bool(arguments.step or stopped_in_finally(run))
        return any(map(self._asked_earlier, _matching_gates(command, arguments.step, run.gates)))

    def apply(self, run: Run, mask: Callable[[str], str]) -> None:
        command = self.command
        self._apply_respond(run, mask)
        if command and str(command.comment_id) not in run.root.comments:
            # An ignored comment is not recorded, so that a later job with write access can reply.
            if why := self._execute(run, command, mask):
                self.ignored_reason = why
                logger.info(f"The comment changes nothing. {why}")
                return
            bookkeeping.record_comment(run, str(command.comment_id))
        self.comment_is_applied = True

    def would_apply_comment(self, trial: Run) -> bool:
        """Try the commands on a throwaway copy of the run, without logging or changing `self`."""
        command, commands = self.command, copy(self)
        if self._respond:
            commands._answer(trial, *self._respond, str)
        if not command or str(command.comment_id) in trial.root.comments:
            return False
        return not commands._execute(trial, command, str)

    def answer_after_retry(self, run: Run, mask: Callable[[str], str]) -> None:
        if self._respond and run.latest.get(self._respond[0]) in run.gates:
            self._apply_respond(run, mask)

    def _apply_respond(self, run: Run, mask: Callable[[str], str]) -> None:
        if self._respond and (why := self._answer(run, *self._respond, mask)):
            logger.info(f"The answer changes nothing: {why}")

    async def _comment_confirms(self, run: Run, node: Node) -> bool:
        assert node.answer
        thread, evidence = thread_of(run), node.answer.get("evidence", "")
        if not (thread and self._job.repository and re.fullmatch("[0-9]{1,20}", evidence)):
            return False
        answers = (each.answer for each in run.nodes.values() if each.answer)
        if sum(answer.get("evidence") == evidence for answer in answers) > 1:
            return False
        is_own = self.command is not None and self.command.comment_id == int(evidence)
        comment = self._comment
        if not is_own:
            comment = await self._forge.call(lambda api: api.answer(thread, int(evidence)))
        command = comment.command
        if not command or comment.login != node.answer["by"] or comment.posted < node.asked:
            return False
        arguments = parse_arguments(command, run)
        if arguments.problem or other_gate_error(arguments, node.step.id, node.path):
            return False
        is_same_choice = _choice_of(command) == node.answer["choice"]
        if not (is_same_choice and _matching_gates(command, arguments.step, [node])):
            return False
        # The comment must not have been meant for another run.
        if is_own or any(names_run(target, run.id) for target in command.targets):
            return True
        return await self._forge.call(lambda api: api.list_run_ids(thread)) == [run.id]

    def _answer(self, run: Run, path: str, choice: str, mask: Callable[[str], str]) -> str | None:
        """Answer a gate from `--respond`. Return the reason if that changes nothing."""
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
        if self._respond_is_used or any(
            evidence and (each["choice"], each.get("evidence")) == (choice, evidence)
            for each in given
        ):
            return f'this pipeline has already answered "{choice}" at "{path}".'
        if gate and gate.status is Status.WAITING and (why := self._unread_reason(run, gate)):
            self.early_answer_reason = why
            return why
        note = mask(self._note or self._responder.note) or None
        controls.respond(run, path, Response(choice, "job", self._responder.login, note, evidence))
        return None

    def _unread_reason(self, run: Run, gate: Node) -> str | None:
        why = unread_reason(self._responder, self._job, self.pipeline_began, run, gate)
        if not why:
            refuse_unless_writer(self._responder)
        return why

    def _execute(self, run: Run, command: CommentCommand, mask: Callable[[str], str]) -> str | None:
        """Apply a comment's command. Return the reason if it changes nothing."""
        arguments, by = parse_arguments(command, run), self._comment.login
        if arguments.problem:
            raise BatonError(Code.INVALID_RESPONSE, arguments.problem)
        step = arguments.step
        if why := _left_for_teardown(run, command.verb, step):
            return why
        if command.verb == "cancel":
            controls.cancel(run, step, by)
            return None
        if command.verb == "retry":
            retry(run, step)
            return None
        choice = _choice_of(command)
        gates = [run.find(step)] if step else _matching_gates(command, step, run.gates)
        seen = list(filter(self._asked_earlier, gates))
        answered = _matching_gates(command, step, run.latest.values())
        if all(each.answer for each in gates) and any(
            each.answer and each.answer["choice"] == choice for each in answered
        ):
            return "No gate waits for it, and that answer has been given."
        if len(seen) == 1:
            if problem := other_gate_error(arguments, seen[0].step.id, seen[0].path):
                raise BatonError(Code.INVALID_RESPONSE, problem)
            note = mask(arguments.note) or None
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

    def _asked_earlier(self, gate: Node) -> bool:
        """Return whether the gate asked before the comment: nobody approves an unread question."""
        return gate.asked <= self._comment.posted


def _left_for_teardown(run: Run, verb: str, step: str | None) -> str | None:
    """Return why a command changes nothing while only `finally` is left.

    Comments cross and are repeated, so only one that names `finally` stops it.
    """
    if not is_tearing_down(run) or (step and any(n.is_finally for n in run.find(step).lineage())):
        return None
    hints = {
        "cancel": "To stop that too, post `/baton cancel finally`.",
        "retry": "Post this again when that has run.",
    }
    left = f"Run {run.id} has stopped, and only its `finally` is left."
    return f"{left} {hints[verb]}" if verb in hints else None


def _matching_gates(command: CommentCommand, step: str | None, among: Iterable[Node]) -> list[Node]:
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


def _choice_of(command: CommentCommand) -> str | None:
    return _CHOICES.get(command.verb, command.option)
