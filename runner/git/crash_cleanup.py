"""Stop the git processes that a killed Baton left running, and remove their stale lock files.

Each call that changes the repository or a worktree is in a pid registry while it runs. An entry
that no live Baton holds is an orphan, and its registry tells which files it may have locked. No
other lock file is ever removed.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.process.supervise import STOP_GRACE
from runner.process.tree import ProcessTree

_REF_LOCKS = ("refs/baton/**/*.lock", "refs/heads/baton/**/*.lock", "reftable/tables.list.lock")
_LOCKS_BY_SUBCOMMAND = {"fetch": ("shallow.lock", *_REF_LOCKS), "update-ref": _REF_LOCKS}
_WORKTREE_SUBCOMMANDS = ("checkout", "clean", "merge", "update-index")
_SHARED_LOCK_WINDOW = 60  # seconds from a call's start, for locks that the user's git takes too
_SETTLE_SECONDS = 1.0  # longer than a live git keeps a lock file after closing it


def registry_for_call(pid_registry: Path, subcommand: str) -> Path | None:
    """Return the registry for a git subcommand, or None if it is harmless as an orphan."""
    if subcommand in _LOCKS_BY_SUBCOMMAND:
        return pid_registry.with_name(f"{pid_registry.name}-{subcommand}")
    return pid_registry if subcommand in _WORKTREE_SUBCOMMANDS else None


async def stop_orphans(pid_registry: Path) -> None:
    """Stop the registered steps or git calls whose Baton process has died."""
    for tree in await _stop_registered(pid_registry):
        tree.forget()


async def clean_up_orphaned_calls(pid_registry: Path, common_dir: Path) -> None:
    """Stop the git calls whose Baton process has died, and remove their lock files."""
    await stop_orphans(pid_registry)
    for subcommand, globs in _LOCKS_BY_SUBCOMMAND.items():
        calls = await _stop_registered(registry_for_call(pid_registry, subcommand) or pid_registry)
        start_times = [call.recorded_at for call in calls]
        if calls and (suspects := set(_find_locks(common_dir, globs, start_times))):
            await asyncio.sleep(_SETTLE_SECONDS)
            for lock, _ in suspects.intersection(_find_locks(common_dir, globs, start_times)):
                if "baton" in lock.relative_to(common_dir).parts or _nobody_has_open(lock):
                    lock.unlink(missing_ok=True)
        for call in calls:
            call.forget()


async def _stop_registered(pid_registry: Path) -> list[ProcessTree]:
    trees = ProcessTree.recorded(pid_registry)
    await asyncio.gather(*(tree.stop(STOP_GRACE) for tree in trees))
    return trees


def _find_locks(
    folder: Path, globs: tuple[str, ...], start_times: list[float]
) -> Iterator[tuple[Path, float]]:
    """Yield the path and mtime of each lock file that one of the calls could have created."""
    for glob in globs:
        for lock in folder.glob(glob):
            with suppress(FileNotFoundError):
                mtime = lock.stat().st_mtime
                ages = [mtime - start for start in start_times if mtime - start >= -_SETTLE_SECONDS]
                if ages and ("baton" in glob or min(ages) <= _SHARED_LOCK_WINDOW):
                    yield lock, mtime


def _nobody_has_open(lock: Path) -> bool:
    """Return whether /proc shows no process with the file open. Git keeps its locks open."""
    own_fds, name = Path("/proc/self/fd"), str(lock.resolve())
    for folder in Path("/proc").glob("[0-9]*/fd"):
        with suppress(OSError):  # the process has exited, or belongs to another user
            if any(os.path.realpath(link) == name for link in folder.iterdir()):
                return False
    return own_fds.is_dir()  # without /proc, assume that the lock is in use
