"""Work out what each workflow's pipeline must do, from the workflow and those that it calls."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from providers.plan import Events, WorkflowPlan
from runner.agents.registry import TOOLS
from runner.engine.requirements import all_steps
from runner.errors import Code
from runner.language.definition import (
    FINALLY_SECONDS,
    Definitions,
    PostAction,
    PromptAction,
    ReadAction,
    WaitAction,
)
from runner.language.diagnostics import Diagnostic, raise_errors
from runner.language.folder import Folder
from runner.language.pull import pull
from runner.language.yaml_reader import read_yaml
from runner.sync.placement import Placement
from runner.sync.settings import read_settings

DEFAULT_MINUTES = 60
SPARE_MINUTES = 10  # to install agents before the steps, and to upload the handoff after them
_INPUT_TYPES = {"string": "string", "words": "string", "number": "number", "boolean": "boolean"}


def plan_workflows(folder: Folder) -> tuple[WorkflowPlan, ...]:
    """Plan each workflow that has `on`, or raise if one is invalid."""
    found: list[Diagnostic] = []
    folder.text("workflows", found)
    raise_errors(Code.WORKFLOW_INVALID, found)
    # Without this machine's tools and cached versions, so that every machine plans the same.
    checked = pull(folder, {}, (), TOOLS)
    keys = read_settings(folder).get("keys", {})
    return tuple(plan_workflow(checked.pin(name), keys) for name in names_with_on(folder))


def names_with_on(folder: Folder) -> list[str]:
    paths = folder.workflow_paths()
    return [name for name in paths if any(_has_on(folder, path) for path in paths[name])]


def plan_workflow(definitions: Definitions, keys: Mapping[str, Sequence[str]]) -> WorkflowPlan:
    flow, placement = definitions.workflows[definitions.name], Placement(definitions, keys)
    assert flow.on
    longest = flow.timeout or max((step.timeout or 0 for step in all_steps(definitions)), default=0)
    teardown = FINALLY_SECONDS if flow.finally_step else 0
    scorers = definitions.scorers.values()
    judging = max((each.timeout * (2 if each.check else 1) for each in scorers), default=0)
    minutes = math.ceil((longest + teardown + judging) / 60) + SPARE_MINUTES
    actions, on = [step.action for step in all_steps(definitions)], flow.on
    waits = [action for action in actions if isinstance(action, WaitAction)]
    may_park = bool(waits or teardown) or any(isinstance(each, PromptAction) for each in actions)
    return WorkflowPlan(
        name=definitions.name,
        description=flow.description,
        events=Events(**on._asdict()),
        inputs={name: _INPUT_TYPES.get(type.kind, "json") for name, type in flow.inputs.items()},
        jobs=placement.jobs,
        minutes=minutes if flow.timeout else max(minutes, DEFAULT_MINUTES),
        uses=frozenset(_uses(definitions)),
        # Without a timeout, a job may reach its time limit and hand the run on.
        may_continue=placement.may_continue or bool(placement.jobs and not flow.timeout),
        choices={name: type.words for name, type in flow.inputs.items() if type.kind == "words"},
        waits=frozenset(condition for wait in waits for condition in wait.conditions),
        may_park=may_park,
        watches_issues=placement.may_watch_issue and bool(on.comments or on.labels or on.issue),
        longest_wait=max((wait.up_to for wait in waits), default=0),
        defaults=flow.input_defaults,
    )


def _has_on(folder: Folder, path: str) -> bool:
    """Whether the file has the key, or may have had it if it is empty or cannot be parsed."""
    text = folder.files[path]
    if not (isinstance(text, str) and text.strip()):
        return True
    if not re.search(r"""\bon["']?\s*:""", text):
        return False
    root = read_yaml(text, path, [])
    return root is None or (isinstance(root.value, dict) and "on" in root.value)


def _uses(definitions: Definitions) -> Iterator[str]:
    for step in all_steps(definitions):
        action = step.action
        if step.deliver:
            yield step.deliver.kind
            yield from ["push"] if step.deliver.push_to_pr else []
        if isinstance(action, PostAction):
            yield from action.posts
            yield from ["to"] if action.to else []
        elif isinstance(action, ReadAction):
            yield from ["read_issues"] if action.what != "pulls" else []
            yield from ["read_pulls"] if action.what != "issues" else []
        elif isinstance(action, WaitAction):
            yield "wait"
