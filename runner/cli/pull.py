"""`baton pull`."""

from argparse import Namespace

from runner.cli.check import show_checks
from runner.cli.common import open_project
from runner.cli.console import Console


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    return show_checks(project, project.pull(keep=True), console)
