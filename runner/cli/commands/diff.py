"""`baton diff`: print the changes that a run's steps made, as patches."""

import logging
from argparse import Namespace

from runner.cli.common import open_named_run
from runner.cli.console import Console
from runner.engine.node import Node
from runner.engine.summary import passes_within
from runner.fs.file_info import printable
from runner.language.definition import CommandAction
from runner.project.runs import Purpose
from runner.views.progress import step_label

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> None:
    diffs = []
    async with open_named_run(options, console, Purpose.READ_FILES) as found:
        repository = found.project.repository
        passes = passes_within(found.run, options.step)
        for node in passes:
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
        written = [
            {"step": node.path, "pass": node.number, "paths": list(node.written)}
            for node in passes
            if node.written
        ]
        console.data({"run": found.run.id, "diffs": rows, "written": written})
        return
    for node, changes, patch in diffs:
        heading = f"# {step_label(node.path, node.number)}: {changes['from']}..{changes['to']}\n"
        console.patch(heading.encode() + patch)
    notes = list(filter(None, map(_in_checkout, passes)))
    for note in notes if notes or diffs else ["No step changed anything."]:
        logger.info(note)


def _in_checkout(node: Node) -> str | None:
    """Say what a step did with its `writes`. A run keeps only the paths."""
    name, action = step_label(node.path, node.number), node.step.action
    if node.written:
        paths = ", ".join(map(printable, node.written))
        return f"{name} changed the checkout, so git has the patch, and the run does not: {paths}"
    if node.attempts and isinstance(action, CommandAction) and action.writes:
        return f"{name} has `writes`. No change was seen there, but ignored files are not watched."
    return None
