"""What a killed Baton's git calls leave in a repository: a call that goes on, or its locks.

Each call that changes the repository is in a ledger while it runs. An entry that no living Baton
holds is therefore such a call.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.system.family import Family
from runner.system.process import STOP_GRACE

# The user's own git takes some of these too. So a lock is removed only if it was made soon after
# that call began, and then stays for longer than a living git keeps one.
_LOCKS = (
    *("packed-refs.lock", "shallow.lock", "reftable/tables.list.lock", "worktrees/baton-*/*.lock"),
    *("refs/baton/**/*.lock", "refs/heads/baton/**/*.lock"),
)
_SOON, _STAYS = 60.0, 1.0  # seconds


async def clear_leftovers(ledger: Path, *git_folders: Path) -> None:
    if not (calls := Family.recorded(ledger)):
        return
    await asyncio.gather(*(call.stop(STOP_GRACE) for call in calls))
    suspects = {
        (lock, made)
        for lock, made in _locks(git_folders)
        if any(-_STAYS <= made - call.recorded_at <= _SOON for call in calls)
    }
    if suspects:
        await asyncio.sleep(_STAYS)
        for lock, _ in suspects.intersection(_locks(git_folders)):
            lock.unlink(missing_ok=True)
    for call in calls:
        call.forget()


def _locks(folders: tuple[Path, ...]) -> Iterator[tuple[Path, float]]:
    for lock in (found for folder in folders for glob in _LOCKS for found in folder.glob(glob)):
        with suppress(FileNotFoundError):
            yield lock, lock.stat().st_mtime
