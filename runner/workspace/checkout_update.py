"""Moves the user's checkout from one tree to another for `baton apply`: all the way, or not at all.

Git writes the files. It would overwrite an ignored one, and it leaves what it has written if a
filter, the disk or a signal stops it. So this module looks first, and puts the files back.
"""

import asyncio
import os
import re
import shutil
import stat
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.fs.file_info import format_paths, stamp
from runner.fs.files import walk
from runner.fs.temporary import TemporaryFolder
from runner.git.client import Git, encode_items, error_output
from runner.git.objects import GITLINK, Change, is_present_mode
from runner.process.signals import catching_signals
from runner.process.supervise import Completed
from runner.workspace.lfs import copy_from_local_origin
from runner.workspace.repository import Repository

# What git says when its own check stops it, before it has written anything.
_REFUSAL = r"would be (overwritten|removed)|not uptodate|would lose untracked"
_IN_PROGRESS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
}


class FileChange(NamedTuple):
    path: str
    old_mode: str
    new_mode: str
    old_id: str
    new_id: str

    @property
    def is_new(self) -> bool:
        return not is_present_mode(self.old_mode)

    @property
    def is_deleted(self) -> bool:
        return not is_present_mode(self.new_mode)


class InterruptedUpdateError(Exception):
    """A signal stopped the update, and the checkout is as it was."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


async def operation_in_progress(repository: Repository) -> str | None:
    """Return the git command that the user has begun in this checkout and not finished, if any."""
    for name, command in _IN_PROGRESS.items():
        if (repository.pinned.git_dir / name).exists():
            return command
        is_in_table = repository.pinned.has_reftable and name.endswith("_HEAD")
        if is_in_table and not (await repository.git.attempt("rev-parse", name, "--")).returncode:
            return command
    return None


async def file_changes(git: Git, old: str, new: str) -> list[FileChange]:
    options = ("-r", "-z", "--raw", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
    fields = await git.items("diff-tree", *options, old, new)
    headers = (header[1:].split() for header in fields[::2])
    return [FileChange(path, *each[:4]) for each, path in zip(headers, fields[1::2], strict=True)]


def overlapping(paths: Iterable[str], others: Collection[str]) -> list[str]:
    """Return the paths that are one of the others, or above or below one."""
    own, above = set(others), {folder for path in others for folder in _folders_of(path)}
    found = (path.rstrip("/") for path in paths)
    return sorted({p for p in found if p in own or p in above or own.intersection(_folders_of(p))})


def untracked_in_the_way(repository: Repository, changes: Sequence[FileChange]) -> list[str]:
    """Return what is on disk where the changes put a file, ignored or not, and is not tracked."""
    root, fold = (
        repository.root,
        str.casefold if repository.pinned.enabled("core.ignorecase") else str,
    )
    deleted = {fold(each.path) for each in changes if each.is_deleted}
    found: set[str] = set()
    for change in changes:
        if change.is_deleted or not (change.is_new or change.old_mode == GITLINK):
            continue
        path, mode = _first_entry(root, change.path)
        if mode and not stat.S_ISDIR(mode):
            found.add(path)
        elif mode and change.new_mode != GITLINK:  # git would remove the folder
            files = (each for each in walk(root / path) if not each.is_dir(follow_symlinks=False))
            found.update(os.path.relpath(each, root) for each in files)
    return sorted(path for path in found if fold(path) not in deleted)


def in_the_way(paths: Sequence[str], hint: str) -> BatonError:
    message = f"The run's work would overwrite your {format_paths(paths)}, so nothing was changed."
    return BatonError(Code.LOCAL_CHANGES, f"{message} {hint}")


async def fast_forward(
    repository: Repository, old: str, new: str, changes: Sequence[FileChange], reason: str
) -> None:
    """Move the current branch, the index and the files to a commit. `reason` is for the reflog."""
    git = _left_to_finish(repository.git).using({"GIT_REFLOG_ACTION": reason})
    options = ("--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-stat")
    await _get_lfs_objects(repository, new, changes)
    index = repository.pinned.git_dir / "index"
    index_before = stamp(index)
    with _Backup(repository.root, changes) as backup, catching_signals() as signals:
        call = git.attempt("merge", *options, "--no-verify-signatures", new)
        done = await _unless_signalled(call, signals.listeners)
        if (await repository.head()).commit == new:
            return
        if not _was_refused(done):
            backup.restore()
            if stamp(index) != index_before and (await repository.head()).commit == old:
                lines = (f"{each.old_mode} {each.old_id}\t{each.path}" for each in changes)
                await git.run("update-index", "-z", "--index-info", stdin=encode_items(lines))
        raise _failure(done, signals.received)


async def update_files(git: Git, old: str, new: str, changes: Sequence[FileChange]) -> None:
    """Move only the files to another tree. `git` has a private index, which holds `old`."""
    await git.attempt("update-index", "-q", "--ignore-submodules", "--refresh")
    with _Backup(git.folder, changes) as backup, catching_signals() as signals:
        call = _left_to_finish(git).attempt("read-tree", "-m", "-u", old, new)
        done = await _unless_signalled(call, signals.listeners)
        if done and not done.returncode:
            return
        if not _was_refused(done):
            backup.restore()
        raise _failure(done, signals.received)


async def _get_lfs_objects(repository: Repository, new: str, changes: Sequence[FileChange]) -> None:
    files = (each for each in changes if each.new_mode.startswith("100"))
    await copy_from_local_origin(repository, (Change(new, f.path, f.new_id, ()) for f in files))


def _left_to_finish(git: Git) -> Git:
    """If Baton is killed, the next one must not stop this git halfway, as it does other orphans."""
    git = git.using({})
    git.pid_registry = None
    return git


async def _unless_signalled(
    call: Awaitable[Completed], listeners: list[Callable[[], object]]
) -> Completed | None:
    task = asyncio.ensure_future(call)
    listeners.append(lambda: task.cancelling() or task.cancel())
    await asyncio.wait([task])
    return None if task.cancelled() else task.result()


def _was_refused(done: Completed | None) -> bool:
    return bool(done and re.search(_REFUSAL, error_output(done)))


def _failure(done: Completed | None, signal: int | None) -> Exception:
    if done is None:
        return InterruptedUpdateError(signal or 0)
    code = Code.LOCAL_CHANGES if _was_refused(done) else Code.GIT_FAILED
    message = f"Git could not update the checkout, which is as it was. {error_output(done)}"
    return BatonError(code, message)


def _folders_of(path: str) -> list[str]:
    """Return the folders above a path, outermost first."""
    return [str(each) for each in reversed(PurePosixPath(path).parents[:-1])]


def _first_entry(root: Path, path: str) -> tuple[str, int]:
    """Follow the path through real folders only. Return where that ends, and its mode or 0."""
    for each in (*_folders_of(path), path):
        found = stamp(root / each)
        if not (found and stat.S_ISDIR(found[1])):
            break
    return each, found[1] if found else 0


class _Backup:
    """Copies of the files that an update changes."""

    def __init__(self, root: Path, changes: Sequence[FileChange]) -> None:
        self._root, self._scratch = root, TemporaryFolder()
        self._stamps = {change.path: self._stamp(change.path) for change in changes}
        folders = {folder for path in self._stamps for folder in _folders_of(path)}
        folders |= {change.path for change in changes if change.new_mode == GITLINK}
        self._new_folders = sorted((f for f in folders if not self._is_folder(f)), reverse=True)

    def __enter__(self) -> "_Backup":
        for number, (path, found) in enumerate(self._stamps.items()):
            if found:
                copy = self._scratch.path / str(number)
                shutil.copy2(self._root / path, copy, follow_symlinks=False)
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.close()

    def restore(self) -> None:
        changed = {path for path, found in self._stamps.items() if self._stamp(path) != found}
        for path in changed:
            if self._stamp(path):
                (self._root / path).unlink()
        for folder in filter(self._is_folder, self._new_folders):
            with suppress(OSError):
                (self._root / folder).rmdir()
        for number, (path, found) in enumerate(self._stamps.items()):
            if found and path in changed:
                (self._root / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self._scratch.path / str(number), self._root / path)

    def _stamp(self, path: str) -> tuple[int, ...] | None:
        """Return the stamp of a file or link, unless it is only reached through a link."""
        end, mode = _first_entry(self._root, path)
        is_file = end == path and (stat.S_ISREG(mode) or stat.S_ISLNK(mode))
        return stamp(self._root / path) if is_file else None

    def _is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(_first_entry(self._root, path)[1])
