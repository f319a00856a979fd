"""Builds the commits that `baton apply` adds to a branch. It touches no ref, index or file.

Work is *merged* if the branch has the run's base. Otherwise a merge would bring in the base too,
which may be uncommitted edits or another branch's commits, so the run's own commits are *copied*.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.git.client import error_output
from runner.git.objects import read_blobs
from runner.workspace.commit_writer import author_of
from runner.workspace.merging import (
    ConflictError,
    merged_tree,
    scratch_commit,
    tree_of,
    with_identity,
)
from runner.workspace.repository import Repository
from runner.workspace.trailers import stamp

_MAX_TRIAL_MERGES = 50  # when looking for the part of a tip that was applied before


class Tip(NamedTuple):
    commit: str
    title: str  # such as "step fix of run r1"


class TipConflictError(Exception):
    """Tip number `index` conflicts with the branch, or with the tips before it."""

    def __init__(self, index: int, paths: list[str]) -> None:
        super().__init__(index, paths)
        self.index, self.paths = index, paths


class ApplyCommits:
    def __init__(self, repository: Repository, run: str, base: str, *, signoff: bool) -> None:
        self._repository, self._run, self._base, self._signoff = repository, run, base, signoff
        self.signs = repository.pinned.enabled("commit.gpgsign")

    async def merge(self, head: str, tips: Sequence[Tip], *, may_fast_forward: bool) -> str:
        """Merge the tips into `head` one by one, and return the last commit."""
        repository = self._repository
        for index, tip in enumerate(tips):
            if may_fast_forward and not index and await repository.is_ancestor(head, tip.commit):
                head = tip.commit
                continue
            try:
                tree = await merged_tree(repository, head, tip.commit)
            except ConflictError as conflict:
                raise TipConflictError(index, conflict.paths) from None
            head = await self._commit(tree, [head, tip.commit], self._message("Merge", tip))
        return head

    async def copy(self, head: str, tips: Sequence[Tip], applied: Sequence[str]) -> str:
        """Copy the tips' commits onto `head`, which has the changes of the `applied` commits."""
        known = [self._base, *applied]
        for index, tip in enumerate(tips):
            tree, known = await self._add_changes(head, known, tip, index)
            head = await self._copy_each(head, known, tip, tree) or await self._commit(
                tree, [head], self._message("Apply", tip)
            )
            known.append(tip.commit)
        return head

    async def combine(self, snapshot: str, tips: Sequence[Tip]) -> str:
        """Return a temporary commit that has the snapshot's files, with the tips' changes."""
        known = [self._base]
        for index, tip in enumerate(tips):
            tree, known = await self._add_changes(snapshot, known, tip, index)
            snapshot = await scratch_commit(self._repository, tree, [snapshot, tip.commit])
        return snapshot

    async def squashed(self, head: str, tips: Sequence[Tip], applied: Sequence[str]) -> list[str]:
        """Return one commit for each tip with what it adds, for the user to cherry-pick."""
        known, commits = [self._base, *applied], []
        for tip in tips:
            known += await self._applied_part(head, known, tip)
            fork = await self._repository.git.text("merge-base", tip.commit, head, *known)
            message = self._message("Apply", tip)
            commits.append(await self._commit(f"{tip.commit}^{{tree}}", [fork], message))
            known.append(tip.commit)
        return commits

    async def _add_changes(
        self, head: str, known: list[str], tip: Tip, index: int
    ) -> tuple[str, list[str]]:
        """Return `head`'s tree with what the tip adds to `known`, and what is known after all."""
        with suppress(ConflictError):
            return await self._merged(head, known, tip.commit), known
        known = [*known, *await self._applied_part(head, known, tip)]
        try:
            return await self._merged(head, known, tip.commit), known
        except ConflictError as conflict:
            raise TipConflictError(index, conflict.paths) from None

    async def _merged(self, head: str, known: Sequence[str], commit: str) -> str:
        """Merge as if `head` contained the `known` commits, so that none of their changes come."""
        ours = await scratch_commit(self._repository, f"{head}^{{tree}}", [head, *known])
        return await merged_tree(self._repository, ours, commit)

    async def _applied_part(self, head: str, known: Sequence[str], tip: Tip) -> list[str]:
        """Return the tip's commits whose changes `head` has, as after applying an earlier step."""
        found, tree = [], await tree_of(self._repository, head)
        commits = await self._repository.commits([tip.commit], [head, *known])
        for commit in commits[-_MAX_TRIAL_MERGES:]:
            with suppress(ConflictError):
                if await self._merged(head, known, commit) == tree:
                    found.append(commit)
        return found

    async def _copy_each(self, head: str, known: list[str], tip: Tip, goal: str) -> str | None:
        """Copy the commits as a rebase does. Return None unless that gives the tree `goal`."""
        repository = self._repository
        tree, copies = await tree_of(repository, head), []
        if tree == goal:
            return head
        trial = head
        for commit, parents in (
            await repository.visible_commits([tip.commit], [head, *known])
        ).items():
            if len(parents) == 1:
                try:
                    picked = await self._merged(trial, parents, commit)
                except ConflictError:
                    return None
                if picked != tree:
                    tree, trial = picked, await scratch_commit(repository, picked, [head])
                    copies.append((commit, picked))
        if tree != goal:  # a merge among them resolved a conflict
            return None
        originals = await read_blobs(repository.git, (commit for commit, _ in copies))
        for commit, picked in copies:
            headers, _, message = os.fsdecode(originals[commit]).partition("\n\n")
            head = await self._commit(picked, [head], message, author_of(headers))
        return head

    def _message(self, verb: str, tip: Tip) -> str:
        # No Baton-Workflow trailer: a pipeline must treat the user's push of it as a person's.
        return f"{verb} {tip.title}\n\nBaton-Run: {self._run}\n"

    async def _commit(
        self, tree: str, parents: list[str], message: str, author: dict[str, str] | None = None
    ) -> str:
        signoff = self._signoff and not re.search("(?m)^Signed-off-by: ", message)
        git, trailer = await stamp(with_identity(self._repository), None, signoff)
        options = [word for parent in parents for word in ("-p", parent)]
        options.append("-S" if self.signs else "--no-gpg-sign")
        text = os.fsencode(message + trailer)
        done = await git.attempt("commit-tree", *options, tree, stdin=text, env=author)
        if done.returncode:
            what = "sign" if self.signs else "make"
            message = f"Git could not {what} a commit, so nothing was changed: {error_output(done)}"
            raise BatonError(Code.COMMIT_FAILED, message)
        return done.stdout.decode().strip()
