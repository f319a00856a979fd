"""Search a workflow for kinds of step, and for what its steps require of a driver."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

from runner.engine.mcp import keys_of
from runner.engine.node import Node
from runner.engine.run import Run
from runner.language.confinement import Confined
from runner.language.definition import (
    Definitions,
    Fallback,
    PromptAction,
    Requirements,
    SetupCommand,
    Step,
    Workflow,
)


class Inherited(NamedTuple):
    requires: Requirements
    setup: SetupCommand | None
    confined: Confined


def inherited(node: Node) -> Inherited:
    """Merge the node's settings with its ancestors'. Lists add up; otherwise the nearest wins."""
    layers: list[Requirements] = []  # nearest first
    setup = None
    for each in node.lineage():
        if each.workflow:
            layers.append(each.workflow.requires)
            setup = setup or each.workflow.setup
        if each.is_step:
            layers.append(each.step.requires)
    confined = reduce(Confined.inside, reversed(layers), Confined())
    requires = Requirements(
        env=tuple(dict.fromkeys(key for layer in reversed(layers) for key in layer.env)),
        labels=tuple(dict.fromkeys(name for layer in reversed(layers) for name in layer.labels)),
        network=confined.network,
        isolation=confined.isolation,
        host=any(layer.host for layer in layers),
    )
    return Inherited(requires, setup, confined)


def confined_steps(definitions: Definitions) -> Iterator[tuple[str, Step, Confined]]:
    """Yield the path of each command and prompt, with what it inherits. Like calls count once."""
    seen: set[tuple[int, Confined]] = set()

    def walk(flow: Workflow, prefix: str, outer: Confined) -> Iterator[tuple[str, Step, Confined]]:
        if (id(flow), outer) in seen:
            return
        seen.add((id(flow), outer))
        for step in flow.steps.values():
            confined = outer.inside(flow.requires).inside(step.requires)
            if child := definitions.child_of(step):
                yield from walk(child, f"{prefix}{step.id}.", confined)
            elif step.action.is_leased and step.action.uses_workspace:
                yield prefix + step.id, step, confined

    return walk(definitions.workflows[definitions.name], "", Confined())


def strict_requirements(definitions: Definitions) -> Iterator[tuple[str, Requirements]]:
    """Yield each step that has a strict minimum, with the network and isolation that it covers."""
    for path, _, confined in confined_steps(definitions):
        network = confined.network if confined.has_strict_network else None
        isolation = None if confined.strict_isolation == "none" else confined.strict_isolation
        if network is not None or isolation:
            yield path, Requirements(network=network, isolation=isolation, strict=True)


def opens_branches(definitions: Definitions) -> bool:
    """Whether any step or file has `workspace: new`."""
    of_files = (flow.opens_branch for flow in definitions.workflows.values())
    return any(of_files) or any(step.workspace == "new" for step in all_steps(definitions))


def fallbacks_of(node: Node) -> tuple[Fallback, ...]:
    """Return a prompt's `fallback`, or else that of the nearest `defaults`."""
    action = node.step.action
    if not isinstance(action, PromptAction):
        return ()
    lists = (action.fallback, *(each.flow.fallback for each in node.lineage() if each.workflow))
    return next((each for each in lists if each is not None), ())


def fallback_at(node: Node, number: int) -> Fallback | None:
    """Return one of a prompt's `fallback`, counting from 1. Its own tool and model are number 0."""
    listed = fallbacks_of(node) if number > 0 else ()
    return listed[number - 1] if 0 < number <= len(listed) else None


def all_workflows(definitions: Definitions) -> Iterator[Workflow]:
    """Yield the workflow of each pinned file, and every inline workflow in them."""
    left = list(definitions.workflows.values())
    while left:
        workflow = left.pop()
        yield workflow
        children = map(definitions.child_of, workflow.steps.values())
        left += (child for child in children if child and child.name is None)


def all_steps(definitions: Definitions) -> Iterator[Step]:
    return (step for workflow in all_workflows(definitions) for step in workflow.steps.values())


def all_requires(definitions: Definitions) -> Iterator[Requirements]:
    for workflow in all_workflows(definitions):
        yield workflow.requires
        yield Requirements(env=workflow.setup.env if workflow.setup else ())
        yield from (step.requires for step in workflow.steps.values())


def required_secrets(definitions: Definitions) -> frozenset[str]:
    of_steps = (key for requires in all_requires(definitions) for key in requires.env)
    return frozenset(of_steps).union(keys_of(definitions.mcp))


def guarded_secrets(definitions: Definitions) -> frozenset[str]:
    """Return the secrets that are withheld from every step that does not require them."""
    of_tools = (key for tool in definitions.config.custom_tools.values() for key in tool.env)
    servers = (*definitions.config.mcp.values(), *definitions.mcp.values())
    of_servers = (key for server in servers for key in server.guarded_keys)
    return required_secrets(definitions).union(definitions.secrets, of_tools, of_servers)


def step_contains(run: Run, step: Step, test: Callable[[Step], bool]) -> bool:
    """Whether the step, or one nested in it, passes the test. Results are cached by `test`."""
    flow = run.definitions.child_of(step)
    return test(step) or (flow is not None and workflow_contains(run, flow, test))


def workflow_contains(run: Run, flow: Workflow, test: Callable[[Step], bool]) -> bool:
    known, key = run.schedule.contents, (id(flow), test)
    if key not in known:
        known[key] = any(step_contains(run, step, test) for step in flow.steps.values())
    return known[key]


def declares_artifacts(step: Step) -> bool:
    return bool(step.artifacts)


def asks_approval(step: Step) -> bool:
    return step.gate is not None and step.gate.kind == "approve"


def delivers(step: Step) -> bool:
    return step.deliver is not None


def is_once(step: Step) -> bool:
    return step.once


def is_prompt(step: Step) -> bool:
    return isinstance(step.action, PromptAction)
