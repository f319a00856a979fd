"""Records the slots that are lent to someone whom Baton cannot stop, such as a coding session.

The borrower may write there at any later time, so a lent slot serves nothing but its own task.
The record is outside the slot, and outlasts `baton clean`: a late write can make the folder again.
"""

from pathlib import Path

from runner.fs.files import write_atomic

_FOLDER = "loans-v1"  # beside the slots; each file is named after one, and holds "RUN TASK"


def lend(slot: Path, run: str, task: str) -> None:
    _file(slot).parent.mkdir(exist_ok=True)
    write_atomic(_file(slot), f"{run} {task}".encode())


def end_loan(slot: Path) -> None:
    """Call this only when the borrower has said that it is done."""
    _file(slot).unlink(missing_ok=True)


def is_lent(slot: Path) -> bool:
    return _file(slot).exists()


def is_lent_to_another(slot: Path, task: str | None) -> bool:
    return is_lent(slot) and _file(slot).read_text().partition(" ")[2] != task


def lent_slots(home: Path, run: str) -> list[Path]:
    """Return the folders that a run has lent, and that still exist."""
    slots = []
    for file in sorted((home / _FOLDER).glob("[0-9a-f]" * 12)):
        try:
            if (home / file.name).exists() and file.read_text().partition(" ")[0] == run:
                slots.append(home / file.name)
        except FileNotFoundError:  # another run's loan has just ended
            continue
    return slots


def _file(slot: Path) -> Path:
    return slot.parent / _FOLDER / slot.name
