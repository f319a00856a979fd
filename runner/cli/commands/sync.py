"""`baton sync`: write the pipeline of each workflow that has `on`."""

import sys
from argparse import Namespace
from collections.abc import Callable

from runner.cli.common import load_secrets, open_project
from runner.cli.console import Console
from runner.cli.gate_prompt import has_terminal
from runner.errors import BatonError, Code, Exit
from runner.language.diagnostics import sort_diagnostics
from runner.project.left_off import left_off
from runner.sync.pipelines import sync
from runner.sync.report import stale_text, sync_data, sync_text


async def main(options: Namespace, console: Console) -> int:
    if options.check and options.webhook:
        raise BatonError(Code.INVALID_USAGE, "--check changes nothing, so it takes no --webhook.")
    project = await open_project(options, console)
    if not project.folder.is_dir():
        message = f"There is no folder {project.folder_name}. Run `baton init`, or give --dir."
        raise BatonError(Code.WORKFLOW_NOT_FOUND, message)
    result = await sync(
        project, options.forges, source=options.source, ask=asker(console), check=options.check
    )
    if options.check:
        console.result({"stale": result.changed}, stale_text(result))
        return Exit.FAILED if result.changed else Exit.OK
    for warning in sort_diagnostics(left_off(project, project.pull())):
        console.log.text(console.masker.text(f"{warning}\n"))
    changes: list[str] = []
    if options.webhook:
        from runner.project.forge_client import ForgeClient
        from runner.sync.forge_setup import create_webhook

        client = ForgeClient(project, load_secrets(project, console))
        result, changes = await create_webhook(result, client)
    text = console.masker.text("\n".join([*changes, sync_text(result)]))
    console.result(console.masker.json({**sync_data(result), "webhook": changes}), text)
    return Exit.OK


def asker(console: Console) -> Callable[[str], str] | None:
    """Return a function that asks a question at the terminal, or None if nobody is there."""

    def ask(question: str) -> str:
        console.log.text(f"{question}\n> ")
        return sys.stdin.readline()

    return ask if has_terminal() and not console.as_json else None
