"""`baton resume`."""

import time
from argparse import Namespace
from contextlib import closing

from runner.cli.common import learn_secrets, open_project
from runner.cli.console import Console
from runner.cli.driving import drive_here, local_settings
from runner.driver.runs import not_found, refuse_from_inside
from runner.store.database import Database
from runner.store.lock import driver_lock


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    settings = local_settings(options, project)
    folder = project.home.find(options.run)
    if folder is None:
        raise not_found(options.run)
    refuse_from_inside(project, folder.id)
    with (
        driver_lock(folder.lock, folder.id),
        closing(Database.open(folder.database, time.time)) as store,
    ):
        project.follow(store.run)
        keys = learn_secrets(project, console, store.run)
        settings = settings._replace(at_base=await project.has_moved_from(store.run))
        return await drive_here(project, folder, store, settings, keys, options, console)
