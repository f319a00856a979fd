"""`baton graph`."""

import re
from argparse import Namespace

from runner.cli.common import learn_secrets, open_project
from runner.cli.console import Console
from runner.errors import BatonError, Code, Exit
from runner.project.open_run import open_run
from runner.project.runs import Purpose
from runner.views.mermaid import mermaid


async def main(options: Namespace, console: Console) -> int:
    graph = await _graph(options, console)
    if console.as_json:
        console.data(graph)
    else:
        console.show(graph["mermaid"])
    return Exit.OK


async def _graph(options: Namespace, console: Console) -> dict[str, str]:
    """A workflow's name beats a run's, which can always be given in full."""
    project, name = await open_project(options, console), options.name
    try:
        return {"workflow": name, "mermaid": mermaid(project.pull().pin(name))}
    except BatonError as error:
        if error.code is not Code.WORKFLOW_NOT_FOUND or not re.fullmatch("last|r[0-9a-f]+", name):
            raise
    async with open_run(project, name, Purpose.READ) as found:
        run = found.run
    learn_secrets(project, console, run)
    graph = mermaid(run.definitions, run)
    return {"workflow": run.definitions.name, "run": run.id, "mermaid": graph}
