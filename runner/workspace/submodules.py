"""Submodules in a worktree: those that the user's checkout has, borrowing its objects."""

from runner.system.files import remove
from runner.system.git import Git
from runner.workspace.git_dir import GitDir
from runner.workspace.repository import Head, Repository
from runner.workspace.status import nested, status, submodules


async def populate(repository: Repository, git: Git) -> None:
    """Put each submodule at its recorded commit, with no hook or setting that a step left."""
    if not repository.submodules:
        return
    for path, commit in (await submodules(git)).items():
        source, folder = repository.submodules.get(path), git.folder / path
        if source is None or not folder.is_dir() or folder.is_symlink():
            continue
        await source.ensure(commit)
        git_dir = GitDir(source, folder / ".git", folder)
        remove(git_dir.path)
        await git_dir.write(Head(commit, None))
        # With the user's objects first, so that what a partial clone fetches is kept.
        objects = source.pinned.common_dir / "objects"
        inner = git_dir.git.using({"GIT_OBJECT_DIRECTORY": str(objects)})
        # Read first and compare, so that files which are right keep their times.
        await inner.run("read-tree", commit)
        await inner.attempt("update-index", "-q", "--refresh")
        await inner.run("read-tree", "--reset", "-u", commit)
        await inner.run("clean", "--quiet", "-ffd")
        await populate(source, inner)


async def edited(git: Git) -> list[str]:
    """The files inside submodules, at any depth, that are not as their HEAD has them."""
    found = []
    for path in await submodules(git):
        if inner := nested(git, path):
            within = [entry.path for entry in (await status(inner)).entries] + await edited(inner)
            found += [f"{path}/{name}" for name in within]
    return found
