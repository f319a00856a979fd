"""`baton doctor`: check this machine's set-up, and suggest a fix for each problem."""

from argparse import Namespace
from pathlib import Path

from runner.cli.console import Console
from runner.errors import Exit
from runner.project.doctor import run_checks
from runner.views.doctor import doctor_text


async def main(options: Namespace, console: Console) -> int:
    checks = console.masker.json(await run_checks(Path.cwd(), console.env, options.dir))
    console.result({"checks": checks}, doctor_text(checks))
    return Exit.FAILED if any(check["status"] == "broken" for check in checks) else Exit.OK
