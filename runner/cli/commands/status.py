"""`baton status`."""

from argparse import Namespace

from runner.cli.common import opened, show_run
from runner.cli.console import Console
from runner.errors import Exit


async def main(options: Namespace, console: Console) -> int:
    async with opened(options, console) as (_, found):
        show_run(found.summary(), console)
    return Exit.OK
