"""Merges a run's work with what origin has on the same branch, so that no force push is needed.

Any commit not recorded as Baton's is someone else's, and is kept, whoever its author is. The
records are the run's history, the push records (origin_branches.py), and the merges made here.
"""

from providers.registry import PROVIDERS
from runner.engine.messages import Base
from runner.workspace.foreign_commits import (
    foreign_trailer,
    is_foreign_merge,
    reverted_paths,
    without_foreign,
)
from runner.workspace.merging import (
    ConflictError,
    LoggedCommit,
    RunInfo,
    merged_tree,
    read_log,
    write_commit,
)
from runner.workspace.origin_branches import recorded_commits
from runner.workspace.repository import Repository


class OverwrittenError(ConflictError):
    """The work contains other people's commits, but reverts some of their changes."""


class OriginMerger:
    def __init__(self, repository: Repository, by: RunInfo, base: Base) -> None:
        self._repository, self._by, self._base = repository, by, base

    async def merge_origin(self, branch: str, ours: str, last_pushed: str | None) -> str:
        """Return `ours` merged with the branch on origin, or raise ConflictError.

        Work that a crashed job pushed there ends up in the result's history, but not in its files.
        """
        repository = self._repository
        theirs = await repository.fetch_branch(branch, self._base["commit"])
        if not theirs or theirs == ours:
            return ours
        if not (commits := await read_log(repository, theirs, ours)):
            return ours
        if is_foreign_merge(commits[0], branch) and commits[0].parents[0] == ours:
            return theirs
        if lost := await self._lost_work(branch, commits, ours):
            shared: str | None = await without_foreign(repository, lost, ours)
            subject = "Replace the work of a job that was lost"
        else:
            shared = await self._rewritten(last_pushed, ours, theirs)
            subject = f"Merge what others pushed to {branch}"
        tree = await merged_tree(repository, ours, theirs, shared)
        return await self._merge(tree, ours, theirs, subject, branch)

    async def check_not_reverted(self, branch: str, ours: str) -> None:
        """Raise OverwrittenError if a step was given other people's changes and overwrote them.

        Git sees no conflict in that, as when a command regenerates a file that someone has fixed.
        """
        repository, base = self._repository, self._base["commit"] or ours
        merges = [
            each
            for each in await read_log(repository, ours, base)
            if is_foreign_merge(each, branch)
        ]
        if merges and (theirs := await repository.fetch_branch(branch, base)):
            found = [await reverted_paths(repository, each, theirs, ours) for each in merges]
            if paths := sorted(set().union(*found)):
                raise OverwrittenError(paths)

    async def with_current_workflows(self, branch: str, ours: str) -> str | None:
        """Merge the default branch into `ours`, if that brings the workflow files up to date.

        Only for a run that started from the default branch: any other would gain foreign commits.
        """
        repository, name = self._repository, self._base["ref"]
        listing = await repository.origin.run("ls-remote", "--symref", "origin", "HEAD")
        if not name or f"ref: refs/heads/{name}\tHEAD" not in listing.decode(errors="replace"):
            return None
        tip = await repository.fetch_branch(name, self._base["commit"])
        if not tip or await repository.is_ancestor(tip, ours):
            return None
        try:
            tree = await merged_tree(repository, ours, tip)
        except ConflictError:
            return None
        folders = tuple(f"{p.workflows_folder}/" for p in PROVIDERS.values() if p.workflows_folder)
        if any(path.startswith(folders) for path in await repository.changed_paths(tip, tree)):
            return None
        return await self._merge(tree, ours, tip, f"Merge {name} for its workflow files", branch)

    async def _lost_work(self, branch: str, commits: list[LoggedCommit], ours: str) -> str | None:
        """Return the latest work of a crashed job among `commits`, if `ours` should replace it."""
        recorded = await recorded_commits(self._repository.origin, branch)
        for commit in commits:
            if commit.id in recorded:
                work = commit.id
            elif len(commit.parents) == 2 and is_foreign_merge(commit, branch):
                work = commit.parents[0]
            else:
                continue
            lost = await read_log(self._repository, work, ours)
            # Dropping a branch that a step merged itself, such as main, would revert it there.
            merged_by_step = any(
                len(each.parents) > 1 and f"Baton-Run: {self._by.run}" not in each.lines
                for each in lost
            )
            return work if lost and not merged_by_step else None
        return None

    async def _rewritten(self, last_pushed: str | None, ours: str, theirs: str) -> str | None:
        """Return `last_pushed` if someone has amended, rebased or dropped it.

        It is then the merge base, since a plain merge would bring back what they removed.
        """
        repository = self._repository
        if not last_pushed or await repository.is_ancestor(last_pushed, theirs):
            return None
        since = set(await repository.commits([theirs], [last_pushed]))
        is_merged = since - set(await repository.commits([theirs], [ours]))
        return None if is_merged else last_pushed

    async def _merge(self, tree: str, ours: str, theirs: str, subject: str, branch: str) -> str:
        """Commit the merge with a fixed date, so all jobs get the same id unless they sign."""
        repository, parents = self._repository, [ours, theirs]
        times = await repository.git.text("rev-list", "--no-walk", "--timestamp", *parents)
        latest = max(int(line.split()[0]) for line in times.splitlines())
        trailer = foreign_trailer(ours, branch)
        return await write_commit(repository, tree, parents, subject, self._by, trailer, at=latest)
