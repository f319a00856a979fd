"""Deliver work that builds on a wait's head, by a push to the pull request that it watches."""

from collections.abc import Awaitable
from contextlib import suppress

from providers.job import Thread
from providers.markers import read_marker, shorten_value
from providers.records import PullRequest
from runner.delivery.context import (
    DeliveryContext,
    not_pushed,
    nothing_delivered,
    pr_result,
    recorded_work,
)
from runner.engine.delivery import delivered_commit, head_to_push_to, opener_of
from runner.engine.heads import WaitHead
from runner.engine.messages import Delivered, StepResult
from runner.engine.node import Node
from runner.errors import BatonError
from runner.project.forge_client import thread_of
from runner.project.missing_thread import unless_gone
from runner.workspace.publish import delivery_failed
from runner.workspace.pull_request_branch import PullRequestBranch
from runner.workspace.watched_branch import AlreadyResolved, WatchedBranch


async def push_to_watched(context: DeliveryContext, head: WaitHead) -> StepResult | None:
    """Return None if the work is for another pull request."""
    run, key = context.store.run, context.spec["key"]
    is_push = head_to_push_to(run, context.node)
    opener = opener_of(run, head)
    if not (is_push or (key and opener)):
        return None
    pr = await _unless_deleted(
        context, head, context.pr_of(opener) if opener else _event_pr(context)
    )
    if not is_push and not (pr and pr.state == "open" and _has_key(context, pr)):
        return None
    if not pr:
        where = f"The work is on {context.branch}."
        return nothing_delivered(f"Its pull request is deleted, so nothing was pushed. {where}")
    if not opener and await _is_from_default_branch(context, pr):
        return None
    if pr.state != "open":
        return not_pushed(context, pr, f"is {pr.state}")
    return await _push(context, head, pr, opener)


async def _push(
    context: DeliveryContext, head: WaitHead, pr: PullRequest, opener: Node | None
) -> StepResult:
    since, repository = delivered_commit(context.store.run, context.node, head), context.repository
    if not (head.target or await repository.changed_paths(since, context.commit)):
        return nothing_delivered("Its commits undo each other.")
    own = opener and await context.branch_of(pr)
    target = pr.target if head.target else None
    branch = WatchedBranch(repository, context.publisher, context.run_info(), pr.branch, target)
    try:
        async with context.publisher.lock(pr.branch):
            work = await context.merge_origin()
            tip = await branch.add(work, since)
    except AlreadyResolved:
        why = "Someone else has resolved the conflict meanwhile, so nothing was pushed."
        note = f"{why} The work is on {context.branch}."
        # With the branch, the next head replaces this work.
        delivery = Delivered(result="nothing", branch=pr.branch, note=note)
        return StepResult(outcome="success", delivery=delivery)
    except BatonError:
        with suppress(BatonError):  # for whoever finishes it by hand
            await context.push_own_branch()
        raise
    if tip is None:
        return not_pushed(context, pr, "has no branch")
    # Later steps fetch the step's commit. It needs no branch if the pull request has it.
    if await repository.is_ancestor(context.commit, tip):
        context.publisher.on_origin[context.branch] = context.commit
    with suppress(BatonError):
        await context.push_own_branch()
    if own and opener and opener.step.deliver and opener.step.deliver.key:
        await _record_as_own(context, pr, own, since, work, tip)
    if opener:
        return pr_result(pr, Delivered(result="updated", commit=tip))
    return StepResult(
        outcome="success", delivery=Delivered(result="pushed", branch=pr.branch, commit=tip)
    )


async def _record_as_own(
    context: DeliveryContext,
    pr: PullRequest,
    own: PullRequestBranch,
    since: str,
    work: str,
    tip: str,
) -> None:
    """Let a later run's `key` replace the work, unless it has people's changes too."""
    recorded = recorded_work(pr)
    if not (recorded and await context.repository.is_ancestor(work, tip)):
        return
    try:
        if await own.is_only_own_work(since, recorded):
            await context.call(lambda api: api.record_work(pr.number, work))
    except BatonError as error:
        context.notes.append(f"A later run will keep these commits. {error.message}")


async def _event_pr(context: DeliveryContext) -> PullRequest:
    thread = thread_of(context.store.run)
    if not thread or thread.kind != "request":
        raise delivery_failed("Its wait watched no pull request of this run's. Start a new run.")
    return await context.call(lambda api: api.pull_request_at(api.reader.info(thread).url))


async def _unless_deleted(
    context: DeliveryContext, head: WaitHead, reading: Awaitable[PullRequest]
) -> PullRequest | None:
    try:
        return await reading
    except BatonError:
        if watched := (head.wait.watched or {}).get("thread"):
            thread = Thread(watched["kind"], watched["number"])
            with suppress(BatonError):  # the first error says more
                if not await context.call(
                    lambda api: unless_gone(api, thread, lambda: api.reader.info(thread))
                ):
                    return None
        raise


def _has_key(context: DeliveryContext, pr: PullRequest) -> bool:
    key = shorten_value(context.masker.text(context.spec["key"] or ""))
    return read_marker("key", pr.body) == key


async def _is_from_default_branch(context: DeliveryContext, pr: PullRequest) -> bool:
    """Anyone can open a pull request from it, so it gets only what a run on it could push."""
    if pr.branch != await context.repository.origin.default_branch():
        return False
    if pr.branch != context.store.run.base["ref"]:
        raise delivery_failed(f"{pr.url} is from the default branch. Push the work by hand.")
    return True
