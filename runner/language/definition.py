"""The data model of a compiled workflow, which is what the engine runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

if TYPE_CHECKING:
    from runner.language.diagnostics import Diagnostic
    from runner.language.expressions import Expression
    from runner.language.prices import Price
    from runner.language.templates import Template, ValueTemplate
    from runner.language.types import Type

Mode = Literal["checkout", "read-only", "new", "continue"]
Isolation = Literal["none", "worktree", "sandbox"]
Network = bool | tuple[str, ...] | None
Invoke = Literal["allow", "ask", "deny"]

MAX_POSTS = 25
FINALLY = "finally"  # the id of the step that holds a file's `finally`
FINALLY_SECONDS = 600
FINALLY_KEYS = ("id", "needs", "if", "command", "env", "output", "timeout", "requires")
RUN_BRANCH = "_run"  # ends the name of the branch that a file's own `workspace: new` opens


class Requirements(NamedTuple):
    env: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    network: Network = None
    isolation: Isolation | None = None
    strict: bool = False  # its network and isolation are a minimum for everything inside
    host: bool = False


class SetupCommand(NamedTuple):
    command: str
    env: tuple[str, ...]
    watch: tuple[str, ...]
    cache: tuple[str, ...] = ()  # folders under "~/", or in the worktree
    folder: str | None = None  # as `Workflow.folder`, of the file that has it
    version: str | None = None  # a digest of that folder, whose scripts it may run


class Model(NamedTuple):
    """A model by its real name. Where plain text may stand in its place, that may be an alias."""

    name: str
    effort: str | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.effort} effort)" if self.effort else self.name


Aliases = Mapping[str, Mapping[str, Model]]  # by alias, and then by tool


class Fallback(NamedTuple):
    """What a prompt uses at a quota. None keeps the step's tool, or means the tool's own model."""

    tool: str | None
    model: str | Model | None


class Gate(NamedTuple):
    kind: Literal["approve", "choose"]
    message: Template
    options: tuple[str, ...]  # ("yes", "no") for an approval
    default: str | None
    required: bool


class ForEach(NamedTuple):
    items: Expression
    max_parallel: int | None
    max_parallel_input: str | None = None  # the input that gives it instead


class Loop(NamedTuple):
    max_iterations: int
    condition: Expression | None  # `while`
    back_to: str | None  # None for a workflow's loop
    range: tuple[str, ...]  # the ids that it repeats, in file order


class DeliveryOptions(NamedTuple):
    kind: Literal["pr", "push"]
    title: Template | None
    body: Template | None
    draft: bool
    labels: tuple[Template, ...]
    key: Template | None
    branch: Template | None = None
    reviewers: tuple[Template, ...] = ()
    push_to_pr: bool = False  # in a run on a pull request, it is a push: see `delivery_kind`

    @property
    def may_push_elsewhere(self) -> bool:
        """Whether some run may push its commits to a branch whose name is not Baton's."""
        return self.kind == "push" or self.push_to_pr or self.branch is not None


class Trigger(NamedTuple):
    """A workflow's `on`."""

    comments: tuple[str, ...] = ()  # words in lower case, or "*"
    labels: tuple[str, ...] = ()
    issue: bool = False
    pull_request: tuple[str, ...] = ()  # "opened" and "updated"
    checks_failed: tuple[str, ...] = ()  # names of pipelines, or "*"
    push: tuple[str, ...] = ()  # globs of branches
    schedule: tuple[str, ...] = ()  # cron expressions
    accounts: tuple[str, ...] = ()  # `from`
    anyone: bool = False


class Action:
    """What a step does. Each kind is a frozen subclass, tagged by `kind`.

    `kind` is the key of its syntax in `language.actions` and, if it is leased to a driver, of its
    handler in `engine.actions` and its executor in `driver.steps.actions`.
    """

    kind: ClassVar[str]
    label: ClassVar[str] = ""  # how a graph marks the step
    is_leased: ClassVar[bool] = True  # False if the engine runs it without a driver
    # False if it touches no file of the project. It then gets no worktree, merges nothing and
    # inherits no `requires`, and a driver runs it regardless of its `only` filter.
    uses_workspace: ClassVar[bool] = True
    writes_by_default: ClassVar[bool] = False  # when nested in a step that opened a branch


@dataclass(frozen=True)
class CommandAction(Action):
    kind = "command"

    script: str
    writes: tuple[Template, ...] = ()


@dataclass(frozen=True)
class PromptAction(Action):
    kind = "prompt"
    label = "agent"
    writes_by_default = True

    template: Template  # of `prompt`, or the text of `prompt_file`
    agent: str | None
    model: str | Model | Template | None
    continues_session: bool
    session_from: str | None
    max_turns: int | None
    interactive: bool
    thread_session: bool = False
    fallback: tuple[Fallback, ...] | None = None  # None inherits `defaults.fallback`
    mcp: tuple[str, ...] | None = None  # None inherits `defaults.mcp`
    tool: str | None = None
    is_unattended: bool = False  # `permissions: unattended`


