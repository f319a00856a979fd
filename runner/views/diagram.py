"""Builds a workflow's graph as boxes and arrows, for mermaid.py and layout.py to draw.

A fan-out's steps are drawn once, with a count of their items' statuses, so the size depends on the
workflow and not on the run. A workflow that is too large is truncated.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runner.engine.node import Node
from runner.engine.run import Run
from runner.language.definition import Definitions, DeliveryOptions, Loop, Step, Workflow
from runner.views.forge_steps import action_label
from runner.views.phrases import clipped, limit_text
from runner.views.priority import URGENCY, held_paths, rank, shown_status, tally, top_ranked

MAX_BOXES = 150
MAX_ARROWS = 400  # Mermaid refuses more than 500
_MAX_LINE = 48


class Arrow(NamedTuple):
    start: str
    end: str
    loop: str = ""  # the label, if this is a loop's back edge


class Box:
    def __init__(self, key: str, title: str, shape: str) -> None:
        self.key = key  # generated, so it is safe in any syntax
        self.title = clipped(title, _MAX_LINE)
        self.shape = shape  # "gate", "end", "more", or the kind of the step's action
        self.remarks: list[str] = []
        self.is_fan_out = False
        self.status: str | None = None
        self.node: Node | None = None  # the most urgent of the nodes that the box represents
        self.boxes: list[Box] = []
        self.arrows: list[Arrow] = []  # between its boxes

    def walk(self) -> Iterator["Box"]:
        """Yield the boxes inside this one, at any depth."""
        for box in self.boxes:
            yield box
            yield from box.walk()


def diagram(definitions: Definitions, run: Run | None = None, limit: int = MAX_BOXES) -> Box:
    """Build the root box. Nested workflows are expanded breadth first, up to `limit` boxes."""
    flow = definitions.workflows[definitions.name]
    root = Box("s", definitions.name, "workflow")
    root.remarks = [_loop_label(flow.loop)] if flow.loop else []
    queue = deque([(root, flow, [run.root] if run else [])])
    boxes, arrows, held = limit, MAX_ARROWS, held_paths(run) if run else set()
    while queue:
        parent, flow, scopes = queue.popleft()
        if parent is not root and len(flow.steps) > boxes:
            parent.remarks.append(f"{len(flow.steps):,} steps, not drawn")
            continue
        steps = _chosen(flow, scopes, boxes)
        for step in steps:
            nodes = [scope.children[step.id] for scope in scopes if step.id in scope.children]
            members = [i for n in nodes for i in n.children.values()] if step.for_each else nodes
            inner = definitions.child_of(step)
            box = _box(f"{parent.key}_{step.position}", step, inner)
            if run:
                is_over = run.root.settled or parent.status in ("skipped", "succeeded")
                _set_status(box, nodes, members, held, "skipped" if is_over else "pending")
            parent.boxes.append(box)
            if inner:
                queue.append((box, inner, members))
        wanted = _arrows(steps, {s.id: b.key for s, b in zip(steps, parent.boxes, strict=True)})
        parent.arrows = _limit_arrows(wanted, arrows)
        boxes, arrows = boxes - len(steps), arrows - len(parent.arrows)
        omitted = {"steps": len(flow.steps) - len(steps)}
        omitted["arrows"] = len(wanted) - len(parent.arrows)
        if cut := " and ".join(f"{n:,} more {noun}" for noun, n in omitted.items() if n):
            parent.boxes.append(Box(f"{parent.key}_more", cut, "more"))
    return root


def _chosen(flow: Workflow, scopes: Sequence[Node], limit: int) -> list[Step]:
    def step_rank(step: Step) -> int:
        node = scopes[0].children.get(step.id) if scopes else None
        return rank(node.status if node else "pending", "")

    return top_ranked(list(flow.steps.values()), limit, step_rank)


def _box(key: str, step: Step, inner: Workflow | None) -> Box:
    box = Box(key, step.id, "gate" if step.gate else "end" if step.end else step.action.kind)
    box.is_fan_out = step.for_each is not None
    gate = step.gate
    traits = (
        gate and ("approval" if gate.kind == "approve" else " / ".join(gate.options)),
        step.for_each and "for each item",
        action_label(step.action),
        inner and inner.name and f"runs {inner.name}",
        inner and inner.loop and _loop_label(inner.loop),
        step.is_finally and "however the run ends",
        step.ends_turn and inner and "winds down at its limit",
        step.condition and "conditional",
        step.break_if and "may break",
        step.deliver and _delivery_label(step.deliver),
        step.end and f"end: {step.end}",
    )
    if text := ", ".join(trait for trait in traits if trait):
        box.remarks.append(clipped(text, _MAX_LINE))
    return box


def _delivery_label(delivery: DeliveryOptions) -> str:
    if delivery.kind == "push":
        return "pushes"
    return "opens or adds to a pull request" if delivery.push_to_pr else "opens a pull request"


def _set_status(
    box: Box, nodes: Sequence[Node], members: Sequence[Node], held: set[str], unopened: str
) -> None:
    """`unopened` is the status of a step in a workflow that has not been entered."""
    box.node = min(nodes, key=lambda node: URGENCY.index(node.status), default=None)
    box.status = shown_status(box.node, held) if box.node else unopened
    if len(members) > 1 or (box.is_fan_out and members):
        box.remarks.append(tally(shown_status(node, held) for node in members))
    else:
        again = f", pass {box.node.number}" if box.node and box.node.number > 1 else ""
        limit = f", {limit_text(box.node.limit)}" if box.node and box.node.limit else ""
        box.remarks.append(box.status + again + limit)


def _arrows(steps: Sequence[Step], keys: dict[str, str]) -> list[Arrow]:
    forward = [Arrow(keys[need], keys[s.id]) for s in steps for need in s.needs if need in keys]
    if last := next((step for step in steps if step.is_finally), None):
        followed = {need for step in steps for need in step.needs} | {last.id}
        forward += [Arrow(keys[s.id], keys[last.id]) for s in steps if s.id not in followed]
    back = [
        Arrow(keys[step.id], keys[step.loop.back_to], _loop_label(step.loop))
        for step in steps
        if step.loop and step.loop.back_to and step.loop.back_to in keys
    ]
    return forward + back


def _limit_arrows(arrows: list[Arrow], limit: int) -> list[Arrow]:
    """Keep `limit` arrows. Prefer loops and each box's last incoming arrow, which sets its row."""
    last = set({arrow.end: arrow for arrow in arrows if not arrow.loop}.values())
    return top_ranked(arrows, limit, lambda arrow: not (arrow.loop or arrow in last))


def _loop_label(loop: Loop) -> str:
    return f"up to {loop.max_iterations:,} times"
