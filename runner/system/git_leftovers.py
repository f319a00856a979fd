"""What a killed Baton leaves in a repository: a git call or a step that goes on, or git's locks.

Each step, and each call that changes the repository, is in a ledger while it runs. An entry that
no living Baton holds is therefore one of these.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path

from runner.system.family import Family
from runner.system.process import STOP_GRACE

# A lock is removed only if it was made within so many seconds of that entry, and then stays for
# longer than a living git keeps one. The first three may be those of the user's own git.
_LOCKS = {
    "packed-refs.lock": 60,
    "shallow.lock": 60,
    "reftable/tables.list.lock": 60,
    "objects/maintenance.lock": inf,  # any commit takes it, and gc has a lock of its own
    "worktrees/baton-*/*.lock": inf,
    "refs/baton/**/*.lock": inf,
    "refs/heads/baton/**/*.lock": inf,
}
_STAYS = 1.0


async def clear_leftovers(ledger: Path, *git_folders: Path) -> None:
    if not (families := Family.recorded(ledger)):
        return
    await asyncio.gather(*(family.stop(STOP_GRACE) for family in families))
    began = [family.recorded_at for family in families]
    if suspects := set(_locks(git_folders, began)):
        await asyncio.sleep(_STAYS)
        for lock, _ in suspects.intersection(_locks(git_folders, began)):
            lock.unlink(missing_ok=True)
    for family in families:
        family.forget()


def _locks(folders: tuple[Path, ...], began: list[float]) -> Iterator[tuple[Path, float]]:
    for glob, within in _LOCKS.items():
        for lock in (found for folder in folders for found in folder.glob(glob)):
            with suppress(FileNotFoundError):
                made = lock.stat().st_mtime
                if any(-_STAYS <= made - each <= within for each in began):
                    yield lock, made
