"""`baton runs`: list this repository's runs, newest first."""

from argparse import Namespace
from datetime import UTC, datetime

from runner.cli.common import open_project
from runner.cli.console import Console
from runner.project.list_runs import list_runs
from runner.views.table import table


async def main(options: Namespace, console: Console) -> None:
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
    text = "This repository has no run on this machine. Start one with `baton run NAME`."
    if runs:
        text = "\n".join(table([*map(str.upper, runs[0])], [list(run.values()) for run in runs]))
    console.result({"runs": runs}, text)
