"""`baton graph`."""

import re
from argparse import Namespace

from runner.cli.common import open_project
from runner.cli.console import Console
from runner.driver.project import Project
from runner.driver.runs import open_run
from runner.errors import BatonError, Code, Exit
from runner.views.mermaid import mermaid


async def main(options: Namespace, console: Console) -> int:
    graph = await _graph(await open_project(options, console), options.name)
    if console.as_json:
        console.data(graph)
    else:
        console.show(graph["mermaid"])
    return Exit.OK


async def _graph(project: Project, name: str) -> dict[str, str]:
    """A workflow's name beats a run's, which can always be given in full."""
    try:
        return {"workflow": name, "mermaid": mermaid(project.pull(keep=False).pin(name))}
    except BatonError as error:
        if error.code is not Code.WORKFLOW_NOT_FOUND or not re.fullmatch("last|r[0-9a-f]+", name):
            raise
    async with open_run(project, name, to_change=False) as found:
        run = found.run
    graph = mermaid(run.definitions, run)
    return {"workflow": run.definitions.name, "run": run.id, "mermaid": graph}
