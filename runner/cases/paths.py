"""Steps' paths, such as `upgrade[3].change`, in a workflow that has not run."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from runner.engine.node import Node
from runner.language.definition import Definitions, Step, Workflow, WorkflowAction
from runner.language.diagnostics import suggest


class StepPath(NamedTuple):
    """Both are empty for the run itself."""

    ids: tuple[str, ...]
    indexes: tuple[int | None, ...]  # an item's, for each id


def path_of(node: Node) -> StepPath:
    ids: list[str] = []
    indexes: list[int | None] = []
    for each in reversed(list(node.lineage())):
        if each.is_step:
            ids.append(each.step.id)
            indexes.append(None)
        elif not each.is_root:
            indexes[-1] = each.index
    return StepPath(tuple(ids), tuple(indexes))


def name_of_run(definitions: Definitions) -> str:
    """Return what stands for the whole run in `assume`."""
    return "." if "run" in definitions.workflows[definitions.name].steps else "run"


def root_step(definitions: Definitions) -> Step:
    return Step("", 0, (), WorkflowAction(definitions.name))


def find_step(definitions: Definitions, text: str) -> tuple[StepPath, list[Step]]:
    """Return the path, and the steps along it from the run's own down. Raises ValueError."""
    steps = [root_step(definitions)]
    indexes: list[int | None] = []
    for part in () if text in (".", name_of_run(definitions)) else text.split("."):
        if not (found := re.fullmatch(r"([^\[\]]+)(?:\[([0-9]{1,9})\])?", part)):
            raise ValueError("is not a step's path, such as fix.test or upgrade[3].edit")
        name, flow = found[1], definitions.child_of(steps[-1])
        if flow is None:
            raise ValueError(
                f'"{steps[-1].id}" has no steps inside; to give an output, write '
                f"`{steps[-1].id}: {{ {name}: … }}`"
            )
        if name not in flow.steps:
            where = f'"{steps[-1].id}"' if steps[1:] else f'the workflow "{definitions.name}"'
            raise ValueError(f'{where} has no step "{name}"{step_hint(name, flow)}')
        steps.append(flow.steps[name])
        if found[2] and not steps[-1].for_each:
            raise ValueError(f'"{name}" has no `for_each`, so it has no items; remove the index')
        indexes.append(int(found[2]) if found[2] else None)
    return StepPath(tuple(step.id for step in steps[1:]), tuple(indexes)), steps


def step_hint(name: str, flow: Workflow) -> str:
    inside = next((path for path, step in steps_in_file(flow) if step.id == name), None)
    return f'; did you mean "{inside}"?' if inside else suggest(name, flow.steps)


def steps_in_file(flow: Workflow, prefix: str = "") -> Iterator[tuple[str, Step]]:
    """Yield the steps of a workflow and of its inline workflows, with their paths."""
    for step in flow.steps.values():
        yield prefix + step.id, step
        if isinstance(step.action, WorkflowAction) and not isinstance(step.action.workflow, str):
            yield from steps_in_file(step.action.workflow, f"{prefix}{step.id}.")
