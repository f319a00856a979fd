"""`baton resume`: continue a stored run on this machine."""

import logging
from argparse import Namespace
from pathlib import Path

from runner.cli.common import check_invoke, open_project
from runner.cli.console import Console
from runner.cli.local_driver import drive_locally, local_settings, watch_if_asked
from runner.project.open_run import open_run
from runner.project.project import Project
from runner.project.runs import Purpose, changed_since_start, pinned_files_warning
from runner.rerun.overlap import mind_reruns
from runner.skill.exchange import Exchange

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    handoff = Path(options.source).resolve() if options.source else None
    settings = local_settings(options, project, handoff)
    await _take_from_session(project, options, console)
    opening = open_run(project, options.run, Purpose.DRIVE, handoff=handoff, push=options.push)
    async with opening as found:
        check_invoke(found.run.definitions, options, console)
        if changed := changed_since_start(project, found.run):
            logger.warning(pinned_files_warning(found.run, changed))
        mind_reruns(found)
        moved = await project.has_moved_from(found.run)
        status = await drive_locally(
            *(found, settings, options.push, console),
            moved=moved,
            post=options.post,
            watch=options.watch,
        )
    return await watch_if_asked(project, found.run, status, settings, options, console)


async def _take_from_session(project: Project, options: Namespace, console: Console) -> None:
    folder = project.home.find(options.run)
    if folder and (exchange := Exchange(folder)).has_worker:
        from runner.skill.calls import take_over

        async with open_run(project, folder.id, Purpose.CHANGE_LOCAL) as found:
            check_invoke(found.run.definitions, options, console)
        await take_over(exchange)
