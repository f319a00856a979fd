"""Deliver as a pull request: open one, or replace the work in the one with the same `key`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext

from providers.markdown import sanitize_label
from providers.markers import Provenance
from providers.records import NewPullRequest, PullRequest
from runner.delivery.context import DeliveryContext, nothing_delivered, pr_result, recorded_work
from runner.delivery.named_branch import create_named_branch
from runner.delivery.pull_request_text import new_pull_request
from runner.delivery.reviewers import request_reviews
from runner.engine.delivery import delivered_ancestor, reviewers_of
from runner.engine.messages import Delivered, StepResult
from runner.engine.node import Node
from runner.errors import BatonError
from runner.store.origin_lock import origin_lock
from runner.workspace.origin_branches import recorded_commits
from runner.workspace.publish import delivery_failed
from runner.workspace.pull_request_branch import TargetBranch
from runner.workspace.trailers import workflow_of


async def deliver_as_pr(context: DeliveryContext, ancestor: Node | None) -> StepResult:
    key = context.spec["key"] and context.masker.text(context.spec["key"])
    if "prBranch" in context.spec:  # a retry finds it by a key, since its name proves nothing
        key = key or context.branch
    base = context.store.run.base["ref"]
    await context.publisher.check_delivery(context.commit)
    found = await context.call(lambda api: api.find_pull_request(context.branch, key, base))
    async with aclosing(_targets(context, ancestor, found)) as targets:
        target = await anext(targets)
    if not found and await context.repository.is_ancestor(context.commit, target.tip):
        return nothing_delivered(f"{target.name} has it already.")
    await context.push_own_branch()
    new_pr = new_pull_request(
        context.store.run, context.masker, context.node, context.spec, context.forge.repository
    )
    if new_pr.labels:
        from runner.posting.own_acts import record_labels

        provider = context.forge.repository.provider
        labels = [sanitize_label(provider, label) for label in new_pr.labels]
        await record_labels(context.forge.project, None, labels)
    provenance = Provenance(base or "", context.base, context.commit)
    new_pr = new_pr._replace(target=target.name, key=key, provenance=provenance)
    if not found or found.branch == context.branch or await _is_on_named_branch(context, found):
        found, new_pr = await _find_or_open(context, new_pr, found)
    is_own = found.branch == context.branch or await _is_on_named_branch(context, found)
    if not is_own:  # it has other work, and perhaps another run opened it since the lookup
        new_pr = new_pr._replace(provenance=provenance)
        target, *lower_targets = [each async for each in _targets(context, ancestor, found)]
        target = target._replace(beneath=[each.tip for each in lower_targets])
        async with context.publisher.lock(found.branch):
            return await _replace_work(context, found, new_pr, target)
    return await _report_own_pr(context, found, new_pr)


async def _find_or_open(
    context: DeliveryContext, new_pr: NewPullRequest, found: PullRequest | None
) -> tuple[PullRequest, NewPullRequest]:
    """Find or open the pull request, under a lock: no forge rejects a duplicate `key`."""
    base, origin, key = context.store.run.base["ref"], context.repository.origin, new_pr.key
    lock = origin_lock(origin, f"{base} {key}", context.branch)
    async with lock if context.spec["key"] else nullcontext():
        if found:
            new_pr = new_pr._replace(branch=found.branch)
        elif "prBranch" in context.spec and not await context.call(
            lambda api: api.find_pull_request(context.branch, key, base)
        ):
            new_pr = await _with_named_branch(context, new_pr)
        return await context.call(lambda api: api.open_pull_request(new_pr)), new_pr


async def _with_named_branch(context: DeliveryContext, new_pr: NewPullRequest) -> NewPullRequest:
    assert new_pr.provenance
    wanted, commit = context.masker.text(context.spec["prBranch"]), await context.merge_origin()
    bases = {new_pr.target, context.base_branch()}
    name, work, note = await create_named_branch(
        context.repository.origin, wanted, context.branch, commit, bases
    )
    context.notes += filter(None, [note])
    if name == context.branch:
        return new_pr
    return new_pr._replace(branch=name, provenance=new_pr.provenance._replace(work=work))


async def _is_on_named_branch(context: DeliveryContext, pr: PullRequest) -> bool:
    """Whether the pull request has just this step's work, on a branch that it named."""
    if "prBranch" not in context.spec:
        return False
    ref = f"refs/heads/{pr.branch}"
    return (await context.repository.origin.ls_remote(ref)).get(ref) == await context.merge_origin()


