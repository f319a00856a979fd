"""A checked workflow, in the form that the engine runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

if TYPE_CHECKING:
    from runner.language.expressions import Expression
    from runner.language.templates import Template, ValueTemplate
    from runner.language.types import Type

Mode = Literal["checkout", "read-only", "new", "continue"]
Isolation = Literal["none", "worktree", "sandbox"]


class Requirements(NamedTuple):
    env: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    network: bool | tuple[str, ...] | None = None
    isolation: Isolation | None = None


class SetupCommand(NamedTuple):
    command: str
    env: tuple[str, ...]
    watch: tuple[str, ...]


class Gate(NamedTuple):
    kind: Literal["approve", "choose"]
    message: Template
    options: tuple[str, ...]  # ("yes", "no") for an approval
    default: str | None
    required: bool


class ForEach(NamedTuple):
    items: Expression
    max_parallel: int | None


class Loop(NamedTuple):
    max_iterations: int
    condition: Expression | None  # `while`
    back_to: str | None  # None for a workflow's loop
    range: tuple[str, ...]  # the ids that it repeats, in file order


class Delivery(NamedTuple):
    kind: Literal["pr", "push"]
    title: Template | None
    body: Template | None
    draft: bool
    labels: tuple[Template, ...]
    key: Template | None


class Action:
    """What a step does. Each kind is a frozen subclass, tagged by `kind`.

    The tag finds its syntax in `language.actions`. If it is leased, the tag also finds its handler
    in `engine.actions` and its executor in `driver.steps.actions`.
    """

    kind: ClassVar[str]
    label: ClassVar[str] = ""  # how a graph marks the step
    is_leased: ClassVar[bool] = True  # False if the engine carries it out by itself
    # False if it touches no file of the project. It then gets no worktree, merges nothing and
    # inherits no `requires`, and a driver takes it whatever its `only` says.
    uses_workspace: ClassVar[bool] = True
    writes_by_default: ClassVar[bool] = False  # inside a step that has opened a branch


@dataclass(frozen=True)
class CommandAction(Action):
    kind = "command"

    script: str


@dataclass(frozen=True)
class PromptAction(Action):
    kind = "prompt"
    label = "agent"
    writes_by_default = True

    template: Template  # of `prompt`, or the text of `prompt_file`
    agent: str | None
    model: str | None
    continues_session: bool
    session_from: str | None
    max_turns: int | None
    interactive: bool


@dataclass(frozen=True)
class WorkflowAction(Action):
    kind = "workflow"
    is_leased = False
    writes_by_default = True

    workflow: Workflow | str  # inline, or a name in Definitions.workflows


@dataclass(frozen=True)
class NoAction(Action):
    """The action of a step that only asks at a gate, or ends its workflow."""

    kind = "none"
    is_leased = False
    writes_by_default = True  # it keeps the mode of the step around it


class Step(NamedTuple):
    id: str
    position: int  # in its workflow, from 0
    needs: tuple[str, ...]
    action: Action
    condition: Expression | None  # `if`
    break_if: Expression | None
    end: str | None
    env: Mapping[str, Template]
    arguments: Mapping[str, ValueTemplate]  # `with`
    output: Type | None
    for_each: ForEach | None
    loop: Loop | None
    gate: Gate | None
    allow_failure: bool
    continue_on_failure: bool
    artifacts: tuple[str, ...]
    once: bool  # also true for a command with its own `approve`
    workspace: Mode | None
    deliver: Delivery | None
    requires: Requirements
    timeout: float | None  # seconds
    budget: int | None  # tokens
    has_scorers: bool

    @property
    def is_interactive(self) -> bool:
        return isinstance(self.action, PromptAction) and self.action.interactive


class Graph(NamedTuple):
    """How one workflow's steps relate. Every id here is of that workflow.

    A read made inside an inline child counts as a read by the step that holds the child, and
    `session.from` counts as a read.
    """

    # What must have settled before a step is decided: its needs, the earlier steps that it reads,
    # and the looping step of any range that these are in and it is not.
    waits: Mapping[str, tuple[str, ...]]
    waited_by: Mapping[str, tuple[str, ...]]  # the reverse, with a key for every step
    # The other steps of its loop that a step reads and does not need: it sees their previous pass.
    # Only steps that have such reads are keys.
    looks_back: Mapping[str, frozenset[str]]
    looper: Mapping[str, str]  # a step in a step loop's range -> the step that has the `loop`


class Workflow(NamedTuple):
    name: str | None  # None when inline
    description: str
    steps: Mapping[str, Step]  # in file order
    graph: Graph
    inputs: Mapping[str, Type]
    outputs: Mapping[str, Expression]
    ends: Mapping[str, Literal["succeeded", "failed"]]
    loop: Loop | None
    timeout: float | None
    budget: int | None
    setup: SetupCommand | None
    requires: Requirements  # `defaults.requires`
    model: str | None  # `defaults.model`
    # What is read inside it of each step, its own or an outer one: ("log",), ("outputs", "n")
    paths_read: Mapping[str, set[tuple[str | int, ...]]]


class Agent(NamedTuple):
    instructions: str
    model: str | None


class Secret(NamedTuple):
    description: str | None
    url: str | None


class CustomTool(NamedTuple):
    command: str
    env: tuple[str, ...]
    tokens: bool


class ProjectConfig(NamedTuple):
    tools: Mapping[str, str]
    custom_tools: Mapping[str, CustomTool]
    protected: tuple[str, ...]
    unprotected: tuple[str, ...]


class Definitions(NamedTuple):
    """All that a run pins. `files` is the stored form, and the rest is parsed from it."""

    name: str
    files: Mapping[str, str]  # path under the Baton folder -> text, with no BOM and LF line ends
    workflows: Mapping[str, Workflow]  # `name` and all that it runs, directly or not
    agents: Mapping[str, Agent]
    secrets: Mapping[str, Secret]
    config: ProjectConfig
    run_format: int  # whose rules the files were read by

    def child_of(self, step: Step) -> Workflow | None:
        """The workflow that a step runs, whether it is inline or a file."""
        if not isinstance(step.action, WorkflowAction):
            return None
        child = step.action.workflow
        return self.workflows[child] if isinstance(child, str) else child