@dataclass(frozen=True)
class AnswerAction(PromptAction):
    """A prompt that is one question. It never writes."""

    label = "answer"
    writes_by_default = False

    reads_base: bool = False  # `workspace: new`, which gives it a throw-away worktree at the base


@dataclass(frozen=True)
class ReadAction(Action):
    kind = "read"
    label = "read"
    uses_workspace = False

    what: Literal["thread", "issues", "pulls"]
    query: ValueTemplate  # a number for "thread", and otherwise the map of filters


@dataclass(frozen=True)
class PostAction(Action):
    kind = "post"
    label = "post"
    uses_workspace = False

    # The step's keys, except `to`, in their long forms: `comment` is always {body, update?}.
    posts: Mapping[str, ValueTemplate]
    to: ValueTemplate | None


@dataclass(frozen=True)
class WaitAction(Action):
    kind = "wait"
    label = "wait"
    uses_workspace = False

    conditions: tuple[str, ...]  # `for`
    up_to: float  # seconds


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
    writes_by_default = True  # it inherits the mode of the enclosing step


class Budget(NamedTuple):
    tokens: int | None = None
    usd: float | None = None


class Step(NamedTuple):
    id: str
    position: int  # in its workflow, from 0
    needs: tuple[str, ...]
    action: Action
    condition: Expression | None = None  # `if`
    break_if: Expression | None = None
    end: str | None = None
    env: Mapping[str, Template] = {}
    arguments: Mapping[str, ValueTemplate] = {}  # `with`
    output: Type | None = None
    for_each: ForEach | None = None
    loop: Loop | None = None
    gate: Gate | None = None
    allow_failure: bool = False
    continue_on_failure: bool = False
    artifacts: tuple[str, ...] = ()
    once: bool = False  # also true for a command with its own `approve`
    workspace: Mode | None = None
    deliver: DeliveryOptions | None = None
    requires: Requirements = Requirements()
    timeout: float | None = None  # seconds
    budget: Budget | None = None
    scorers: tuple[str, ...] = ()
    scores_all: bool = False  # `sampling: all`
    commit: Template | None = None  # its commit message
    ends_turn: bool = False  # `on_limit: end_turn`
    is_finally: bool = False

    @property
    def reads_base(self) -> bool:
        return isinstance(self.action, AnswerAction) and self.action.reads_base

    @property
    def is_interactive(self) -> bool:
        return isinstance(self.action, PromptAction) and self.action.interactive


class Graph(NamedTuple):
    """The dependencies among one workflow's steps, by step id.

    A read inside an inline sub-workflow counts as a read by the enclosing step. `session.from`
    also counts as a read.
    """

    # The steps that must settle before a step can start: its needs, the earlier steps that it
    # reads, and the step with the `loop` of any other loop that these are in.
    waits: Mapping[str, tuple[str, ...]]
    waited_by: Mapping[str, tuple[str, ...]]  # the reverse, with a key for every step
    # The steps of its loop that a step reads but does not need, and so sees the previous pass of.
    # Steps without such reads have no entry.
    looks_back: Mapping[str, frozenset[str]]
    loop_owner: Mapping[str, str]  # each step in a step loop -> the step that has the `loop` key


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
    budget: Budget | None
    setup: SetupCommand | None
    requires: Requirements  # `defaults.requires`
    model: str | Model | None  # `defaults.model`
    # The paths that it reads of each step, its own or an outer one: ("log",), ("outputs", "n")
    paths_read: Mapping[str, set[tuple[str | int, ...]]]
    on: Trigger | None = None
    max_posts: int = MAX_POSTS
    # The paths that it reads of `event`, with those of its inline workflows: ("pr", "diff")
    event_paths: frozenset[tuple[str | int, ...]] = frozenset()
    fallback: tuple[Fallback, ...] | None = None  # `defaults.fallback`
    mcp: tuple[str, ...] | None = None  # `defaults.mcp`
    input_defaults: Mapping[str, Any] = {}  # `defaults.inputs`
    opens_branch: bool = False  # `workspace: new`
    invoke: Invoke | None = None
    alias: str | None = None
    folder: str | None = None  # the path of its file's own folder, among the pinned files

    @property
    def finally_step(self) -> Step | None:
        step = self.steps.get(FINALLY)
        return step if step and step.is_finally else None


def step_mode(step: Step, outer: Mode | None, child: Workflow | None) -> Mode | None:
    """Return a step's mode, given that of the step around it. None leaves it to the default."""
    if not step.action.uses_workspace:
        return "checkout"
    if step.workspace:
        return step.workspace
    if outer in ("new", "continue"):
        return "continue" if step.action.writes_by_default else "read-only"
    return "new" if child and child.opens_branch and not outer else outer


