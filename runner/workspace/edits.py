"""Turns the checkout's uncommitted edits into a tree, without writing to its index or files."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from runner.fs.temporary import TemporaryFolder
from runner.git.client import Git, config_env, encode_items
from runner.git.status import StatusEntry
from runner.workspace.repository import Repository


@contextmanager
def private_index(repository: Repository) -> Iterator[Git]:
    """Yield a client for the checkout that has a copy of its index."""
    git = repository.git
    with TemporaryFolder() as scratch:
        with suppress(FileNotFoundError):
            # With its time, by which git knows the files that it must read again.
            shutil.copy2(repository.pinned.git_dir / "index", scratch / "index")
        # A split index would write its other half to the user's git directory.
        settings = [("core.splitindex", "false"), ("core.safecrlf", "false")]
        yield git.using({"GIT_INDEX_FILE": f"{scratch}/index", **config_env(git.env, settings)})


async def stage(git: Git, entries: Sequence[StatusEntry]) -> str:
    """Stage these files as they are on disk, and return the resulting tree.

    `git add` would scan the whole worktree again, and descend into submodules.
    """
    deleted = [entry.path for entry in entries if entry.worktree_state == "D"]
    present = [e.path for e in entries if e.worktree_state != "D" and not e.path.endswith("/")]
    add = ["--add", "--remove", "--replace"]
    for paths, options in ((deleted, ["--force-remove"]), (present, add)):
        if paths:
            await git.run("update-index", *options, "-z", "--stdin", stdin=encode_items(paths))
    return await git.text("write-tree")


async def edited_tree(git: Git, entries: Sequence[StatusEntry]) -> str:
    """Return the tree of a `private_index` with these edits. Those that are staged are in it."""
    return await stage(git, [entry for entry in entries if entry.worktree_state != "."])
