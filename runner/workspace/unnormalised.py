"""Files that git calls modified as soon as it has checked them out.

That happens where a file was committed before the attribute or filter that now converts it, such
as `text` on a file with CRLF. No step changed such a file, so it must not count as a change.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path

from runner.fs.files import remove
from runner.fs.tree_files import file_clock, fingerprint
from runner.git.client import joined
from runner.git.status import StatusEntry
from runner.workspace.worktree import Worktree

_SECOND = 10**9
_POLL = 0.05


@asynccontextmanager
async def checked_out(tree: Worktree, paths: Collection[str]) -> AsyncIterator[Path]:
    """A temporary folder with these files of the index. It lacks any that a filter fails on."""
    folder = tree.slot.folder / "originals"
    remove(folder)
    try:
        options = (f"--prefix={folder}/", "-z", "--stdin")
        await tree.git.attempt("checkout-index", *options, stdin=joined(paths))
        yield folder
    finally:
        remove(folder)


async def really_changed(tree: Worktree, entries: list[StatusEntry]) -> list[StatusEntry]:
    """The entries, less the files that are byte for byte what a checkout writes."""
    same = await _as_checked_out(tree, [entry.path for entry in entries if entry.in_tree == "M"])
    return [entry for entry in entries if entry.path not in same]


async def mark_clean(tree: Worktree) -> bool:
    """Make git take such files for clean until they are edited. Returns whether there were any.

    They then block no merge, and stay out of a step's own `git add -A`. Git trusts the file times
    in an index that was written in a later second, so this waits for that second.
    """
    options = ("-z", "--name-only", "--diff-filter=M", "--ignore-submodules")
    same = await _as_checked_out(tree, await tree.git.items("diff-files", *options))
    if not same:
        return False
    await tree.git.run("checkout-index", "--force", "--index", "-z", "--stdin", stdin=joined(same))
    written = file_clock(tree.slot.folder) // _SECOND
    while file_clock(tree.slot.folder) // _SECOND == written:
        await asyncio.sleep(_POLL)
    os.utime(_index(tree))
    return True


def has_attributes(tree: Worktree) -> bool:
    """Whether any file may be converted. It runs no git, and errs towards yes."""
    pinned = tree.repository.pinned
    return (
        b"attributes\0" in _index(tree).read_bytes()  # an index may compress the start of a name
        or (pinned.common_dir / "info/attributes").exists()
        or bool(pinned.setting("core.attributesfile"))
    )


def _index(tree: Worktree) -> Path:
    return Path(tree.git.env["GIT_INDEX_FILE"])


async def _as_checked_out(tree: Worktree, paths: list[str]) -> set[str]:
    files = [path for path in paths if (tree.path / path).is_file()]
    if not files:
        return set()
    async with checked_out(tree, files) as folder:
        return await asyncio.to_thread(
            lambda: {p for p in files if fingerprint(folder / p) == fingerprint(tree.path / p)}
        )
