"""`baton logs`: print the stored output of a run's steps."""

import logging
from argparse import Namespace

from providers.registry import token_names
from runner.cli.common import open_named_run
from runner.cli.console import Console
from runner.engine.scores import log_name
from runner.engine.summary import passes_within
from runner.project.runs import OpenRun, Purpose, is_from_ci
from runner.store.logs import StepLog
from runner.views.progress import step_label

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> None:
    async with open_named_run(options, console, Purpose.READ_FILES) as found:
        _show(found, options.step, console)  # closing a CI run deletes its files


def _show(found: OpenRun, step: str | None, console: Console) -> None:
    nodes, logs = [n for n in passes_within(found.run, step) if n.attempts or n.scores], []
    for node in nodes:
        stored = b"".join(StepLog(found.folder.logs, node.path, node.number).read())
        # A run read from its run ref has only the log tails that expressions use.
        text = stored.decode(errors="replace") or node.log or ""
        for scorer in (each["scorer"] for each in node.scores):
            log = StepLog(found.folder.logs, log_name(node.path, scorer), node.number)
            if own := b"".join(log.read()).decode(errors="replace"):
                text += "\n" * (text[-1:] not in "\n") + f"-- scorer {scorer}\n{own}"
        text = console.masker.text(text)
        if node.reused and node.has_action and not console.as_json:
            earlier = node.reused["run"]
            text = f"It ran in run {earlier}: see `baton logs {earlier} '{node.path}'`."
        if console.as_json:
            logs.append({"step": node.path, "pass": node.number, "log": text})
        elif text:
            heading = f"== {step_label(node.path, node.number)}\n" if len(nodes) > 1 else ""
            console.show(heading + text.removesuffix("\n"))
    if console.as_json:
        console.data({"run": found.run.id, "logs": logs})
    elif nodes and is_from_ci(found.run) and not found.folder.logs.exists():
        logger.info(
            f"A CI run's logs are in its handoff. Baton downloads that if {token_names()} "
            "is set, and it has not expired."
        )
