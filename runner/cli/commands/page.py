"""`baton page`: print a run as one self-contained HTML page."""

from argparse import Namespace

from runner.cli.common import open_named_run
from runner.cli.console import Console
from runner.project.run_page import build_page
from runner.project.runs import Purpose


async def main(options: Namespace, console: Console) -> None:
    async with open_named_run(options, console, Purpose.READ_FILES) as found:
        project, run, running = found.project, found.run, found.driver_at_work
        page = await build_page(project, run, found.folder, console.masker, driver_at_work=running)
    if console.as_json:
        console.data({"run": run.id, "html": page})
    else:
        console.write(page.encode())
