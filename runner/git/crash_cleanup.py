"""What a killed Baton leaves in a repository: a git call that goes on, or that call's locks.

Each call that changes the repository or a worktree is in a ledger while it runs. An entry that no
living Baton holds is therefore a dead call, and the ledger that it is in says what it may have
locked. No other lock is ever removed.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.process.spawn import STOP_GRACE
from runner.process.tree import ProcessTree

_REFS = ("refs/baton/**/*.lock", "refs/heads/baton/**/*.lock", "reftable/tables.list.lock")
_LOCKS = {"fetch": ("shallow.lock", *_REFS), "update-ref": _REFS}
_IN_A_WORKTREE = frozenset({"checkout", "clean", "merge", "update-index"})
_SHARED_WITHIN = 60  # seconds after a call's start, for a lock that the user's git takes too
_STAYS = 1.0  # longer than a living git keeps a lock that it has closed


def ledger_of(ledger: Path, verb: str) -> Path | None:
    """Where a call is recorded, if it must not outlive its Baton."""
    if verb in _LOCKS:
        return ledger.with_name(f"{ledger.name}-{verb}")
    return ledger if verb in _IN_A_WORKTREE else None


async def clear_leftovers(ledger: Path) -> None:
    """Stop the steps or calls whose Baton has died."""
    for family in await _stopped(ledger):
        family.forget()


async def clear_dead_calls(ledger: Path, common_dir: Path) -> None:
    """Stop the calls whose Baton has died, and remove the locks that they took."""
    await clear_leftovers(ledger)
    for verb, globs in _LOCKS.items():
        calls = await _stopped(ledger_of(ledger, verb) or ledger)
        began = [call.recorded_at for call in calls]
        if calls and (suspects := set(_locks(common_dir, globs, began))):
            await asyncio.sleep(_STAYS)
            for lock, _ in suspects.intersection(_locks(common_dir, globs, began)):
                if "baton" in lock.relative_to(common_dir).parts or _nobody_has_open(lock):
                    lock.unlink(missing_ok=True)
        for call in calls:
            call.forget()


async def _stopped(ledger: Path) -> list[ProcessTree]:
    families = ProcessTree.recorded(ledger)
    await asyncio.gather(*(family.stop(STOP_GRACE) for family in families))
    return families


def _locks(
    folder: Path, globs: tuple[str, ...], began: list[float]
) -> Iterator[tuple[Path, float]]:
    for glob in globs:
        for lock in folder.glob(glob):
            with suppress(FileNotFoundError):
                made = lock.stat().st_mtime
                ages = [made - each for each in began if made - each >= -_STAYS]
                if ages and ("baton" in glob or min(ages) <= _SHARED_WITHIN):
                    yield lock, made


def _nobody_has_open(lock: Path) -> bool:
    """Git keeps these two open while it holds them. False where the system does not tell."""
    own, name = Path("/proc/self/fd"), str(lock.resolve())
    for folder in Path("/proc").glob("[0-9]*/fd"):
        with suppress(OSError):  # it has ended, or is another user's
            if any(os.path.realpath(link) == name for link in folder.iterdir()):
                return False
    return own.is_dir()
