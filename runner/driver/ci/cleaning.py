"""Removing from origin what finished CI runs left: their run refs, and their spent branches."""

from pathlib import Path
from tempfile import TemporaryDirectory

from runner.driver.ci.remote import note_the_end
from runner.driver.ci.sources import state_key
from runner.driver.project import Project
from runner.engine import history
from runner.errors import BatonError, Code
from runner.store.run_ref import RunRef, remote_runs
from runner.workspace.clean import Cleaned, clean_remote, clean_run
from runner.workspace.repository import Repository


async def clean_ci_runs(
    project: Project, name: str | None, total: Cleaned, *, force: bool
) -> list[str]:
    """Of the run with that name, or of all. Gives the ids of those that had a run ref."""
    repository = project.repository
    assert repository
    local = project.home.find(name) if name else None
    wanted = local.id if local else name or ""
    runs = [run for run in await remote_runs(repository.origin) if run.startswith(wanted)]
    if name and len(runs) > 1:
        message = f'"{name}" fits several runs ({", ".join(runs[:5])}). Give more of the id.'
        raise BatonError(Code.RUN_NOT_FOUND, message)
    for run in runs:
        with TemporaryDirectory(prefix="clean-", dir=project.home.root) as scratch:
            try:
                ref = RunRef(repository.origin, run, Path(scratch), state_key(project))
                await _clean(project, repository, ref, total, force=force)
            except BatonError as error:
                if name:
                    raise
                if error.code is not Code.INVALID_STATE:
                    total.kept[f"the run ref of {run} on origin"] = error.message
    return runs


async def _clean(
    project: Project, repository: Repository, ref: RunRef, total: Cleaned, *, force: bool
) -> None:
    tip, label = await ref.look(), f"{ref.name} on origin"
    state = await ref.state(tip)
    lines = state.lines() if state else []
    run = history.load(lines) if lines else None
    if not (run.root.settled if run else not tip.holder):
        message = f"Run {ref.run} is not over. First run `baton cancel {ref.run}`."
        raise BatonError(Code.INVALID_STATE, message)
    if tip.holder and not force:
        total.kept[label] = "a job still holds it"
        return
    if state and state.manifest["bundle"] and not force:
        total.kept[label] = f"it has commits that no branch has: `baton resume {ref.run} --push`"
        return
    if run:
        folder = project.home.run_folder(run.id)
        note_the_end(folder, lines)
        result = await clean_remote(repository, run.id, run.base, run.copies)
        total.removed.extend(f"{name} on origin" for name in result.removed)
        total.kept.update({f"{name} on origin": why for name, why in result.kept.items()})
        if not folder.about():  # `diff` leaves refs here even so
            total.removed.extend((await clean_run(repository, run.id, run.base, force=force))[0])
    await ref.delete(tip)
    total.removed.append(label)
