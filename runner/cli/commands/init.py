"""`baton init`: write a starter workflow and, if asked, CI pipelines for it."""

from argparse import Namespace
from pathlib import Path

from providers.registry import PROVIDERS
from runner.cli.common import open_project
from runner.cli.console import Console
from runner.project.starter import write_starter
from runner.views.init_text import first_commands, welcome_text


async def main(options: Namespace, console: Console) -> None:
    project = await open_project(options, console)
    forges = [provider for provider in PROVIDERS.values() if provider.kind in options.forges]
    start = await write_starter(project, forges)
    commands = [advice.command for advice in first_commands(start, Path.cwd())]
    data = {"workflow": start.workflow, "files": start.files, "next": commands}
    console.result(data, welcome_text(start, Path.cwd()))
