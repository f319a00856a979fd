"""A workflow's graph as boxes and arrows, to be drawn as Mermaid or SVG.

A fan-out's steps are drawn once, with a count of their items' statuses. So the size follows the
workflow, never the run, and a workflow that is too large is cut.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runner.engine.node import Node
from runner.engine.run import Run
from runner.language.definition import Definitions, Loop, Step, Workflow
from runner.views.phrases import clipped
from runner.views.priority import URGENCY, held_paths, most_telling, rank, standing, tally

MOST_BOXES = 150
MOST_ARROWS = 400  # Mermaid refuses more than 500
_LONGEST_LINE = 48


class Arrow(NamedTuple):
    start: str
    end: str
    loop: str = ""  # the words on one that leads back


class Box:
    def __init__(self, key: str, title: str, shape: str) -> None:
        self.key = key  # ours, so it is safe in any syntax
        self.title = clipped(title, _LONGEST_LINE)
        self.shape = shape  # "gate", "end", "more", or the kind of the step's action
        self.remarks: list[str] = []
        self.many = False  # a fan-out
        self.status: str | None = None
        self.node: Node | None = None  # the most telling of those that it stands for
        self.boxes: list[Box] = []
        self.arrows: list[Arrow] = []  # between its boxes

    def walk(self) -> Iterator["Box"]:
        """All the boxes inside it."""
        for box in self.boxes:
            yield box
            yield from box.walk()


def diagram(definitions: Definitions, run: Run | None = None, most: int = MOST_BOXES) -> Box:
    """The box that holds the workflow's steps. Outer workflows are opened first, while they fit."""
    flow = definitions.workflows[definitions.name]
    root = Box("s", definitions.name, "workflow")
    root.remarks = [_repeats(flow.loop)] if flow.loop else []
    agenda = deque([(root, flow, [run.root] if run else [])])
    boxes, arrows, held = most, MOST_ARROWS, held_paths(run) if run else set()
    while agenda:
        holder, flow, scopes = agenda.popleft()
        if holder is not root and len(flow.steps) > boxes:
            holder.remarks.append(f"{len(flow.steps):,} steps, not drawn")
            continue
        steps = _chosen(flow, scopes, boxes)
        for step in steps:
            nodes = [scope.children[step.id] for scope in scopes if step.id in scope.children]
            members = [i for n in nodes for i in n.children.values()] if step.for_each else nodes
            inner = definitions.child_of(step)
            box = _box(f"{holder.key}_{step.position}", step, inner)
            if run:
                _mark(box, nodes, members, held)
            holder.boxes.append(box)
            if inner:
                agenda.append((box, inner, members))
        wanted = _arrows(steps, {s.id: b.key for s, b in zip(steps, holder.boxes, strict=True)})
        holder.arrows = _fewest_missed(wanted, arrows)
        boxes, arrows = boxes - len(steps), arrows - len(holder.arrows)
        lacking = {
            "steps": len(flow.steps) - len(steps),
            "arrows": len(wanted) - len(holder.arrows),
        }
        if cut := " and ".join(
            f"{count:,} more {what}" for what, count in lacking.items() if count
        ):
            holder.boxes.append(Box(f"{holder.key}_more", cut, "more"))
    return root


def _chosen(flow: Workflow, scopes: Sequence[Node], most: int) -> list[Step]:
    def telling(step: Step) -> int:
        node = scopes[0].children.get(step.id) if scopes else None
        return rank(node.status if node else "pending", "")

    return most_telling(list(flow.steps.values()), most, telling)


def _box(key: str, step: Step, inner: Workflow | None) -> Box:
    box = Box(key, step.id, "gate" if step.gate else "end" if step.end else step.action.kind)
    box.many = step.for_each is not None
    gate = step.gate
    traits = (
        gate and ("approval" if gate.kind == "approve" else " / ".join(gate.options)),
        step.for_each and "for each item",
        step.action.label,
        inner and inner.name and f"runs {inner.name}",
        inner and inner.loop and _repeats(inner.loop),
        step.condition and "conditional",
        step.break_if and "may break",
        step.deliver and ("opens a request" if step.deliver.kind == "pr" else "pushes"),
        step.end and f"end: {step.end}",
    )
    if said := ", ".join(trait for trait in traits if trait):
        box.remarks.append(clipped(said, _LONGEST_LINE))
    return box


def _mark(box: Box, nodes: Sequence[Node], members: Sequence[Node], held: set[str]) -> None:
    box.node = min(nodes, key=lambda node: URGENCY.index(node.status), default=None)
    box.status = standing(box.node, held) if box.node else "pending"
    if len(members) > 1 or (box.many and members):
        box.remarks.append(tally(standing(node, held) for node in members))
    else:
        again = f", pass {box.node.number}" if box.node and box.node.number > 1 else ""
        box.remarks.append(box.status + again)


def _arrows(steps: Sequence[Step], keys: dict[str, str]) -> list[Arrow]:
    forward = [Arrow(keys[need], keys[s.id]) for s in steps for need in s.needs if need in keys]
    back = [
        Arrow(keys[step.id], keys[step.loop.back_to], _repeats(step.loop))
        for step in steps
        if step.loop and step.loop.back_to and step.loop.back_to in keys
    ]
    return forward + back


def _fewest_missed(arrows: list[Arrow], most: int) -> list[Arrow]:
    """Where not all fit, each box keeps the last one that leads to it, to keep its place."""
    last = set({arrow.end: arrow for arrow in arrows if not arrow.loop}.values())
    return most_telling(arrows, most, lambda arrow: not (arrow.loop or arrow in last))


def _repeats(loop: Loop) -> str:
    return f"up to {loop.max_iterations:,} times"
