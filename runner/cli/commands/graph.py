"""`baton graph`: print a workflow or a run as a Mermaid diagram."""

import re
from argparse import Namespace

from runner.cli.common import load_secrets, open_project
from runner.cli.console import Console
from runner.errors import BatonError, Code
from runner.project.open_run import open_run
from runner.project.runs import Purpose
from runner.views.mermaid import mermaid


async def main(options: Namespace, console: Console) -> None:
    """A workflow's name takes priority, because a run can always be named by its full id."""
    project, name = await open_project(options, console), options.name
    try:
        pulled = project.pull()
        definitions = pulled.pin(pulled.name_for(name))
        graph = {"workflow": definitions.name, "mermaid": mermaid(definitions)}
    except BatonError as error:
        if error.code is not Code.WORKFLOW_NOT_FOUND or not re.fullmatch("last|r[0-9a-f]+", name):
            raise
        async with open_run(project, name, Purpose.READ) as found:
            run = found.run
        load_secrets(project, console, run)
        diagram = mermaid(run.definitions, run)
        graph = {"workflow": run.definitions.name, "run": run.id, "mermaid": diagram}
    console.result(graph, graph["mermaid"])
