"""What people ask of a run through a CI job: an answer, a comment's command, a retry."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from providers.command import Command
from providers.job import Job, Thread
from runner.driver.forge_link import ForgeLink
from runner.engine import controls
from runner.engine.controls import Response
from runner.engine.node import Node
from runner.engine.retry import retry
from runner.engine.run import Run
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
        self._commenter = ""
        self.command: Command | None = None

    async def check(self) -> None:
        job = self._job
        if job.command and job.thread:
            thread, comment = job.thread, job.command.comment_id
            answer = await self._forge.call(lambda api: api.answer(thread, comment))
            if answer.command is None:
                raise BatonError(Code.ACTOR_REFUSED, answer.refusal or "")
            self.command, self._commenter = answer.command, answer.login
        if self._respond and job.repository:
            self._responder = await self._forge.call(_responder)

    async def confirms(self, run: Run, node: Node) -> bool:
        """Whether this job itself can vouch for the answer that a handoff has for a gate."""
        assert node.answer
        choice, evidence = node.answer["choice"], node.answer.get("evidence", "")
        if self._respond == (node.path, choice) and node is run.latest[node.path]:
            return True
        thread = thread_of(run)
        uses = sum(
            bool(n.answer and n.answer.get("evidence") == evidence) for n in run.nodes.values()
        )
        if not (thread and self._job.repository and evidence.isdecimal() and uses == 1):
            return False
        command = (await self._forge.call(lambda api: api.answer(thread, int(evidence)))).command
        if command is None or _choice_of(command) != choice:
            return False
        # The comment must not have been meant for another run or gate.
        runs = await self._forge.call(lambda api: api.runs_in(thread))
        own = self.command is not None and self.command.comment_id == command.comment_id
        named = any(names_run(target, run.id) for target in command.targets)
        return (own or named or runs == [run.id]) and step_named(command, run.id) in (
            None,
            node.path,
        )

    def apply(self, run: Run, mask: Callable[[str], str], say: Callable[[str], None]) -> None:
        if self._respond:
            path, choice = self._respond
            gate = run.latest.get(path)
            if (gate.settled and not gate.answer) if gate else run.root.settled:
                say(f'"{path}" was never asked in this run, so the answer is not needed.')
            else:
                note = self._note and mask(self._note)
                controls.respond(run, path, Response(choice, "job", self._responder, note or None))
        command = self.command
        if command and str(command.comment_id) not in run.root.comments:
            self._obey(run, command, mask(command.note) or None)
            run.update(run.root, comments=[*run.root.comments, str(command.comment_id)])

    def _obey(self, run: Run, command: Command, note: str | None) -> None:
        step = step_named(command, run.id)
        if command.verb == "cancel":
            controls.cancel(run, step, self._commenter)
        elif command.verb == "retry":
            retry(run, step)
        else:
            gates = [step] if step else gates_for(run, command)
            if len(gates) != 1:
                waiting = ", ".join(node.path for node in run.gates) or "none"
                raise BatonError(
                    Code.INVALID_RESPONSE,
                    f"The comment fits {len(gates)} of the gates that wait in run {run.id} "
                    f"({waiting}). Post another that ends with the step's name.",
                )
            evidence = str(command.comment_id)
            response = Response(_choice_of(command), "comment", self._commenter, note, evidence)
            controls.respond(run, gates[0], response)


def gates_for(run: Run, command: Command) -> list[str]:
    kind = "choose" if command.verb == "choose" else "approve"
    fitting = (q for q in controls.questions(run) if q["kind"] == kind)
    return [q["step"] for q in fitting if _choice_of(command) in q["options"]]


def names_run(target: str, run: str) -> bool:
    return len(target) >= 5 and run.startswith(target)


def step_named(command: Command, run: str) -> str | None:
    return next((target for target in command.targets if not names_run(target, run)), None)


def thread_name(thread: Thread) -> str:
    return f"{thread.kind}:{thread.number}"


def thread_of(run: Run) -> Thread | None:
    kind, _, number = (run.header["origin"].get("thread") or "").partition(":")
    if not number.isdecimal():
        return None
    return Thread("issue" if kind == "issue" else "request", int(number))


def _choice_of(command: Command) -> str | None:
    return _CHOICES.get(command.verb, command.option)


def _responder(api: Forge) -> str:
    """Who let this job into a protected environment, or else who started or played it."""
    approvals = api.approvals()
    access = api.access(approvals[0].login) if approvals else api.starter()
    if access.refusal:
        raise BatonError(Code.ACTOR_REFUSED, f"The answer was not taken. {access.refusal}")
    return access.login
