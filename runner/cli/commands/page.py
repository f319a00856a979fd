"""`baton page`."""

from argparse import Namespace

from runner.cli.common import opened
from runner.cli.console import Console
from runner.errors import Exit
from runner.project.run_page import build_page


async def main(options: Namespace, console: Console) -> int:
    async with opened(options, console) as (project, found):
        page = await build_page(project, found.run, found.folder, console.masker)
    if console.as_json:
        console.data({"run": found.run.id, "html": page})
    else:
        console.write(page.encode())
    return Exit.OK
