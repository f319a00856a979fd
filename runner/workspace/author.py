"""Baton's own commits and merges, and the refs that keep work which no step reported."""

import os
from typing import NamedTuple

from runner.engine.messages import Work
from runner.system.git import joined, with_settings
from runner.workspace.kept import KEPT, keep
from runner.workspace.repository import Repository
from runner.workspace.status import Entry, status
from runner.workspace.step_settings import missing_identity as missing_identity
from runner.workspace.trailers import stamp, workflow_of
from runner.workspace.unnormalised import mark_clean
from runner.workspace.worktree import Worktree


class Attempt(NamedTuple):
    run: str
    step: str
    pass_: int
    id: str
    workflow: str | None = None  # the run's, if it delivers: see `trailers`
    pushes: bool = False  # whether any of its steps has `deliver: push`


class Author:
    def __init__(self, tree: Worktree, attempt: Attempt) -> None:
        self._repository: Repository = tree.repository
        self._tree = tree
        self._attempt = attempt
        identity = missing_identity(tree.repository.pinned)
        self._git = tree.git.using(with_settings(tree.git.env, identity))

    async def merge(self, work: Work, *, again: bool = True) -> list[str]:
        """Merge a commit. Gives the files in conflict, which are then left so in the tree."""
        git, trailers = await stamp(self._git, self._attempt.workflow)
        done = await git.attempt(
            *("merge", "--quiet", "--ff", "--no-edit", "--no-log", "--no-stat", "--no-autostash"),
            *("--no-verify-signatures", "-m", self._message(f"Merge {work['branch']}") + trailers),
            work["commit"],
        )
        if not done.returncode:
            return []
        if files := [entry.path for entry in (await status(self._git)).entries if entry.unmerged]:
            return files
        if again and await mark_clean(self._tree):  # git took such a file for a local change
            return await self.merge(work, again=False)
        raise self._git.failure("merge", done)

    async def stage(self, entries: list[Entry]) -> str:
        """Put these files in the index as they are now, and give its tree.

        `git add` would look through the whole tree again, and enter submodules.
        """
        gone = [entry.path for entry in entries if entry.in_tree == "D"]
        there = [entry.path for entry in entries if entry.in_tree != "D" and entry.path[-1] != "/"]
        for paths, how in ((gone, ["--force-remove"]), (there, ["--add", "--remove", "--replace"])):
            if paths:
                await self._git.run("update-index", *how, "-z", "--stdin", stdin=joined(paths))
        return await self._git.text("write-tree")

    async def commit(self, tree: str, parents: list[str]) -> str:
        signed = self._repository.pinned.enabled("commit.gpgsign")
        subject = f"Apply step {self._attempt.step}"
        return await self._commit(tree, parents, subject, "-S" if signed else "--no-gpg-sign")

    async def lacks_trailers(self, tip: str) -> bool:
        """Whether a step's own commit needs ours on top, or its push would start another run."""
        return self._attempt.pushes and await workflow_of(self._git, tip) != self._attempt.workflow

    async def keep_files(self, entries: list[Entry], head: str | None, suffix: str = "") -> str:
        """Save the tree as it is, on no branch. Gives the ref."""
        subject = f"Keep what step {self._attempt.step} left"
        parents = [head] if head else []
        commit = await self._commit(await self.stage(entries), parents, subject, "--no-gpg-sign")
        return await self.keep(commit, suffix)

    async def keep(self, commit: str, suffix: str = "") -> str:
        """A `suffix` is followed by the commit, since one attempt may find several to keep."""
        ref = f"{KEPT}{self._attempt.id}" + (f"-{suffix}-{commit[:12]}" if suffix else "")
        return await keep(self._repository, self._attempt.run, ref, commit)

    async def _commit(self, tree: str, parents: list[str], subject: str, signing: str) -> str:
        options = [signing, *(word for parent in parents for word in ("-p", parent))]
        git, trailers = await stamp(self._git, self._attempt.workflow)
        message = os.fsencode(self._message(subject) + trailers)
        return await git.text("commit-tree", *options, tree, stdin=message)

    def _message(self, subject: str) -> str:
        run, step, number, *_ = self._attempt
        return f"{subject}\n\nBaton-Run: {run}\nBaton-Step: {step}\nBaton-Pass: {number}\n"
