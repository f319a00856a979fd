"""Delivers a step's branch: chooses between a pull request and a push."""

from runner.delivery.context import DeliveryContext, nothing_delivered
from runner.delivery.pull_requests import deliver_as_pr
from runner.delivery.pushes import push_to_base, push_to_pr
from runner.engine.delivery import delivered_ancestor, delivered_commit
from runner.engine.heads import head_under
from runner.engine.messages import StepResult
from runner.errors import BatonError, Code
from runner.git.errors import UnreachableError


async def deliver(context: DeliveryContext) -> StepResult:
    """Deliver the branch. A git error is raised as `delivery_failed`."""
    try:
        result = await _deliver(context)
    except BatonError as error:
        if error.code is not Code.GIT_FAILED:
            raise
        # Drop this cause, so that it fails the step instead of stopping the driver.
        cause = None if isinstance(error, UnreachableError) else error
        raise BatonError(Code.DELIVERY_FAILED, error.message, cause=cause) from error
    if context.notes:
        delivered = result["delivery"]
        delivered["note"] = " ".join([delivered.get("note", ""), *context.notes]).strip()
    return result


async def _deliver(context: DeliveryContext) -> StepResult:
    run, node = context.store.run, context.node
    ancestor = delivered_ancestor(run, node)
    if head := head_under(run, node):
        from runner.delivery.watched import push_to_watched

        await context.publisher.fetch(context.commit)
        if result := await push_to_watched(context, head):
            return result
        start = delivered_commit(run, node, head)
    else:
        start = (ancestor and ancestor.tip) or context.base
        await context.repository.fetch_missing(start, context.commit, base=context.base)
    if not await context.repository.changed_paths(start, context.commit):
        return nothing_delivered("Its commits undo each other.")
    if context.spec["kind"] == "pr" or (not ancestor and await _is_from_default_branch(context)):
        return await deliver_as_pr(context, ancestor)
    return await (push_to_pr(context, ancestor) if ancestor else push_to_base(context))


async def _is_from_default_branch(context: DeliveryContext) -> bool:
    """Whether `push_to_pr` would push there. Anyone can open a pull request from it."""
    deliver = context.node.step.deliver
    if not (deliver and deliver.push_to_pr):
        return False
    return await context.repository.origin.default_branch() == context.store.run.base["ref"]
