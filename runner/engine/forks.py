"""The rules of a run on a fork's head, which is only data: a read-only prompt may look at it."""

from runner.engine.heads import head_under
from runner.engine.mcp import servers_of
from runner.engine.messages import Failure
from runner.engine.node import Node
from runner.engine.requirements import inherited, is_prompt
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.transitions import failure
from runner.errors import Code


def fork_failure(run: Run, node: Node) -> Failure | None:
    """Return a failure if the step would run a fork's code, publish it, or expose a secret."""
    head = None if run.is_fork else head_under(run, node)
    if head and head.is_fork and node.step.action.uses_workspace:
        message = (
            f"It builds on a fork's head, from {head.wait.title}, and this run did not start on "
            "that pull request. Start it with `on`, so that a read-only prompt may look at it."
        )
        return failure(Code.FORK_CODE, message)
    if not (run.is_fork and (reason := _reason(run, node))):
        return None
    message = (
        f"It {reason}, but this pull request comes from a fork, whose code is only read. Skip the "
        "step with `if: event.pr.fork != true`, or review the code and push it to a branch here."
    )
    return failure(Code.FORK_CODE, message)


def _reason(run: Run, node: Node) -> str | None:
    step = node.step
    if node.status is Status.DELIVERING:
        return "delivers a branch"
    if not step.action.uses_workspace:
        return None
    if not is_prompt(step):
        return f"runs a {step.action.label or step.action.kind}"
    if node.writes:
        return "lets an agent edit files and run programs"
    if step.is_interactive:
        return "is interactive"
    for name, server in servers_of(run.definitions, node).items():
        if not server.url:
            return f'starts the MCP server "{name}", a program that could run the files'
        if keys := [*server.keys, *server.optional]:
            return f'gives {keys[0]} to the MCP server "{name}"'
    secrets = inherited(node).requires.env
    return f"requires the secret {secrets[0]}" if secrets else None
