"""Commits a step's work. If that fails, a retry repeats only the commit and not the action."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.driver.steps.environment import StepContext
from runner.engine.commits import commit_parts
from runner.engine.messages import Failure, StepResult
from runner.engine.quota import is_limit
from runner.engine.transitions import failure
from runner.errors import Code

if TYPE_CHECKING:
    from runner.workspace import commit
    from runner.workspace.step_worktree import StepWorktree


async def commit_step(
    context: StepContext, worktree: StepWorktree, result: StepResult
) -> commit.CommitResult:
    """Commit the worktree. If that fails after a success, record the saved work in the report."""
    from runner.workspace.uncommitted import CommitError

    built = {artifact["path"] for artifact in result.get("artifacts", ())}
    _set_message(context, worktree, result if result["outcome"] == "success" else None)
    goes_on = is_limit(result) or context.task.stopping == "interrupted"
    try:
        return await worktree.finish(context.masker, built, goes_on=goes_on)
    except CommitError as error:
        report = context.task.result
        report |= result | {"outcome": report["outcome"]}
        if result["outcome"] == "success":
            report["uncommitted"] = error.saved
        raise


async def commit_only(context: StepContext, worktree: StepWorktree) -> StepResult | None:
    """Commit an earlier attempt's saved work. Return None if it is lost: the step then reruns."""
    lease, report = context.task.lease, context.task.result
    if worktree.saved:
        context.output.line("baton: This step has already run. Its saved work is committed now.")
        _set_message(context, worktree, report)
        committed = await worktree.commit_saved(context.masker)
        del report["uncommitted"]
        context.output.notes(list(committed.notes))
        result = failed(committed.failure) if committed.failure else StepResult(outcome="success")
        return result | {"changes": committed.changes, "tokens": 0}
    del report["uncommitted"], report["outputs"]
    if lease.get("once"):
        message = (
            "It has run and is marked `once`, but its uncommitted work is not on this machine. "
            f"To run it again: `baton retry {lease['run']} '{lease['step']}'`."
        )
        return failed(failure(Code.INTERRUPTED, message))
    context.output.line("baton: This step's uncommitted work is not here, so it runs again.")
    return None


def _set_message(context: StepContext, worktree: StepWorktree, result: StepResult | None) -> None:
    lease = context.task.lease
    if "commit" in lease:
        from providers.commit_message import render_commit_message

        node = context.run.nodes[lease["step"], lease["pass"]]
        parts = commit_parts(context.run, node, result and result.get("outputs"))
        # Edits made before a quota were committed without the outputs that the message names.
        has_partial = result and "continues" in lease and node.changes and node.changes["commits"]
        is_owed = bool(has_partial) and parts != commit_parts(context.run, node, None)
        worktree.set_commit_message(render_commit_message(parts, context.masker.text), is_owed)


def failed(cause: Failure) -> StepResult:
    return StepResult(outcome="failed", failure=cause)


def with_retry_hint(cause: Failure, report: StepResult) -> Failure:
    if "uncommitted" not in report:
        return cause
    hint = "The work is saved. Mend the cause and retry: that only commits it."
    return failure(Code.COMMIT_FAILED, f"{cause['message']}\n{hint}")
