"""`baton pull`: validate every workflow, and cache each one's last valid version."""

import logging
from argparse import Namespace
from contextlib import suppress

from runner.cli.commands.check import show_checks
from runner.cli.common import load_secrets, open_project
from runner.cli.console import Console
from runner.errors import BatonError

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    pulled = project.pull()
    with suppress(BatonError):  # the diagnostics already report an invalid secrets.yaml
        load_secrets(project, console)
    for name, secret in project.keep(pulled, console.masker).items():
        logger.warning(f"{name} is not kept, and cannot start: it holds the value of {secret}.")
    return show_checks(project, pulled, console)
