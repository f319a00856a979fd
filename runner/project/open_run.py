"""Open a stored run. Every command that names a run goes through `open_run`.

The local store is tried first. A run that is not there, or that was started in CI, is read from its
run ref or a handoff (see `remote/`). A CI job, which may also start a run, combines the same steps
in ci/job_run.py.
"""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path

from runner.agents.registry import TOOLS
from runner.engine.run import Run, is_built_in
from runner.errors import BatonError, Code
from runner.language.pull import pins_the_same
from runner.project.project import Project
from runner.project.runs import OpenRun, Purpose, is_from_ci, not_found, refuse_from_inside
from runner.store.database import Database
from runner.store.driver_lock import driver_lock


@asynccontextmanager
async def open_run(
    project: Project,
    name: str,
    purpose: Purpose,
    *,
    trial: Callable[[Run], object] | None = None,
    handoff: Path | None = None,
    push: bool | None = None,
    quiet: bool = False,
) -> AsyncIterator[OpenRun]:
    """Open the run identified by `name`: an id, a unique prefix of one, or `last`.

    For CANCEL, `trial` is first applied to a copy, so that an invalid cancel stops no job.
    For DRIVE, `handoff` is a folder to take the run from, and `push=False` leaves it unclaimed.
    With `quiet`, no warning is logged if origin cannot be read.
    """
    folder = None if handoff else project.home.find(name, anywhere=True)
    with ExitStack() as stack:
        local = None
        if folder:
            if purpose.writes:
                refuse_from_inside(project, folder.id)
            if purpose is Purpose.DRIVE:
                stack.enter_context(driver_lock(folder.lock, folder.id))
            store = stack.enter_context(closing(Database.open(folder.database, time.time)))
            await project.follow(store.run)
            local, name = OpenRun(project, folder, store), folder.id
        if purpose is Purpose.CHANGE_LOCAL or (local and not is_from_ci(local.run)):
            if local is None:
                raise not_found(name)
            if purpose is Purpose.DRIVE:
                await _refuse_from_other_folder(local)
            yield local
            return

        from runner.project.remote.open import open_remote, restore_to_drive

        if purpose is Purpose.DRIVE:
            stack.close()  # `restore_to_drive` takes the lock again, and may replace the store
            opening = restore_to_drive(project, name, handoff, push)
        else:
            opening = open_remote(project, name, local, purpose, trial, quiet=quiet)
        async with opening as found:
            yield found


async def _refuse_from_other_folder(found: OpenRun) -> None:
    """Reject another folder's run, unless that folder is gone and this one can continue it.

    The exception covers a moved folder with no clone id: one used by Baton 1.0, or outside git.
    """
    project, folder, run = found.project, found.folder, found.run
    if folder.path.is_relative_to(project.home.path):
        return
    repository = project.repository
    drivers = (each["driver"] for node in run.attempts.values() for each in node.attempts)
    folders = [Path(driver["workspace"]) for driver in drivers if is_built_in(driver)]
    if repository and (owner := repository.clone_id.other_clones().get(folder.path.parts[-3])):
        folders.append(owner.parent if owner.name == ".git" else owner)
    own = next((each for each in folders if each != project.root and each.exists()), None)
    tips = (node.tip for node in run.branch_nodes.values())
    if commits := [commit for commit in (run.base["commit"], *tips) if commit]:
        fits = repository is not None and not await repository.missing_commits(commits)
    else:
        fits = pins_the_same(project.files, {}, run.definitions, TOOLS)
    if own or not fits:
        where = f"the folder {own}" if own else "another folder"
        raise BatonError(Code.RUN_NOT_FOUND, f"Run {run.id} belongs to {where}. Resume it there.")
