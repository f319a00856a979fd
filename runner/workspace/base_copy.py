"""Writable copies of the base's files, for programs that need the project's dependencies."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Hashable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

from runner.fs.file_info import stamp
from runner.fs.files import remove, walk
from runner.fs.packages import link_packages
from runner.fs.temporary import TemporaryFolder
from runner.workspace.git_dir import GitDir
from runner.workspace.repository import Head, Repository


class _Copy:
    def __init__(self, parent: Path) -> None:
        self.folder = TemporaryFolder(parent)  # it also holds the copy's home and git directory
        self.tree = self.folder.path / "tree"
        self.shown: list[Path] = []
        self._stamps: dict[str, object] = {}

    def remember(self) -> None:
        self._stamps = {entry.path: _stamp(entry) for entry in walk(self.folder.path)}

    def reset(self) -> bool:
        """Remove what has been added since `remember`. Return whether nothing else has changed."""
        kept = {}
        try:
            for entry in walk(self.folder.path):
                if entry.path in self._stamps:
                    kept[entry.path] = _stamp(entry)
                else:
                    remove(Path(entry))
        except OSError:
            return False
        return kept == self._stamps


def _stamp(entry: os.DirEntry[str]) -> object:
    found = stamp(Path(entry))
    return found[:2] if found and entry.is_dir(follow_symlinks=False) else found


class BaseCopies:
    """Lends each copy to one program at a time, and again only as it was when it was prepared.

    An agent may be able to write to a copy through that program, as through an MCP server's tools.
    """

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._idle: dict[Hashable, list[_Copy]] = {}

    @asynccontextmanager
    async def lend(
        self, base: Path, kind: Hashable, prepare: Callable[[Path], Awaitable[list[Path]]]
    ) -> AsyncIterator[tuple[Path, list[Path]]]:
        """Yield a copy, and the paths that `prepare` says it refers to. `kind` names `prepare`."""
        idle, is_reusable = self._idle.setdefault((base, kind), []), False
        is_new, copy = not idle, idle.pop() if idle else _Copy(self._parent)
        try:
            # A step outside the sandbox can change an idle copy.
            if not (is_new or await asyncio.to_thread(copy.reset)):
                await asyncio.to_thread(copy.folder.close)
                is_new, copy = True, _Copy(self._parent)
            if is_new:
                await asyncio.to_thread(shutil.copytree, base, copy.tree, symlinks=True)
                copy.shown = await prepare(copy.tree)
                await asyncio.to_thread(copy.remember)
            yield copy.tree, copy.shown
            is_reusable = await asyncio.to_thread(copy.reset)
        finally:
            if is_reusable:
                idle.append(copy)
            else:
                await asyncio.to_thread(copy.folder.close)

    def close(self) -> None:
        for copy in (copy for idle in self._idle.values() for copy in idle):
            copy.folder.close()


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
            link_packages(checkout / name, copy / name)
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
