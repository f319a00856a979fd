"""Adds work that grew from a pull request's head to its branch, whatever people have done since.

What is about to be pushed is checked against the branch and its target as origin has them, so the
checks do not depend on what the run's history says of either.
"""

from dataclasses import dataclass

from runner.fs.file_info import format_paths
from runner.workspace import lfs
from runner.workspace.merging import ConflictError, RunInfo, merged_tree, tree_of, write_commit
from runner.workspace.publish import Publisher, delivery_failed, failure_reason
from runner.workspace.repository import HEADS, Repository

_MAX_TRIES = 5  # in case others keep pushing


class AlreadyResolved(Exception):
    """Someone else has merged the same target, and resolved its conflict in another way."""


@dataclass
class WatchedBranch:
    repository: Repository
    publisher: Publisher
    by: RunInfo
    name: str
    target: str | None  # the branch that the work may have merged

    async def add(self, work: str, since: str) -> str | None:
        """Push the changes from `since` to `work`. Return the new tip, or None if there is none."""
        repository, ref = self.repository, HEADS + self.name
        merged = await self._merged_target(work)
        for _ in range(_MAX_TRIES):
            if not (tip := await repository.fetch_branch(self.name)):
                return None
            is_news = merged and not await repository.is_ancestor(merged, tip)
            targets = [merged] if merged and is_news else []
            if not (commit := await self._next_tip(tip, work, since, targets)):
                return tip
            await self.publisher.check_delivery(commit, [tip, *targets])
            await lfs.upload(repository, commit, tip, *targets)
            # Without the lease, a branch that was just deleted or reset would get its commits back.
            result = (await repository.origin.push({ref: commit}, leases={ref: tip}))[ref]
            if result.ok:
                return commit
            if not result.stale:
                break
        raise delivery_failed(f"Could not push to {self.name}. {failure_reason(result)}")

    async def _merged_target(self, work: str) -> str | None:
        """Return the newest commit of origin's target that the work contains."""
        if not (self.target and (tip := await self.repository.fetch_branch(self.target))):
            return None
        await self.repository.deepen_to_merge_base(work, tip)
        done = await self.repository.git.attempt("merge-base", work, tip)
        return done.stdout.decode().strip() or None

    async def _next_tip(self, tip: str, work: str, since: str, targets: list[str]) -> str | None:
        """Return a commit on `tip` with the work's changes, or None if it has them already."""
        repository = self.repository
        is_rewritten = not await repository.is_ancestor(since, tip)
        if not is_rewritten and await repository.is_ancestor(tip, work):
            return None if tip == work else work
        if not is_rewritten and await repository.is_ancestor(work, tip):
            return None
        try:
            tree = await merged_tree(repository, tip, work, since if is_rewritten else None)
        except ConflictError as conflict:
            if self.target and not targets:
                raise AlreadyResolved from None
            raise delivery_failed(
                f"It conflicts with what others pushed to {self.name} while it ran, in "
                f"{format_paths(conflict.paths)}. Nothing there was changed. Merge the step's "
                "branch into it by hand, and retry."
            ) from None
        if tree == await tree_of(repository, tip) and not targets:
            return None
        if not is_rewritten:
            subject = f"Merge the work of run {self.by.run}"
            return await write_commit(repository, tree, [tip, work], subject, self.by)
        # As a parent, the work would bring back the commits that people removed.
        subject = await repository.git.text("rev-list", "-1", "--format=%s", work)
        subject = subject.partition("\n")[2]
        return await write_commit(repository, tree, [tip, *targets], subject, self.by)
