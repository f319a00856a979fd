"""`baton apply`: merge a run's work into the current branch."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from shlex import quote
from typing import Any

from runner.cli.common import load_secrets, open_project
from runner.cli.console import Console
from runner.errors import Exit
from runner.fs.file_info import format_paths
from runner.git.objects import GITLINK
from runner.project.apply import Applied, ApplyOptions, apply_run, left_out_text
from runner.project.apply_guards import refuse_inside_step
from runner.project.open_run import open_run
from runner.project.runs import Purpose
from runner.views.phrases import count, name_list
from runner.workspace.checkout_update import InterruptedUpdateError

logger = logging.getLogger(__name__)

_MAX_LEFT_OUT = 10
_HOW = {
    "fast_forward": "by a fast-forward",
    "merged": "by a merge",
    "copied": "as copies of the run's own commits",
}


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    refuse_inside_step(project)
    async with open_run(project, options.run, Purpose.READ_FILES) as found:
        load_secrets(project, console, found.run)
        how = ApplyOptions(options.step, options.allow_protected, options.dry_run)
        try:
            applied = await apply_run(found, how)
        except InterruptedUpdateError as stopped:
            logger.info("Stopped. The checkout is as it was.")
            return Exit.SIGNALLED + stopped.signal
        run, status = found.run.id, found.status
    data = _data(run, status, applied, dry_run=options.dry_run)
    console.result(
        console.masker.json(data),
        lambda: console.masker.text("\n".join(_lines(run, status, applied, how))),
    )
    return Exit.OK


def _data(run: str, status: str, applied: Applied, *, dry_run: bool) -> dict[str, Any]:
    tips, left_out = applied.selection
    return {
        "run": run,
        "status": status,
        "result": applied.result,
        "dry_run": dry_run,
        "branch": applied.branch,
        "from": applied.before,
        "to": applied.after,
        "work": [
            {"step": each.step, "pass": each.number, "branch": each.branch, "commit": each.commit}
            for each in tips
        ],
        "left_out": [{"step": each.step, "reason": reason} for each, reason in left_out],
        "files": [change.path for change in applied.changes],
        "protected": list(applied.protected),
    }


def _lines(run: str, status: str, applied: Applied, how: ApplyOptions) -> Iterator[str]:
    tips, left_out = applied.selection
    if applied.result == "nothing":
        yield f"{f'Step {how.step} of run' if how.step else 'Run'} {run} made no commits to apply."
        return
    work = f"the work of {name_list([each.step for each in tips], 'step')}"
    if applied.result == "already_applied":
        yield f"Nothing to do: the checkout already has {work}."
    else:
        yield from _change_lines(work, applied, dry_run=how.dry_run)
    if status != "succeeded" and not how.step:
        yield f"The run has not succeeded (it is {status}), so this may be only part of its work."
    for each, reason in left_out[:_MAX_LEFT_OUT]:
        yield left_out_text(run, each.step, reason)
    if len(left_out) > _MAX_LEFT_OUT:
        yield f"… and {len(left_out) - _MAX_LEFT_OUT:,} more were left out. --json has them all."


def _change_lines(work: str, applied: Applied, *, dry_run: bool) -> Iterator[str]:
    verb, before, after = "Would apply" if dry_run else "Applied", applied.before, applied.after
    if applied.result == "uncommitted":
        yield f"{verb} {work} to your files, and not as a commit: it builds on your edits."
        where = ", in the repository's root"
        undo = (
            f"git diff-tree -p --binary {after[:12]} {before[:12]} | git apply --whitespace=nowarn"
        )
    else:
        yield f"{verb} {work} to {applied.branch}, {_HOW[applied.result]}."
        where = ""
        undo = f"git switch -C {quote(applied.branch)} {before[:12]}"  # a reset would unstage edits
    if paths := [change.path for change in applied.changes]:
        yield f"{count(len(paths), 'file')}: {format_paths(paths)}"
    if not dry_run:
        if any(change.new_mode == GITLINK for change in applied.changes):
            yield "A submodule has moved. To check it out: `git submodule update --init`."
        yield f"To undo it{where}: `{undo}`."
