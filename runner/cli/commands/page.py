"""`baton page`."""

from argparse import Namespace

from runner.cli.common import open_named_run
from runner.cli.console import Console
from runner.errors import Exit
from runner.project.run_page import build_page
from runner.project.runs import Purpose


async def main(options: Namespace, console: Console) -> int:
    async with open_named_run(options, console, Purpose.READ_FILES) as found:
        page = await build_page(
            found.project,
            found.run,
            found.folder,
            console.masker,
            driver_at_work=found.driver_at_work,
        )
    if console.as_json:
        console.data({"run": found.run.id, "html": page})
    else:
        console.write(page.encode())
    return Exit.OK
