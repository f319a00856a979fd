"""`baton runs`: list this repository's runs, newest first."""

from argparse import Namespace
from datetime import UTC, datetime

from runner.cli.common import open_project
from runner.cli.console import Console
from runner.project.list_runs import list_runs
from runner.views.cost import in_a_cell
from runner.views.table import table


async def main(options: Namespace, console: Console) -> None:
    project = await open_project(options, console)
    runs, rows = [], []
    for folder, (workflow, started, status), cost, pending in await list_runs(project):
        when = datetime.fromtimestamp(started, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        run = {"run": folder.id, "workflow": workflow, "status": status, "started": when}
        runs.append({**run, "cost_usd": cost.usd, "cost_complete": cost.is_complete})
        shown = f"{status} ({pending}, finally is left)" if pending else status
        rows.append([folder.id, workflow, shown, when, in_a_cell(cost)])
    text = "This repository has no run on this machine. Start one with `baton run NAME`."
    if runs:
        text = "\n".join(table(("RUN", "WORKFLOW", "STATUS", "STARTED", "COST"), rows))
    console.result({"runs": runs}, text)
