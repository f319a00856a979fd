"""Describe what a run has done, for an agent whose session has expired."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.states import Status
from runner.language.definition import PromptAction, WaitAction
from runner.language.values import to_text

RUN_LIMIT = 12_000  # characters, for one run
_TEXT_LIMIT = 2_000
_PASSES = 10  # of each step
_STEPS = 200


def background_for(run: Run, node: Node) -> str:
    """Describe the thread's earlier runs, and the steps around this one."""
    earlier = run.root.memory["background"] if run.root.memory else ""
    steps = (step for scope in node.lineage() for step in _steps_in(scope))
    passes = {each: None for step in islice(steps, _STEPS) for each in _last_passes(step)}
    for wait in _waits_in_prompt(run, node):
        passes.pop(wait, None)
    return "\n\n".join(filter(None, [earlier, describe_run(run, passes, "This run")]))


def describe_run(run: Run, nodes: Iterable[Node], title: str, limit: int = RUN_LIMIT) -> str:
    """Give the request, and as many of the nodes' latest results as fit."""
    lines = [f"## {title}", *(truncate_middle(line, limit // 6) for line in _request(run))]
    room, kept = limit - sum(map(len, lines)), []
    began = [node for node in nodes if node.attempts]
    for node in sorted(began, key=lambda each: each.attempts[-1]["revision"], reverse=True):
        text = "\n".join(_results(node, min(_TEXT_LIMIT, limit // 6)))
        if (room := room - len(text)) < 0:
            kept.append("[Earlier steps are left out.]")
            break
        kept.append(text)
    return "\n".join([*lines, *filter(None, reversed(kept))])


def truncate_middle(text: str, limit: int) -> str:
    """Truncate the middle of a text: the task is at the start, and the latest state at the end."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half} characters left out …]\n{text[-half:]}"


def _waits_in_prompt(run: Run, node: Node) -> Iterator[Node]:
    """Yield the waits whose whole news the prompt gives. Twice, it would be answered twice."""
    if not isinstance(prompt := node.step.action, PromptAction):
        return
    for placeholder in prompt.template.placeholders:
        whole = re.fullmatch(r"steps\.([\w-]+)\.outputs", placeholder.expression.source)
        found = NodeScope(run, node).resolve(whole[1]) if whole else None
        if found and isinstance(found.step.action, WaitAction):
            yield found


def _steps_in(scope: Node) -> Iterator[Node]:
    """Yield a workflow's steps at any depth. A fan-out's items are other conversations."""
    for step in () if scope.is_fan_out else scope.children.values():
        yield step
        yield from _steps_in(step)


def _last_passes(step: Node) -> Iterator[Node]:
    node: Node | None = step
    while node and node.number > step.number - _PASSES:
        yield node
        node = node.previous


def _request(run: Run) -> Iterator[str]:
    event = run.header.get("event") or {}
    if isinstance(thread := event.get("thread"), dict) and thread.get("title"):
        kind = "pull request" if thread.get("kind") == "pr" else "issue"
        yield f"On {kind} {to_text(thread.get('number'))}: {to_text(thread['title'])}"
    if text := event.get("text"):
        yield f"The request was: {to_text(text)}"
    if inputs := {name: value for name, value in run.header["inputs"].items() if value is not None}:
        yield f"The inputs were: {to_text(inputs)}"


def _results(node: Node, limit: int) -> Iterator[str]:
    name = f"Step {node.path}" + f", pass {node.number}," * (node.number > 1)
    action = node.step.action if node.has_action else None
    if node.outputs is not None and isinstance(action, PromptAction | WaitAction):
        verb = "answered" if isinstance(action, PromptAction) else "waited, and found"
        yield f"{name} {verb}: {truncate_middle(to_text(node.outputs), limit)}"
    elif node.session and node.status is not Status.SUCCEEDED:
        yield f"{name} began, and did not finish."
    if node.failure:
        yield f"{name} stopped: {truncate_middle(node.failure['message'], limit // 2)}"
    if (changes := node.changes) and (count := len(changes["commits"])):
        commits = f"{changes['from'][:12]}..{changes['to'][:12]}"
        yield f"{name} made {count} commit{'s' * (count > 1)}: {commits}"
    if node.pr_url:
        yield f"{name} delivered to the pull request {node.pr_url}"
