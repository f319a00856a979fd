"""Updates an open pull request's branch, without a force push or reverting people's commits.

The branch holds Baton's work plus whatever people have added. The work is a single commit, whose
only foreign changes are those that `foreign_commits` marks. It is the commit named in the pull
request's description, or the second parent of the last update after that, which names it in a
trailer. An update applies the diff from the old work to the new. Authorship is never used.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from runner.errors import BatonError
from runner.fs.file_info import format_paths
from runner.workspace.foreign_commits import foreign_trailer, without_foreign
from runner.workspace.merging import (
    ConflictError,
    RunInfo,
    merge_already_landed,
    merged_tree,
    read_log,
    tree_of,
    write_commit,
)
from runner.workspace.publish import delivery_failed, failure_reason
from runner.workspace.repository import Repository

_MAX_TRIES = 5  # in case others keep pushing


class RecordedWork(NamedTuple):
    """The commits named in a pull request's description. See providers/markers.py."""

    since: str
    work: str


class TargetBranch(NamedTuple):
    """The branch that the pull request is to be merged into."""

    name: str
    tip: str
    below: str | None  # for a stacked pull request, the commit that this run delivered there
    is_new: bool = False  # the pull request is being retargeted to this branch
    beneath: Sequence[str] = ()  # the tips further down the stack, down to the base branch


class BranchUpdate(NamedTuple):
    outcome: Literal["updated", "same", "superseded"]
    tip: str
    work: str  # Baton's work, as of that tip


class _BranchWork(NamedTuple):
    commit: str
    update: str | None = None  # the update that added it; None for the initial work
    by_this_run: bool = False