class Agent(NamedTuple):
    instructions: str
    file: str  # as it is shown
    model: str | Model | None = None
    effort: str | None = None
    tools: tuple[str, ...] | None = None  # None sets no limit
    denied_tools: tuple[str, ...] = ()
    max_turns: int | None = None
    left_off: tuple[Diagnostic, ...] = ()  # a warning for each key that has no effect
    servers: Mapping[str, Diagnostic] = {}  # the MCP servers that it names, with a warning if off
    by_tool: Mapping[str, Agent] = {}  # takes its place in a step of that tool

    @property
    def limits_reads(self) -> bool:
        """Whether its tools name paths that it may, or may not, read."""
        rules = (*(self.tools or ()), *self.denied_tools)
        return any(rule.startswith(("Read(", "Grep(", "Glob(")) for rule in rules)


class Label(NamedTuple):
    value: str
    score: float
    description: str = ""


class Scorer(NamedTuple):
    name: str
    version: str  # a digest of its files
    files: Mapping[str, str]
    folder: str | None  # as `Workflow.folder`
    rubric: str
    labels: tuple[Label, ...]
    passing_score: float
    sampling_rate: float  # in percent
    tool: str | None
    model: str | Model | None
    isolation: Isolation
    check: str | None  # `check.run`
    protect: tuple[str, ...]  # `check.protect`
    minds_protected: bool  # `stages` has "protected"
    budget: Budget | None  # for one pass
    run_budget: Budget
    timeout: float

    @property
    def best_failing(self) -> Label:
        failing = (each for each in self.labels if each.score < self.passing_score)
        return max(failing, key=lambda label: label.score)


class Secret(NamedTuple):
    description: str | None
    url: str | None


class CustomTool(NamedTuple):
    command: str
    env: tuple[str, ...]
    tokens: bool
    is_acp: bool = False  # The command speaks the Agent Client Protocol.


class McpServer(NamedTuple):
    """Its texts, except for `command`, may hold `${NAME}` and `${NAME:-default}`."""

    transport: Literal["stdio", "http", "sse"]
    command: str = ""  # a shell command,
    argv: tuple[str, ...] = ()  # or a program and its arguments,
    url: str = ""  # or where it listens
    env: Mapping[str, str] = {}
    headers: Mapping[str, str] = {}
    keys: tuple[str, ...] = ()  # the variables that it cannot do without
    optional: Mapping[str, str] = {}  # those that have a default, with that default
    network: tuple[str, ...] = ()  # hosts that it may reach besides its step's

    @property
    def guarded_keys(self) -> tuple[str, ...]:
        """Its secrets. A variable with a default of its own, such as a log level, is none."""
        return (*self.keys, *(key for key, default in self.optional.items() if not default))


class ProjectConfig(NamedTuple):
    tools: Mapping[str, str]
    custom_tools: Mapping[str, CustomTool]
    protected: tuple[str, ...]
    unprotected: tuple[str, ...]
    signoff: bool = False
    ci: Mapping[str, Any] = {}  # as plain JSON: `source`, and a map for each forge
    prices: Mapping[str, Price] = {}  # by model
    mcp: Mapping[str, McpServer] = {}
    tool_args: Mapping[str, Sequence[str]] = {}
    hooks: bool = True
    daily_budget: float | None = None  # in dollars


class Definitions(NamedTuple):
    """Everything that a run pins. Only `files` is stored; the rest is parsed from it."""

    name: str
    files: Mapping[str, str]  # path under the Baton folder -> text, with no BOM and LF line ends
    workflows: Mapping[str, Workflow]  # `name` and every workflow that it calls, transitively
    agents: Mapping[str, Agent]
    secrets: Mapping[str, Secret]
    config: ProjectConfig
    run_format: int  # selects the language rules that apply to the files
    aliases: Mapping[str, Mapping[str, Model]] = {}
    mcp: Mapping[str, McpServer] = {}  # those that its workflows name, from either file
    scorers: Mapping[str, Scorer] = {}  # those that its steps name

    def agent_for(self, prompt: PromptAction, tool: str | None) -> Agent | None:
        agent = self.agents.get(prompt.agent or "")
        return agent and agent.by_tool.get(tool or "", agent)

    def max_turns(self, prompt: PromptAction, tool: str | None) -> int | None:
        agent = self.agent_for(prompt, tool)
        return prompt.max_turns or (agent.max_turns if agent else None)

    def child_of(self, step: Step) -> Workflow | None:
        """Return the sub-workflow that a step runs, whether inline or a file."""
        if not isinstance(step.action, WorkflowAction):
            return None
        child = step.action.workflow
        return self.workflows[child] if isinstance(child, str) else child
