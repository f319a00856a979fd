"""`baton cancel`: stop one step or a whole run, and see to the run's `finally`."""

import asyncio
import time
from argparse import Namespace

from runner.cli.common import load_secrets, open_project, user_name
from runner.cli.console import Console
from runner.engine.controls import cancel
from runner.engine.run import Run, is_built_in
from runner.engine.teardown import finally_of, is_tearing_down, left_in_finally, stopped_in_finally
from runner.errors import BatonError, Code, Exit
from runner.language.definition import FINALLY
from runner.project.crash_cleanup import clean_up_if_no_driver
from runner.project.open_run import open_run
from runner.project.project import Project
from runner.project.runs import OpenRun, Purpose, driver_at_work, is_from_ci
from runner.views.finally_text import what_is_left, what_stopped

# A driver sees a cancel within a quarter of a second, unless it is already on its way out.
_DRIVER_SECONDS, _POLL_SECONDS = 3.0, 0.1


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    # Look first, since opening a CI run for a cancel takes it from its job.
    async with open_run(project, options.run, Purpose.READ, quiet=True) as found:
        load_secrets(project, console, found.run)
        is_spared = options.step is None and _is_teardown_spared(found)
    if is_spared:
        drop = f"To do without its `finally`: `baton cancel {found.run.id} {FINALLY}`."
        said = f"Run {found.run.id} has already stopped."
    else:
        found, drop = await _cancel(project, options), ""
        said = f"Cancelled {f'{options.step} of ' if options.step else ''}run {found.run.id}."
    run, lines, status = found.run, [said], 0
    data = {"run": run.id, "step": options.step, "revision": run.revision}
    if is_tearing_down(run):
        run, note, status = await _see_to_finally(found, console)
        lines.append(note)
    lines.append(drop if is_tearing_down(run) else what_stopped(run))
    if finally_of(run):
        data["left_in_finally"] = [node.path for node in left_in_finally(run)]
        data["stopped_in_finally"] = [node.path for node in stopped_in_finally(run)]
    console.result(data, console.masker.text("\n".join(filter(None, lines))))
    return status


def _is_teardown_spared(found: OpenRun) -> bool:
    """A cancel stops a `finally` that it can see at work. One that is just due still has to run."""
    run = found.run
    is_at_work = driver_at_work(found.folder) or (found.is_running and not is_from_ci(run))
    return is_tearing_down(run) and not is_at_work


async def _cancel(project: Project, options: Namespace) -> OpenRun:
    def trial(run: Run) -> None:
        cancel(run, options.step, "")

    async with open_run(project, options.run, Purpose.CANCEL, trial=trial) as found:
        left_leases = bool(found.run.leased)
        with found.change("cancel") as run:
            cancel(run, options.step, user_name(found.project))
        await clean_up_if_no_driver(found.project, found.folder, left_leases=left_leases)
    return found


async def _see_to_finally(found: OpenRun, console: Console) -> tuple[Run, str, int]:
    """Run it, if nobody else will. Return the run, what to say and the exit status."""
    run, project = found.run, found.project
    by_driver = "The driver that is at work runs its `finally`. Another cancel would stop that."
    if await _keeps_its_driver(found):
        return run, by_driver, Exit.OK
    if runner := _other_runner(run):
        here = f"To run it on this machine instead: `baton resume {run.id}`."
        return run, f"Its `finally` is left for {runner}. {here}", Exit.OK
    try:
        return await _tear_down(project, run.id, console)
    except BatonError as error:
        if error.code is Code.DRIVER_RUNNING:
            return run, by_driver, Exit.OK
        if error.code is Code.RUN_NOT_FOUND:  # it is another folder's
            return run, f"Its `finally` is left. {error.message}", Exit.OK
        raise


async def _keeps_its_driver(found: OpenRun) -> bool:
    """Wait until a driver on this machine has taken up the cancel, or has gone."""
    deadline, revision = time.monotonic() + _DRIVER_SECONDS, found.run.revision
    while driver_at_work(found.folder):
        async with open_run(found.project, found.run.id, Purpose.CHANGE_LOCAL) as now:
            has_begun = now.run.revision > revision and bool(now.run.leased)
            if has_begun or now.run.root.settled or time.monotonic() > deadline:
                return True
        await asyncio.sleep(_POLL_SECONDS)
    return False


def _other_runner(run: Run) -> str | None:
    """Say what runs the teardown, if what it tears down may be on another machine."""
    if run.header["origin"].get("generated"):
        return (
            "a new pipeline, which the publish job of the running one starts, or else the next wake"
        )
    if is_from_ci(run):
        return "the run's next `baton ci` job, or the next one with `--wake`"
    drivers = (each["driver"] for node in run.attempts.values() for each in node.attempts)
    if not all(map(is_built_in, drivers)):
        return "the run's outside driver, which gets it from `baton next`"
    return None


async def _tear_down(project: Project, name: str, console: Console) -> tuple[Run, str, int]:
    from runner.cli.local_driver import drive_locally, plain_settings

    async with open_run(project, name, Purpose.DRIVE, push=False) as found:
        status: int = Exit.OK
        if is_tearing_down(found.run):  # or its driver has just done that
            moved = await project.has_moved_from(found.run)
            status = await drive_locally(
                *(found, plain_settings(project), False, console),
                moved=moved,
                is_again=True,
                shows_summary=False,
            )
        run = found.run
    note = what_is_left(run) or ("" if stopped_in_finally(run) else "Its `finally` has run.")
    return run, note, status if status > Exit.SIGNALLED else Exit.OK
