"""`baton schema`."""

import json
from argparse import Namespace

from runner.cli.console import Console
from runner.errors import Exit
from runner.language.shapes import workflow_schema


async def main(options: Namespace, console: Console) -> int:
    if console.as_json:
        console.data(workflow_schema())
    else:
        console.show(json.dumps(workflow_schema(), indent=2))
    return Exit.OK
