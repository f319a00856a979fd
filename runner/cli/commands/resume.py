"""`baton resume`."""

import time
from argparse import Namespace
from contextlib import AsyncExitStack, closing
from pathlib import Path

from runner.cli.common import open_project
from runner.cli.console import Console
from runner.cli.local_driver import drive_here, local_settings
from runner.project.changed_files import changed_since_start, pinned_notice
from runner.project.runs import is_from_ci, refuse_from_inside, refuse_from_other_folder
from runner.store.database import Database
from runner.store.driver_lock import driver_lock


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    settings = local_settings(options, project)
    source = Path(options.source).resolve() if options.source else None
    folder = None if source else project.home.find(options.run, anywhere=True)
    async with AsyncExitStack() as stack:
        store, sources = None, None
        if folder:
            refuse_from_inside(project, folder.id)
            stack.enter_context(driver_lock(folder.lock, folder.id))
            store = stack.enter_context(closing(Database.open(folder.database, time.time)))
            project.follow(store.run)
            if not is_from_ci(store.run):
                await refuse_from_other_folder(project, folder, store.run)
        if not (folder and store) or is_from_ci(store.run):
            from runner.ci.remote import take_up

            await stack.aclose()
            name = folder.id if folder else options.run
            taking = take_up(project, name, source, options.push, console.say)
            folder, store, sources = await stack.enter_async_context(taking)
        if changed := changed_since_start(project, store.run):
            console.say(f"warning: {pinned_notice(store.run, changed)}")
        moved = await project.has_moved_from(store.run)
        settings = settings._replace(at_base=moved, excluded=[source] if source else [])
        return await drive_here(project, folder, store, settings, options, console, sources)
