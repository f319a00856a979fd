"""`baton skill`: write a coding agent's skill for each workflow that lets agents start it."""

import logging
from argparse import Namespace

from runner.cli.common import load_secrets, open_project
from runner.cli.console import Console
from runner.errors import BatonError, Code, Exit
from runner.skill.skill_files import apply, compare

logger = logging.getLogger(__name__)

_NONE = "No workflow has `invoke: allow` or `invoke: ask`, so none gets a skill."


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    if not project.folder.is_dir():
        message = f"There is no folder {project.folder_name}. Run `baton init`, or give --dir."
        raise BatonError(Code.WORKFLOW_NOT_FOUND, message)
    changes = compare(project, project.pull())
    for name in changes.invalid:
        logger.warning(f"{name} is not valid, so its skill is left as it is. See `baton check`.")
    if options.check:
        lines = [f"stale: {path}" for path in changes.stale]
        text = "\n".join([*lines, "Run `baton skill`."] if lines else ["No skill is stale."])
        console.result({"stale": changes.stale, "invalid": changes.invalid}, text)
        return Exit.FAILED if changes.stale or changes.invalid else Exit.OK
    load_secrets(project, console)
    for path, text in changes.to_write.items():
        if secret := console.masker.find_in(text):
            message = f"{path} would hold the value of {secret}. Remove it from the workflow."
            raise BatonError(Code.WORKFLOW_INVALID, message)
    apply(project, changes)
    done = {
        "written": list(changes.to_write),
        "unchanged": changes.unchanged,
        "removed": changes.to_remove,
    }
    lines = [f"{state}: {path}" for state, paths in done.items() for path in paths]
    console.result(done | {"invalid": changes.invalid}, "\n".join(lines) or _NONE)
    return Exit.FAILED if changes.invalid else Exit.OK
