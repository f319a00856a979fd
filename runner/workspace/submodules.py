"""Checks out submodules in a worktree from the user's own, and detects changes in them."""

from contextlib import suppress
from typing import NamedTuple

from runner.errors import BatonError
from runner.fs.files import remove
from runner.git.client import Git
from runner.git.status import nested_git, status, submodules
from runner.workspace.git_dir import GitDir
from runner.workspace.repository import Head, Repository


async def populate_submodules(repository: Repository, git: Git) -> None:
    """Check out each submodule at its recorded commit, dropping any step's hooks and settings."""
    if not repository.submodules:
        return
    for path, commit in (await submodules(git)).items():
        source, folder = repository.submodules.get(path), git.folder / path
        if source is None or not folder.is_dir() or folder.is_symlink():
            continue
        await source.fetch_missing(commit)
        git_dir = GitDir(source, folder / ".git", folder)
        remove(git_dir.path)
        await git_dir.write(Head(commit, None))
        # Write to the user's object store, so that what a partial clone fetches is kept.
        objects = source.pinned.common_dir / "objects"
        inner = git_dir.git.using({"GIT_OBJECT_DIRECTORY": str(objects)})
        # Refresh the index first, so that unchanged files keep their times.
        await inner.run("read-tree", commit)
        await inner.attempt("update-index", "-q", "--refresh")
        await inner.run("read-tree", "--reset", "-u", commit)
        await inner.run("clean", "--quiet", "-ffd")
        await populate_submodules(source, inner)


async def edited(git: Git) -> list[str]:
    """Return the modified and untracked files inside submodules, at any depth."""
    found = []
    for path in await submodules(git):
        if inner := nested_git(git, path):
            within = [entry.path for entry in (await status(inner)).entries] + await edited(inner)
            found += [f"{path}/{name}" for name in within]
    return found


class Submodule(NamedTuple):
    """A submodule that a step has changed."""

    path: str
    files: list[str]  # modified and untracked
    has_unpushed_commit: bool
    patch: bytes  # every change that would otherwise be lost


async def changed_submodules(repository: Repository, git: Git, start: str) -> list[Submodule]:
    """Return the submodules changed by a step that started from the commit `start`."""
    found = []
    for path in await submodules(git):
        if not (inner := nested_git(git, path)):
            continue
        now = await status(inner)
        files = [entry.path for entry in now.entries] + await edited(inner)
        recorded = await git.attempt("rev-parse", "--verify", f"{start}:{path}")
        original, head = recorded.stdout.decode().strip(), now.commit
        unpushed = head not in (None, original) and not await _is_published(
            repository.submodules.get(path), inner, head or ""
        )
        if head and (files or unpushed):
            await inner.run("add", "--all")  # safe: the index is rewritten for the next step
            since = original if unpushed and original else head
            options = ("--cached", "--patch", "--text", "--no-ext-diff", "--no-textconv")
            patch = await inner.run("diff-index", *options, since, "--")
            found.append(Submodule(path, files, unpushed, patch))
    return found


async def _is_published(source: Repository | None, inner: Git, commit: str) -> bool:
    shallow = {"GIT_SHALLOW_FILE": f"{inner.env['GIT_DIR']}/shallow"}
    if not await inner.text("rev-list", "-1", commit, "--not", "--remotes", env=shallow):
        return True
    if source:  # it may have been fetched by its id, or by a tag
        with suppress(BatonError):
            await source.fetch_missing(commit)
            return True
    return False
