"""Runs a prompt step by offering it to the session as a task, and waiting for the result.

The executor does the rest as for any prompt: the worktree before, the checks and the commit after.
"""

import asyncio
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal

from runner.agents.resume import background_note
from runner.driver.run_context import RunContext
from runner.driver.steps.environment import StepContext
from runner.driver.steps.prompt import workspace_notes
from runner.driver.task import Task as LeaseTask
from runner.engine.messages import Lease, Session, StepResult
from runner.engine.node import Node
from runner.fs.file_info import format_paths
from runner.language.definition import PromptAction
from runner.language.types import json_schema, parse_type
from runner.skill.exchange import Exchange, Offer, Task, task_attempts, task_id
from runner.workspace.kept_refs import KEPT
from runner.workspace.loans import end_loan, lend
from runner.workspace.readonly_check import Snapshot, TreeScanner
from runner.workspace.step_worktree import StepWorktree
from runner.workspace.worktree import slot_folder

_POLL_SECONDS = 0.05
_SESSION_TOOL = "session"


class SessionPrompts:
    def __init__(self, context: RunContext, exchange: Exchange) -> None:
        self._context, self._exchange = context, exchange
        self._ids: dict[str, str] = {}  # each attempt's task, until its report
        self._open: set[str] = set()  # the attempts that wait for the session

    def is_open(self, attempt: str) -> bool:
        return attempt in self._open and not self._exchange.has_answer(self._ids[attempt])

    def forget(self, task: LeaseTask) -> None:
        """Drop a reported attempt's answer, unless the next worker still needs it."""
        name = self._ids.pop(task.lease["attempt"], None)
        if name and (task.stopping != "interrupted" or task.result["outcome"] != "released"):
            self._exchange.drop_answer(name)

    async def run(self, step: StepContext, worktree: StepWorktree | None) -> StepResult:
        lease = step.task.lease
        node = step.run.attempts[lease["attempt"]]
        name = self._ids[lease["attempt"]] = task_id(node)
        # Baton has no copy of the conversation, so a later agent gets the run's record instead.
        step.task.result["session"] = Session(tool=_SESSION_TOOL, id=name, how="fresh")
        earlier, last = task_attempts(node)[1:], self._exchange.offer_of(name)
        lost = await self._restore_edits(step, earlier, worktree)
        if last and last["directory"] != str(step.path) and _access(lease) != "read-only":
            lost = "This task was begun earlier, in another directory. Check what this one lacks."
        if lost or not earlier:  # an answer that waits is not about what is in this worktree
            self._exchange.drop_answer(name)
        notes = await workspace_notes(step, worktree)
        if earlier:
            notes.append(lost or "This task was begun earlier. Any edits so far are in its files.")
        task = _describe(step, node, notes)
        step.output.line("baton: A coding session does this prompt.")
        offer = Offer(
            id=name,
            step=node.path,
            number=node.number,
            directory=task["directory"],
            checkout=str(self._context.project.root),
            answered=None,
            is_returned=False,
        )
        # Lent before it is offered, and until it is answered, so that any other end is safe.
        slot = self._slot_of(step.path)
        if slot:
            lend(slot, lease["run"], name)
        self._exchange.remember(offer)
        try:
            result = await self._await_result(task, lease)
        finally:
            self._open.discard(lease["attempt"])
            self._exchange.withdraw(name)
        is_returned = not self._exchange.is_with_others(name)
        self._exchange.remember(offer | {"answered": lease["attempt"], "is_returned": is_returned})
        if slot and is_returned:
            end_loan(slot)
        if isinstance(outputs := result.get("outputs"), dict) and "output" not in lease:
            step.output.line(f"says: {outputs['text']}")
        return result

    def _slot_of(self, directory: Path) -> Path | None:
        """Return None for the user's checkout."""
        repository, slot = self._context.project.repository, slot_folder(directory)
        return slot if repository and slot.parent == repository.home else None

    async def _await_result(self, task: Task, lease: Lease) -> StepResult:
        repository, scanner = self._context.project.repository, None
        if repository and task["access"] != "checkout":
            scanner = TreeScanner(repository.git, [self._context.project.home.root])
        before = await scanner.scan() if scanner else {}
        self._exchange.offer(task)
        self._open.add(lease["attempt"])
        result = await self._next_answer(task["id"])
        if scanner and result["outcome"] == "success":
            # A session works in the checkout by habit. Only it can tell whose changes those are.
            changed = _changed_paths(before, await scanner.scan())
            if changed:
                task["problem"] = _checkout_problem(changed, task, self._context.project.root)
                self._exchange.offer(task)
                self._exchange.drop_answer(task["id"])
                result = await self._next_answer(task["id"])
        return result

    async def _next_answer(self, task: str) -> StepResult:
        while not (result := self._exchange.answer(task)):
            await asyncio.sleep(_POLL_SECONDS)
        return result

    async def _restore_edits(
        self, step: StepContext, earlier: list[str], worktree: StepWorktree | None
    ) -> str | None:
        """Put back the edits that no worker committed. Return a note if that is impossible.

        Opening the worktree has saved them under a kept ref, and reset it.
        """
        lease = step.task.lease
        if not (earlier and worktree and lease["workspace"]["mode"] in ("new", "continue")):
            return None
        workspace = self._context.workspace
        kept = await workspace.kept_work()
        prefixes = (f"{KEPT}{attempt}-files-" for attempt in (lease["attempt"], *earlier))
        ref = next((ref for prefix in prefixes for ref in kept if ref.startswith(prefix)), None)
        if ref and await worktree.restore_kept(kept[ref]):
            await workspace.repository.git.run("update-ref", "-d", ref, kept[ref])
            step.output.line("baton: That work is back in the worktree, and its ref is removed.")
        elif ref:
            return (
                "This task was begun earlier, but those edits are not in its files. They are in "
                f"the commit {kept[ref]}. Make them again."
            )
        elif worktree.conflict:
            return "Edits made while a conflict was open were not kept. Make them again."
        return None


