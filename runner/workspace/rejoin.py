"""Joining a run's work with what origin has on its branch, without force.

Whatever is not recorded as Baton's is someone else's, and is kept. Names and addresses play no
part. The record is the run's history, `push_records`, and the merges that are made here.
"""

from providers.registry import PROVIDERS
from runner.engine.messages import Base
from runner.workspace.foreign_commits import (
    brings_others,
    others_trailer,
    undone_paths,
    without_others,
)
from runner.workspace.merging import ConflictError, Logged, Maker, log, merged_tree, write_commit
from runner.workspace.push_records import recorded_commits
from runner.workspace.repository import Repository


class OverwrittenError(ConflictError):
    """The work has others' commits, and takes back changes of theirs."""


class Rejoiner:
    def __init__(self, repository: Repository, by: Maker, base: Base) -> None:
        self._repository, self._by, self._base = repository, by, base

    async def with_origin(self, branch: str, ours: str, last_pushed: str | None) -> str:
        """`ours`, plus what others have done to the branch on origin. Raises ConflictError.

        What a lost job pushed there is in the result's history, but not in its files.
        """
        repository = self._repository
        theirs = await repository.fetch_branch(branch, self._base["commit"])
        if not theirs or theirs == ours:
            return ours
        if not (commits := await log(repository, theirs, ours)):
            return ours
        if brings_others(commits[0], branch) and commits[0].parents[0] == ours:
            return theirs
        if lost := await self._lost_work(branch, commits, ours):
            shared: str | None = await without_others(repository, lost, ours)
            subject = "Replace the work of a job that was lost"
        else:
            shared = await self._rewritten(last_pushed, ours, theirs)
            subject = f"Merge what others pushed to {branch}"
        tree = await merged_tree(repository, ours, theirs, shared)
        return await self._merge(tree, ours, theirs, subject, branch)

    async def check_kept(self, branch: str, ours: str) -> None:
        """Raises OverwrittenError if a step was given others' changes, and wrote over them.

        Git sees no conflict there, as when a command generates a file that a person has mended.
        """
        repository, base = self._repository, self._base["commit"] or ours
        merges = [each for each in await log(repository, ours, base) if brings_others(each, branch)]
        if merges and (theirs := await repository.fetch_branch(branch, base)):
            found = [await undone_paths(repository, each, theirs, ours) for each in merges]
            if paths := sorted(set().union(*found)):
                raise OverwrittenError(paths)

    async def with_current_workflows(self, branch: str, ours: str) -> str | None:
        """`ours`, merged with the default branch, if that gives it that branch's workflow files.

        None unless the run started from the default branch: any other would gain foreign commits.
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

    async def _lost_work(self, branch: str, commits: list[Logged], ours: str) -> str | None:
        """Baton's latest work among these commits of the branch, if `ours` is to replace it."""
        recorded = await recorded_commits(self._repository.origin, branch)
        for commit in commits:
            if commit.id in recorded:
                work = commit.id
            elif len(commit.parents) == 2 and brings_others(commit, branch):
                work = commit.parents[0]
            else:
                continue
            lost = await log(self._repository, work, ours)
            # To leave out what a step merged by itself, such as main, would revert that there.
            merged_by_step = any(
                len(each.parents) > 1 and f"Baton-Run: {self._by.run}" not in each.lines
                for each in lost
            )
            return work if lost and not merged_by_step else None
        return None

    async def _rewritten(self, last_pushed: str | None, ours: str, theirs: str) -> str | None:
        """`last_pushed`, if someone has amended, rebased or dropped it.

        A plain merge would then bring back what they took out.
        """
        repository = self._repository
        if not last_pushed or await repository.is_ancestor(last_pushed, theirs):
            return None
        since = set(await repository.commits([theirs], [last_pushed]))
        is_merged = since - set(await repository.commits([theirs], [ours]))
        return None if is_merged else last_pushed

    async def _merge(self, tree: str, ours: str, theirs: str, subject: str, branch: str) -> str:
        """Every job that makes this merge makes the same commit, unless commits are signed."""
        repository, parents = self._repository, [ours, theirs]
        times = await repository.git.text("rev-list", "--no-walk", "--timestamp", *parents)
        latest = max(int(line.split()[0]) for line in times.splitlines())
        trailer = others_trailer(ours, branch)
        return await write_commit(repository, tree, parents, subject, self._by, trailer, at=latest)
