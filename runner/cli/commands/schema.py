"""`baton schema`: print the JSON Schema of a workflow file."""

import json
from argparse import Namespace

from runner.cli.console import Console
from runner.language.shapes import workflow_schema


async def main(options: Namespace, console: Console) -> None:
    schema = workflow_schema()
    console.result(schema, json.dumps(schema, indent=2))
