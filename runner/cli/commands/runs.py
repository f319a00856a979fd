"""`baton runs`."""

from argparse import Namespace
from datetime import UTC, datetime

from runner.cli.common import open_project
from runner.cli.console import Console
from runner.errors import Exit
from runner.project.list_runs import list_runs
from runner.views.table import table


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    runs = [
        {
            "run": folder.id,
            "workflow": workflow,
            "status": status,
            "started": datetime.fromtimestamp(started, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        for folder, (workflow, started, status) in await list_runs(project)
    ]
    if console.as_json:
        console.data({"runs": runs})
    elif runs:
        heads = [name.upper() for name in runs[0]]
        console.show("\n".join(table(heads, [list(run.values()) for run in runs])))
    else:
        console.show("This repository has no run on this machine. Start one with `baton run NAME`.")
    return Exit.OK
