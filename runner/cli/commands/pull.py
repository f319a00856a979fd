"""`baton pull`."""

import logging
from argparse import Namespace
from contextlib import suppress

from runner.cli.commands.check import show_checks
from runner.cli.common import learn_secrets, open_project
from runner.cli.console import Console
from runner.errors import BatonError

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    pulled = project.pull()
    with suppress(BatonError):  # a mistake in the list of secrets is among the diagnostics
        learn_secrets(project, console)
    for name, key in project.keep(pulled, console.masker).items():
        logger.warning(f"{name} is not kept, and cannot start: it holds the value of {key}.")
    return show_checks(project, pulled, console)
