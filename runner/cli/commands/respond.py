"""`baton respond`: answer a gate."""

import logging
from argparse import Namespace

from runner.cli.common import open_named_run, user_name
from runner.cli.console import Console
from runner.engine.controls import Response, respond
from runner.language.values import replace_surrogates
from runner.project.runs import Purpose
from runner.skill.invoke import Caller

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> None:
    async with open_named_run(options, console, Purpose.CHANGE) as found:
        note = options.note and console.masker.text(replace_surrogates(options.note))
        with found.change("respond") as run:
            Caller.of(console.env).check_answer(run, options.step)
            response = Response(options.choice, "cli", user_name(found.project), note)
            respond(run, options.step, response, options.number)
            number = run.find(options.step).number
    answer = {"run": run.id, "step": options.step, "pass": number, "choice": options.choice}
    console.data(answer | {"revision": run.revision})
    if not (run.root.settled or found.is_running):
        logger.info(f"Next:\n  baton resume {run.id}")
