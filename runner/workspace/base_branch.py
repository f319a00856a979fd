"""Delivering by a push to the branch that the run started from."""

import asyncio
import random
from collections.abc import Collection
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.fs.tree_files import naming
from runner.workspace.merged import merged_into
from runner.workspace.merging import (
    ConflictError,
    Maker,
    merged_tree,
    tree_of,
    with_repeated_work,
    write_commit,
)
from runner.workspace.publish import Publisher, explained
from runner.workspace.repository import Repository, is_branch_name
from runner.workspace.trailers import is_of_run

_TRIES = 50  # each one is lost only to a push that landed, as from another shard
_LONGEST_PAUSE = 2.0


class Landing(NamedTuple):
    branch: str  # the step's own, which origin has with its LFS objects
    reported: str  # the step's commit
    commit: str  # the same, with what people have pushed to that branch
    delivered: Collection[str] = ()  # the commits under it that the run has delivered by push


class BaseBranch:
    def __init__(
        self, repository: Repository, publisher: Publisher, name: str, by: Maker, base: str
    ) -> None:
        self._repository, self._publisher = repository, publisher
        self._name, self._by, self._base = name, by, base

    async def tip(self) -> str:
        repository, name = self._repository, self._name
        if not (tip := is_branch_name(name) and await repository.fetch_branch(name, self._base)):
            raise _failed(f"Origin has no branch {name} to deliver to. Push it, then retry.")
        # Or the push would also bring commits that are not the run's, and were never checked.
        if not await repository.is_ancestor(self._base, tip):
            raise _failed(
                f"Could not push to {name}. It does not have the run's base, "
                f"{self._base[:12]}. Push that first, then retry."
            )
        return tip

    async def add(self, work: Landing, known: Collection[str], *, merge_others: bool) -> str:
        """Move the branch forward to hold the work, and give the commit that brought it.

        It merges with the run's other deliveries, whose commits are `known` or marked by another
        job. It merges with anyone else's commits only if `merge_others`.
        """
        ref = f"refs/heads/{self._name}"
        for tries in range(_TRIES):
            tip = await self.tip()
            if not (commit := await self._on(tip, work, known, merge_others)):
                has_landed = await self._repository.is_ancestor(work.reported, tip)
                return work.reported if has_landed else tip
            await self._publisher.check_paths(tip, commit)
            result = (await self._repository.origin.push({ref: commit}))[ref]
            if result.ok:
                return commit
            if not result.stale:
                break
            await asyncio.sleep(random.uniform(0, min(tries / 5, _LONGEST_PAUSE)))
        raise _failed(f"Could not push to {self._name}. {explained(result)}")

    async def _on(
        self, tip: str, work: Landing, known: Collection[str], merge_others: bool
    ) -> str | None:
        """What to move the branch to. None if it has the work already."""
        repository, name = self._repository, self._name
        if await repository.is_ancestor(work.commit, tip):
            return None
        is_fast_forward = await repository.is_ancestor(tip, work.commit)
        if not (
            merge_others
            or tip in known
            or is_fast_forward
            or await is_of_run(repository.git, tip, self._by.run)
        ):
            has_landed = await repository.is_ancestor(work.reported, tip)
            # A lost job may have delivered the same change, as another commit.
            if has_landed or await merged_into(repository, [work.commit], [tip]):
                return None
            raise _failed(
                f"Could not push to {name}. It has moved past the run's base, by commits that are "
                f"not the run's. Merge {name} into {work.branch} by hand, push that, and retry; or "
                "start a new run from its tip."
            )
        try:
            if is_fast_forward:
                tree, commit = await tree_of(repository, work.commit), work.commit
            else:
                tip = await with_repeated_work(
                    repository, tip, work.commit, work.delivered, self._by
                )
                tree, commit = await merged_tree(repository, tip, work.commit), None
        except ConflictError as conflict:
            raise _failed(
                f"It conflicts with what has reached {name} since the run's base, in "
                f"{naming(conflict.paths)}. Nothing there was changed. Merge {name} into "
                f"{work.branch} by hand, push that, and retry."
            ) from None
        # Commits that change no file are pushed only if the step itself put them on the tip.
        is_same = tree == await tree_of(repository, tip)
        if is_same and not await repository.is_ancestor(tip, work.reported):
            return None
        parents, subject = [tip, work.commit], f"Merge {work.branch}"
        return commit or await write_commit(repository, tree, parents, subject, self._by)


def _failed(message: str) -> BatonError:
    return BatonError(Code.DELIVERY_FAILED, message)
