"""A step's worktree for the fast tier: it merges what the lease names, and commits the edits."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

from runner.workspace.commit import CommitResult, Conflict
from runner.workspace.merging import RunInfo, write_commit
from runner.workspace.step_worktree import base_and_start
from tests.living.memory_git import MemoryGit


class MemoryWorktree:
    """It has the parts of `StepWorktree` that a prompt uses."""

    setup_due, assets_digest, saved, conflict, hidden_conflicts = False, None, None, None, ()

    def __init__(self, git: MemoryGit, repository, spec, attempt, path: Path) -> None:
        self._git, self._repository, self._spec = git, repository, spec
        self._by = RunInfo(attempt.run, attempt.workflow)
        self.path, self.notes, self.environment = path, [], {}
        self._base, self._tip = base_and_start(spec)
        self._files, self._merging = git.files(self._tip), []

    @asynccontextmanager
    async def opened(self, more_merges) -> AsyncIterator["MemoryWorktree"]:
        for work in (*self._spec["merge"], *await more_merges()):
            assert not self.conflict, "error: memory_worktree.py lacks a merge after a conflict"
            if self._tip in self._git.commits[theirs := work["commit"]].ancestry:
                self._tip, self._files = theirs, self._git.files(theirs)
            elif theirs not in self._git.commits[self._tip].ancestry:
                self._files, paths = self._git.merge(self._tip, theirs)
                self._merging = [theirs]
                if paths:
                    self.conflict = Conflict(work["branch"], paths, [])
                else:
                    await self._commit()
        yield self

    def read(self, path: str) -> str:
        return self._git.data[self._files[path]].decode()

    def write(self, files: dict[str, str]) -> None:
        self._files |= {path: self._git.write_blob(text.encode()) for path, text in files.items()}

    def guarding_home(self, secrets):
        return nullcontext()

    async def write_diff(self, file: Path) -> bool:
        return False

    async def finish(self, masker, built=(), *, goes_on=False) -> CommitResult:
        start, is_changed = self._tip, self._files != self._git.files(self._tip)
        commits = [await self._commit()] if is_changed or self._merging else []
        changes = {"branch": self._spec["branch"], "base": self._base, "commits": commits}
        return CommitResult(changes | {"from": start, "to": self._tip})

    async def _commit(self) -> str:
        tree, parents = self._git.write_tree(self._files), [self._tip, *self._merging]
        self._tip = await write_commit(self._repository, tree, parents, "Apply a step", self._by)
        self._merging = []
        return self._tip
