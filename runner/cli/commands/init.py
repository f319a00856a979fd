"""`baton init`."""

from argparse import Namespace
from pathlib import Path

from providers.registry import PROVIDERS
from runner.cli.common import open_project
from runner.cli.console import Console
from runner.errors import Exit
from runner.project.starter import write_starter
from runner.views.init_text import first_commands, welcome_text


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    start = await write_starter(
        project, [p for p in PROVIDERS.values() if p.kind in options.forges]
    )
    if console.as_json:
        commands = [advice.command for advice in first_commands(start, Path.cwd())]
        console.data({"workflow": start.workflow, "files": start.files, "next": commands})
    else:
        console.show(welcome_text(start, Path.cwd()))
    return Exit.OK
