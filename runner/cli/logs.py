"""`baton logs`."""

from argparse import Namespace

from runner.cli.common import opened
from runner.cli.console import Console
from runner.engine.summary import passes_within
from runner.errors import Exit
from runner.store.logs import StepLog
from runner.views.progress import label


async def main(options: Namespace, console: Console) -> int:
    async with opened(options, console) as (_, found):
        nodes = [node for node in passes_within(found.run, options.step) if node.attempts]
    logs = []
    for node in nodes:
        stored = b"".join(StepLog(found.folder.logs, node.path, node.number).read())
        # An outside driver's log comes with its report.
        text = console.masker.text(stored.decode(errors="replace") or node.log or "")
        if console.as_json:
            logs.append({"step": node.path, "pass": node.number, "log": text})
        elif text:
            heading = f"== {label(node.path, node.number)}\n" if len(nodes) > 1 else ""
            console.show(heading + text.removesuffix("\n"))
    if console.as_json:
        console.data({"run": found.run.id, "logs": logs})
    return Exit.OK
