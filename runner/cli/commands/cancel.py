"""`baton cancel`: stop one step or a whole run."""

from argparse import Namespace

from runner.cli.common import open_named_run, user_name
from runner.cli.console import Console
from runner.engine.controls import cancel
from runner.engine.run import Run
from runner.project.crash_cleanup import clean_up_if_no_driver
from runner.project.runs import Purpose


async def main(options: Namespace, console: Console) -> None:
    def trial(run: Run) -> None:
        cancel(run, options.step, "")

    async with open_named_run(options, console, Purpose.CANCEL, trial) as found:
        left_leases = bool(found.run.leased)
        with found.change("cancel") as run:
            cancel(run, options.step, user_name(found.project))
        await clean_up_if_no_driver(found.project, found.folder, left_leases=left_leases)
    text = f"Cancelled {f'{options.step} of ' if options.step else ''}run {run.id}."
    console.result({"run": run.id, "step": options.step, "revision": run.revision}, text)
