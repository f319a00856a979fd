"""Baton's own commits and merges, and the refs that keep work which no step reported."""

import os
from typing import NamedTuple

from runner.engine.messages import Work
from runner.errors import BatonError, Code
from runner.git.client import joined, with_settings, words
from runner.git.status import StatusEntry, status
from runner.workspace.kept_refs import KEPT, keep
from runner.workspace.repository import Repository
from runner.workspace.step_settings import missing_identity
from runner.workspace.trailers import stamp, workflow_of
from runner.workspace.unnormalised import mark_clean
from runner.workspace.worktree import Worktree


class AttemptInfo(NamedTuple):
    run: str
    step: str
    pass_: int
    id: str
    workflow: str | None = None  # the run's, if it delivers: see `trailers`
    pushes: bool = False  # whether any of its steps has `deliver: push`


class Author:
    def __init__(self, tree: Worktree, attempt: AttemptInfo) -> None:
        self._repository: Repository = tree.repository
        self._tree = tree
        self.attempt = attempt
        identity = missing_identity(tree.repository.pinned)
        self._git = tree.git.using(with_settings(tree.git.env, identity))

    async def merge(self, work: Work, *, lasts: bool = True, again: bool = True) -> list[str]:
        """Merge a commit. Gives the files in conflict, which are then left so in the tree.

        Only a merge that `lasts` beyond the step is signed.
        """
        signed = lasts and self._repository.pinned.enabled("commit.gpgsign")
        git, trailers = await stamp(self._git, self.attempt.workflow)
        done = await git.attempt(
            *("merge", "--quiet", "--ff", "--no-edit", "--no-log", "--no-stat", "--no-autostash"),
            *("--no-verify-signatures", "-m", self._message(f"Merge {work['branch']}") + trailers),
            *("--gpg-sign" if signed else "--no-gpg-sign", work["commit"]),
        )
        if not done.returncode:
            return []
        if files := [entry.path for entry in (await status(self._git)).entries if entry.unmerged]:
            return files
        if again and await mark_clean(self._tree):  # git took such a file for a local change
            return await self.merge(work, lasts=lasts, again=False)
        if signed:
            await self.commit("HEAD^{tree}", [])  # raises if it was the signature that failed
        raise self._git.failure("merge", done)

    async def stage(self, entries: list[StatusEntry]) -> str:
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
        subject = f"Apply step {self.attempt.step}"
        return await self._commit(tree, parents, subject, "-S" if signed else "--no-gpg-sign")

    async def lacks_trailers(self, tip: str) -> bool:
        """Whether a step's own commit needs ours on top, or its push would start another run."""
        return self.attempt.pushes and await workflow_of(self._git, tip) != self.attempt.workflow

    async def keep_files(
        self, entries: list[StatusEntry], head: str | None, suffix: str = ""
    ) -> str:
        """Save the tree as it is, on no branch. Gives the ref."""
        commit = await self.unsigned(await self.stage(entries), [head] if head else [])
        return await self.keep(commit, suffix)

    async def keep_patch(self, patch: bytes) -> str:
        """Save it as the file `changes.patch`, on top of where the step started. Gives the ref."""
        blob = await self._git.text("hash-object", "-w", "--stdin", stdin=patch)
        tree = await self._git.text("mktree", stdin=f"100644 blob {blob}\tchanges.patch\n".encode())
        return await self.keep(await self.unsigned(tree, ["HEAD"]), "patch")

    async def unsigned(self, tree: str, parents: list[str]) -> str:
        subject = f"Keep what step {self.attempt.step} left"
        return await self._commit(tree, parents, subject, "--no-gpg-sign")

    async def keep(self, commit: str, suffix: str = "") -> str:
        """A `suffix` is followed by the commit, since one attempt may find several to keep."""
        ref = f"{KEPT}{self.attempt.id}" + (f"-{suffix}-{commit[:12]}" if suffix else "")
        return await keep(self._repository, self.attempt.run, ref, commit)

    async def _commit(self, tree: str, parents: list[str], subject: str, signing: str) -> str:
        options = [signing, *(word for parent in parents for word in ("-p", parent))]
        git, trailers = await stamp(self._git, self.attempt.workflow)
        message = os.fsencode(self._message(subject) + trailers)
        done = await git.attempt("commit-tree", *options, tree, stdin=message)
        if done.returncode and signing == "-S":
            await self.unsigned(tree, parents)  # raises if the signature was not the cause
            raise BatonError(Code.COMMIT_FAILED, f"Git could not sign a commit: {words(done)}")
        if done.returncode:
            raise git.failure("commit-tree", done)
        return done.stdout.decode().strip()

    def _message(self, subject: str) -> str:
        run, step, number, *_ = self.attempt
        return f"{subject}\n\nBaton-Run: {run}\nBaton-Step: {step}\nBaton-Pass: {number}\n"
