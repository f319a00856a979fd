"""Prepares a throw-away copy of the base's files for a program that needs dependencies."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from runner.fs.files import walk
from runner.workspace.git_dir import GitDir
from runner.workspace.repository import Head, Repository


async def add_git(repository: Repository, copy: Path, commit: str) -> dict[str, str]:
    """Make the copy a work tree at `commit`, as setup expects. Return the variables for its git."""
    git_dir = GitDir(repository, copy.with_name("git"), copy)
    await git_dir.write(Head(commit, None))
    (copy / ".git").write_bytes(os.fsencode(f"gitdir: {git_dir.path}\n"))
    await git_dir.git.run("read-tree", commit)
    return git_dir.variables


def link_dependencies(checkout: Path, copy: Path, words: Collection[str]) -> list[Path]:
    """Link the packages that are installed in the checkout, and return their folders.

    Each package has its own link, so that `npm ci` in the copy removes only links. A virtual
    environment is linked only if one of `words` is in it, since `uv run` would change it.
    """
    linked = []
    for name in list(_with_packages(copy)):
        if (checkout / name).is_dir() and not os.path.lexists(copy / name):
            _link_packages(checkout / name, copy / name)
            linked.append(checkout / name)
    for name in {Path(word).parent.parent for word in words if not word.startswith(("/", ".."))}:
        if (checkout / name / "pyvenv.cfg").is_file() and not os.path.lexists(copy / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).symlink_to(checkout / name)
            linked.append(checkout / name)
    return linked


def _with_packages(copy: Path) -> Iterator[Path]:
    yield Path("node_modules")
    for entry in walk(copy):
        if entry.name == "package.json":
            yield Path(entry).relative_to(copy).with_name("node_modules")


def _link_packages(source: Path, target: Path) -> None:
    target.mkdir()
    for entry in source.iterdir():
        if entry.is_dir() and (entry.name == ".bin" or entry.name.startswith("@")):
            _link_packages(entry, target / entry.name)
        elif entry.is_symlink():  # a relative one may lead to a package of the project's own
            (target / entry.name).symlink_to(entry.readlink())
        elif entry.name == ".pnpm" or not entry.name.startswith("."):
            (target / entry.name).symlink_to(entry)
