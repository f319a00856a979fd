"""`baton diff`: print the changes that a run's steps made, as patches."""

import logging
from argparse import Namespace

from runner.cli.common import open_named_run
from runner.cli.console import Console
from runner.engine.summary import passes_within
from runner.project.runs import Purpose
from runner.views.progress import step_label

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> None:
    diffs = []
    async with open_named_run(options, console, Purpose.READ_FILES) as found:
        repository = found.project.repository
        for node in passes_within(found.run, options.step):
            changes = node.changes
            if repository and changes and changes["from"] != changes["to"]:
                await repository.fetch_missing(changes["from"], changes["to"], base=changes["base"])
                patch = await repository.diff(changes["from"], changes["to"])
                diffs.append((node, changes, console.masker.data(patch)))
    if console.as_json:
        rows = [
            {"step": node.path, "pass": node.number, **span, "diff": patch.decode(errors="replace")}
            for node, span, patch in diffs
        ]
        console.data({"run": found.run.id, "diffs": rows})
        return
    for node, changes, patch in diffs:
        heading = f"# {step_label(node.path, node.number)}: {changes['from']}..{changes['to']}\n"
        console.patch(heading.encode() + patch)
    if not diffs:
        logger.info("No step changed anything.")
