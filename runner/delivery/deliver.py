"""Delivering a step's branch: as a pull request, onto an open one, or onto the base's branch."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, nullcontext, suppress

from providers.markers import Provenance, read_marker, read_provenance
from providers.records import NewPullRequest, PullRequest
from runner.delivery.pull_request_text import new_pull_request
from runner.engine.delivery import ancestor_missing_pull_request, ancestors, delivered_ancestor
from runner.engine.messages import Delivered, Lease, StepResult
from runner.engine.node import Node
from runner.errors import BatonError, Code
from runner.fs.file_info import format_paths
from runner.git.errors import UnreachableError
from runner.project.forge_client import ForgeClient, thread_of
from runner.secrets.masker import Masker
from runner.store.database import Store
from runner.store.origin_lock import origin_lock
from runner.workspace.base_branch import BaseBranch, WorkToDeliver
from runner.workspace.merging import ConflictError, RunInfo
from runner.workspace.origin_branches import recorded_commits
from runner.workspace.origin_merge import OriginMerger
from runner.workspace.publish import Publisher
from runner.workspace.pull_request_branch import PullRequestBranch, RecordedWork, TargetBranch
from runner.workspace.repository import Repository, is_branch_name, is_run_branch


class Delivery:
    """The delivery that one lease asks for."""

    def __init__(
        self,
        lease: Lease,
        store: Store,
        repository: Repository,
        publisher: Publisher,
        masker: Masker,
        forge: ForgeClient,
        push_branch: Callable[[str], Awaitable[str | None]],
    ) -> None:
        """`push_branch` pushes one of the run's branches, and returns the reason if it cannot."""
        self._store, self._repository, self._publisher = store, repository, publisher
        self._masker, self._forge, self._push_branch = masker, forge, push_branch
        self._spec, self._node = lease["deliver"], store.run.nodes[lease["step"], lease["pass"]]
        self._branch, self._commit = self._spec["branch"], self._spec["commit"]
        self._base = store.run.base["commit"] or self._commit

    async def make(self) -> StepResult:
        """Deliver the branch. A git error is raised as `delivery_failed`."""
        try:
            return await self._deliver()
        except BatonError as error:
            if error.code is not Code.GIT_FAILED:
                raise
            # An unreachable origin fails the step. With it as the cause, the driver would stop.
            cause = None if isinstance(error, UnreachableError) else error
            raise BatonError(Code.DELIVERY_FAILED, error.message, cause=cause) from error

    async def _deliver(self) -> StepResult:
        below = delivered_ancestor(self._store.run, self._node)
        start = (below and below.tip) or self._base
        await self._repository.fetch_missing(start, self._commit, base=self._base)
        if not await self._repository.changed_paths(start, self._commit):
            return _nothing("Its commits undo each other.")
        if self._spec["kind"] == "pr":
            return await self._propose(below)
        return await (self._push_to_request(below) if below else self._push_to_base())

    async def _push_to_base(self) -> StepResult:
        if unreviewed := ancestor_missing_pull_request(self._store.run, self._node):
            raise _failed(
                f"It builds on {unreviewed.title}, whose work is meant for a pull request and has "
                f"none. A push would land that work without review. Retry {unreviewed.title}."
            )
        target = self._base_branch()
        if ended := await self._ended_request_of_event(target):
            return self._not_pushed(ended, f"is {ended.state}")
        await self._publisher.check_delivery(self._commit)
        by, thread = self._maker(), thread_of(self._store.run)
        is_request = bool(thread and thread.kind == "request")
        branch = BaseBranch(self._repository, self._publisher, target, by, self._base)
        await branch.tip()  # nothing is pushed for a target that cannot take it
        await self._push_own_branch()
        commit = await self._with_others()
        known = {each.tip for each in self._store.run.branch_nodes.values() if each.tip}
        async with self._publisher.lock(target):
            landed = await branch.add(
                WorkToDeliver(self._branch, self._commit, commit, self._pushed_below()),
                known,
                merge_others=is_request,
            )
        delivered = Delivered(result="pushed", branch=target, commit=landed)
        return StepResult(outcome="success", delivery=delivered)

    async def _push_to_request(self, below: Node) -> StepResult:
        request = await self._request_of(below)
        if fate := await self._why_over(request):
            return self._not_pushed(request, fate)
        await self._publisher.check_delivery(self._commit)
        await self._push_own_branch()
        commit = await self._with_others()
        start = await self._shared_with(below)
        async with self._publisher.lock(request.branch):
            update = await self._branch_of(request).add(
                commit, start, _recorded(request), self._pushed_below()
            )
        return _in_request(request, Delivered(result="updated", commit=update.tip))

    async def _propose(self, below: Node | None) -> StepResult:
        key = self._spec["key"] and self._masker.text(self._spec["key"])
        base = self._store.run.base["ref"]
        await self._publisher.check_delivery(self._commit)
        found = await self._forge.call(
            lambda api: api.find_pull_request(self._branch, key, base), Code.DELIVERY_FAILED
        )
        async with aclosing(self._targets(below, found)) as targets:
            target = await anext(targets)
        if not found and await self._repository.is_ancestor(self._commit, target.tip):
            return _nothing(f"{target.name} has it already.")
        await self._push_own_branch()
        new_pr = new_pull_request(
            self._store.run, self._masker, self._node, self._spec, self._forge.repository
        )
        provenance = Provenance(base or "", self._base, self._commit)
        new_pr = new_pr._replace(target=target.name, provenance=provenance)
        if not found or found.branch == self._branch:
            found = await self._find_or_open(new_pr)
        if found.branch != self._branch:  # also if another has opened it since the look above
            target, *beneath = [each async for each in self._targets(below, found)]
            target = target._replace(beneath=[each.tip for each in beneath])
            async with self._publisher.lock(found.branch):
                return await self._replace(found, new_pr, target)
        return await self._opened(found, new_pr)

    async def _find_or_open(self, new_pr: NewPullRequest) -> PullRequest:
        """No forge refuses a second request with one key, so racing runs take turns."""
        name, origin = f"{self._store.run.base['ref']} {new_pr.key}", self._repository.origin
        async with origin_lock(origin, name, self._branch) if new_pr.key else nullcontext():
            return await self._forge.call(
                lambda api: api.open_pull_request(new_pr), Code.DELIVERY_FAILED
            )

    async def _opened(self, request: PullRequest, new_pr: NewPullRequest) -> StepResult:
        """The request from the step's own branch, to which a retried step may have added."""
        delivered = Delivered(
            result="updated" if self._node.pr_url == request.url else "opened", commit=self._commit
        )
        if recorded := _recorded(request):
            *earlier, _ = await self._repository.commits([self._commit], [self._base])
            if recorded.work != self._commit and (
                recorded.work in earlier
                or recorded.work in await recorded_commits(self._repository.origin, self._branch)
            ):
                await self._describe(request, new_pr._replace(target=request.target), delivered)
        return _in_request(request, delivered)

    async def _replace(
        self, request: PullRequest, new_pr: NewPullRequest, target: TargetBranch
    ) -> StepResult:
        branch, recorded = self._branch_of(request), _recorded(request)
        if not recorded:
            raise branch.unknown_work()
        # Baton moves a request within a stack. Where else it points is a person's choice.
        if request.target != target.name:
            if any(name.startswith("baton/") for name in (request.target, target.name)):
                target = target._replace(is_new=True)
            else:
                target = TargetBranch(request.target, await self._tip_of(request.target), None)
        siblings = {
            copy.tip: copy.path
            for copy in self._store.run.branch_nodes.values()
            if copy.tip and copy.step.deliver and copy.step.deliver.key and copy.is_current
        }
        update = await branch.replace(await self._with_others(), recorded, target, siblings)
        if update.outcome == "updated":
            assert new_pr.provenance
            since = recorded.since or self._base
            provenance = new_pr.provenance._replace(since=since, work=update.work)
            delivered = Delivered(result="updated", commit=update.tip)
            new_pr = new_pr._replace(target=target.name, provenance=provenance)
            await self._describe(request, new_pr, delivered)
        else:
            why = "has this work already" if update.outcome == "same" else "has a later run's work"
            delivered = Delivered(result="nothing", note=f"{request.url} {why}.")
        return _in_request(request, delivered)

    async def _describe(
        self, request: PullRequest, new_pr: NewPullRequest, delivered: Delivered
    ) -> None:
        """The work has arrived, so a stale description fails nothing. A stale target does."""
        try:
            await self._forge.call(
                lambda api: api.update_pull_request(request, new_pr), Code.DELIVERY_FAILED
            )
        except BatonError as error:
            if request.target != new_pr.target:
                raise
            delivered["note"] = f"Its title and description are out of date. {error.message}"

    async def _targets(
        self, below: Node | None, own: PullRequest | None
    ) -> AsyncGenerator[TargetBranch, None]:
        """The open requests that the step grew from, nearest first, and then the base's branch."""
        # A loop's next pass finds, by its key, the very request that it builds on.
        seen = {own.number} if own else set()
        while below:
            request = await self._request_of(below)
            if request.number not in seen and not await self._why_over(request):
                tip = await self._tip_of(request.branch)
                yield TargetBranch(request.branch, tip, await self._shared_with(below))
            seen.add(request.number)
            below = delivered_ancestor(self._store.run, below)
        name = self._base_branch()
        yield TargetBranch(name, await self._tip_of(name), None)

    def _pushed_below(self) -> set[str]:
        return {
            each.tip
            for each in ancestors(self._store.run, self._node)
            if each.tip and each.step.deliver and each.step.deliver.kind == "push"
        }

    async def _shared_with(self, below: Node) -> str | None:
        is_ours = below.tip and await self._repository.is_ancestor(below.tip, self._commit)
        return below.tip if is_ours else None

    async def _request_of(self, node: Node) -> PullRequest:
        url = node.pr_url or ""
        return await self._forge.call(lambda api: api.pull_request_at(url), Code.DELIVERY_FAILED)

    async def _ended_request_of_event(self, branch: str) -> PullRequest | None:
        """The request that the run was started for, if it is over and the forge can be asked."""
        thread = thread_of(self._store.run)
        if thread and thread.kind == "request" and self._forge.token:
            with suppress(BatonError):  # a push to the base's branch takes no more than git
                return await self._forge.call(
                    lambda api: api.ended_pull_request(thread.number, branch)
                )
        return None

    def _not_pushed(self, request: PullRequest, fate: str) -> StepResult:
        return _nothing(
            f"{request.url} {fate}, so nothing was pushed to it. The work is on {self._branch}."
        )

    async def _why_over(self, request: PullRequest) -> str | None:
        if request.state != "open":
            return f"is {request.state}"
        ref = f"refs/heads/{request.branch}"
        return None if ref in await self._repository.origin.ls_remote(ref) else "has no branch"

    def _branch_of(self, request: PullRequest) -> PullRequestBranch:
        """A handoff or a copied marker could name any request."""
        name = request.branch
        has_key = (
            name.startswith("baton/") and is_branch_name(name) and read_marker("key", request.body)
        )
        if not (has_key or is_run_branch(name, self._store.run.id)):
            raise _failed(f"{request.url} is from {name}, which is not a branch of Baton's.")
        return PullRequestBranch(self._repository, name, self._maker(), self._base)

    def _maker(self) -> RunInfo:
        return RunInfo(self._store.run.id, self._store.run.definitions.name)

    def _base_branch(self) -> str:
        if (name := self._store.run.base["ref"]) is None:
            raise _failed(
                "The run's base is on no branch of origin's (it is a tag, a fork's commit or a "
                f"detached HEAD), so there is nowhere to deliver to. The work is on {self._branch}."
            )
        return name

    async def _tip_of(self, branch: str) -> str:
        if (tip := await self._repository.fetch_branch(branch, self._base)) is None:
            raise _failed(f"Origin has no branch {branch} to deliver to. Push it, then retry.")
        return tip

    async def _push_own_branch(self) -> None:
        if reason := await self._push_branch(self._branch):
            raise _failed(f"Could not push {self._branch}. {reason}")

    async def _with_others(self) -> str:
        """The work as its branch on origin now has it, with whatever people have pushed there."""
        merger = OriginMerger(self._repository, self._maker(), self._store.run.base)
        try:
            return await merger.merge_origin(self._branch, self._commit, self._commit)
        except ConflictError as conflict:
            raise _failed(
                f"It conflicts with what others have pushed to {self._branch}, in "
                f"{format_paths(conflict.paths)}. Merge {self._commit[:12]} into it by hand, "
                "and retry."
            ) from None


def _recorded(request: PullRequest) -> RecordedWork | None:
    provenance = read_provenance(request.body)
    return provenance and RecordedWork(provenance.since, provenance.work)


def _in_request(request: PullRequest, delivered: Delivered) -> StepResult:
    delivered["branch"] = request.branch
    return StepResult(outcome="success", pr_url=request.url, delivery=delivered)


def _nothing(why: str) -> StepResult:
    return StepResult(outcome="success", delivery=Delivered(result="nothing", note=why))


def _failed(message: str) -> BatonError:
    return BatonError(Code.DELIVERY_FAILED, message)
