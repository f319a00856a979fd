"""`baton cancel`."""

from argparse import Namespace

from runner.cli.common import open_named_run, user_name
from runner.cli.console import Console
from runner.engine.controls import cancel
from runner.engine.run import Run
from runner.errors import Exit
from runner.project.crash_cleanup import clear_unless_driven
from runner.project.runs import Purpose


async def main(options: Namespace, console: Console) -> int:
    def trial(run: Run) -> None:
        cancel(run, options.step, "")

    async with open_named_run(options, console, Purpose.CANCEL, trial) as found:
        left_leases = bool(found.run.leased)
        with found.change("cancel") as run:
            cancel(run, options.step, user_name(found.project))
        await clear_unless_driven(found.project, found.folder, left_leases=left_leases)
    if console.as_json:
        console.data({"run": run.id, "step": options.step, "revision": run.revision})
    else:
        console.show(f"Cancelled {f'{options.step} of ' if options.step else ''}run {run.id}.")
    return Exit.OK
