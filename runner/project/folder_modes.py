"""Ask git which files of the workflows' own folders it does not ignore, and for their modes."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.git.client import Git
from runner.git.errors import GitError
from runner.workspace.repository import Repository


async def known_to_git(
    folder: Path, holders: Sequence[str], repository: Repository | None, env: Mapping[str, str]
) -> dict[str, dict[str, str | None]]:
    """Return each holder's files, with None for an untracked one. One call for each repository.

    Baton's folder, or a namespace in it, may be a submodule or another clone.
    """
    by_root: dict[Path, dict[str, str]] = {}
    for holder in holders:
        real = (folder / holder).resolve()
        if root := next((p for p in (real, *real.parents) if os.path.lexists(p / ".git")), None):
            by_root.setdefault(root, {})[holder] = "".join(
                f"{part}/" for part in real.relative_to(root).parts
            )
    known = {}
    for root, prefixes in by_root.items():
        own_git = repository.git if repository and root == repository.root.resolve() else None
        try:
            files = await _list(own_git or Git(root, env), prefixes)
        except GitError:
            if own_git:
                raise
            continue  # git takes it for no repository, or for another user's
        for holder, prefix in prefixes.items():
            own = (path for path in files if path.startswith(prefix))
            known[holder] = {path.removeprefix(prefix): files[path] for path in own}
    return known


async def _list(git: Git, prefixes: Mapping[str, str]) -> dict[str, str | None]:
    options = ("-z", "-t", "--stage", "--others", "--exclude-standard")
    specs = (f":(literal){prefix or '.'}" for prefix in prefixes.values())
    files: dict[str, str | None] = {}
    for row in await git.items("ls-files", *options, "--", *specs):
        if row.startswith("? "):
            files[row[2:].rstrip("/")] = None  # a nested repository ends with a slash
        else:
            header, _, path = row.partition("\t")
            files[path] = header.split()[1]
    return files
