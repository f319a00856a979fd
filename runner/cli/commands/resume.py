"""`baton resume`: continue a stored run on this machine."""

import logging
from argparse import Namespace
from pathlib import Path

from runner.cli.common import open_project
from runner.cli.console import Console
from runner.cli.local_driver import drive_locally, local_settings
from runner.errors import Exit
from runner.project.open_run import open_run
from runner.project.runs import Purpose, changed_since_start, pinned_files_warning

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    handoff = Path(options.source).resolve() if options.source else None
    settings = local_settings(options, project, handoff)
    opening = open_run(project, options.run, Purpose.DRIVE, handoff=handoff, push=options.push)
    async with opening as found:
        if changed := changed_since_start(project, found.run):
            logger.warning(pinned_files_warning(found.run, changed))
        moved = await project.has_moved_from(found.run)
        status = await drive_locally(
            *(found, settings, options.push, console),
            moved=moved,
            post=options.post,
            watch=options.watch,
        )
    if options.watch and status == Exit.UNFINISHED and found.run.parked:
        from runner.cli.watch import watch

        return await watch(project, found.run.id, settings, options, console)
    return status
