"""`baton report`."""

from argparse import Namespace
from typing import cast

from runner.cli.common import opened
from runner.cli.console import Console
from runner.cli.payload import read_payload
from runner.engine.reports import report
from runner.engine.requests import Report
from runner.errors import Exit


async def main(options: Namespace, console: Console) -> int:
    result, ignored = read_payload(options.payload, Report)
    async with opened(options, console, to_change=True) as (_, found):
        with found.change("report") as run:
            receipt = report(run, cast(Report, console.masker.record(result)))
    console.data({**receipt, "ignored": console.masker.json(ignored)})
    return Exit.OK