async def _report_own_pr(
    context: DeliveryContext, pr: PullRequest, new_pr: NewPullRequest
) -> StepResult:
    """Report the step's own pull request, and update its text if a retry added work."""
    delivered = Delivered(
        result="updated" if context.node.pr_url == pr.url else "opened", commit=context.commit
    )
    if delivered["result"] == "opened":
        reviewers = reviewers_of(context.store.run, context.node)
        context.notes += await request_reviews(context.forge, pr.number, reviewers, context.masker)
    if pr.branch == context.branch and (recorded := recorded_work(pr)):
        *earlier, _ = await context.repository.commits([context.commit], [context.base])
        if recorded.work != context.commit and (
            recorded.work in earlier
            or recorded.work in await recorded_commits(context.repository.origin, context.branch)
        ):
            await _update_pr(context, pr, new_pr._replace(target=pr.target), delivered)
    return pr_result(pr, delivered)


async def _replace_work(
    context: DeliveryContext, pr: PullRequest, new_pr: NewPullRequest, target: TargetBranch
) -> StepResult:
    """Replace the work in an earlier pull request that has the same `key`."""
    branch, recorded = await context.branch_of(pr), recorded_work(pr)
    if not recorded:
        raise branch.unknown_work()
    # Retarget only within a stack of Baton's branches. Any other target is a person's choice.
    if pr.target != target.name:
        if await _is_in_stack(context, pr.target) or await _is_in_stack(context, target.name):
            target = target._replace(is_new=True)
        else:
            target = TargetBranch(pr.target, await _tip_of(context, pr.target), None)
    siblings = {
        node.tip: node.path
        for node in context.store.run.branch_nodes.values()
        if node.tip and node.step.deliver and node.step.deliver.key and node.is_current
    }
    update = await branch.replace(await context.merge_origin(), recorded, target, siblings)
    if update.outcome == "updated":
        assert new_pr.provenance
        since = recorded.since or context.base
        provenance = new_pr.provenance._replace(since=since, work=update.work)
        delivered = Delivered(result="updated", commit=update.tip)
        new_pr = new_pr._replace(target=target.name, provenance=provenance)
        await _update_pr(context, pr, new_pr, delivered)
    else:
        work = "this work already" if update.outcome == "same" else "a later run's work"
        delivered = Delivered(result="nothing", note=f"{pr.url} has {work}.")
    return pr_result(pr, delivered)


async def _is_in_stack(context: DeliveryContext, branch: str) -> bool:
    if branch.startswith("baton/"):
        return True
    if not context.names_branches or branch == context.store.run.base["ref"]:
        return False
    tip = await context.repository.fetch_branch(branch, context.base)
    return bool(
        tip and await workflow_of(context.repository.git, tip) == context.run_info().workflow
    )


async def _update_pr(
    context: DeliveryContext, pr: PullRequest, new_pr: NewPullRequest, delivered: Delivered
) -> None:
    """Update the pull request. A failure is only a note, unless the target had to change."""
    try:
        await context.call(lambda api: api.update_pull_request(pr, new_pr))
    except BatonError as error:
        if pr.target != new_pr.target:
            raise
        delivered["note"] = f"Its title and description are out of date. {error.message}"


async def _targets(
    context: DeliveryContext, ancestor: Node | None, own: PullRequest | None
) -> AsyncGenerator[TargetBranch, None]:
    """Yield the branches of ancestors' open pull requests, nearest first, then the base's."""
    # A loop's next pass finds, by `key`, the pull request that it builds on. Skip that one.
    seen = {own.number} if own else set()
    while ancestor:
        pr = await context.pr_of(ancestor)
        if pr.number not in seen and not await context.closed_reason(pr):
            tip = await _tip_of(context, pr.branch)
            yield TargetBranch(pr.branch, tip, await context.tip_if_ancestor(ancestor))
        seen.add(pr.number)
        ancestor = delivered_ancestor(context.store.run, ancestor)
    name = context.base_branch()
    yield TargetBranch(name, await _tip_of(context, name), None)


async def _tip_of(context: DeliveryContext, branch: str) -> str:
    if (tip := await context.repository.fetch_branch(branch, context.base)) is None:
        raise delivery_failed(f"Origin has no branch {branch} to deliver to. Push it, then retry.")
    return tip
