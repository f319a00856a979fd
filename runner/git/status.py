"""Parse `git status`, and find a worktree's submodules and nested repositories."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from runner.git.client import Git
from runner.git.objects import GITLINK

_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}


class StatusEntry(NamedTuple):
    path: str  # ends with a slash for an untracked repository
    fields: str  # the porcelain v2 line without the path

    @property
    def unmerged(self) -> bool:
        return self.fields[0] == "u"

    @property
    def worktree_state(self) -> str:
        """How the file differs from the index: `.` unchanged, `D` deleted, `?` untracked, etc."""
        return self.fields[3] if self.fields[0] == "1" else self.fields[0]


class WorkingTreeStatus(NamedTuple):
    commit: str | None
    branch: str | None
    entries: list[StatusEntry]


async def status(
    git: Git, excluded: Iterable[Path] = (), *, refresh: bool = False
) -> WorkingTreeStatus:
    """Return the worktree's status. Submodules are skipped, since git would obey their config.

    Use `nested_git` for those. `refresh` lets git update the index, which must then be Baton's own.
    """
    lines = await git.items(
        *("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
        *("--untracked-files=all", "--ignore-submodules=dirty", "--"),
        *(
            f":(exclude,literal){path.relative_to(git.folder)}"
            for path in paths_in_worktree(git, excluded)
        ),
        env={"GIT_OPTIONAL_LOCKS": str(int(refresh))},
    )
    headers, entries = {}, []
    for line in lines:
        if line[0] == "#":
            _, name, value = line.split(" ", 2)
            headers[name] = None if value in ("(initial)", "(detached)") else value
        else:
            *fields, path = line.split(" ", _FIELDS_BEFORE_PATH[line[0]])
            entries.append(StatusEntry(path, " ".join(fields)))
    return WorkingTreeStatus(headers["branch.oid"], headers["branch.head"], entries)


def paths_in_worktree(git: Git, paths: Iterable[Path]) -> list[Path]:
    """Return the resolved form of those `paths` that are inside the worktree."""
    return [path for path in map(Path.resolve, paths) if git.folder in path.parents]


async def submodules(git: Git) -> dict[str, str]:
    """Return the commit of each submodule in the index, by path."""
    if not (git.folder / ".gitmodules").exists():
        return {}
    listed = await git.items("ls-files", "-z", "--stage")
    return {row.partition("\t")[2]: row.split()[1] for row in listed if row.startswith(GITLINK)}


def nested_git(git: Git, path: str) -> Git | None:
    """Return a client for a nested repository, if any. It uses the outer repository's settings."""
    folder = git.folder / path
    git_dir = folder / ".git"
    if git_dir.is_file():
        git_dir = folder / os.fsdecode(git_dir.read_bytes()).removeprefix("gitdir: ").strip()
    common = git_dir
    if (git_dir / "commondir").is_file():
        common = git_dir / os.fsdecode((git_dir / "commondir").read_bytes()).strip()
    if folder.is_symlink() or not ((git_dir / "HEAD").exists() and (common / "objects").is_dir()):
        return None
    locations = {
        "GIT_DIR": git_dir,
        "GIT_WORK_TREE": folder,
        "GIT_INDEX_FILE": git_dir / "index",
        "GIT_OBJECT_DIRECTORY": common / "objects",
    }
    return git.using({name: str(location) for name, location in locations.items()}, folder)
