"""`baton run`: start a run and drive it on this machine."""

import logging
import time
from argparse import Namespace
from contextlib import closing

from runner.cli.common import check_invoke, draft_from_options, load_secrets, open_project
from runner.cli.console import Console
from runner.cli.local_driver import drive_locally, local_settings, watch_if_asked
from runner.driver.strict import refuse_unmet
from runner.errors import BatonError, Code
from runner.project.new_run import NewRun, begin_run
from runner.project.runs import OpenRun
from runner.store.database import Database
from runner.store.driver_lock import driver_lock

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    if options.dry_run:
        from runner.cli.commands.dry_run import dry_run

        return await dry_run(project, options, console)
    if options.assume or options.pipeline:
        raise BatonError(Code.INVALID_USAGE, "--assume and --pipeline go with --dry-run.")
    settings = local_settings(options, project, None)
    load_secrets(project, console)
    draft = await draft_from_options(project, options, console, keep=True)
    check_invoke(draft.definitions, options, console)
    if _lacks_its_event(draft):
        logger.warning(
            f"{draft.definitions.name} reads `event`, which is empty here. To give it one, add "
            "--event NUMBER, and --event-text TEXT for a comment."
        )
    await refuse_unmet(project, draft.definitions, has_commit=bool(draft.header["base"]["commit"]))
    run = await begin_run(project, draft)
    folder = project.home.run_folder(run.id)
    with (
        driver_lock(folder.lock, run.id),
        closing(Database.create(folder.database, run, time.time)) as store,
    ):
        found = OpenRun(project, folder, store)
        status = await drive_locally(
            *(found, settings, options.push, console),
            moved=False,
            post=options.post,
            watch=options.watch,
        )
    return await watch_if_asked(project, store.run, status, settings, options, console)


def _lacks_its_event(draft: NewRun) -> bool:
    """Whether the workflow answers a thread, and neither an event nor an input says what to do."""
    flow = draft.definitions.workflows[draft.definitions.name]
    answers = flow.on and (
        flow.on.comments or flow.on.labels or flow.on.issue or flow.on.pull_request
    )
    is_told = "event" in draft.header or any(draft.header["inputs"].values())
    return bool(answers and flow.event_paths) and not is_told
