"""The paths in the checkout that a command's `writes` lets it change."""

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.errors import BatonError, Code
from runner.fs.file_info import printable, stamp
from runner.git.client import Git


def paths_inside(given: Iterable[str], root: Path) -> list[str]:
    """Return those in the checkout, from its top. A trailing slash is kept, and the top is "."."""
    found = []
    for text in given:
        path = posixpath.normpath(text)
        if posixpath.isabs(path):
            # The way to the checkout may have symlinks. Those inside it are never followed.
            ways = (*reversed(Path(path).parents), Path(path))
            top = next((each for each in ways if os.path.realpath(each) == str(root)), None)
            path = posixpath.relpath(path, top) if top else ".."
        parts = path.lower().split("/")
        if parts[0] != ".." and ".git" not in parts:
            found.append(path + "/" * (text.endswith("/") and path != "."))
    return found


def covers(writes: Iterable[str], path: str) -> bool:
    prefixes = (each.rstrip("/") for each in writes)
    return any(each == "." or f"{path}/".startswith(f"{each}/") for each in prefixes)


async def only_adds_commits(git: Git, old: str | None, new: str, writes: Collection[str]) -> bool:
    """Whether `new` descends from `old`, by commits of which each touches only `writes`."""
    touched = await touched_since(git, old, new)
    return touched is not None and all(covers(writes, path) for path in touched)


async def touched_since(git: Git, old: str | None, new: str) -> set[str] | None:
    """Return the paths that any commit after `old` touches, or None if `new` lacks `old`."""
    try:
        if old and await git.text("rev-list", "--max-count=1", old, f"^{new}", "--"):
            return None
        commits = await git.text("rev-list", new, *([f"^{old}"] if old else []), "--")
        touched = await git.items(
            *("diff-tree", "--stdin", "-z", "-r", "-m", "--root", "--name-only", "--no-renames"),
            *("--no-commit-id", "--ignore-submodules=none"),
            stdin=f"{commits}\n".encode(),
        )
    except BatonError:
        return None
    return set(touched)


class MountPoints:
    """Creates the `writes` that do not exist, since a sandbox can open only a path that does."""

    def __init__(self) -> None:
        self._made: dict[Path, object] = {}  # with its stamp, if it is a file
        self._in_use: list[Path] = []

    @contextmanager
    def opened(
        self, root: Path, writes: Sequence[str], hidden: Sequence[Path]
    ) -> Iterator[list[Path]]:
        """Yield the paths. Then remove those made for nothing, unless another step has them."""
        paths = [root / each for each in writes]
        self._in_use += paths
        try:
            try:
                for each in writes:
                    self._prepare(root, each, hidden)
            except OSError as error:
                message = f"A path in `writes` could not be opened to the sandbox: {error}."
                raise BatonError(Code.SANDBOX_FAILED, message, cause=error) from error
            yield paths
        finally:
            for path in paths:
                self._in_use.remove(path)
            self._remove_unused()

    def _remove_unused(self) -> None:
        for path in reversed(list(self._made)):
            if any(each.is_relative_to(path) for each in self._in_use):
                continue
            made = self._made.pop(path)
            with suppress(OSError):
                if os.path.realpath(path) != str(path):
                    continue
                if made is None:
                    path.rmdir()
                elif stamp(path) == made:
                    path.unlink()

    def _prepare(self, root: Path, name: str, hidden: Sequence[Path]) -> None:
        target, path = root / name, root
        if any(target.is_relative_to(each.resolve()) for each in hidden if root in each.parents):
            raise OSError(f"{printable(name)} is hidden from steps")
        for part in Path(name).parts:
            path /= part
            if path.is_symlink():
                link = printable(str(path.relative_to(root)))
                raise OSError(f"{link} is a symlink; name the path that it leads to")
            if path.exists():
                continue
            if path == target and path.suffix and not name.endswith("/"):
                path.touch(exist_ok=False)
                os.utime(path, (0, 0))  # so that a step's own empty file differs
                self._made[path] = stamp(path)
            else:
                path.mkdir()
                self._made[path] = None
