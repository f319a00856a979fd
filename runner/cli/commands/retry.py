"""`baton retry`: reset unsuccessful steps, so that the next driver runs them again."""

import logging
from argparse import Namespace

from runner.cli.common import check_invoke, open_named_run
from runner.cli.console import Console
from runner.engine.retry import retry
from runner.engine.retry_advice import still_torn_down, to_set_up_again
from runner.project.runs import Purpose, changed_since_start, pinned_files_warning
from runner.rerun.overlap import mind_reruns
from runner.views.finally_text import set_up_command, set_up_text
from runner.views.next_steps import NextCommand
from runner.views.summary_text import next_lines

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> None:
    async with open_named_run(options, console, Purpose.CHANGE) as found:
        check_invoke(found.run.definitions, options, console)
        with found.change("retry") as run:
            torn_down = to_set_up_again(run)
            steps = retry(run, options.step)
        mind_reruns(found)
    if changed := changed_since_start(found.project, run):
        logger.warning(pinned_files_warning(run, changed))
    data = {"run": run.id, "steps": steps, "revision": run.revision, "changed_files": changed}
    names = ", ".join(filter(None, steps[:20])) + (", …" if steps[20:] else "")
    commands = [NextCommand(f"baton resume {run.id}")]
    if paths := still_torn_down(run, torn_down):
        commands.append(NextCommand(set_up_command(run.id, paths), (set_up_text(paths),)))
    data["torn_down"] = paths
    hint = "" if found.is_running else "\n".join(("", *next_lines(commands)))
    console.result(data, f"Run {run.id} will try again{': ' + names if names else ''}.{hint}")