class PullRequestBranch:
    def __init__(self, repository: Repository, name: str, by: RunInfo, base: str) -> None:
        """`base` is the run's base, an ancestor of every delivered commit."""
        self._repository, self._name = repository, name
        self._by, self._run, self._base = by, by.run, base

    async def add(
        self,
        commit: str,
        below: str | None,
        recorded: RecordedWork | None,
        delivered: Collection[str] = (),
    ) -> BranchUpdate:
        """Add the changes from `below`, which was already delivered here, to `commit`.

        With `recorded` they become part of Baton's work, which a later run may replace. `delivered`
        holds the ancestors of `commit` that the run has delivered by push.
        """
        repository, subject = self._repository, f"Add the work of run {self._run}"

        async def add_to(ours: str) -> str:
            """Add the changes to `ours`, unless it has them already, as after a crashed job."""
            start = await merge_already_landed(repository, ours, commit, delivered, self._by)
            work = await self._combine(start, commit, subject, below)
            is_same = await tree_of(repository, work) == await tree_of(repository, ours)
            return ours if is_same and work != commit else work

        async def build_update(tip: str) -> BranchUpdate:
            await repository.deepen_to_merge_base(tip, commit)
            if await repository.is_ancestor(commit, tip):
                return BranchUpdate("updated", tip, commit)
            if not (earlier := recorded and await self._find_work(tip, recorded, commit)):
                return BranchUpdate("updated", await add_to(tip), commit)
            work = await add_to(earlier.commit)
            if work == earlier.commit:
                return BranchUpdate("updated", tip, work)
            tree = await merged_tree(self._repository, tip, work, earlier.commit)
            return await self._commit_update(tree, tip, work, subject)

        return await self._push(build_update, recorded)

    async def replace(
        self, commit: str, recorded: RecordedWork, target: TargetBranch, siblings: Mapping[str, str]
    ) -> BranchUpdate:
        """Replace Baton's earlier work with `commit`.

        `siblings` maps commits to the run's other steps with a `key`, whose work is never replaced.
        """
        repository = self._repository

        async def build_update(tip: str) -> BranchUpdate:
            found = await self._find_work(tip, recorded, commit, target.tip, *target.beneath)
            if not found:
                raise self.unknown_work()
            earlier = found.commit
            # An update by this run may come from an attempt whose report was lost.
            unchanged = BranchUpdate("updated" if found.by_this_run else "same", tip, earlier)
            if await repository.is_ancestor(commit, earlier):
                return unchanged
            if found.update and await repository.is_ancestor(commit, found.update):
                return BranchUpdate("superseded", tip, earlier)
            work, onto = await self._on_target(commit, earlier, target)
            if not target.is_new and await self._is_same(earlier, work, onto):
                return unchanged
            if earlier in siblings and not await repository.is_ancestor(earlier, commit):
                raise delivery_failed(
                    f'Step "{siblings[earlier]}" of this run has delivered other work with the '
                    "same `key`. Give each a key of its own."
                )
            try:
                own = await without_foreign(repository, earlier, work)
                tree = await merged_tree(repository, tip, work, own)
            except ConflictError:
                if not await repository.is_ancestor(work, tip):
                    raise
                tree = await tree_of(repository, tip)  # someone has merged it by hand
            subject = f"Replace Baton's earlier work with that of run {self._run}"
            return await self._commit_update(tree, tip, work, subject)

        return await self._push(build_update, recorded)

    async def is_only_own_work(self, head: str, recorded: RecordedWork) -> bool:
        """Whether nobody but Baton had changed the branch when it was at `head`."""
        work = await self._find_work(head, recorded)
        if not work or head != (work.update or work.commit):
            return False
        return not await self._repository.changed_paths(work.commit, head)

    def unknown_work(self) -> BatonError:
        return delivery_failed(
            f"The pull request from {self._name} has no record of which commits are Baton's, so "
            "they cannot be replaced. Close it, and a retry opens a new one."
        )

    async def _push(
        self, make: Callable[[str], Awaitable[BranchUpdate]], recorded: RecordedWork | None
    ) -> BranchUpdate:
        """Push the update that `make` builds on the tip, and retry if the branch has moved."""
        repository, ref = self._repository, f"refs/heads/{self._name}"
        if recorded and recorded.since:
            with suppress(BatonError):  # only an optimisation: a shallow clone fetches less
                await repository.fetch_missing(recorded.since)
        for _ in range(_MAX_TRIES):
            tip = await repository.fetch_branch(self._name, self._base)
            if tip is None:
                raise delivery_failed(f"Origin has no branch {self._name}. Close its pull request.")
            try:
                update = await make(tip)
            except ConflictError as conflict:
                raise delivery_failed(
                    f"It conflicts with what others have pushed to {self._name}, in "
                    f"{format_paths(conflict.paths)}. Nothing there was changed. Merge the step's "
                    "branch into it by hand, or revert those commits, and retry."
                ) from None
            if update.tip == tip:
                return update
            result = (await repository.origin.push({ref: update.tip}))[ref]
            if result.ok:
                return update
            if not result.stale:
                break
        raise delivery_failed(f"Could not push to {self._name}. {failure_reason(result)}")

    async def _find_work(
        self, tip: str, recorded: RecordedWork, *compared: str
    ) -> _BranchWork | None:
        """Find Baton's work as of `tip`, and fetch the history that connects it to `compared`."""
        repository = self._repository
        with suppress(BatonError):  # after a person's rebase it is on no branch
            await repository.fetch_missing(recorded.work, base=self._base)
        named = await repository.resolve(recorded.work)
        await repository.deepen_to_merge_base(tip, *compared, *filter(None, [named]))
        for commit, parents, lines in await read_log(repository, tip, named or self._base):
            # A commit that was rebased or squashed may keep the trailer, but not the parent.
            if parents[1:] and self._trailer(parents[1]) in lines:
                return _BranchWork(parents[1], commit, f"Baton-Run: {self._run}" in lines)
        return _BranchWork(named) if named else None

    async def _on_target(self, commit: str, earlier: str, target: TargetBranch) -> tuple[str, str]:
        """Return the new work, and the commit of the target that it is based on.

        It must include as much of the target as the earlier work, or the update would revert that.
        """
        repository, subject = self._repository, f"Merge {target.name}"
        work, onto = commit, target.below or self._base
        try:
            if target.below and not await repository.is_ancestor(target.below, target.tip):
                work = await self._combine(target.tip, work, subject, target.below)
                onto = target.tip
            for tip in (target.tip, *target.beneath):
                missing = set(await repository.commits([earlier], [work]))
                if missing - set(await repository.commits([earlier], [tip])):
                    work = await self._combine(work, tip, subject)
                    onto = await self._combine(onto, tip, subject)
        except ConflictError as conflict:
            raise delivery_failed(
                f"Its pull request is on a newer {target.name}, with which it conflicts in "
                f"{format_paths(conflict.paths)}. Start a new run."
            ) from None
        return work, onto

    async def _is_same(self, earlier: str, work: str, onto: str) -> bool:
        """Whether the old and new work are equal, apart from newer changes on the target."""
        try:
            tree = await merged_tree(self._repository, earlier, onto)
        except ConflictError:
            return False
        return tree == await tree_of(self._repository, work)

    async def _combine(self, ours: str, theirs: str, subject: str, since: str | None = None) -> str:
        """Return a commit on `ours` with the changes of `theirs`, by fast-forward if possible.

        If `ours` lacks `since`, the changes after it are squashed instead. A merge that omitted
        some of a parent's changes would revert them wherever it was merged later.
        """
        repository = self._repository
        if await repository.is_ancestor(ours, theirs):
            return theirs
        if since and not await repository.is_ancestor(since, ours):
            return await self._squash(ours, theirs, subject, since)
        tree = await merged_tree(repository, ours, theirs)
        return await write_commit(repository, tree, [ours, theirs], subject, self._by)

    async def _squash(self, ours: str, theirs: str, subject: str, since: str) -> str:
        """Squash `since..theirs` onto `ours`, with foreign changes in a separate, marked commit."""
        repository = self._repository
        whole = await merged_tree(repository, ours, theirs, since)
        try:
            own = await without_foreign(repository, theirs, since)
            tree = whole if own == theirs else await merged_tree(repository, ours, own, since)
        except ConflictError:
            tree = await tree_of(repository, ours)  # treat every change as foreign
        if tree != await tree_of(repository, ours):
            ours = await write_commit(repository, tree, [ours], subject, self._by)
        if whole != tree:
            trailer = foreign_trailer(ours, self._name)
            ours = await write_commit(repository, whole, [ours], subject, self._by, trailer)
        return ours

    async def _commit_update(self, tree: str, tip: str, work: str, subject: str) -> BranchUpdate:
        trailer = self._trailer(work)
        commit = await write_commit(self._repository, tree, [tip, work], subject, self._by, trailer)
        return BranchUpdate("updated", commit, work)

    def _trailer(self, work: str) -> str:
        return f"Baton-Work: {work} on {self._name}"