def _changed_paths(before: Snapshot, after: Snapshot) -> list[str]:
    return sorted({path for path, _ in before.items() ^ after.items()})


def _checkout_problem(changed: list[str], task: Task, checkout: Path) -> str:
    fix = f"make them in {task['directory']} instead, and " * (task["access"] == "worktree")
    is_fatal = task["directory"] == str(checkout)
    return (
        f"The user's checkout changed while this task was open: {format_paths(changed)}. If you "
        f"made those changes, {fix}undo them in the checkout. Leave alone what anyone else changed"
        f"{', though it will fail this step' * is_fatal}. Then give the result again."
    )


def _access(lease: Lease) -> Literal["worktree", "checkout", "read-only"]:
    if lease["workspace"]["mode"] in ("new", "continue"):
        return "worktree"
    if lease.get("keepEdits"):
        return "checkout"
    return "worktree" if "rebuildFor" in lease and lease["workspace"]["start"] else "read-only"


def _describe(step: StepContext, node: Node, notes: list[str]) -> Task:
    lease, mask = step.task.lease, step.masker.text
    prompt = mask("\n\n".join(filter(None, [lease.get("instructions"), lease["prompt"], *notes])))
    session = lease.get("session")
    if session and session["tool"] != _SESSION_TOOL and session.get("background"):
        prompt = background_note(mask(session["background"])) + prompt
    file = step.scratch / "task.md"
    file.write_bytes(prompt.encode(errors="replace"))
    # The session's shell has none of a step's variables.
    named = set(re.findall(r"\b(?:BATON|TEAMAI)_\w+", prompt))
    scope = lease["envScope"] | {"provide": []}
    variables = step.environment(scope).variables
    own = (name for name in sorted(named) if variables.get(name) != step.secrets.environ.get(name))
    return Task(
        id=task_id(node),
        attempt=lease["attempt"],
        step=lease["step"],
        directory=str(step.path),
        access=_access(lease),
        prompt=prompt,
        prompt_file=str(file),
        rules=list(map(mask, _rules(lease, node.rebuilding or node, step))),
        variables={name: variables[name] for name in own if name in variables},
        schema=json_schema(parse_type(lease["output"])) if "output" in lease else None,
        expires=datetime.fromisoformat(at).timestamp() if (at := lease.get("expiresAt")) else None,
    )


def _rules(lease: Lease, node: Node, step: StepContext) -> Iterator[str]:
    prompt = node.step.action
    assert isinstance(prompt, PromptAction)
    if lease.get("answer"):
        yield "It is one question. Answer it, and do nothing else."
    if lease.get("interactive"):
        yield "Do it together with the user, and give the result when they say that it is done."
    if (session := lease.get("session")) and session["step"] != lease["step"]:
        yield f'It continues the conversation of the step "{session["step"]}".'
    if (head := lease["workspace"].get("head")) and (target := head["target"]["commit"]):
        yield f"This is a pull request's head. `git diff {target}...HEAD` shows its changes."
    if model := lease.get("model"):
        yield f"The workflow prefers the model {model}. Use it if you can choose a subagent's."
    if turns := step.run.definitions.max_turns(prompt, lease.get("tool")):
        yield f"Take at most {turns} turns of your own. Baton cannot count them here."
