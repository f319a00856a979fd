"""Deliver by a push: to the base branch, or to the branch of an ancestor's pull request."""

from contextlib import suppress

from providers.records import PullRequest
from runner.delivery.context import DeliveryContext, not_pushed, pr_result, recorded_work
from runner.engine.delivery import ancestor_missing_pull_request, ancestors, kind_for
from runner.engine.messages import Delivered, StepResult
from runner.engine.node import Node
from runner.errors import BatonError
from runner.project.forge_client import thread_of
from runner.workspace.base_branch import BaseBranch, WorkToDeliver
from runner.workspace.publish import delivery_failed


async def push_to_base(context: DeliveryContext) -> StepResult:
    if unreviewed := ancestor_missing_pull_request(context.store.run, context.node):
        raise delivery_failed(
            f"It builds on {unreviewed.title}, whose work is meant for a pull request and has "
            f"none. A push would land that work without review. Retry {unreviewed.title}."
        )
    target = context.base_branch()
    if ended := await _ended_trigger_pr(context, target):
        return not_pushed(context, ended, f"is {ended.state}")
    await context.publisher.check_delivery(context.commit)
    run_info, thread = context.run_info(), thread_of(context.store.run)
    is_for_pr = bool(thread and thread.kind == "request")
    branch = BaseBranch(context.repository, context.publisher, target, run_info, context.base)
    await branch.tip()  # fail before any push if the target is unusable
    # Origin may refuse any new branch from a head whose workflow files differ from the default
    # branch's, and still let the pull request's own branch move on.
    is_on_branch = await context.push_own_branch(optional=is_for_pr)
    commit = await context.merge_origin()
    known = {each.tip for each in context.store.run.branch_nodes.values() if each.tip}
    async with context.publisher.lock(target):
        landed = await branch.add(
            WorkToDeliver(context.branch, context.commit, commit, _pushed_ancestor_tips(context)),
            known,
            merge_others=is_for_pr,
        )
    if not is_on_branch and await context.repository.is_ancestor(context.commit, landed):
        context.publisher.on_origin[context.branch] = context.commit
        await context.push_own_branch()  # only records that origin has the work
    delivered = Delivered(result="pushed", branch=target, commit=landed)
    return StepResult(outcome="success", delivery=delivered)


async def push_to_pr(context: DeliveryContext, ancestor: Node) -> StepResult:
    pr = await context.pr_of(ancestor)
    if reason := await context.closed_reason(pr):
        return not_pushed(context, pr, reason)
    await context.publisher.check_delivery(context.commit)
    await context.push_own_branch()
    commit = await context.merge_origin()
    start = await context.tip_if_ancestor(ancestor)
    async with context.publisher.lock(pr.branch):
        update = await (await context.branch_of(pr)).add(
            commit, start, recorded_work(pr), _pushed_ancestor_tips(context)
        )
    return pr_result(pr, Delivered(result="updated", commit=update.tip))


async def _ended_trigger_pr(context: DeliveryContext, branch: str) -> PullRequest | None:
    """Return the pull request that triggered the run, if the forge says that it has ended."""
    thread = thread_of(context.store.run)
    if thread and thread.kind == "request" and context.forge.token:
        with suppress(BatonError):  # pushing must work without the forge's API
            return await context.forge.call(
                lambda api: api.ended_pull_request(thread.number, branch)
            )
    return None


def _pushed_ancestor_tips(context: DeliveryContext) -> set[str]:
    return {
        each.tip
        for each in ancestors(context.store.run, context.node)
        if each.tip and kind_for(context.store.run, each) == "push"
    }
