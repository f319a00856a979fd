"""The registry of action kinds: each one's required capability and the fields of its lease."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from runner.engine import end_turn
from runner.engine.limits import budget_left
from runner.engine.messages import Capabilities, Lease
from runner.engine.node import Node
from runner.engine.posts import filled_post
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.sessions import session_for
from runner.engine.spending import to_dollars
from runner.engine.waits import wait_spec
from runner.errors import Code
from runner.language.definition import (
    AnswerAction,
    CommandAction,
    PostAction,
    PromptAction,
    ReadAction,
    Step,
    WaitAction,
)
from runner.language.values import UNKNOWN, Json

if TYPE_CHECKING:
    from runner.engine.negotiate import Terms

_TOOL_LIMITS = ("allowedTools", "deniedTools")
_REBUILD_NOTE = (
    "\n\nThis task has been done before, and whatever it changed in the repository is already "
    "here. But these files that it produced were lost: {globs}. Produce them again. Nothing else "
    "that you change will be kept."
)


class LeaseContext(NamedTuple):
    """The inputs from which a handler fills in a lease."""

    run: Run
    node: Node  # the leased node, whose limits apply
    step: Step  # the step to run: the node's own or, in a rebuild, the builder
    scope: NodeScope  # for rendering that step's templates
    terms: Terms


class Capability(NamedTuple):
    """A flag that a driver must declare to be given a kind of action."""

    name: str  # in `Capabilities`, and in a held step's `missing`
    need: str  # completes "It needs ..."


class ActionHandler(NamedTuple):
    """The engine's handling of one kind of leased action."""

    fill_lease: Callable[[Lease, Any, LeaseContext], None]  # given an action of its own kind
    plan_fields: tuple[str, ...]  # the lease's fields that a dry run's plan shows
    failure_code: Code  # used when a failure is reported without a cause
    # None only for commands and prompts, which every external driver is assumed to support.
    capability: Capability | None
    dry_run_outputs: Json = UNKNOWN  # unless `--assume` gives others


def capabilities_for(kinds: Iterable[str]) -> Capabilities:
    """Return the capabilities that a driver must declare to be given these kinds of action."""
    needed = (HANDLERS[kind].capability for kind in kinds)
    return cast(Capabilities, {capability.name: True for capability in needed if capability})


def _fill_command(lease: Lease, command: CommandAction, context: LeaseContext) -> None:
    lease["command"] = command.script
    lease["env"] = {name: value.render(context.scope) for name, value in context.step.env.items()}
    if command.writes:
        lease["writes"] = [path.render(context.scope) for path in command.writes]


def _fill_prompt(lease: Lease, prompt: PromptAction, context: LeaseContext) -> None:
    run, node, step, scope, terms = context
    agent = run.definitions.agent_for(prompt, terms.tool)
    lease["prompt"] = prompt.template.render(scope)
    lease["agent"] = prompt.agent
    _fill_choice(lease, run, terms)
    _fill_manner(lease, prompt, node)
    if end_turn.is_wanted(node) and "on_limit" not in terms.unenforced and not node.rebuilding:
        lease["onLimit"] = "end_turn"
        if node.ending:
            lease["limit"] = node.ending
    if agent:
        lease["instructions"] = agent.instructions
        if agent.tools is not None:
            lease["allowedTools"] = list(agent.tools)
        if agent.denied_tools:
            lease["deniedTools"] = list(agent.denied_tools)
    turns = run.definitions.max_turns(prompt, terms.tool)
    if turns and "max_turns" not in terms.unenforced:
        lease["maxTurns"] = turns
    left = budget_left(run, node)
    if "tokens" in left:
        lease["tokensLeft"] = left["tokens"]
    if "usd" in left:
        lease["usdLeft"] = to_dollars(left["usd"])
    if node.rebuilding:  # a rebuild gets a new session, leaving the one that later steps resumed
        lease["prompt"] += _REBUILD_NOTE.format(globs=", ".join(step.artifacts))
    elif session := session_for(run, node, prompt):
        lease["session"] = session


def _fill_manner(lease: Lease, prompt: PromptAction, node: Node) -> None:
    if isinstance(prompt, AnswerAction):
        lease["answer"] = True
    if prompt.is_unattended:
        lease["permissions"] = "unattended"
    if prompt.interactive:
        lease["interactive"] = True
        lease["keepEdits"] = not node.names_workspace


def _fill_choice(lease: Lease, run: Run, terms: Terms) -> None:
    if terms.tool:
        lease["tool"] = terms.tool
    lease["model"] = terms.choice.model
    if terms.choice.effort:
        lease["effort"] = terms.choice.effort
    if terms.choice.is_filled:
        lease["modelIsFilled"] = True
    arguments = run.definitions.config.tool_args.get(terms.tool or "")
    if arguments and "tool_args" not in terms.unenforced:
        lease["toolArgs"] = list(arguments)


def _fill_read(lease: Lease, read: ReadAction, context: LeaseContext) -> None:
    lease["read"] = {read.what: read.query.render(context.scope)}


def _fill_post(lease: Lease, post: PostAction, context: LeaseContext) -> None:
    lease["post"] = filled_post(post, context.node, context.scope)


def _fill_wait(lease: Lease, wait: WaitAction, context: LeaseContext) -> None:
    lease["wait"] = wait_spec(context.run, context.node, context.run.now)


HANDLERS: dict[str, ActionHandler] = {
    CommandAction.kind: ActionHandler(
        _fill_command, ("command", "env", "writes"), Code.COMMAND_FAILED, capability=None
    ),
    PromptAction.kind: ActionHandler(
        _fill_prompt,
        (
            "prompt",
            "agent",
            "tool",
            "model",
            "effort",
            "toolArgs",
            "onLimit",
            *_TOOL_LIMITS,
            "answer",
            "permissions",
        ),
        Code.TOOL_FAILED,
        capability=None,
    ),
    ReadAction.kind: ActionHandler(
        _fill_read, ("read",), Code.READ_FAILED, Capability("read", "a driver with a forge token")
    ),
    PostAction.kind: ActionHandler(
        _fill_post,
        ("post",),
        Code.POST_FAILED,
        Capability("post", "a driver that may push and has a forge token"),
    ),
    WaitAction.kind: ActionHandler(
        _fill_wait,
        ("wait",),
        Code.READ_FAILED,
        Capability("wait", "a driver that may push and has a forge token"),
    ),
}
