"""Delivery by a direct push to the run's base branch (`deliver: push`)."""

import asyncio
import random
from collections.abc import Collection
from typing import NamedTuple

from runner.fs.file_info import format_paths
from runner.workspace.merge_detection import merged_into
from runner.workspace.merging import (
    ConflictError,
    RunInfo,
    merge_already_landed,
    merged_tree,
    tree_of,
    write_commit,
)
from runner.workspace.publish import Publisher, delivery_failed, failure_reason
from runner.workspace.repository import Repository, is_branch_name
from runner.workspace.trailers import is_made_by_run

_MAX_TRIES = 50  # a try fails only when another push lands first, such as another shard's
_MAX_BACKOFF = 2.0


class WorkToDeliver(NamedTuple):
    branch: str  # the step's branch, already on origin with its LFS objects
    reported: str  # the step's commit
    commit: str  # that commit, merged with what others have pushed to the step's branch
    delivered: Collection[str] = ()  # its ancestors that the run has already delivered by push


class BaseBranch:
    def __init__(
        self, repository: Repository, publisher: Publisher, name: str, by: RunInfo, base: str
    ) -> None:
        self._repository, self._publisher = repository, publisher
        self._name, self._by, self._base = name, by, base

    async def tip(self) -> str:
        """Fetch the branch's tip, and check that it contains the run's base."""
        repository, name = self._repository, self._name
        if not (tip := is_branch_name(name) and await repository.fetch_branch(name, self._base)):
            message = f"Origin has no branch {name} to deliver to. Push it, then retry."
            raise delivery_failed(message)
        # Otherwise the push would include unchecked commits from outside the run.
        if not await repository.is_ancestor(self._base, tip):
            raise delivery_failed(
                f"Could not push to {name}. It does not have the run's base, "
                f"{self._base[:12]}. Push that first, then retry."
            )
        return tip

    async def add(self, work: WorkToDeliver, known: Collection[str], *, merge_others: bool) -> str:
        """Push the work to the branch, and return the commit that delivered it.

        The work is merged with the run's other deliveries, which are `known` or have the run's
        trailers. It is merged with anyone else's commits only if `merge_others` is set.
        """
        ref = f"refs/heads/{self._name}"
        for tries in range(_MAX_TRIES):
            tip = await self.tip()
            if not (commit := await self._next_tip(tip, work, known, merge_others)):
                has_landed = await self._repository.is_ancestor(work.reported, tip)
                return work.reported if has_landed else tip
            await self._publisher.check_paths(tip, commit)
            result = (await self._repository.origin.push({ref: commit}))[ref]
            if result.ok:
                return commit
            if not result.stale:
                break
            await asyncio.sleep(random.uniform(0, min(tries / 5, _MAX_BACKOFF)))
        raise delivery_failed(f"Could not push to {self._name}. {failure_reason(result)}")

    async def _next_tip(
        self, tip: str, work: WorkToDeliver, known: Collection[str], merge_others: bool
    ) -> str | None:
        """Return the commit to push on top of `tip`, or None if the branch already has the work."""
        repository, name = self._repository, self._name
        if await repository.is_ancestor(work.commit, tip):
            return None
        is_fast_forward = await repository.is_ancestor(tip, work.commit)
        if not (
            merge_others
            or tip in known
            or is_fast_forward
            or await is_made_by_run(repository.git, tip, self._by.run)
        ):
            has_landed = await repository.is_ancestor(work.reported, tip)
            # A crashed job may have delivered the same change as a different commit.
            if has_landed or await merged_into(repository, [work.commit], [tip]):
                return None
            raise delivery_failed(
                f"Could not push to {name}. It has moved past the run's base, by commits that are "
                f"not the run's. Merge {name} into {work.branch} by hand, push that, and retry; or "
                "start a new run from its tip."
            )
        try:
            if is_fast_forward:
                tree, commit = await tree_of(repository, work.commit), work.commit
            else:
                tip = await merge_already_landed(
                    repository, tip, work.commit, work.delivered, self._by
                )
                tree, commit = await merged_tree(repository, tip, work.commit), None
        except ConflictError as conflict:
            raise delivery_failed(
                f"It conflicts with what has reached {name} since the run's base, in "
                f"{format_paths(conflict.paths)}. Nothing there was changed. Merge {name} into "
                f"{work.branch} by hand, push that, and retry."
            ) from None
        # Commits that change no file are pushed only if the step itself put them on the tip.
        is_same = tree == await tree_of(repository, tip)
        if is_same and not await repository.is_ancestor(tip, work.reported):
            return None
        parents, subject = [tip, work.commit], f"Merge {work.branch}"
        return commit or await write_commit(repository, tree, parents, subject, self._by)
