"""`baton start`: create a run for an outside driver, without driving it."""

import time
from argparse import Namespace

from runner.cli.common import check_invoke, draft_from_options, load_secrets, open_project
from runner.cli.console import Console
from runner.engine.summary import run_status
from runner.project.new_run import begin_run
from runner.store.database import Database


async def main(options: Namespace, console: Console) -> None:
    project = await open_project(options, console)
    load_secrets(project, console)
    draft = await draft_from_options(project, options, console, keep=True)
    check_invoke(draft.definitions, options, console)
    run = await begin_run(project, draft)
    Database.create(project.home.run_folder(run.id).database, run, time.time).close()
    name, status = run.definitions.name, run_status(run, driver_at_work=False)
    console.data({"run": run.id, "name": name, "status": status, "revision": run.revision})
