"""`baton runs`: list this repository's runs, newest first."""

import logging
from argparse import Namespace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from runner.cli.common import load_secrets, open_project
from runner.cli.console import Console
from runner.engine.spending import Cost
from runner.project.list_runs import list_runs
from runner.project.project import Project
from runner.views.cost import in_a_cell
from runner.views.table import table

logger = logging.getLogger(__name__)


class _Run(NamedTuple):
    started: float
    run: str
    workflow: str
    status: str
    cost: Cost
    pending: str | None = None


async def main(options: Namespace, console: Console) -> None:
    project = await open_project(options, console)
    extra: dict[str, Any] = {}
    if options.remote:
        load_secrets(project, console)  # git's errors may quote one
        found, extra["unread"] = await _on_origin(project)
        text = "Origin has no CI run that can be listed."
    else:
        found = [
            _Run(about.started, folder.id, about.workflow, about.status, cost, pending)
            for folder, about, cost, pending in await list_runs(project)
        ]
        text = "This repository has no run on this machine. Start one with `baton run NAME`."
    runs, rows = [], []
    for started, name, workflow, status, cost, pending in found:
        when = datetime.fromtimestamp(started, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        run = {"run": name, "workflow": workflow, "status": status, "started": when}
        runs.append({**run, "cost_usd": cost.usd, "cost_complete": cost.is_complete})
        shown = f"{status} ({pending}, finally is left)" if pending else status
        printable = workflow if workflow.isprintable() else ascii(workflow)
        rows.append([name, printable, shown, when, in_a_cell(cost)])
    if runs:
        text = "\n".join(table(("RUN", "WORKFLOW", "STATUS", "STARTED", "COST"), rows))
    console.result({"runs": runs, **extra}, text)


async def _on_origin(project: Project) -> tuple[list[_Run], list[dict[str, str]]]:
    from runner.project.read_records import remote_records
    from runner.records.record import Unread
    from runner.records.unread import describe_unread

    runs, unread = [], list[Unread]()
    async for each in remote_records(project, 0, unread):
        cost = Cost(each["cost_usd"], each["cost_complete"])
        runs.append(_Run(each["started"], each["run"], each["workflow"], each["status"], cost))
    for line in describe_unread(unread):
        logger.warning(f"left out {line}")
    runs.sort(key=lambda run: run.started, reverse=True)
    return runs, [each._asdict() for each in unread]
