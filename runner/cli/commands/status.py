"""`baton status`: print a run's steps, branches and commit ranges."""

from argparse import Namespace

from runner.cli.common import open_named_run, show_run
from runner.cli.console import Console
from runner.project.runs import Purpose


async def main(options: Namespace, console: Console) -> None:
    async with open_named_run(options, console, Purpose.READ) as found:
        show_run(found.summary(), found.project, console)
