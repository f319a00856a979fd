"""`baton respond`."""

from argparse import Namespace

from runner.cli.common import opened, user_name
from runner.cli.console import Console
from runner.engine.controls import Response, respond
from runner.errors import Exit
from runner.language.values import whole_characters


async def main(options: Namespace, console: Console) -> int:
    async with opened(options, console, to_change=True) as (project, found):
        note = options.note and console.masker.text(whole_characters(options.note))
        with found.change("respond") as run:
            response = Response(options.choice, "cli", user_name(project), note)
            respond(run, options.step, response, options.number)
            number = run.find(options.step).number
    answer = {"run": run.id, "step": options.step, "pass": number, "choice": options.choice}
    console.data(answer | {"revision": run.revision})
    if not (run.root.settled or found.driver_at_work):
        console.say(f"Next:\n  baton resume {run.id}")
    return Exit.OK
