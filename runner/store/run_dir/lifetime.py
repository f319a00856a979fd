"""Create and remove the run folder, and remember in what state a driver left it."""

import json
import stat
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from runner.engine.messages import Lease
from runner.engine.run import Run
from runner.engine.states import Status
from runner.fs.files import remove, write_atomic
from runner.store.home import RunFolder
from runner.store.run_dir.records import earlier_places, relocate

STATE_FORMAT = 1


class Left(NamedTuple):
    """How the last driver on this machine left the folder."""

    digest: str  # of the records that it matched; empty if a step was cut off while writing
    lost: list[str]  # the recorded paths that it lacked


IN_USE = Left("", [])


def create(folder: RunFolder) -> None:
    """Make sure that the folder is there. A step may have removed or replaced it."""
    with suppress(FileNotFoundError):
        mode = folder.run_dir.lstat().st_mode
        if stat.S_ISDIR(mode):
            if mode & 0o700 != 0o700:
                folder.run_dir.chmod(0o700)
            return
        folder.run_dir.unlink()
    folder.run_dir.mkdir(mode=0o700, parents=True, exist_ok=True)


def lend(folder: RunFolder, run: Run, lease: Lease) -> None:
    """Give the folder to an outside driver's lease. Baton's next driver records what it leaves."""
    create(folder)
    lease["runDir"] = str(folder.run_dir)
    relocate(lease, earlier_places(run, folder.run_dir), folder.run_dir)


def read_state(folder: RunFolder) -> Left | None:
    """Return None if no driver has left anything in it."""
    try:
        document = json.loads(folder.run_dir_state.read_bytes())
        if document["format"] == STATE_FORMAT:
            return Left(document["digest"], list(document["lost"]))
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError):
        pass
    return IN_USE  # so it is rebuilt from the history


def write_state(folder: RunFolder, state: Left | None) -> None:
    if state is None:
        folder.run_dir_state.unlink(missing_ok=True)
    else:
        document = {"format": STATE_FORMAT, **state._asdict()}
        write_atomic(folder.run_dir_state, json.dumps(document).encode())


def is_needed(run: Run) -> bool:
    """Whether a step may still run. Any run can be retried, unless it succeeded with no refusal."""
    return run.root.status is not Status.SUCCEEDED or any(run.refusals.values())


def discard_if_done(folder: RunFolder, run: Run) -> None:
    """The stored copies of its files stay for a rerun, until `baton clean`."""
    if not is_needed(run):
        _remove(folder)


def discard(folder: RunFolder, run: Run) -> None:
    """Remove the folder, and the stored copies of its files."""
    _remove(folder)
    drop_copies(folder, run, ())


def _remove(folder: RunFolder) -> None:
    with suppress(OSError):  # such as files of another user, which a container has made
        remove(folder.run_dir)
    write_state(folder, None)


def drop_copies(folder: RunFolder, run: Run, keep: Collection[str | None]) -> None:
    """Remove the stored copies of its files, except `keep` and those that are also built files."""
    records = (record for node in run.run_dir_users for record in node.run_files)
    unused = {entry.get("sha256") for record in records for entry in record["files"]}
    unused -= {*keep, None}
    if unused:
        unused -= {each["sha256"] for node in run.nodes.values() for each in node.artifacts}
        for path in folder.artifacts.glob("*"):
            if path.name in unused:
                path.unlink(missing_ok=True)
