"""What the kinds of delivery share: the step, its branch, and its ancestors' pull requests."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from providers.forge import Forge
from providers.markers import read_marker, read_provenance
from providers.records import PullRequest
from runner.engine.messages import Delivered, Lease, StepResult
from runner.engine.node import Node
from runner.engine.requirements import all_steps
from runner.errors import Code
from runner.fs.file_info import format_paths
from runner.project.forge_client import ForgeClient
from runner.project.own_pull_request import is_own_pull_request
from runner.project.run_workspace import RunWorkspace
from runner.secrets.masker import Masker
from runner.store.database import Store
from runner.workspace.merging import ConflictError, RunInfo
from runner.workspace.publish import delivery_failed
from runner.workspace.pull_request_branch import PullRequestBranch, RecordedWork
from runner.workspace.repository import is_branch_name, is_run_branch

T = TypeVar("T")


class DeliveryContext:
    """The delivery of one lease."""

    def __init__(
        self,
        lease: Lease,
        store: Store,
        workspace: RunWorkspace,
        masker: Masker,
        forge: ForgeClient,
        push_branch: Callable[[str], Awaitable[str | None]],
    ) -> None:
        """`push_branch` pushes one of the run's branches, and returns the reason if it cannot."""
        self.store, self.merger = store, workspace.merger
        self.repository, self.publisher = workspace.repository, workspace.publisher
        self.masker, self.forge, self._push_branch = masker, forge, push_branch
        self.spec, self.node = lease["deliver"], store.run.nodes[lease["step"], lease["pass"]]
        self.branch, self.commit = self.spec["branch"], self.spec["commit"]
        self.base = store.run.base["commit"] or self.commit
        self.notes: list[str] = []  # what was left undone
        steps = all_steps(store.run.definitions)
        self.names_branches = any(step.deliver and step.deliver.branch for step in steps)

    async def tip_if_ancestor(self, ancestor: Node) -> str | None:
        is_ours = ancestor.tip and await self.repository.is_ancestor(ancestor.tip, self.commit)
        return ancestor.tip if is_ours else None

    async def pr_of(self, node: Node) -> PullRequest:
        """Return the node's pull request. A handoff could name that of any other workflow."""
        pr = await self.call(lambda api: api.pull_request_at(node.pr_url or ""))
        if not is_own_pull_request(self.store.run, pr, self.masker):
            raise delivery_failed(
                f"{pr.url} is not one of this run's pull requests. Start a new run."
            )
        return pr

    async def call(self, request: Callable[[Forge], T]) -> T:
        return await self.forge.call(request, Code.DELIVERY_FAILED)

    async def closed_reason(self, pr: PullRequest) -> str | None:
        if pr.state != "open":
            return f"is {pr.state}"
        ref = f"refs/heads/{pr.branch}"
        return None if ref in await self.repository.origin.ls_remote(ref) else "has no branch"

    async def branch_of(self, pr: PullRequest) -> PullRequestBranch:
        """Return its branch if that is Baton's. A handoff or a copied marker could name any."""
        name = pr.branch
        has_key = is_branch_name(name) and bool(read_marker("key", pr.body))
        if has_key and not name.startswith("baton/"):
            may_be_named = self.names_branches and name != self.store.run.base["ref"]
            has_key = may_be_named and await self.call(lambda api: api.is_ours(pr.author))
        if not (has_key or is_run_branch(name, self.store.run.id)):
            raise delivery_failed(f"{pr.url} is from {name}, which is not a branch of Baton's.")
        return PullRequestBranch(self.repository, name, self.run_info(), self.base)

    def run_info(self) -> RunInfo:
        run = self.store.run
        return RunInfo(run.id, run.definitions.name, run.definitions.config.signoff)

    def base_branch(self) -> str:
        if (name := self.store.run.base["ref"]) is None:
            raise delivery_failed(
                "The run's base is on no branch of origin's (it is a tag, a fork's commit or a "
                f"detached HEAD), so there is nowhere to deliver to. The work is on {self.branch}."
            )
        return name

    async def push_own_branch(self, *, optional: bool = False) -> bool:
        """Return whether it was pushed. If `optional`, origin may refuse its workflow files."""
        reason = await self._push_branch(self.branch)
        if reason and not (optional and self.branch in self.publisher.needs_workflows):
            raise delivery_failed(f"Could not push {self.branch}. {reason}")
        return not reason

    async def merge_origin(self) -> str:
        """Return the step's commit, merged with what people have pushed to its branch."""
        try:
            return await self.merger().merge_origin(self.branch, self.commit, self.commit)
        except ConflictError as conflict:
            raise delivery_failed(
                f"It conflicts with what others have pushed to {self.branch}, in "
                f"{format_paths(conflict.paths)}. Merge {self.commit[:12]} into it by hand, "
                "and retry."
            ) from None


def recorded_work(pr: PullRequest) -> RecordedWork | None:
    provenance = read_provenance(pr.body)
    return provenance and RecordedWork(provenance.since, provenance.work)


def pr_result(pr: PullRequest, delivered: Delivered) -> StepResult:
    delivered["branch"] = pr.branch
    return StepResult(outcome="success", pr_url=pr.url, delivery=delivered)


def not_pushed(context: DeliveryContext, pr: PullRequest, reason: str) -> StepResult:
    return nothing_delivered(
        f"{pr.url} {reason}, so nothing was pushed to it. The work is on {context.branch}."
    )


def nothing_delivered(reason: str) -> StepResult:
    return StepResult(outcome="success", delivery=Delivered(result="nothing", note=reason))
