"""`baton doctor`."""

from argparse import Namespace
from pathlib import Path

from runner.cli.console import Console
from runner.errors import Exit
from runner.project.doctor import examine
from runner.views.doctor import doctor_text


async def main(options: Namespace, console: Console) -> int:
    checks = console.masker.json(await examine(Path.cwd(), console.env, options.dir))
    if console.as_json:
        console.data({"checks": checks})
    else:
        console.show(doctor_text(checks))
    return Exit.FAILED if any(check["status"] == "broken" for check in checks) else Exit.OK
