"""What people ask of a run through a CI job: an answer, a comment's command, a retry."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING

from providers.command import Command
from providers.job import Job, Thread
from providers.records import Answer
from runner.driver.forge_link import ForgeLink
from runner.engine import controls
from runner.engine.controls import Response
from runner.engine.node import Node
from runner.engine.retry import retry
from runner.engine.run import Run
from runner.engine.states import STOPPED
from runner.errors import BatonError, Code

if TYPE_CHECKING:
    from providers.forge import Forge

_CHOICES = {"approve": "yes", "reject": "no"}


class Orders:
    """Call `check` first: it asks the platform who gave them."""

    def __init__(
        self, job: Job, forge: ForgeLink, respond: tuple[str, str] | None, note: str | None
    ) -> None:
        self._job, self._forge, self._respond, self._note = job, forge, respond, note
        self._responder: str | None = None
        self._respond_is_spent = False  # on confirming an answer that an earlier job recorded
        self._comment = Answer("", None)

    @property
    def command(self) -> Command | None:
        return self._comment.command

    async def check(self) -> None:
        job = self._job
        if job.command and job.thread:
            thread, posted = job.thread, job.command
            answer = await self._forge.call(
                lambda api: api.answer(thread, posted.comment_id, posted)
            )
            if answer.refusal:
                is_miswritten = answer.refusal == posted.problem
                code = Code.INVALID_RESPONSE if is_miswritten else Code.ACTOR_REFUSED
                raise BatonError(code, answer.refusal)
            self._comment = answer
        if self._respond and job.repository:
            self._responder, note = await self._forge.call(_responder)
            self._note = self._note or note

    async def confirms(self, run: Run, node: Node) -> bool:
        """Whether this job itself can vouch for the answer that a handoff has for a gate."""
        assert node.answer
        if await self._comment_confirms(run, node):
            return True
        if self._respond != (node.path, node.answer["choice"]):
            return False
        if node.status in STOPPED:  # the answer also holds for its retry
            return True
        was_spent, self._respond_is_spent = self._respond_is_spent, True
        return not was_spent

    def fits(self, run: Run) -> bool:
        """Whether the comment could be meant for this run."""
        command = self.command
        assert command
        step = step_named(command, run.id)
        if step and step not in run.latest:
            return False
        if command.verb == "cancel":
            return not run.root.settled
        if command.verb == "retry":
            return run.root.status in STOPPED or bool(step)
        return any(self._saw(gate) for gate in _gates_for(run, command, run.gates))

    def apply(self, run: Run, mask: Callable[[str], str], say: Callable[[str], None]) -> None:
        command = self.command
        if self._respond and (why := self._answer(run, *self._respond, mask)):
            say(f"The answer changes nothing: {why}")
        if command and str(command.comment_id) not in run.root.comments:
            if why := self._obey(run, command, mask(command.note) or None):
                say(f"The comment changes nothing: {why}")
            run.update(run.root, comments=[*run.root.comments, str(command.comment_id)])

    def answer_after_retry(self, run: Run, mask: Callable[[str], str]) -> None:
        if self._respond and run.latest.get(self._respond[0]) in run.gates:
            self._answer(run, *self._respond, mask)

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
        if _choice_of(command) != node.answer["choice"] or not _gates_for(run, command, [node]):
            return False
        # It must not have been meant for another run.
        if is_own or any(names_run(target, run.id) for target in command.targets):
            return True
        return await self._forge.call(lambda api: api.runs_in(thread)) == [run.id]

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
        note = mask(self._note or "") or None
        controls.respond(run, path, Response(choice, "job", self._responder, note, evidence))
        return None

    def _obey(self, run: Run, command: Command, note: str | None) -> str | None:
        """Gives the reason, if there is nothing to do."""
        step, by = step_named(command, run.id), self._comment.login
        if command.verb == "cancel":
            controls.cancel(run, step, by)
            return None
        if command.verb == "retry":
            retry(run, step)
            return None
        choice = _choice_of(command)
        gates = [run.find(step)] if step else _gates_for(run, command, run.gates)
        seen = list(filter(self._saw, gates))
        if len(seen) == 1:
            response = Response(choice, "comment", by, note, str(command.comment_id))
            controls.respond(run, seen[0].path, response)
            return None
        if gates and not seen:
            return f'it was posted before "{gates[0].path}" asked. To answer that, post another.'
        answered = _gates_for(run, command, run.latest.values())
        if not gates and any(each.answer and each.answer["choice"] == choice for each in answered):
            return "no gate waits for it, and that answer has been given."
        waiting = ", ".join(node.path for node in islice(run.gates, 10))
        cure = f"These wait: {waiting}. Post another that ends with the step's name."
        raise BatonError(
            Code.INVALID_RESPONSE,
            f"The comment fits {len(seen) or 'none'} of the gates of run {run.id}. "
            + (cure if waiting else "None waits now."),
        )

    def _saw(self, gate: Node) -> bool:
        """A second approval of one question must not pass the next, which nobody has read."""
        return gate.asked <= self._comment.posted


def _gates_for(run: Run, command: Command, among: Iterable[Node]) -> list[Node]:
    kind, step = "choose" if command.verb == "choose" else "approve", step_named(command, run.id)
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


def names_run(target: str, run: str) -> bool:
    return len(target) >= 5 and run.startswith(target)


def step_named(command: Command, run: str) -> str | None:
    return next((target for target in command.targets if not names_run(target, run)), None)


def thread_name(thread: Thread) -> str:
    return f"{thread.kind}:{thread.number}"


def thread_of(run: Run) -> Thread | None:
    kind, _, number = (run.header["origin"].get("thread") or "").partition(":")
    if not re.fullmatch("[0-9]{1,20}", number):
        return None
    return Thread("issue" if kind == "issue" else "request", int(number))


def _choice_of(command: Command) -> str | None:
    return _CHOICES.get(command.verb, command.option)


def _responder(api: Forge) -> tuple[str, str]:
    """Who let this job into a protected environment, with their note, or else who started it."""
    approvals = api.approvals()
    access = api.access(approvals[0].login) if approvals else api.starter()
    if access.refusal:
        raise BatonError(Code.ACTOR_REFUSED, f"The answer was not taken. {access.refusal}")
    return access.login, approvals[0].note if approvals else ""
