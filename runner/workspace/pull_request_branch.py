"""Updating an open pull request's branch, without force and without undoing people's commits.

The branch is Baton's work plus whatever people have added. The work is always one commit that holds
nothing of theirs but what `others` marks: at first the one that the request's description names,
and then the second parent of the last update, which names it in a trailer. An update applies the
difference between the old work and the new to the tip. Authors and committers play no part.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from runner.errors import BatonError, Code
from runner.fs.tree_files import naming
from runner.workspace.foreign_commits import others_trailer, without_others
from runner.workspace.merging import (
    ConflictError,
    Maker,
    log,
    merged_tree,
    tree_of,
    with_repeated_work,
    write_commit,
)
from runner.workspace.publish import explained
from runner.workspace.repository import Repository

_TRIES = 5  # when others push meanwhile


class Recorded(NamedTuple):
    """What a request's description says. See providers/provenance.py."""

    since: str
    work: str


class TargetBranch(NamedTuple):
    """The branch that the request is to be merged into."""

    name: str
    tip: str
    below: str | None  # for a stacked request, this run's commit that was delivered there
    is_new: bool = False  # the request is being moved there
    beneath: Sequence[str] = ()  # the tips further down a stack, as far as the base's branch


class Update(NamedTuple):
    outcome: Literal["updated", "same", "superseded"]
    tip: str
    work: str  # Baton's work, as of that tip


class _BranchWork(NamedTuple):
    commit: str
    update: str | None = None  # the commit that brought it, unless it opened the request
    is_this_runs: bool = False


