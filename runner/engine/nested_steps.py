"""Search a step's definition, including its nested workflows, for a kind of step."""

from collections.abc import Callable

from runner.engine.run import Run
from runner.language.definition import PromptAction, Step, Workflow


def step_contains(run: Run, step: Step, test: Callable[[Step], bool]) -> bool:
    """Whether the step, or one nested in it, passes the test. Results are cached by `test`."""
    flow = run.definitions.child_of(step)
    return test(step) or (flow is not None and has_step(run, flow, test))


def has_step(run: Run, flow: Workflow, test: Callable[[Step], bool]) -> bool:
    known, key = run.schedule.contents, (id(flow), test)
    if key not in known:
        known[key] = any(step_contains(run, step, test) for step in flow.steps.values())
    return known[key]


def declares_artifacts(step: Step) -> bool:
    return bool(step.artifacts)


def delivers(step: Step) -> bool:
    return step.deliver is not None


def is_once(step: Step) -> bool:
    return step.once


def prompts(step: Step) -> bool:
    return isinstance(step.action, PromptAction)
