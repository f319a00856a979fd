"""Creates a step's commits and merges, with their messages, and the refs for unreported work."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from runner.engine.messages import Work
from runner.errors import BatonError, Code
from runner.git.client import Git, config_env, error_output
from runner.git.objects import read_blobs
from runner.git.status import StatusEntry, status
from runner.secrets.masker import Masker
from runner.workspace.edits import stage
from runner.workspace.kept_refs import KEPT, keep
from runner.workspace.step_config import missing_identity
from runner.workspace.trailers import stamp, workflow_of
from runner.workspace.unnormalised import mark_clean
from runner.workspace.worktree import Worktree


class AttemptInfo(NamedTuple):
    run: str
    step: str
    pass_: int
    id: str
    workflow: str | None = None  # the run's workflow, if the run delivers; see `trailers`
    pushes: bool = False  # whether its tips need trailers, since a push may start a run
    signoff: bool = False
    defuses: bool = False  # whether the messages of the step's own commits must not act
    target: str | None = None  # the tip of the branch that the run's pull request targets


class CommitWriter:
    def __init__(self, worktree: Worktree, attempt: AttemptInfo) -> None:
        self._repository = worktree.repository
        self._worktree = worktree
        self.attempt = attempt
        self.message = ""  # the step's `commit`, once its action has ended
        self.always_commits = False
        identity = missing_identity(worktree.repository.pinned)
        self._git = worktree.git.using(config_env(worktree.git.env, identity))

    async def merge(self, work: Work, *, permanent: bool = True, retry: bool = True) -> list[str]:
        """Merge a commit. Return the conflicted files, which are left in the worktree.

        The merge is signed only if it is `permanent`, that is, it stays on a branch after the step.
        """
        signed = permanent and self._repository.pinned.enabled("commit.gpgsign")
        git, trailers = await stamp(self._git, self.attempt.workflow, self.attempt.signoff)
        done = await git.attempt(
            *("merge", "--quiet", "--ff", "--no-edit", "--no-log", "--no-stat", "--no-autostash"),
            *("--no-verify-signatures", "-m", self._message(f"Merge {work['branch']}") + trailers),
            *("--gpg-sign" if signed else "--no-gpg-sign", work["commit"]),
        )
        if not done.returncode:
            return []
        if files := [entry.path for entry in (await status(self._git)).entries if entry.unmerged]:
            return files
        if retry and await mark_clean(self._worktree):  # an unnormalised file may have blocked it
            return await self.merge(work, permanent=permanent, retry=False)
        if signed:
            await self.commit("HEAD^{tree}", [])  # raises if it was the signature that failed
        raise self._git.failure("merge", done)

    async def stage(self, entries: list[StatusEntry]) -> str:
        """Stage these files, and return the resulting tree."""
        return await stage(self._git, entries)

    async def commit(self, tree: str, parents: list[str]) -> str:
        signed = self._repository.pinned.enabled("commit.gpgsign")
        subject = self.message or f"Apply step {self.attempt.step}"
        return await self._commit(tree, parents, subject, "-S" if signed else "--no-gpg-sign")

    async def lacks_trailers(self, tip: str) -> bool:
        """Whether `tip` needs a commit with trailers on top, so that pushing it starts no run."""
        return self.attempt.pushes and await workflow_of(self._git, tip) != self.attempt.workflow

    async def defuse_own(self, head: str, without: Iterable[str], masker: Masker) -> str:
        """Return `head`, with the step's own commits made again if their messages would act.

        The last one also gets the trailers. The commits that the step merged in stay as they are.
        """
        if not self.attempt.defuses:
            return head
        from providers.commit_message import defuse_message

        without = [*without, *filter(None, [self.attempt.target])]
        found = await read_blobs(self._git, await self._repository.commits([head], without))
        chain, commit = [], head
        while commit in found:
            headers, _, message = os.fsdecode(found[commit]).partition("\n\n")
            if masker.text(message) != message:
                return head  # the scan for secrets would miss one that had a joiner in it
            parents = re.findall(r"(?m)^parent (\w+)$", headers)
            chain.append((commit, headers, message.strip(), parents))
            commit = next(iter(parents), "")
        signing = "-S" if self._repository.pinned.enabled("commit.gpgsign") else "--no-gpg-sign"
        made = None
        for commit, headers, message, parents in reversed(chain):
            safe = defuse_message(message)
            if made or safe != message or (commit == head and self.attempt.workflow):
                parents = [made, *parents[1:]] if made else parents
                git = self._git.using(author_of(headers))
                made = await self._commit(f"{commit}^{{tree}}", parents, safe, signing, git)
        return made or head

    async def keep_files(self, files: list[StatusEntry], head: str | None, suffix: str = "") -> str:
        """Commit these files under a kept ref, and return the ref."""
        commit = await self.commit_unsigned(await self.stage(files), [head] if head else [])
        return await self.keep(commit, suffix)

    async def keep_patch(self, patch: bytes) -> str:
        """Commit the patch as `changes.patch` under a kept ref, and return the ref."""
        blob = await self._git.text("hash-object", "-w", "--stdin", stdin=patch)
        tree = await self._git.text("mktree", stdin=f"100644 blob {blob}\tchanges.patch\n".encode())
        return await self.keep(await self.commit_unsigned(tree, ["HEAD"]), "patch")

    async def commit_unsigned(self, tree: str, parents: list[str]) -> str:
        subject = f"Keep what step {self.attempt.step} left"
        return await self._commit(tree, parents, subject, "--no-gpg-sign")

    async def keep(self, commit: str, suffix: str = "") -> str:
        """Create a kept ref. With a `suffix`, its name includes the commit, so it is unique."""
        ref = f"{KEPT}{self.attempt.id}" + (f"-{suffix}-{commit[:12]}" if suffix else "")
        return await keep(self._repository, self.attempt.run, ref, commit)

    async def _commit(
        self, tree: str, parents: list[str], subject: str, signing: str, git: Git | None = None
    ) -> str:
        options = [signing, *(word for parent in parents for word in ("-p", parent))]
        signoff = self.attempt.signoff and not (git and "\nSigned-off-by: " in subject)
        git, trailers = await stamp(git or self._git, self.attempt.workflow, signoff)
        message = os.fsencode(self._message(subject) + trailers)
        done = await git.attempt("commit-tree", *options, tree, stdin=message)
        if done.returncode and signing == "-S":
            await self.commit_unsigned(tree, parents)  # raises if the signature was not the cause
            raise BatonError(
                Code.COMMIT_FAILED, f"Git could not sign a commit: {error_output(done)}"
            )
        if done.returncode:
            raise git.failure("commit-tree", done)
        return done.stdout.decode().strip()

    def _message(self, subject: str) -> str:
        run, step, number, *_ = self.attempt
        # Git takes only the last paragraph for trailers, so join those that the message ends with.
        _, gap, last = subject.rpartition("\n\n")
        is_trailers = gap and all(re.match(r"[\w-]+: ", line) for line in last.split("\n"))
        gap = "\n" if is_trailers else "\n\n"
        return f"{subject}{gap}Baton-Run: {run}\nBaton-Step: {step}\nBaton-Pass: {number}\n"


def author_of(headers: str) -> dict[str, str]:
    """Return the variables that give a new commit the author of the one with these headers."""
    if not (found := re.search(r"(?m)^author (.+) <(.*)> (\d+ [-+]\d{4})$", headers)):
        return {}
    name, email, date = found.groups()
    return {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}