class PullRequestBranch:
    def __init__(self, repository: Repository, name: str, by: Maker, base: str) -> None:
        """`base` is the run's, from which every commit that is delivered grew."""
        self._repository, self._name = repository, name
        self._by, self._run, self._base = by, by.run, base

    async def add(
        self,
        commit: str,
        below: str | None,
        recorded: Recorded | None,
        delivered: Collection[str] = (),
    ) -> Update:
        """Add what `commit` changes since `below`, which was delivered here.

        With `recorded` it becomes part of Baton's work, for a later run to replace. `delivered` are
        the commits under it that the run has delivered by push.
        """
        repository, subject = self._repository, f"Add the work of run {self._run}"

        async def joined(ours: str) -> str:
            """`ours` itself if it has these changes, as from a job that was lost."""
            start = await with_repeated_work(repository, ours, commit, delivered, self._by)
            work = await self._join(start, commit, subject, below)
            is_same = await tree_of(repository, work) == await tree_of(repository, ours)
            return ours if is_same and work != commit else work

        async def added(tip: str) -> Update:
            await self._repository.connect(tip, commit)
            if await self._repository.is_ancestor(commit, tip):
                return Update("updated", tip, commit)
            if not (earlier := recorded and await self._work_at(tip, recorded, commit)):
                return Update("updated", await joined(tip), commit)
            work = await joined(earlier.commit)
            if work == earlier.commit:
                return Update("updated", tip, work)
            tree = await merged_tree(self._repository, tip, work, earlier.commit)
            return await self._record(tree, tip, work, subject)

        return await self._push(added, recorded)

    async def replace(
        self, commit: str, recorded: Recorded, target: TargetBranch, siblings: Mapping[str, str]
    ) -> Update:
        """Put `commit` in place of Baton's earlier work.

        `siblings` are the run's other steps that have a key, by commit. Their work is not replaced.
        """
        repository = self._repository

        async def replaced(tip: str) -> Update:
            found = await self._work_at(tip, recorded, commit, target.tip, *target.beneath)
            if not found:
                raise self.unknown_work()
            earlier = found.commit
            # This run's update may be that of an attempt whose report was lost.
            unchanged = Update("updated" if found.is_this_runs else "same", tip, earlier)
            if await repository.is_ancestor(commit, earlier):
                return unchanged
            if found.update and await repository.is_ancestor(commit, found.update):
                return Update("superseded", tip, earlier)
            work, floor = await self._on_target(commit, earlier, target)
            if not target.is_new and await self._is_same(earlier, work, floor):
                return unchanged
            if earlier in siblings and not await repository.is_ancestor(earlier, commit):
                raise _failed(
                    f'Step "{siblings[earlier]}" of this run has delivered other work with the '
                    "same `key`. Give each a key of its own."
                )
            try:
                own = await without_others(repository, earlier, work)
                tree = await merged_tree(repository, tip, work, own)
            except ConflictError:
                if not await repository.is_ancestor(work, tip):
                    raise
                tree = await tree_of(repository, tip)  # a person has merged it, and settled this
            subject = f"Replace Baton's earlier work with that of run {self._run}"
            return await self._record(tree, tip, work, subject)

        return await self._push(replaced, recorded)

    def unknown_work(self) -> BatonError:
        return _failed(
            f"The pull request from {self._name} has no record of which commits are Baton's, so "
            "they cannot be replaced. Close it, and a retry opens a new one."
        )

    async def _push(
        self, make: Callable[[str], Awaitable[Update]], recorded: Recorded | None
    ) -> Update:
        repository, ref = self._repository, f"refs/heads/{self._name}"
        if recorded and recorded.since:
            with suppress(BatonError):  # it only spares a shallow clone the history before it
                await repository.ensure(recorded.since)
        for _ in range(_TRIES):
            tip = await repository.fetch_branch(self._name, self._base)
            if tip is None:
                raise _failed(f"Origin has no branch {self._name}. Close its pull request.")
            try:
                update = await make(tip)
            except ConflictError as conflict:
                raise _failed(
                    f"It conflicts with what others have pushed to {self._name}, in "
                    f"{naming(conflict.paths)}. Nothing there was changed. Merge the step's "
                    "branch into it by hand, or revert those commits, and retry."
                ) from None
            if update.tip == tip:
                return update
            result = (await repository.origin.push({ref: update.tip}))[ref]
            if result.ok:
                return update
            if not result.stale:
                break
        raise _failed(f"Could not push to {self._name}. {explained(result)}")

    async def _work_at(self, tip: str, recorded: Recorded, *compared: str) -> _BranchWork | None:
        """It also fetches the history that relates the work to the tip and to `compared`."""
        repository = self._repository
        with suppress(BatonError):  # after a person's rebase it is on no branch
            await repository.ensure(recorded.work, base=self._base)
        named = await repository.resolve(recorded.work)
        await repository.connect(tip, *compared, *filter(None, [named]))
        for commit, parents, lines in await log(repository, tip, named or self._base):
            # A commit that was rebased or squashed may keep the trailer, but not the parent.
            if parents[1:] and self._trailer(parents[1]) in lines:
                return _BranchWork(parents[1], commit, f"Baton-Run: {self._run}" in lines)
        return _BranchWork(named) if named else None

    async def _on_target(self, commit: str, earlier: str, target: TargetBranch) -> tuple[str, str]:
        """The new work, and the part of the target that it stands on.

        It must have all of the target that the earlier work had, or the update would revert that.
        """
        repository, subject = self._repository, f"Merge {target.name}"
        work, floor = commit, target.below or self._base
        try:
            if target.below and not await repository.is_ancestor(target.below, target.tip):
                work, floor = await self._join(target.tip, work, subject, target.below), target.tip
            for tip in (target.tip, *target.beneath):
                lacked = set(await repository.commits([earlier], [work]))
                if lacked - set(await repository.commits([earlier], [tip])):
                    work = await self._join(work, tip, subject)
                    floor = await self._join(floor, tip, subject)
        except ConflictError as conflict:
            raise _failed(
                f"Its pull request is on a newer {target.name}, with which it conflicts in "
                f"{naming(conflict.paths)}. Start a new run."
            ) from None
        return work, floor

    async def _is_same(self, earlier: str, work: str, floor: str) -> bool:
        """That the target has moved on is no new content."""
        try:
            tree = await merged_tree(self._repository, earlier, floor)
        except ConflictError:
            return False
        return tree == await tree_of(self._repository, work)

    async def _join(self, ours: str, theirs: str, subject: str, since: str | None = None) -> str:
        """A commit on `ours` that has the changes of `theirs`: `theirs` itself, where it can be.

        If `ours` lacks `since`, only the changes after it are taken, and none of the history.
        A merge that left out some of its parent's changes would revert them wherever it went.
        """
        repository = self._repository
        if await repository.is_ancestor(ours, theirs):
            return theirs
        if since and not await repository.is_ancestor(since, ours):
            return await self._squash(ours, theirs, subject, since)
        tree = await merged_tree(repository, ours, theirs)
        return await write_commit(repository, tree, [ours, theirs], subject, self._by)

    async def _squash(self, ours: str, theirs: str, subject: str, since: str) -> str:
        """Other people's changes in `theirs` get a commit of their own, which marks them."""
        repository = self._repository
        whole = await merged_tree(repository, ours, theirs, since)
        try:
            own = await without_others(repository, theirs, since)
            tree = whole if own == theirs else await merged_tree(repository, ours, own, since)
        except ConflictError:
            tree = await tree_of(repository, ours)  # all of it then counts as theirs
        if tree != await tree_of(repository, ours):
            ours = await write_commit(repository, tree, [ours], subject, self._by)
        if whole != tree:
            trailer = others_trailer(ours, self._name)
            ours = await write_commit(repository, whole, [ours], subject, self._by, trailer)
        return ours

    async def _record(self, tree: str, tip: str, work: str, subject: str) -> Update:
        trailer = self._trailer(work)
        commit = await write_commit(self._repository, tree, [tip, work], subject, self._by, trailer)
        return Update("updated", commit, work)

    def _trailer(self, work: str) -> str:
        return f"Baton-Work: {work} on {self._name}"


def _failed(message: str) -> BatonError:
    return BatonError(Code.DELIVERY_FAILED, message)
