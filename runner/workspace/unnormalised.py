"""Handles files that git reports as modified right after checking them out.

This happens when a file was committed before the attribute or filter that now converts it, such as
`text` on a file with CRLF. No step changed such a file, so it must not count as a change.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Collection, Container
from contextlib import asynccontextmanager
from pathlib import Path

from runner.fs.file_info import file_system_time, fingerprint
from runner.fs.files import remove
from runner.git.client import encode_items
from runner.git.status import StatusEntry, WorkingTreeStatus
from runner.workspace.worktree import Worktree

_SECOND = 10**9
_POLL_SECONDS = 0.05


@asynccontextmanager
async def checked_out(worktree: Worktree, paths: Collection[str]) -> AsyncIterator[Path]:
    """Check out these paths into a temporary folder, omitting any that a filter fails on."""
    folder = worktree.slot.folder / "originals"
    remove(folder)
    try:
        options = (f"--prefix={folder}/", "-z", "--stdin")
        await worktree.git.attempt("checkout-index", *options, stdin=encode_items(paths))
        yield folder
    finally:
        remove(folder)


async def really_changed(worktree: Worktree, entries: list[StatusEntry]) -> list[StatusEntry]:
    """Drop the entries whose files are byte for byte what a checkout would write."""
    same = await _same_as_checkout(
        worktree, [entry.path for entry in entries if entry.worktree_state == "M"]
    )
    return [entry for entry in entries if entry.path not in same]


async def unstaged_changes(
    worktree: Worktree, now: WorkingTreeStatus, excluded: Container[str]
) -> list[StatusEntry]:
    """Return the files that really differ from the index, apart from the `excluded` paths."""
    entries = [e for e in now.entries if e.worktree_state != "." and e.path not in excluded]
    return await really_changed(worktree, entries)


async def mark_clean(worktree: Worktree) -> bool:
    """Make git treat such files as clean until they are edited. Return whether there were any.

    They then block no merge, and stay out of a step's `git add -A`. Git only trusts file times if
    the index was written in a later second, so this waits for the next second.
    """
    options = ("-z", "--name-only", "--diff-filter=M", "--ignore-submodules")
    same = await _same_as_checkout(worktree, await worktree.git.items("diff-files", *options))
    if not same:
        return False
    await worktree.git.run(
        "checkout-index", "--force", "--index", "-z", "--stdin", stdin=encode_items(same)
    )
    written = file_system_time(worktree.slot.folder) // _SECOND
    while file_system_time(worktree.slot.folder) // _SECOND == written:
        await asyncio.sleep(_POLL_SECONDS)
    os.utime(worktree.index)
    return True


def has_attributes(worktree: Worktree) -> bool:
    """Whether git attributes may apply to any file. Runs no git, and may give a false positive."""
    pinned = worktree.repository.pinned
    return (
        b"attributes\0" in worktree.index.read_bytes()  # an index may compress the start of a name
        or (pinned.common_dir / "info/attributes").exists()
        or bool(pinned.setting("core.attributesfile"))
    )


async def _same_as_checkout(worktree: Worktree, paths: list[str]) -> set[str]:
    files = [path for path in paths if (worktree.path / path).is_file()]
    if not files:
        return set()
    async with checked_out(worktree, files) as folder:
        return await asyncio.to_thread(
            lambda: {p for p in files if fingerprint(folder / p) == fingerprint(worktree.path / p)}
        )
